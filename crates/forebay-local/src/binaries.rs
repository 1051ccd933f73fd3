//! Finding the servers' programs.

use std::env;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use crate::Error;

/// Packages that keep Postgres off `PATH`: a folder, and how the names of its versions begin.
const POSTGRES_HOMES: [(&str, &str); 5] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/home/linuxbrew/.linuxbrew/opt", "postgresql"),
];

const HOMEBREW_BINS: [&str; 3] =
    ["/opt/homebrew/bin", "/usr/local/bin", "/home/linuxbrew/.linuxbrew/bin"];

/// The folder that holds `postgres`, `initdb` and their companions.
///
/// `FOREBAY_PG_BIN` names it. Otherwise it is found through `PATH`, or is the newest version in
/// the places that Debian, Red Hat and Homebrew use.
pub fn postgres_bin_dir() -> Result<PathBuf, Error> {
    if let Some(dir) = path_in("FOREBAY_PG_BIN") {
        if holds_postgres(&dir) {
            return Ok(dir);
        }
        return Err(Error::Missing {
            problem: format!("FOREBAY_PG_BIN is {}, which has no Postgres server", dir.display()),
            remedy: "set it to the folder that holds postgres and initdb, or unset it",
        });
    }
    // PATH often has links to only some of the programs, so go to where the links lead.
    search_path()
        .into_iter()
        .filter_map(|dir| Some(dir.join("postgres").canonicalize().ok()?.parent()?.to_owned()))
        .find(|dir| holds_postgres(dir))
        .or_else(newest_packaged_postgres)
        .ok_or_else(|| Error::Missing {
            problem: "no Postgres server is installed".into(),
            remedy: "run `apt install postgresql` or `brew install postgresql@17`, \
                     or set FOREBAY_PG_BIN to the folder that holds initdb",
        })
}

/// The Redis server's program.
///
/// `FOREBAY_REDIS_BIN` names it. Otherwise it is `redis-server`, or failing that `valkey-server`,
/// on `PATH` or in Homebrew's places.
pub fn redis_server_bin() -> Result<PathBuf, Error> {
    if let Some(file) = path_in("FOREBAY_REDIS_BIN") {
        if is_program(&file) {
            return Ok(file);
        }
        return Err(Error::Missing {
            problem: format!("FOREBAY_REDIS_BIN is {}, which is not a program", file.display()),
            remedy: "set it to the path of redis-server or valkey-server, or unset it",
        });
    }
    let mut dirs = search_path();
    dirs.extend(HOMEBREW_BINS.map(PathBuf::from));
    // Links stay unresolved: Debian's leads to redis-check-rdb, which acts on the name it is run by.
    ["redis-server", "valkey-server"]
        .iter()
        .flat_map(|name| dirs.iter().map(move |dir| dir.join(name)))
        .find(|file| is_program(file))
        .ok_or_else(|| Error::Missing {
            problem: "no Redis server is installed".into(),
            remedy: "run `apt install redis-server` or `brew install redis`, \
                     or set FOREBAY_REDIS_BIN to the path of redis-server",
        })
}

fn newest_packaged_postgres() -> Option<PathBuf> {
    let mut found = Vec::new();
    for (home, prefix) in POSTGRES_HOMES {
        for entry in fs::read_dir(home).into_iter().flatten().flatten() {
            let bin = entry.path().join("bin");
            if let Some(version) = entry.file_name().to_string_lossy().strip_prefix(prefix)
                && holds_postgres(&bin)
            {
                found.push((version.trim_start_matches('@').parse::<u32>().unwrap_or(0), bin));
            }
        }
    }
    found.into_iter().max().map(|(_, bin)| bin)
}

/// Absolute, because the servers run in another working directory.
fn path_in(variable: &str) -> Option<PathBuf> {
    path::absolute(env::var_os(variable)?).ok()
}

fn search_path() -> Vec<PathBuf> {
    let dirs = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&dirs).filter_map(|dir| path::absolute(dir).ok()).collect()
}

fn holds_postgres(dir: &Path) -> bool {
    is_program(&dir.join("postgres")) && is_program(&dir.join("initdb"))
}

fn is_program(file: &Path) -> bool {
    file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
