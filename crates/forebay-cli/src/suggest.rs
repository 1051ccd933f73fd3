//! Finds the command that was meant by a subcommand which does not exist.

use clap::Command;

use crate::text::nearest;

/// Words that other queues have taught people, each with what does that here.
const SYNONYMS: &[(&str, &[&str], &str)] = &[
    (
        "job",
        &["retry", "requeue"],
        "`forebay job run ID` for a job that waits, or `forebay dead retry ID`",
    ),
    ("job", &["delete", "remove", "rm", "kill", "discard", "purge"], "`forebay job cancel`"),
    ("job", &["show", "get", "info", "status"], "`forebay job ID`"),
    ("job", &["promote", "now"], "`forebay job run`"),
    ("job", &["add", "create"], "`forebay enqueue`"),
    ("job", &["ls", "find", "search"], "`forebay job list`"),
    ("queue", &["purge", "clear", "drain", "empty"], "`forebay job cancel --queue QUEUE`"),
    ("queue", &["list", "ls"], "`forebay status`"),
    ("queue", &["remove", "rm", "drop"], "`forebay queue delete`"),
    ("queue", &["rename", "move"], "`forebay job move --queue QUEUE --to OTHER`"),
    ("cron", &["delete", "rm"], "`forebay cron remove`"),
    ("cron", &["add", "create"], "`forebay cron set`"),
    ("cron", &["trigger"], "`forebay cron run`"),
    ("cron", &["show", "ls"], "`forebay cron list`"),
    ("kind", &["show", "ls"], "`forebay kind list`"),
    ("dead", &["purge", "remove", "rm", "clear"], "`forebay dead delete`"),
    ("dead", &["show"], "`forebay job ID`"),
    ("forebay", &["schedule", "schedules"], "`forebay cron`"),
    ("forebay", &["purge"], "`forebay job cancel --queue QUEUE`"),
];

/// A whole message, if one of the process's arguments is a wrong subcommand for which there is a right one.
pub(crate) fn subcommand(root: &Command) -> Option<String> {
    let arguments = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    let arguments = Vec::from_iter(arguments);
    let (mut command, mut path, mut words) = (root, String::from("forebay"), arguments.iter());
    let word = loop {
        let word = words.next().filter(|_| command.has_subcommands())?;
        if let Some(flag) = word.strip_prefix('-') {
            if takes_value(root, flag) {
                words.next();
            }
        } else if let Some(found) = command.find_subcommand(word) {
            (command, path) = (found, format!("{path} {word}"));
        } else {
            break word.as_str();
        }
    };
    // Anything else may be a password in the wrong place, or an id.
    if !word.chars().all(|c| c.is_ascii_alphabetic() || c == '-') || word == "help" {
        return None;
    }
    let is_synonym =
        |it: &&(&str, &[&str], &str)| it.0 == command.get_name() && it.1.contains(&word);
    let meant = SYNONYMS.iter().find(is_synonym).map(|it| it.2.to_owned()).or_else(|| {
        let owners = root.get_subcommands().filter(|it| it.find_subcommand(word).is_some());
        let owners = Vec::from_iter(owners.map(|it| format!("`forebay {} {word}`", it.get_name())));
        let names = command.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name);
        let typo = || nearest(word, names).map(|name| format!("`{path} {name}`"));
        (!owners.is_empty()).then(|| owners.join(" or ")).or_else(typo)
    })?;
    Some(format!("`{path}` has no subcommand '{word}'; did you mean {meant}?"))
}

/// Whether this is one of the settings, which may stand anywhere, and its value is the next argument.
fn takes_value(root: &Command, flag: &str) -> bool {
    root.get_arguments()
        .any(|it| it.get_long().is_some_and(|long| flag.strip_prefix('-') == Some(long)))
}
