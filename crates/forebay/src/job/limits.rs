//! What a job may hold. The migrations enforce the same limits on SQL producers.
//!
//! Postgres aborts the whole transaction on bad input, so Rust refuses it first.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::error::{Error, Result};

pub(crate) const PAYLOAD_BYTES: usize = 1 << 20;
pub(crate) const HEADER_BYTES: usize = 16 << 10;
const KIND_BYTES: usize = 128;
pub(crate) const DEFAULT_MAX_ATTEMPTS: u32 = 12;

/// A hundred years.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(3_155_760_000);

const LAST_SECOND: Duration = Duration::from_secs(253_402_300_799);

/// The deepest nesting that serde_json reads. Postgres runs out of stack only far beyond it.
const JSON_DEPTH: usize = 127;
/// The most digits that a Postgres number has before its point, and after it.
const NUMBER_DIGITS: (i64, i64) = (131_072, 16_383);

pub(crate) fn check_queue(name: &str) -> Result<()> {
    check_name("queue", name, 64, "_ . : -")
}

pub(crate) fn check_kind(name: &str) -> Result<()> {
    check_like_kind("kind", name)
}

/// Allows the names of classes and methods in any language and script. Quotes, braces and spaces
/// are refused, so that a payload which is given in the kind's place cannot reach a log.
pub(crate) fn check_like_kind(field: &str, name: &str) -> Result<()> {
    let allowed = |c: char| match c {
        ..='\u{a0}' => c.is_ascii_alphanumeric() || r"_.:/\+$@#-".contains(c),
        // These are spaces, are invisible, or change the direction of text.
        '\u{ad}' | '\u{61c}' | '\u{1680}' | '\u{180e}' | '\u{3000}' | '\u{feff}' => false,
        '\u{2000}'..='\u{200b}' | '\u{200e}' | '\u{200f}' => false,
        '\u{2028}'..='\u{202f}' | '\u{205f}'..='\u{206f}' => false,
        _ => true,
    };
    if (1..=KIND_BYTES).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(bad_name(field, name, KIND_BYTES, r"bytes of letters, digits and _ . : / \ + $ @ # -"))
}

pub(crate) fn check_name(field: &str, name: &str, longest: usize, marks: &str) -> Result<()> {
    let allowed = |b: u8| b.is_ascii_alphanumeric() || (b != b' ' && marks.as_bytes().contains(&b));
    if (1..=longest).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err(bad_name(field, name, longest, &format!("of A-Z a-z 0-9 {marks}")))
}

fn bad_name(field: &str, name: &str, longest: usize, rule: &str) -> Error {
    let found = if name.len() > longest {
        format!("{} bytes long", name.len())
    } else {
        format!("{name:?}")
    };
    Error::invalid(format!("{field} must be 1 to {longest} {rule}, but is {found}"))
}

/// Checks a number of attempts, and returns it as Postgres keeps it.
pub(crate) fn attempts(number: u32) -> Result<i32> {
    i32::try_from(number).ok().filter(|&number| number >= 1).ok_or_else(|| {
        Error::invalid(format!("max_attempts must be from 1 to {}, but is {number}", i32::MAX))
    })
}

pub(crate) fn check_tenant(name: &str) -> Result<()> {
    match name.len() <= 128 && name != "*" && !name.contains('\0') {
        true => Ok(()),
        false => Err(Error::invalid("tenant must be at most 128 bytes, without NUL, and not *")),
    }
}

pub(crate) fn check_key(field: &str, key: &str) -> Result<()> {
    match (1..=256).contains(&key.len()) && !key.contains('\0') {
        true => Ok(()),
        false => Err(Error::invalid(format!("{field} must be 1 to 256 bytes, without NUL"))),
    }
}

pub(crate) fn seconds(field: &str, span: Duration) -> Result<f64> {
    match (Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 3600)).contains(&span) {
        true => Ok(span.as_secs_f64()),
        false => Err(Error::invalid(format!("{field} must be from 1 millisecond to 365 days"))),
    }
}

pub(crate) fn unix_time(field: &str, time: SystemTime) -> Result<Duration> {
    // The last second of 9999 is left out, because Postgres could round such a time up into 10000.
    let since = time.duration_since(UNIX_EPOCH).ok().filter(|&since| since <= LAST_SECOND);
    since.ok_or_else(|| Error::invalid(format!("{field} must be in the years 1970 to 9999")))
}

/// Checks that jsonb will take `json`, which must be well formed, and print it in `limit` bytes.
/// Returns an upper bound on the printed length.
pub(crate) fn check_json(field: &str, json: &str, limit: usize) -> Result<usize> {
    match stored_size(json.as_bytes()) {
        Ok(size) if size <= limit => Ok(size),
        Ok(size) => Err(Error::invalid(format!(
            "{field} must be at most {limit} bytes of JSON, but is {size}"
        ))),
        Err(rule) => Err(Error::invalid(format!("{field} must not {rule}"))),
    }
}

