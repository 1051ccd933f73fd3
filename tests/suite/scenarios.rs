//! One list of scenarios, for workers in every language.
