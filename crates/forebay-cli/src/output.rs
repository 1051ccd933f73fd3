//! What commands print: text or JSON, neither of which can give orders to a terminal.

use std::io::{self, Write};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use comfy_table::{CellAlignment, Table, presets};
use forebay::SubscriptionStatus;
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use serde_json::Value;

/// How many ids a message names.
const IDS_NAMED: usize = 10;

/// The choice between text for people and JSON for programs.
#[derive(clap::Args, Clone, Copy)]
pub(crate) struct Format {
    /// Print one line of JSON
    #[arg(long)]
    json: bool,
}

impl Format {
    /// Prints `data`, or else what `text` makes of it.
    pub(crate) fn print<T: Serialize>(self, data: T, text: impl FnOnce(T) -> String) -> Result<()> {
        print(&self.render(data, text)?)
    }

    pub(crate) fn render<T: Serialize>(
        self,
        data: T,
        text: impl FnOnce(T) -> String,
    ) -> Result<String> {
        Ok(if self.json { json(&data)? } else { text(data) })
    }

    pub(crate) fn is_json(self) -> bool {
        self.json
    }
}

/// Prints a line on standard output. A reader that has had enough, such as `head`, is no error.
pub(crate) fn print(text: &str) -> Result<()> {
    offer(text).map(drop)
}

/// Like [`print`], and says whether anyone still reads.
pub(crate) fn offer(text: &str) -> Result<bool> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        result => result.map(|()| true).context("cannot write to standard output"),
    }
}

/// Counts jobs on standard error, if that is a terminal, until it is dropped.
pub(crate) fn progress(doing: &'static str, total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{msg} {bar:30} {pos} of {len} jobs, {eta} left"),
        None => (ProgressBar::no_length(), "{msg} {pos} jobs"),
    };
    bar.with_message(doing).with_style(ProgressStyle::with_template(template).expect("it is valid"))
}

/// Prints a line on standard error. If that fails, there is nowhere to say so.
pub(crate) fn note(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// A value in a table, with the heading of its column.
pub(crate) struct Cell(&'static str, String, CellAlignment);

impl Cell {
    pub(crate) fn text(heading: &'static str, value: impl ToString) -> Self {
        Self(heading, escape(&value.to_string()), CellAlignment::Left)
    }

    pub(crate) fn number(heading: &'static str, value: impl ToString) -> Self {
        Self(heading, escape(&value.to_string()), CellAlignment::Right)
    }
}

/// Lays out rows under the headings of the first.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [Cell; N]>) -> String {
    let (mut table, rows) = (Table::new(), Vec::from_iter(rows));
    let first = rows.first().map_or(&[][..], |row| row);
    table.load_preset(presets::NOTHING).set_header(first.iter().map(|cell| cell.0));
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| &cell.1)));
    for (column, cell) in table.column_iter_mut().zip(first) {
        column.set_padding((0, 2)).set_cell_alignment(cell.2);
    }
    table.trim_fmt()
}

