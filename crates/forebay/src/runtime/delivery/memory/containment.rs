//! JSON containment, by the rules of Postgres's `@>`.

use serde_json::Value;

pub(super) fn contains(document: &Value, part: &Value) -> bool {
    match (document, part) {
        // Only at the top does an array contain a bare scalar.
        (Value::Array(items), _) if !part.is_array() && !part.is_object() => {
            items.iter().any(|item| has_within(item, part))
        }
        _ => has_within(document, part),
    }
}

fn has_within(document: &Value, part: &Value) -> bool {
    match (document, part) {
        (Value::Object(members), Value::Object(wanted)) => wanted
            .iter()
            .all(|(key, part)| members.get(key).is_some_and(|member| has_within(member, part))),
        (Value::Array(items), Value::Array(wanted)) => {
            wanted.iter().all(|part| items.iter().any(|item| has_within(item, part)))
        }
        (Value::Number(one), Value::Number(other)) if one.is_f64() != other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        _ => document == part,
    }
}
