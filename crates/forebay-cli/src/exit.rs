//! How the process ends: an exit code, and for an error one line that holds no password.

use std::process::ExitCode;

use clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand;

use crate::{logging, output};

const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Usage(String);

/// An error in the arguments or settings, which running the same command again cannot mend.
pub(crate) fn usage(message: impl Into<String>) -> anyhow::Error {
    Usage(message.into()).into()
}

pub(crate) fn after_command(result: anyhow::Result<()>) -> ExitCode {
    let Err(error) = result else { return ExitCode::SUCCESS };
    output::note(&logging::last_error(&describe(&error)));
    ExitCode::from(if is_refusal(&error) { WRONG_USAGE } else { FAILED })
}

/// Whether the error is about what the caller gave, rather than about what then happened.
pub(crate) fn is_refusal(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(forebay::Error::kind);
    error.is::<Usage>() || kind == Some(forebay::ErrorKind::Invalid)
}

/// The error and its causes, with no password.
pub(crate) fn describe(error: &anyhow::Error) -> String {
    hide_secrets(format!("{error:#}"))
}

/// Turns clap's complaint into one line. To clap, `--help` and `--version` are errors too, and for
/// those this returns `None`.
pub(crate) fn from_parsing(error: &clap::Error) -> Option<anyhow::Error> {
    (error.use_stderr() && error.kind() != DisplayHelpOnMissingArgumentOrSubcommand)
        .then(|| usage(one_line(&hide_secrets(error.render().to_string()))))
}

pub(crate) fn after_help(help: &clap::Error) -> ExitCode {
    // Printing fails if the reader has closed the pipe, which is not an error.
    let _ = help.print();
    ExitCode::from(if help.use_stderr() { WRONG_USAGE } else { 0 })
}

/// Joins clap's paragraphs: the complaint, any tips, and the usage.
fn one_line(rendered: &str) -> String {
    let kept: Vec<_> = rendered
        .trim_start_matches("error: ")
        .split("\n\n")
        .take_while(|part| !part.starts_with("For more information"))
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    format!("{}; see --help", kept.join("; ").replace("; Usage:", "; usage:"))
}

/// Errors quote a wrong argument, and that may be a URL which was put in the wrong place.
fn hide_secrets(mut message: String) -> String {
    for argument in std::env::args_os() {
        let argument = argument.to_string_lossy();
        for marker in ["://", "password="] {
            if let Some((_, secret)) = argument.split_once(marker)
                && !secret.is_empty()
            {
                for quoted in [secret, format!("{secret:?}").trim_matches('"')] {
                    message = message.replace(&format!("{marker}{quoted}"), &format!("{marker}…"));
                }
            }
        }
    }
    message
}
