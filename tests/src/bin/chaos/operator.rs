//! Someone who cancels jobs, pauses queues and adds schedules, and insists through any outage.

use std::time::Duration;

use anyhow::Result;
use forebay::{Cancellation, Client, Missed, Schedule, Scope};
use sqlx::{Connection, PgConnection};
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::effects::Chore;
use crate::{poll, producers};

/// Each row commits with what it records, so a commit that got no answer leaves no doubt.
pub(crate) const CREATE_NOTES: &str = "
    CREATE TABLE cancels (serial bigint, answer text, attempt integer, at timestamptz);
    CREATE TABLE backdated (name text PRIMARY KEY, since timestamptz)";

/// More ticks than one statement stages, so that a leader can stop half-way.
const BACKDATE: &str = "INSERT INTO backdated
    VALUES ($1, date_trunc('minute', now()) - interval '110 minutes') ON CONFLICT DO NOTHING";
const ASK_AGAIN: Duration = Duration::from_millis(300);
const MOST_ASKS: usize = 10;

#[derive(Clone, Copy)]
pub(crate) enum Command<'a> {
    Pause(&'a str, Scope<'a>),
    Resume(&'a str, Scope<'a>),
    /// Adds a schedule of this name that has missed many ticks, and must run them all.
    Backdate(&'a str),
    Cancel {
        serial: u64,
        id: i64,
        commit: bool,
    },
}

pub(crate) struct Operator {
    url: String,
    kept: Mutex<Option<PgConnection>>,
}

impl Operator {
    pub(crate) fn new(url: &str) -> Self {
        Self { url: producers::named(url), kept: Mutex::default() }
    }

    /// Asks until it knows what became of the job. One request in ten is rolled back.
    pub(crate) async fn cancel(&self, serial: u64, id: i64) -> Result<()> {
        let commit = !serial.is_multiple_of(10);
        for _ in 0..MOST_ASKS {
            let answer = self.insist(Command::Cancel { serial, id, commit }).await?;
            if !commit || answer != Some(Cancellation::Requested) {
                break;
            }
            sleep(ASK_AGAIN).await;
        }
        Ok(())
    }

    pub(crate) async fn insist(&self, command: Command<'_>) -> Result<Option<Cancellation>> {
        let mut kept = self.kept.lock().await;
        let deadline = poll::deadline();
        loop {
            let tried = async {
                let mut connection = match kept.take() {
                    Some(connection) => connection,
                    None => PgConnection::connect(&self.url).await?,
                };
                let answer = command.run(&mut connection).await?;
                *kept = Some(connection);
                Ok(answer)
            };
            match tried.await {
                Err(_) if poll::again(deadline).await => {}
                result => return result,
            }
        }
    }
}

impl Command<'_> {
    /// Safe to repeat.
    async fn run(self, connection: &mut PgConnection) -> Result<Option<Cancellation>> {
        let client = Client::new();
        match self {
            Self::Pause(queue, scope) => client.pause(connection, queue, scope).await?,
            Self::Resume(queue, scope) => client.resume(connection, queue, scope).await?,
            Self::Backdate(name) => backdate(connection, name).await?,
            Self::Cancel { serial, id, commit } => {
                let mut tx = connection.begin().await?;
                let answer = cancel(&mut tx, serial, id).await?;
                if commit {
                    tx.commit().await?
                } else {
                    tx.rollback().await?
                }
                return Ok(Some(answer));
            }
        }
        Ok(None)
    }
}

async fn backdate(connection: &mut PgConnection, name: &str) -> Result<()> {
    const REWIND: &str = "UPDATE forebay.cron_entries AS entry SET done_to = since
        FROM backdated WHERE entry.name = $1 AND backdated.name = $1";
    let mut tx = connection.begin().await?;
    if sqlx::query(BACKDATE).bind(name).execute(&mut *tx).await?.rows_affected() == 1 {
        let schedule = Schedule::new("* * * * *", Chore::job(None)).missed(Missed::All);
        Client::new().set_schedule(&mut tx, name, schedule).await?;
        sqlx::query(REWIND).bind(name).execute(&mut *tx).await?;
    }
    Ok(tx.commit().await?)
}

async fn cancel(tx: &mut PgConnection, serial: u64, id: i64) -> Result<Cancellation> {
    const ATTEMPT: &str = "SELECT coalesce(max(attempt), 0) FROM forebay.jobs WHERE id = $1";
    let attempt: i32 = sqlx::query_scalar(ATTEMPT).bind(id).fetch_one(&mut *tx).await?;
    let answer = Client::new().cancel(tx, id).await?;
    let note = sqlx::query("INSERT INTO cancels VALUES ($1, $2, $3, clock_timestamp())");
    note.bind(serial as i64).bind(format!("{answer:?}")).bind(attempt).execute(tx).await?;
    Ok(answer)
}
