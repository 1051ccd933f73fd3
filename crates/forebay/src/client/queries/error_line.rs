//! Picks the one line of an error, which may be a whole stack trace, that a list should show.

use std::collections::{HashMap, HashSet};

use super::DeadGroup;

/// The line that says what went wrong. A handler's error starts with it, whereas a Python trace
/// and a program's output tend to end with it.
pub(super) fn headline(error: &str) -> &str {
    let lines = || error.lines().filter(|line| !line.trim().is_empty());
    let is_output = error.starts_with('…')
        || [" (exit status: ", " (signal: "].iter().any(|end| error.contains(end));
    let line = match error.rsplit_once("\n  File \"") {
        Some((_, frame)) if is_output || error.contains("Traceback (most recent call last)") => {
            frame.lines().skip(1).find(|line| line.starts_with(|c: char| !c.is_whitespace()))
        }
        _ if is_output => lines().rfind(|line| names_an_exception(line)).or(lines().next_back()),
        _ => None,
    };
    line.or(lines().next()).unwrap_or_default().trim()
}

fn names_an_exception(line: &str) -> bool {
    let word = line.split(' ').next().unwrap_or_default();
    word.ends_with("Error:") || word.ends_with("Exception:")
}

/// Gives each group its headline. Where groups of one kind share that, each also gets the first of
/// its lines that the fewest of the others have.
pub(super) fn tell_apart(groups: &mut [DeadGroup]) {
    let mut groups_with = HashMap::<_, usize>::new();
    for DeadGroup { kind, error, .. } in &*groups {
        let own = headline(error);
        for line in HashSet::<_>::from_iter(whole_lines(error).chain([own])) {
            *groups_with.entry((kind, own, line)).or_default() += 1;
        }
    }
    let lines = Vec::from_iter(groups.iter().map(|DeadGroup { kind, error, .. }| {
        let own = headline(error);
        let sharing = |line| groups_with[&(kind, own, line)];
        match whole_lines(error).min_by_key(|line| sharing(*line)) {
            Some(line) if sharing(line) < sharing(own) => format!("{own} | {line}"),
            _ => own.into(),
        }
    }));
    groups.iter_mut().zip(lines).for_each(|(group, line)| group.line = line);
}

/// The lines of an error but for one that was cut, which would differ by chance.
fn whole_lines(error: &str) -> impl Iterator<Item = &str> {
    let is_whole = |line: &&str| !(line.is_empty() || line.starts_with('…') || line.ends_with('…'));
    error.lines().map(str::trim).filter(is_whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_message_is_found_before_or_after_its_trace() {
        for (error, line) in [
            ("", ""),
            ("\nno user\n    at send (a.js:1)", "no user"),
            ("KeyError: a\n  File \"a.py\", line 1\n    run()", "KeyError: a"),
            ("…un()\n  File \"a.py\", line 1\n    run()\nKeyError: a\nmore", "KeyError: a"),
            ("a.js:1\nTypeError: no\n    at send\nNode.js (exit status: 1)", "TypeError: no"),
            ("starting\nno user (exit status: 1)", "no user (exit status: 1)"),
        ] {
            assert_eq!(headline(error), line);
        }
    }
}
