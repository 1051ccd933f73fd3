//! Choosing loopback ports.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use crate::error::{Error, cannot};

/// Below the ephemeral range, so no outgoing connection takes the port of a server that is down.
/// Redis Cluster's bus, 10,000 higher, stays below it too.
const PORTS: Range<u16> = 12_000..22_000;

/// A stopped server's port looks free, but the server may come back to it.
static HANDED_OUT: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());

/// A port of 127.0.0.1 that is free now, and that this process has not been given before.
///
/// Another process can still take it first.
pub fn free_port() -> Result<u16, Error> {
    let mut handed_out = HANDED_OUT.lock().unwrap_or_else(PoisonError::into_inner);
    // A random start keeps processes that begin together apart.
    let start = RandomState::new().hash_one(std::process::id()) as usize % PORTS.len();
    for port in PORTS.cycle().skip(start).take(PORTS.len()) {
        if !handed_out.insert(port) {
            continue;
        }
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)) {
            Ok(_) => return Ok(port),
            Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
            Err(error) => return Err(cannot("listen on 127.0.0.1")(error)),
        }
    }
    Err(cannot(format!("find a free port in {PORTS:?}"))(io::ErrorKind::AddrInUse.into()))
}

/// Keeps `free_port` from giving out a port that a server has chosen by other means.
pub(crate) fn reserve(port: u16) {
    HANDED_OUT.lock().unwrap_or_else(PoisonError::into_inner).insert(port);
}
