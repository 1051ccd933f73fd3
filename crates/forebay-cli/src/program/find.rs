//! Finds a program, and checks that the system can start it.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::exit::usage;

/// As much of a `#!` line as Linux reads.
const LONGEST_FIRST_LINE: u64 = 256;

/// Looks `name` up as a shell would. Links are kept, so a deploy that moves one takes effect.
pub(super) fn executable(name: &OsStr) -> Result<PathBuf> {
    let wrong = |why: &str| usage(format!("cannot run {}: {why}", name.display()));
    let path = which::which(name).map_err(|_| {
        let (is_path, exists) =
            (name.as_encoded_bytes().contains(&b'/'), Path::new(name).is_file());
        wrong(match (is_path, exists) {
            (true, true) => "it is not executable; allow it with chmod +x",
            (true, false) => "there is no such file; correct the path",
            (false, true) => "it is not in PATH; put ./ before its name",
            (false, false) => {
                "it is not in PATH; give its path, and its arguments as separate words"
            }
        })
    })?;
    match interpreter(&path) {
        Some(name) if name.ends_with('\r') => Err(wrong("its lines end in CRLF; save it with LF")),
        Some(name) if !Path::new(&name).is_file() => {
            Err(wrong(&format!("its interpreter {name} is missing; correct its first line")))
        }
        _ => Ok(path),
    }
}

/// What a script's `#!` line names.
fn interpreter(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(LONGEST_FIRST_LINE).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let mut words = str::from_utf8(line).ok()?.split([' ', '\t']).filter(|word| !word.is_empty());
    let first = words.next()?;
    // In `#!/usr/bin/env sh`, the carriage return spoils the second word.
    Some(words.find(|word| word.ends_with('\r')).unwrap_or(first).into())
}
