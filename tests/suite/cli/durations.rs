//! A duration means the same however it is spelled.

use super::{Site, printed};

#[test]
fn long_and_short_spellings_give_the_same_settings() {
    let site = Site::new();
    for (words, start) in [
        ("queue set mail --lease", ""),
        ("queue limit mail --rate", "5/"),
        ("kind set mail --timeout", ""),
        ("kind set mail --backoff", ""),
        ("kind set mail --max-backoff", ""),
    ] {
        let with = |span| printed(site.command(words).arg(format!("{start}{span}")));
        let expected = with("1m 30s");
        assert_ne!(with("91s"), expected, "{words}");
        for span in ["90s", "90 seconds", "1 minute 30 sec", "1.5 min", " 90s\r"] {
            assert_eq!(with(span), expected, "{words} {span:?}");
        }
    }
}
