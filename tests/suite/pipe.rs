//! The protocol of `forebay work --pipe`.
