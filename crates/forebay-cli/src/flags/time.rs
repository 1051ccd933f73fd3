//! Points in time, as flags and job files write them.

use jiff::SignedDuration;
use jiff::civil::date;
use jiff::fmt::temporal::Pieces;

/// How long after the Unix epoch a date, time and offset is. jiff's `Timestamp` would refuse
/// 9999-12-31, which people write for "never".
pub(crate) fn since_epoch(text: &str) -> Option<SignedDuration> {
    let pieces = Pieces::parse(text).ok()?;
    let local = pieces.date().to_datetime(pieces.time()?);
    let offset = SignedDuration::from_secs(pieces.to_numeric_offset()?.seconds().into());
    Some(local.duration_since(date(1970, 1, 1).at(0, 0, 0, 0)) - offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_offset_is_needed_and_applied() {
        let seconds = |text| since_epoch(text).map(|span| span.as_secs());
        assert_eq!(seconds("1970-01-01 03:00+02:00"), Some(3600));
        assert_eq!(seconds("9999-12-31T23:59:59Z"), Some(253_402_300_799));
        assert_eq!((seconds("2030-01-31"), seconds("2030-01-31T09:00:00")), (None, None));
    }
}
