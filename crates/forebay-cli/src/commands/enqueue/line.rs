//! One line of a job file. Postgres checks the limits, and this checks the spelling.

use std::fmt;

use anyhow::{Result, anyhow, bail, ensure};
use forebay::ImportedJob;
use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::{output, text};

#[derive(Clone, Copy)]
enum Form {
    Text,
    Whole,
    Number,
    Switch,
    Span,
    Time,
    Payload,
    Headers,
    /// What `dead export` records about the job that died.
    Dead,
}

const KEYS: [(&str, Form); 22] = [
    ("kind", Form::Text),
    ("payload", Form::Payload),
    ("queue", Form::Text),
    ("headers", Form::Headers),
    ("max_attempts", Form::Whole),
    ("priority", Form::Whole),
    ("tenant", Form::Text),
    ("order_key", Form::Text),
    ("delay", Form::Span),
    ("run_at", Form::Time),
    ("expires_in", Form::Span),
    ("expires_at", Form::Time),
    ("unique_key", Form::Text),
    ("unique_for", Form::Span),
    ("debounce", Form::Switch),
    ("track_for", Form::Span),
    ("private", Form::Switch),
    ("timeout", Form::Span),
    ("backoff", Form::Span),
    ("backoff_factor", Form::Number),
    ("max_backoff", Form::Span),
    ("dead", Form::Dead),
];

/// Reads a line. The payload and the headers are kept as they were written, to keep every digit.
pub(super) fn parse(line: &str) -> Result<ImportedJob> {
    let (mut payload, mut headers, mut options) = ("{}", None, Map::new());
    let mut seen = Vec::new();
    for (key, json) in fields(line)? {
        let &(key, form) =
            KEYS.iter().find(|(name, _)| *name == key).ok_or_else(|| unknown(&key))?;
        ensure!(!seen.contains(&key), "{key} is given twice");
        seen.push(key);
        let value: Value = match form {
            Form::Payload => {
                payload = json.get();
                continue;
            }
            _ if json.get() == "null" => continue,
            Form::Headers => {
                headers = Some(json.get().to_owned());
                continue;
            }
            Form::Dead => read::<Value>(key, json, "JSON")?["id"].as_i64().unwrap_or(0).into(),
            Form::Text => string(key, json)?.into(),
            Form::Whole => whole(key, json)?.into(),
            Form::Number => read::<f64>(key, json, "a number, without quotes")?.into(),
            Form::Switch => read::<bool>(key, json, "true or false, without quotes")?.into(),
            Form::Span => seconds(key, json)?.into(),
            Form::Time => microseconds(key, json)?.into(),
        };
        options.insert(key.into(), value);
    }
    check_together(&options)?;
    Ok(ImportedJob::new(payload.into(), headers, options))
}

fn check_together(options: &Map<String, Value>) -> Result<()> {
    ensure!(options.contains_key("kind"), "it has no kind");
    for (span, time) in [("delay", "run_at"), ("expires_in", "expires_at")] {
        let has_both = options.contains_key(span) && options.contains_key(time);
        ensure!(!has_both, "{span} and {time} cannot be used together");
    }
    // A duration is never compared with a time, since this machine's clock is not the database's.
    for (start, end) in [("delay", "expires_in"), ("run_at", "expires_at")] {
        let number = |key| options.get(key).and_then(Value::as_f64);
        let is_void = number(start).zip(number(end)).is_some_and(|(start, end)| end <= start);
        ensure!(!is_void, "{end} must be later than {start}, or the job could never run");
    }
    Ok(())
}

fn unknown(key: &str) -> anyhow::Error {
    let (names, shown) = (KEYS.map(|(name, _)| name), output::shorten(key, 60));
    match text::nearest(&shown, names) {
        Some(name) => anyhow!("unknown key \"{shown}\"; did you mean \"{name}\"?"),
        None => anyhow!(
            "unknown key \"{shown}\"; a job's own data goes inside \"payload\", and the keys are {}",
            names.join(", ")
        ),
    }
}

fn read<T: DeserializeOwned>(key: &str, json: &RawValue, wanted: &str) -> Result<T> {
    serde_json::from_str(json.get()).map_err(|_| anyhow!("{key} must be {wanted}"))
}

fn string(key: &str, json: &RawValue) -> Result<String> {
    let text: String = read(key, json, "text in quotes")?;
    // An empty tenant is most likely an unset variable, and would escape its tenant's limits.
    ensure!(!text.is_empty(), "{key} must not be empty");
    ensure!(!text.contains('\0'), "{key} must not contain NUL");
    Ok(text)
}

/// Data frames write 3 as 3.0.
fn whole(key: &str, json: &RawValue) -> Result<i32> {
    let wanted = "a whole number in range, without quotes";
    let number: f64 = read(key, json, wanted)?;
    ensure!(f64::from(number as i32) == number, "{key} must be {wanted}");
    Ok(number as i32)
}

fn seconds(key: &str, json: &RawValue) -> Result<f64> {
    let wanted = r#"a duration with a unit, such as "30s" or "2 hours""#;
    let text: String = read(key, json, wanted)?;
    let span = crate::duration::parse(&text).map_err(|_| anyhow!("{key} must be {wanted}"))?;
    ensure!(span.as_secs_f64() <= crate::duration::CENTURY, "{key} must be at most 100 years");
    Ok(span.as_secs_f64())
}

fn microseconds(key: &str, json: &RawValue) -> Result<i64> {
    let wanted = r#"a date, time and offset, such as "2030-01-31T09:00:00Z""#;
    let text: String = read(key, json, wanted)?;
    let span = crate::flags::since_epoch(text.trim());
    Ok(span.ok_or_else(|| anyhow!("{key} must be {wanted}"))?.as_micros().try_into()?)
}

/// Lists an object's fields. A map would hide a key that is given twice.
fn fields(line: &str) -> Result<Vec<(String, &RawValue)>> {
    const LAYOUT: &str = r#"write each job as one object on one line, like {"kind": "mail"}"#;
    match line.trim_start().chars().next() {
        Some('{') => {}
        Some('[') => bail!("it is a JSON array; {LAYOUT}, as `jq -c '.[]'` does"),
        _ => bail!("it is not a JSON object; {LAYOUT}"),
    }
    let mut reader = serde_json::Deserializer::from_str(line);
    let read = reader.deserialize_map(Fields).and_then(|fields| reader.end().map(|()| fields));
    read.map_err(|error| {
        let message = error.to_string();
        let cause = message.split(" at line ").next().unwrap_or_default();
        if error.is_eof() {
            anyhow!("it ends inside its JSON; {LAYOUT}, as `jq -c .` does")
        } else if line.contains('\r') {
            anyhow!("it has lines that end in CR alone; save the file with LF or CRLF")
        } else {
            anyhow!("it is not JSON ({cause} at byte {}); {LAYOUT}", error.column())
        }
    })
}

struct Fields;

impl<'de> Visitor<'de> for Fields {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        // It is enough to keep one field more than there are keys, as one of them must be wrong.
        let mut fields = Vec::new();
        while let Some(field) = map.next_entry()? {
            fields.extend((fields.len() <= KEYS.len()).then_some(field));
        }
        Ok(fields)
    }
}
