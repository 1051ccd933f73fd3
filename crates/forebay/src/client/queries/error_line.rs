//! Picks the one line of an error, which may be a whole stack trace, that a list should show.

use super::DeadGroup;

/// The line that says what went wrong. Python prints it after its trace, and most others before.
pub(super) fn headline(error: &str) -> &str {
    let mut lines = error.lines().filter(|line| !line.trim().is_empty());
    let is_python = error.contains("Traceback (most recent call last)") || error.starts_with('…');
    let after_last_frame = || {
        let (_, rest) = error.rsplit_once("\n  File \"")?;
        rest.lines().skip(1).find(|line| line.starts_with(|c: char| !c.is_whitespace()))
    };
    let line = match is_python {
        true => after_last_frame().or_else(|| lines.next_back()),
        false => lines.next(),
    };
    line.unwrap_or_default().trim()
}

/// Gives each group its headline. Where groups of one kind share that, each also gets the first of
/// its lines that the fewest of the others have.
pub(super) fn tell_apart(groups: &mut [DeadGroup]) {
    let line = |group: &DeadGroup| {
        let own = headline(&group.error);
        let is_alike =
            |other: &&DeadGroup| other.kind == group.kind && headline(&other.error) == own;
        let alike = Vec::from_iter(groups.iter().filter(is_alike));
        let shared_by =
            |line: &str| alike.iter().filter(|other| other.error.contains(line)).count();
        let rarest = group.error.lines().map(|line| (shared_by(line), line)).min_by_key(|it| it.0);
        match rarest.filter(|&(groups, _)| groups < alike.len()) {
            Some((_, line)) => format!("{own} | {}", line.trim()),
            None => own.into(),
        }
    };
    let lines = Vec::from_iter(groups.iter().map(line));
    groups.iter_mut().zip(lines).for_each(|(group, line)| group.line = line);
}
