//! `forebay work --pipe`: a worker whose handlers are in the application that started it. The
//! protocol is in `docs/pipe.md`.

mod application;
mod attempt;
mod incoming;
mod input;
mod outgoing;
mod output;
mod parent;
mod requests;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use forebay::Worker;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::stat::{SFlag, fstat};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use self::application::Application;
use self::incoming::{Hello, Outcome, VERSION};
use self::input::Input;
use self::outgoing::Message;
use self::output::Output;
pub(crate) use self::output::report_error;
use self::parent::Parent;
use crate::exit::usage;
use crate::signals;

/// How long the application gets to read the last lines before this process exits.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Whether `--pipe` was given. The raw arguments are searched, since they may not parse.
pub(crate) fn is_requested() -> bool {
    std::env::args_os().take_while(|word| word != "--").any(|word| word == "--pipe")
}

/// The exchange with an application that has said hello.
pub(crate) struct Session {
    pub(crate) application: Arc<Application>,
    hello: Hello,
    writer: JoinHandle<()>,
    listener: JoinHandle<Result<()>>,
}

impl Session {
    /// Waits for the application's greeting. Returns `None` if a signal comes first.
    pub(crate) async fn open(signalled: CancellationToken) -> Result<Option<Self>> {
        let mut parent = Parent::current();
        let mut input = Input::new(Receiver::from_owned_fd_unchecked(unblocked(io::stdin())?)?);
        let stdout = Sender::from_owned_fd_unchecked(unblocked(io::stdout())?)?;
        let hello = tokio::select! {
            hello = input.hello() => hello?,
            () = parent.until_dead() => None,
            () = signalled.cancelled() => return Ok(None),
        };
        let hello = hello.context("the application ended before it said hello")?;
        parent.also_watch(hello.pid);

        let output = Arc::new(Output::default());
        let application = Arc::new(Application::new(output.clone(), signalled.child_token()));
        let writer = tokio::spawn(output.write_to(stdout));
        let listener = tokio::spawn(listen(application.clone(), input, parent, signalled));
        tokio::spawn(application.clone().announce_stop());
        Ok(Some(Self { application, hello, writer, listener }))
    }

    /// Returns a token that is cancelled by a signal, by `stop`, or when the application has gone.
    pub(crate) fn stopping(&self) -> CancellationToken {
        self.application.stopping.clone()
    }

    /// Gives the worker a handler for each kind that the application has named.
    pub(crate) fn add_handlers(
        &self,
        mut worker: Worker<Arc<Application>>,
    ) -> Result<Worker<Arc<Application>>> {
        for kind in &self.hello.kinds {
            worker = worker.handle_kind(&kind.kind, kind.policy()?, attempt::run);
        }
        Ok(if self.hello.fallback == Some(true) { worker.fallback(attempt::run) } else { worker })
    }

    pub(crate) fn announce_ready(&self, schema: &str) {
        self.application.output.send(&Message::Ready { version: VERSION, schema });
    }

    /// Writes the last lines. Fails if the application broke the protocol, or left jobs running.
    pub(crate) async fn close(self) -> Result<()> {
        self.application.output.close();
        let _ = tokio::time::timeout(FLUSH_LIMIT, self.writer).await;
        self.listener.await?
    }
}

/// Acts on the application's messages until the output is closed or the application has gone, and
/// then ends the attempts that it has left.
async fn listen(
    application: Arc<Application>,
    mut input: Input,
    parent: Parent,
    signalled: CancellationToken,
) -> Result<()> {
    let read = async {
        while let Some(message) = input.next().await? {
            application.receive(message).await?;
        }
        anyhow::Ok(())
    };
    let result = tokio::select! {
        // Outcomes that the application wrote before it died still count.
        biased;
        result = read => result,
        () = parent.until_dead() => Ok(()),
        () = application.output.until_closed() => Ok(()),
    };
    let was_stopping = application.stopping.is_cancelled();
    application.stopping.cancel();
    if let Err(error) = result {
        application.end_all(&Outcome::Lost(format!("its worker failed: {error}")));
        return Err(error);
    }
    // Ctrl-C reaches both processes, and the application's death can be noticed first.
    if was_stopping || signals::arrives_soon(&signalled).await {
        application.end_all(&Outcome::Snooze(Duration::ZERO));
        return Ok(());
    }
    match application.end_all(&Outcome::Lost("its worker died, or closed the pipe".into())) {
        0 => Ok(()),
        jobs => bail!("the application ended without stopping; attempts lost: {jobs}"),
    }
}

/// Returns a standard stream in the mode that Tokio needs. Node gives its children sockets, which
/// are read and written as pipes are.
fn unblocked(stream: impl AsFd) -> Result<OwnedFd> {
    let file_type = SFlag::from_bits_truncate(fstat(&stream)?.st_mode) & SFlag::S_IFMT;
    if file_type != SFlag::S_IFIFO && file_type != SFlag::S_IFSOCK {
        return Err(usage(
            "--pipe is for an application that starts this command, with pipes as its standard \
             input and output",
        ));
    }
    let flags = OFlag::from_bits_retain(fcntl(&stream, FcntlArg::F_GETFL)?);
    fcntl(&stream, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    Ok(stream.as_fd().try_clone_to_owned()?)
}