/// The length that jsonb prints: it adds a space after `,` and `:`, undoes needless escapes, and
/// spells out exponents. A key that is given twice is counted twice, though jsonb keeps only one.
fn stored_size(json: &[u8]) -> Result<usize, &'static str> {
    let (mut rest, mut size, mut depth) = (json, 0, 0);
    while let Some(&byte) = rest.first() {
        let (read, printed) = match byte {
            b'"' => string_length(rest)?,
            b'-' | b'0'..=b'9' => number_length(rest)?,
            b',' | b':' => (1, 2),
            b' ' | b'\t' | b'\n' | b'\r' => (1, 0),
            b'[' | b'{' if depth == JSON_DEPTH => return Err("be nested more than 127 deep"),
            b'[' | b'{' => {
                depth += 1;
                (1, 1)
            }
            b']' | b'}' => {
                depth = depth.saturating_sub(1);
                (1, 1)
            }
            _ => (1, 1),
        };
        rest = rest.get(read..).unwrap_or_default();
        size += printed;
    }
    Ok(size)
}

/// The length of the string that `json` starts with, quotes included, as written and as printed.
fn string_length(json: &[u8]) -> Result<(usize, usize), &'static str> {
    let escaped_unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut at, mut saved) = (1, 0);
    while let Some(&byte) = json.get(at) {
        let (read, printed) = match byte {
            b'"' => break,
            b'\\' => match escaped_unit(at) {
                Some(0) => return Err("contain NUL (\\u0000), which Postgres cannot store"),
                Some(0xD800..0xDC00) if matches!(escaped_unit(at + 6), Some(0xDC00..0xE000)) => {
                    (12, 4)
                }
                Some(0xD800..0xE000) => return Err("contain half of a surrogate pair"),
                // These have a short escape: \b, \t, \n, \f, \r, the quote and the backslash.
                Some(0x08..=0x0A | 0x0C | 0x0D | 0x22 | 0x5C) => (6, 2),
                Some(..0x20) => (6, 6),
                Some(unit) => (6, char::from_u32(unit.into()).map_or(3, char::len_utf8)),
                None if json.get(at + 1) == Some(&b'/') => (2, 1),
                None => (2, 2),
            },
            _ => (1, 1),
        };
        at += read;
        saved += read - printed;
    }
    Ok((at + 1, at + 1 - saved))
}

/// The length of the number that `json` starts with, as written and as printed.
fn number_length(json: &[u8]) -> Result<(usize, usize), &'static str> {
    const TOO_LONG: &str = "contain a number of over 131072 digits before its point or 16383 after";
    let length = json.iter().take_while(|b| b.is_ascii_digit() || b"+-.eE".contains(b)).count();
    let mut parts = json[..length].split(|b| b.eq_ignore_ascii_case(&b'e'));
    let signed = parts.next().unwrap_or_default();
    let exponent = match parts.next() {
        None => Some(0),
        Some(text) => str::from_utf8(text).ok().and_then(|text| text.parse::<i64>().ok()),
    };
    // Postgres refuses a larger exponent even for zero.
    let exponent = exponent.filter(|it| it.unsigned_abs() < 1_000_000_000).ok_or(TOO_LONG)?;
    let digits = signed.strip_prefix(b"-").unwrap_or(signed);
    let whole = digits.iter().take_while(|b| b.is_ascii_digit()).count();
    let first = digits.iter().filter(|b| b.is_ascii_digit()).position(|&b| b != b'0');
    let before = first.map_or(1, |zeros| (whole as i64 - zeros as i64 + exponent).max(1));
    let after = (digits.len().saturating_sub(whole + 1) as i64 - exponent).max(0);
    if before > NUMBER_DIGITS.0 || after > NUMBER_DIGITS.1 {
        return Err(TOO_LONG);
    }
    let marks =
        usize::from(first.is_some() && digits.len() < signed.len()) + usize::from(after > 0);
    Ok((length, (before + after) as usize + marks))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_is_what_jsonb_prints() {
        let printed = r#"{"a": [1, -2.5, true], "b:,": "\\u0000 \" é"}"#;
        let written = r#"{ "a":[1,-2.5,true],"b:,":"\\u0000 \" é" }"#;
        assert_eq!(stored_size(written.as_bytes()), Ok(printed.len()));
        assert!(stored_size(b"1e300").unwrap() >= 301);
    }

    #[test]
    fn what_postgres_would_refuse_is_refused() {
        let deep = format!("{}{}", "[".repeat(128), "]".repeat(128));
        for json in
            [r#""\u0000""#, r#"{"\ud83d":1}"#, r#""\ude00""#, "1e131072", "1e-99999999999", &deep]
        {
            assert!(stored_size(json.as_bytes()).is_err(), "{json}");
        }
        assert!(stored_size(br#""\ud83d\ude00""#).is_ok());
    }
}
