//! Compiles the recipes of `docs/drivers.md`.

#[cfg(all(doctest, feature = "drivers"))]
#[doc = include_str!("../../docs/drivers.md")]
struct Manual;
