//! The time, on the clock that Postgres and every process of the suite share.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Since the Unix epoch.
pub(crate) type Micros = u64;

pub(crate) const MILLISECOND: Micros = 1000;
pub(crate) const SECOND: Micros = 1000 * MILLISECOND;

pub(crate) fn now() -> Micros {
    UNIX_EPOCH.elapsed().expect("it is after 1970").as_micros() as Micros
}

pub(crate) fn system_time(time: Micros) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(time)
}
