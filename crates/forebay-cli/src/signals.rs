//! SIGTERM, SIGINT, SIGQUIT and SIGHUP: the first asks a service to stop, and the second ends it.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nix::sys::signal::Signal;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Signals that come this close together are one request.
const ECHO: Duration = Duration::from_millis(200);

/// Runs `service`, whose token is cancelled by the first signal.
///
/// The second signal drops it, whereas `process::exit` would leave its child processes running.
pub(crate) async fn stoppable(
    service: impl AsyncFnOnce(CancellationToken) -> Result<()>,
) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let mut quit = signal(SignalKind::quit()).context("cannot handle SIGQUIT")?;
    let hangup = (!is_under_nohup()).then(|| signal(SignalKind::hangup()));
    let mut hangup = hangup.transpose().context("cannot handle SIGHUP")?;
    let mut next_signal = async || {
        tokio::select! {
            _ = terminate.recv() => "SIGTERM",
            _ = interrupt.recv() => "SIGINT",
            _ = quit.recv() => "SIGQUIT",
            Some(()) = async { hangup.as_mut()?.recv().await } => "SIGHUP",
        }
    };
    let stop = CancellationToken::new();
    let two_signals = async {
        let signal = next_signal().await;
        stop.cancel();
        tracing::info!("stopping on {signal}");
        // `timeout` and some supervisors signal both the process and its group.
        let echoes = async {
            loop {
                next_signal().await;
            }
        };
        let _ = tokio::time::timeout(ECHO, echoes).await;
        tracing::info!("a second signal exits at once");
        next_signal().await;
    };
    tokio::select! {
        result = service(stop.clone()) => result,
        () = two_signals => {
            bail!("ended by a second signal; jobs that were running start again after their lease")
        }
    }
}

/// `nohup` ignores SIGHUP, which a handler would undo. Only Linux tells safe code which signals are
/// ignored. Elsewhere a terminal shows that there is no `nohup`, which would have redirected it.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    match mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok()) {
        // SIGHUP is signal 1, and so the lowest bit.
        Some(ignored) => ignored & 1 == 1,
        None => !io::stderr().is_terminal(),
    }
}

/// Whether the signal that a child died of has stopped this process too. The child's death can be
/// noticed first.
pub(crate) async fn was_ours(signal: i32, stop: &CancellationToken) -> bool {
    use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    matches!(Signal::try_from(signal), Ok(SIGTERM | SIGINT | SIGQUIT | SIGHUP))
        && arrives_soon(stop).await
}

/// Whether a signal, which has just ended another process, stops this one too.
pub(crate) async fn arrives_soon(stop: &CancellationToken) -> bool {
    tokio::time::timeout(ECHO, stop.cancelled()).await.is_ok()
}