/// Names and values, one to a line. A name that has no value is left out.
pub(crate) fn fields(fields: impl IntoIterator<Item = (&'static str, Option<String>)>) -> String {
    let line = |(name, value): (_, Option<String>)| Some(format!("{name:<12}{}", escape(&value?)));
    fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

/// Writes a value, or `-` if there is none.
pub(crate) fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// RFC 3339, in UTC.
pub(crate) fn time(time: SystemTime) -> String {
    jiff::Timestamp::try_from(time).map_or_else(|_| "never".into(), |time| format!("{time:.0}"))
}

/// The two largest units, such as `3h 12m`.
pub(crate) fn age(seconds: f64) -> String {
    let exact = crate::duration::text(Duration::from_secs(seconds as u64));
    exact.split(' ').take(2).collect::<Vec<_>>().join(" ")
}

/// At most about `most` characters. Keeps both ends: an error names its cause first, and a stack
/// trace last.
pub(crate) fn shorten(text: &str, most: usize) -> String {
    let chars: Vec<_> = text.chars().collect();
    if chars.len() <= most {
        return text.into();
    }
    let (start, end) = (&chars[..most / 2], &chars[chars.len() - most / 2..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// Writes a count. An estimate is rounded to three digits, and has `~` before it.
pub(crate) fn figure(number: u64, is_approximate: bool) -> String {
    if !is_approximate {
        return number.to_string();
    }
    let unit = 10_u64.pow(number.checked_ilog10().unwrap_or(0).saturating_sub(2));
    format!("~{}", (number + unit / 2) / unit * unit)
}

/// Lists the first few ids, for a message.
pub(crate) fn ids(ids: &[i64]) -> String {
    let named: Vec<_> = ids.iter().take(IDS_NAMED).map(ToString::to_string).collect();
    format!("{}{}", named.join(", "), if ids.len() > IDS_NAMED { ", …" } else { "" })
}

/// A subscription's options, as [`job_options`] writes them.
pub(crate) fn subscription_options(subscription: &SubscriptionStatus) -> Vec<String> {
    job_options(subscription.options())
}

/// Options in the words of their flags, such as `timeout 30s`. Headers are only
/// named, since one may hold a token.
pub(crate) fn job_options(options: &serde_json::Map<String, Value>) -> Vec<String> {
    let describe = |(name, value): (&String, &Value)| {
        let flag = name.replace('_', "-");
        let is_duration = !matches!(&**name, "max_attempts" | "priority" | "backoff_factor");
        let shown = match (value, value.as_f64()) {
            (Value::Bool(_), _) => return flag,
            (Value::Object(headers), _) => Vec::from_iter(headers.keys().cloned()).join(" "),
            (Value::String(text), _) => text.clone(),
            (_, Some(seconds)) if is_duration => {
                crate::duration::text(Duration::from_micros((seconds * 1e6).round() as u64))
            }
            _ => value.to_string(),
        };
        format!("{flag} {}", escape(&shown))
    };
    options.iter().map(describe).collect()
}

/// `1 job`, `2 jobs`.
pub(crate) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Spells out control characters, so that `text` is one line and shows what it holds.
pub(crate) fn escape(text: &str) -> String {
    spell_out(text, |c| c.escape_default().to_string())
}

/// Rewrites JSON as one line with the same meaning. JSON itself allows some characters that
/// terminals would obey, so those are escaped too.
pub(crate) fn escape_json(json: &str) -> String {
    spell_out(json, |c| format!("\\u{:04x}", u32::from(c)))
}

fn json(data: &impl Serialize) -> Result<String> {
    Ok(escape_json(&serde_json::to_string(data)?))
}

fn spell_out(text: &str, spelling: impl Fn(char) -> String) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        // The characters in these ranges break a line, or reverse its direction.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown += &spelling(c);
        } else {
            shown.push(c);
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\n\x1b[2J\u{9b}\u{202e}";

    #[test]
    fn text_shows_its_control_characters() {
        assert_eq!(escape(HOSTILE), r"é\n\u{1b}[2J\u{9b}\u{202e}");
    }

    #[test]
    fn json_holds_no_control_character_and_means_the_same() {
        let printed = json(&HOSTILE).unwrap();
        assert_eq!(printed, r#""é\n\u001b[2J\u009b\u202e""#);
        assert_eq!(serde_json::from_str::<String>(&printed).unwrap(), HOSTILE);
    }

    #[test]
    fn an_estimate_claims_no_more_than_three_digits() {
        let shown = [0, 87, 10_049, 9_996_000].map(|number| figure(number, true));
        assert_eq!(shown, ["~0", "~87", "~10000", "~10000000"]);
        assert_eq!(figure(10_049, false), "10049");
    }

    #[test]
    fn numbers_line_up_on_the_right() {
        let row = |(queue, jobs)| [Cell::text("QUEUE", queue), Cell::number("STAGED", jobs)];
        let table = table([("mail", 7), ("default", 1200)].map(row));
        assert_eq!(table, "QUEUE    STAGED\nmail          7\ndefault    1200");
    }
}
