//! The life of a server, whichever kind it is: start, stop, crash, restart.

use std::process::Command;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::error::Error;
use crate::folder::Folder;
use crate::port::{self, free_port};
use crate::watched::{POLL, Watched};

/// Long enough for crash recovery on a busy machine.
const START_LIMIT: Duration = Duration::from_secs(120);
const STOP_LIMIT: Duration = Duration::from_secs(30);
const PORT_TRIES: usize = 10;

/// What differs between Postgres and Redis.
pub(crate) trait Program {
    const NAME: &'static str;
    /// Shuts down cleanly, without waiting for clients.
    const STOP: Signal;
    /// Ends at once, saving nothing.
    const CRASH: Signal;
    /// Ends soon and keeps the data, when the owner has died.
    const IF_ORPHANED: Signal;

    fn command(&self, folder: &Folder, port: u16) -> Result<Command, Error>;

    /// Whether process `pid` serves `port`. A stranger may have won the port, so this must not
    /// connect until the process itself has said that it listens there.
    fn is_ready(&self, folder: &Folder, port: u16, pid: u32) -> bool;
}

#[derive(Debug)]
pub(crate) struct Server<P: Program> {
    program: P,
    folder: Folder,
    port: u16,
    running: Option<Watched>,
}

impl<P: Program> Server<P> {
    /// Starts on the folder's last port if it can, so that URLs stay the same from run to run.
    pub(crate) fn start(program: P, folder: Folder) -> Result<Self, Error> {
        let port = folder.last_port().map_or_else(free_port, Ok)?;
        port::reserve(port);
        let mut server = Self { program, folder, port, running: None };
        let mut tries = 1;
        while let Err(error) = server.launch() {
            if !matches!(error, Error::PortTaken(_)) || tries == PORT_TRIES {
                return Err(error);
            }
            server.port = free_port()?;
            tries += 1;
        }
        server.folder.write("port", &format!("{}\n", server.port))?;
        Ok(server)
    }

    pub(crate) fn program(&self) -> &P {
        &self.program
    }

    pub(crate) fn folder(&self) -> &Folder {
        &self.folder
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn pid(&self) -> Option<u32> {
        self.running.as_ref().map(Watched::pid)
    }

    pub(crate) fn stop(&mut self) -> Result<(), Error> {
        self.end(P::STOP)
    }

    pub(crate) fn kill(&mut self) -> Result<(), Error> {
        self.end(P::CRASH)
    }

    pub(crate) fn restart(&mut self) -> Result<(), Error> {
        self.stop()?;
        self.launch()
    }

    fn launch(&mut self) -> Result<(), Error> {
        let log = self.folder.begin_log()?;
        let command = self.program.command(&self.folder, self.port)?;
        let mut child = Watched::spawn(command, log, P::IF_ORPHANED)?;
        let deadline = Instant::now() + START_LIMIT;
        loop {
            if let Some(status) = child.wait(POLL)? {
                if self.folder.output().contains("Address already in use") {
                    return Err(Error::PortTaken(self.port));
                }
                return Err(self.folder.failure(P::NAME, format!("did not start ({status})")));
            }
            if self.program.is_ready(&self.folder, self.port, child.pid()) {
                self.running = Some(child);
                return Ok(());
            }
            if Instant::now() > deadline {
                child.end(P::CRASH, STOP_LIMIT)?;
                let problem = format!("was not ready after {START_LIMIT:?}");
                return Err(self.folder.failure(P::NAME, problem));
            }
        }
    }

    fn end(&mut self, signal: Signal) -> Result<(), Error> {
        let Some(child) = self.running.take() else { return Ok(()) };
        if child.end(signal, STOP_LIMIT)? {
            return Ok(());
        }
        Err(self.folder.failure(P::NAME, format!("did not stop in {STOP_LIMIT:?} and was killed")))
    }
}

impl<P: Program> Drop for Server<P> {
    fn drop(&mut self) {
        // The server is gone whatever the result.
        let _ = self.stop();
    }
}
