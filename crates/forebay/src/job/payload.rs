//! Reads a job's JSON as a Rust value.

use serde::de::DeserializeOwned;

/// An empty payload is `{}` from SQL and the command, and `null` from a type with no fields, so
/// either one stands for the other.
pub(crate) fn decode_payload<T: DeserializeOwned>(json: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(json).or_else(|error| match json {
        b"{}" => serde_json::from_str("null").or(Err(error)),
        b"null" => serde_json::from_str("{}").or(Err(error)),
        _ => Err(error),
    })
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Deserialize)]
    struct Unit;
    #[derive(Deserialize)]
    struct Braces {}

    #[test]
    fn either_empty_payload_fits_either_empty_type_and_nothing_else_does() {
        for (json, is_empty) in [("{}", true), ("null", true), ("7", false), (r#""""#, false)] {
            assert_eq!(decode_payload::<Unit>(json.as_bytes()).is_ok(), is_empty, "{json}");
            assert_eq!(decode_payload::<Braces>(json.as_bytes()).is_ok(), is_empty, "{json}");
        }
        assert!(decode_payload::<i64>(b"{}").unwrap_err().to_string().contains("type: map"));
    }
}
