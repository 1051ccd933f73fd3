//! What the command does before it needs a server: usage, settings, and their errors.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

const SECRET: &str = "hunter2";

/// The command with these words as arguments, and none of the caller's settings.
fn forebay(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_forebay"));
    command.args(words.split_whitespace()).env_clear().env("PATH", "/usr/bin:/bin");
    command
}

#[track_caller]
fn printed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_refused(command: &mut Command, expected: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), error.lines().count()), (Some(2), 1), "{command:?}: {error}");
    assert!(error.starts_with("error: ") && error.contains(expected), "{command:?}: {error}");
    assert!(!error.contains(SECRET) && !error.contains('\x1b'), "{command:?}: {error}");
    assert!(output.stdout.is_empty());
}

fn file_with<C: AsRef<[u8]>>(content: C) -> tempfile::TempPath {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    fs::write(&path, content).unwrap();
    path
}

#[test]
fn wrong_usage_is_one_line() {
    for (words, expected) in [
        ("stauts", "`forebay status`"),
        ("status --jsno", "'--json'"),
        ("migrate --from 1", "--print"),
        ("work", "<PROGRAM>"),
        ("work true", "usage: forebay work [OPTIONS] [-- <PROGRAM>"),
        ("work --concurrency 0 -- true", "1..=100000"),
        ("work --timeout 5 -- true", "unit"),
        ("enqueuer --listen 9464", "IP:PORT"),
        ("enqueue kind {oops}", "not JSON"),
        ("enqueue kind -", "not JSON"),
        ("enqueue kind --header hunter2", "NAME=VALUE"),
        ("enqueue kind --run-at 2030-01-31T09:00:00", "offset"),
        ("enqueue kind --run-at 2030-01-31T09:00:00Z --delay 1s", "cannot be used with"),
        ("queue set mail --window-bytes lots", "--window-bytes"),
        ("enqueue kind --debounce", "--unique-key"),
        ("enqueue kind --unique-for 1h", "--unique-key"),
        ("enqueue kind --unique-key k --unique-for 1h --debounce", "cannot be used with"),
        ("enqueue kind --expires-in 1h --expires-at 2030-01-31T09:00:00Z", "cannot be used with"),
        ("enqueue kind --delay 1h --expires-in 1m", "could never run"),
        ("enqueue k --run-at 2031-01-01T00:00Z --expires-at 2030-01-01T00:00Z", "could never run"),
        ("enqueue kind --tenant=", "must not be empty"),
        ("work --queue mail=heavy -- true", "mail=3"),
        ("work --queue mail=3 --strict -- true", "cannot have weights"),
        ("job", "<ID>"),
        ("job seven\x1b[2J", "invalid value"),
        ("job cancel", "<ID>"),
        ("job 7 cancel 8", "either"),
        ("kind set mail", "forebay kind reset"),
        ("cron set nightly @daily", "<KIND>"),
        ("cron set nightly @daily report --missed some", "skip, once or all"),
        ("cron set nightly @daily report --unique-key k", "unexpected argument"),
        ("queue set mail --dead-blocks-key maybe", "true, false"),
        ("queue limit mail", "`none` removes a limit"),
        ("queue limit mail --rate 100", "100/1m"),
        ("queue limit mail --rate 100/fortnight", "100/1m"),
        ("queue limit mail --concurrency lots", "or none"),
        ("queue limit mail --tenant a --each-tenant --concurrency 1", "cannot be used with"),
        ("dead retry", "<ID>"),
        ("dead retry seven", "'seven'"),
        ("status --log-level loud", "--log-level: the log level must be"),
        ("status --log-format xml", "--log-format: the log format must be text or json"),
        ("completions cmd", "bash"),
        ("migrate --print --schema Shop", "--schema: schema must be"),
    ] {
        assert_refused(&mut forebay(words), expected);
    }
}

#[test]
fn there_is_no_default_url() {
    for words in ["migrate", "enqueuer", "work -- true", "enqueue a", "status", "dead list"] {
        assert_refused(forebay(words).env("DATABASE_URL", ""), "set DATABASE_URL");
    }
}

#[test]
fn a_wrong_or_misplaced_url_does_not_show_its_password() {
    for (words, expected) in [
        ("status --database-url postgres://app:hunter2@db.invalid:port", "--database-url: "),
        ("status --database-url redis://:hunter2@cache.invalid", "postgres://"),
        ("enqueuer --database-url postgres://db.invalid --redis-url ftp://:hunter2@x", "redis://"),
        ("status postgres://app:hunter2@db.invalid", "unexpected argument"),
        ("status password=hunter2", "unexpected argument"),
        ("postgres://app:hunter2@db.invalid", "subcommand"),
        ("enqueuer --listen=redis://:hunter2@cache.invalid", "--listen"),
        ("status --config postgres://app:hunter2@db.invalid", "cannot be read"),
    ] {
        assert_refused(&mut forebay(words), expected);
    }
    let url = "postgres://app:hunter2@db.invalid";
    let help = printed(forebay("work --help").env("FOREBAY_DATABASE_URL", url));
    assert!(help.contains("FOREBAY_DATABASE_URL") && !help.contains(SECRET), "{help}");
}

