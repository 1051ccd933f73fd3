//! Turns text that someone typed into a regular expression for Postgres.
//!
//! Each letter lists its own cases, because Postgres folds only those that the database's locale knows.

use serde::de::IgnoredAny;

/// Matches this text in upper or lower case.
pub(super) fn in_text(text: &str) -> String {
    text.chars().map(any_case).collect()
}

/// Matches this text in a payload as Postgres prints it, which has its own spaces and escapes.
pub(super) fn in_json(text: &str) -> String {
    let (mut pattern, mut is_after_separator) = (String::new(), false);
    for c in text.chars() {
        match c {
            ' ' if is_after_separator => continue,
            // The quotes are optional, so that `name: ann` finds `"name": "ann"`.
            ':' => pattern += r#""?: *"?"#,
            ',' => pattern += ", *",
            '"' => pattern += r#"\\?""#,
            '\\' => pattern += r"\\\\?",
            _ => pattern += &any_case(c),
        }
        is_after_separator = matches!(c, ':' | ',');
    }
    // A whole field, such as `"id": 7`, must not find `"id": 70`.
    if serde_json::from_str::<IgnoredAny>(&format!("{{{text}}}")).is_ok() {
        pattern += "[,}]";
    }
    pattern
}

fn any_case(c: char) -> String {
    // A case that takes several letters, as SS for ß does, cannot stand in a class.
    let only = |case: String| Some(case).filter(|case| case.chars().count() == 1);
    let cases = [only(c.to_lowercase().collect()), only(c.to_uppercase().collect())];
    match c {
        _ if c.is_ascii_punctuation() => format!("\\{c}"),
        _ if c.is_alphabetic() => {
            format!("[{c}{}]", String::from_iter(cases.into_iter().flatten()))
        }
        _ => c.into(),
    }
}
