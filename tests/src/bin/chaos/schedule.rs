//! A lane: faults in a seeded order, one after another. Lanes run side by side, so faults overlap.
//!
//! The seed fixes the jobs, and each lane's order, targets and durations. It cannot fix how the
//! processes interleave, so a rare failure may take a few runs to come back.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, sleep_until};

use crate::faults::{Aim, Fault};
use crate::stage::{FLEETS, Stage};

/// How often a fault that did not fire is tried.
const TRIES: usize = 6;

/// How many times each fault fired.
pub(crate) type Tally = BTreeMap<Fault, usize>;

#[derive(Default)]
pub(crate) struct Lane {
    pub(crate) faults: Vec<Fault>,
    /// The fleet that it strikes, if it keeps to one.
    fleet: Option<usize>,
}

impl Lane {
    pub(crate) fn on_fleet(fleet: usize) -> Self {
        Self { faults: Vec::new(), fleet: Some(fleet) }
    }

    /// Adds each of `faults` this many times.
    pub(crate) fn with(mut self, times: usize, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.faults.extend(faults.into_iter().flat_map(|fault| std::iter::repeat_n(fault, times)));
        self
    }

    /// Spreads the faults over `span`, or takes longer if they need it.
    pub(crate) async fn run(&self, stage: &Stage, seed: u64, span: Duration) -> Result<Tally> {
        let (mut rng, mut faults) = (fastrand::Rng::with_seed(seed), self.faults.clone());
        rng.shuffle(&mut faults);
        let (began, mut tally) = (Instant::now(), Tally::new());
        for (place, &fault) in faults.iter().enumerate() {
            let due = span.mul_f64((place as f64 + rng.f64()) / faults.len() as f64);
            let aim = Aim {
                fleet: self.fleet.unwrap_or(rng.usize(..FLEETS)),
                pick: rng.usize(..),
                // A few outlast a lease, and the library's deadline for a call to Redis.
                hold: Duration::from_millis(match rng.u32(..12) {
                    0 => rng.u64(2000..3500),
                    _ => rng.u64(10..400),
                }),
            };
            // Early, to leave time for the slow kinds.
            sleep_until(began + due * 4 / 5).await;
            for _ in 0..TRIES {
                let strike = async {
                    stage.until_flowing().await?;
                    tracing::info!(?aim, "{fault}");
                    fault.strike(stage, aim).await
                };
                let fired = strike.await.with_context(|| format!("at the fault \"{fault}\""))?;
                tracing::info!(fired, "{fault}: over");
                if fired {
                    *tally.entry(fault).or_default() += 1;
                    break;
                }
            }
        }
        Ok(tally)
    }
}