#[test]
fn flags_override_variables_and_variables_the_file() {
    // Every URL is wrong, and the error says which one won.
    let file = file_with("database-url = 'wrong'");
    let mut command = forebay("status");
    assert_refused(command.env("FOREBAY_CONFIG", &file), ", line 1: the Postgres URL");
    assert_refused(command.env("DATABASE_URL", "wrong"), "error: DATABASE_URL: ");
    assert_refused(command.env("FOREBAY_DATABASE_URL", "wrong"), "error: FOREBAY_DATABASE_URL: ");
    assert_refused(command.args(["--database-url", "wrong"]), "error: --database-url: ");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let sql = |file| printed(forebay("migrate --print --config").arg(&file));
    let expected = sql(file_with("schema = \"shop\"\n"));
    assert!(expected.contains("\"shop\".staged_jobs"));
    let windows = "\u{feff}# Café\r\n\r\n  schema = 'shop '\t\r\n\r\n";
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    for content in [windows.into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)] {
        assert_eq!(sql(file_with::<Vec<u8>>(content)), expected);
    }
    assert_eq!(printed(forebay("migrate --print").env("FOREBAY_SCHEMA", "shop\r")), expected);
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(forebay "$@"); COMP_CWORD=$#
                    _forebay forebay "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}""#;
    for (typed, expected) in [("doc", "doctor\n"), ("doctor --ol", "--old-after\n")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", script, env!("CARGO_BIN_EXE_forebay")]).args(typed.split(' '));
        assert_eq!(printed(bash.env_clear().env("PATH", "/usr/bin:/bin")), expected);
    }
    for shell in ["zsh", "fish", "powershell", "elvish"] {
        assert!(printed(forebay("completions").arg(shell)).contains("old-after"), "{shell}");
    }
}

#[test]
fn a_wrong_file_is_explained_without_being_quoted() {
    let long = vec![b'#'; (64 << 10) + 1];
    for (content, expected) in [
        (
            &b"\ndatabase_url = 'hunter2'"[..],
            "line 2: unknown key `database_url`; did you mean `database-url`?",
        ),
        (b"'postgres://app:hunter2@db.invalid' = ''", "line 1: unknown key;"),
        (b"database-url = postgres://app:hunter2@db.invalid", "line 1: not TOML"),
        (b"database-url = \"postgres://app:hunter2@db.invalid", "line 1: not TOML"),
        (b"database-url = ['hunter2']", "must be a string"),
        (b"colour = ''", "unknown key `colour`; use database-url, "),
        (b"\n# caf\xe9", "line 2: the text is not UTF-8"),
        (b"s\0c\0", "UTF-16 with no byte order mark"),
        ("schema = “hunter2”".as_bytes(), "line 1: not TOML (it has curly quotes)"),
        ("schema\u{a0}= 'a'".as_bytes(), "no-break space"),
        (b"[forebay]\nschema = 'a'", "line 1: the file has no sections"),
        (&long, "64 KiB"),
    ] {
        let file = file_with(content);
        assert_refused(forebay("status --config").arg(&file), expected);
    }
}

#[test]
fn the_example_file_loads_with_its_optional_lines_too() {
    let example = include_str!("../../../config/forebay.toml");
    let lines = example.lines().map(|line| match line.strip_prefix('#') {
        Some(setting) if setting.starts_with(char::is_alphabetic) => setting,
        _ => line,
    });
    let complete = lines.collect::<Vec<_>>().join("\n");
    assert!(complete.contains("\ndatabase-url = "));
    for text in [example, &complete] {
        let file = file_with(text);
        let sql = printed(forebay("migrate --print --config").arg(&file));
        assert!(sql.contains("CREATE TABLE forebay.staged_jobs"));
    }
}

#[test]
fn a_program_that_cannot_start_is_refused_before_any_job_is_taken() {
    assert_refused(&mut forebay("work -- no-such-program\x1b[2J"), "not in PATH");
    assert_refused(&mut forebay("work -- ./no-such-program"), "no such file");
    for (script, mode, expected) in [
        ("#!/bin/sh\n", 0o644, "chmod +x"),
        ("#!/no/such/shell -e\n", 0o755, "/no/such/shell is missing"),
        ("#!/usr/bin/env sh\r\n", 0o755, "CRLF"),
    ] {
        let file = file_with(script);
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        assert_refused(forebay("work --").arg(&file), expected);
    }
}

#[test]
fn more_programs_than_open_files_allow_are_refused() {
    let script = r#"ulimit -n 256; exec "$0" work --concurrency 100 -- /bin/sh"#;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", script, env!("CARGO_BIN_EXE_forebay")]).env_clear();
    assert_refused(&mut command, "raise ulimit -n");
}

#[test]
fn standard_input_has_a_limit() {
    let endless = fs::File::open("/dev/zero").unwrap();
    assert_refused(forebay("enqueue kind -").stdin(endless), "over 8 MiB");
}

#[test]
fn printed_migrations_start_after_the_given_version() {
    let has_first = |words| printed(&mut forebay(words)).contains("(version) VALUES (1)");
    assert!(has_first("migrate --print --from 0") && !has_first("migrate --print --from 1"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    for words in ["migrate --print", "--help", "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(printed(forebay(words).stdout(writer)), "");
    }
}
