//! A payload, as an argument or from standard input.

use std::io::{self, Read};

use anyhow::{Context, Result};
use serde_json::value::RawValue;

use crate::exit::usage;
use crate::text;

/// More than a payload's 1 MiB, since indentation does not count towards that.
const LARGEST_INPUT: u64 = 8 << 20;

#[derive(clap::Args)]
pub(crate) struct Payload {
    /// The payload, or - to read it from standard input
    #[arg(value_name = "JSON", default_value = "{}", allow_negative_numbers = true)]
    payload: String,
}

impl Payload {
    /// Raw, so that numbers keep every digit.
    pub(crate) fn read(self) -> Result<Box<RawValue>> {
        let text = if self.payload == "-" { read_stdin()? } else { self.payload };
        RawValue::from_string(text).map_err(|error| {
            usage(format!("the payload is not JSON ({error}); write it like '{{\"user_id\": 7}}'"))
        })
    }
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    let mut input = io::stdin().take(LARGEST_INPUT + 1);
    input.read_to_end(&mut bytes).context("cannot read standard input")?;
    if bytes.len() as u64 > LARGEST_INPUT {
        return Err(usage(
            "standard input is over 8 MiB, and a payload may be at most 1 MiB of JSON; store the \
             data elsewhere and enqueue its key",
        ));
    }
    io::read_to_string(text::decode(&bytes[..]))
        .map_err(|_| usage(format!("standard input: {}", text::NOT_UTF8)))
}
