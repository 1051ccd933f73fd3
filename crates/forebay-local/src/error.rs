//! Why a server could not be started or stopped.

use std::io;
use std::path::PathBuf;

/// Why a server could not be started or stopped.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Something that the server needs is not on this machine.
    #[error("{problem}; {remedy}")]
    Missing {
        /// What was looked for.
        problem: String,
        /// How to supply it.
        remedy: &'static str,
    },

    /// Another server has this folder.
    #[error("{} is in use by another server; stop that one, or choose another folder", .0.display())]
    FolderInUse(PathBuf),

    /// Another program listens on the port.
    #[error("port {0} of 127.0.0.1 is taken; stop the program that listens on it")]
    PortTaken(u16),

    /// A program exited too soon, or took too long.
    #[error("{program} {problem}; {} ends with:\n{tail}", log.display())]
    Failed {
        /// The program's name.
        program: &'static str,
        /// What it did.
        problem: String,
        /// Where its whole output is.
        log: PathBuf,
        /// Its last lines.
        tail: String,
    },

    /// The operating system refused.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What was being done.
        action: String,
        /// The system's answer.
        cause: io::Error,
    },
}

/// For `map_err`: names the action that an I/O error interrupted.
pub(crate) fn cannot(action: impl Into<String>) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action: action.into(), cause }
}
