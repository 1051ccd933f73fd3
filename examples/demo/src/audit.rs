//! Reads from Postgres what became of each sign-up, and compares it with what should have.

use std::fmt;

use anyhow::{Result, bail, ensure};
use sqlx::PgPool;

const EVIDENCE: &str = "
    SELECT EXISTS (SELECT FROM users WHERE email = $1),
           ARRAY(SELECT attempt FROM sent_mail WHERE email = $1),
           ARRAY(SELECT state FROM forebay.jobs WHERE payload ->> 'email' = $1)
";

/// The only ways in which a sign-up may end.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Fate {
    RolledBack,
    Mailed { attempt: i32 },
    Dead,
}

pub(crate) async fn check(pool: &PgPool, expected: &[(&str, Fate)]) -> Result<()> {
    println!("\nWhat Postgres holds");
    for &(email, expected) in expected {
        let found = fate_of(pool, email).await?;
        println!("  {email:<22}{found}");
        ensure!(found == expected, "{email} should have ended with {expected}");
    }
    let totals = "SELECT (SELECT count(*) FROM users), (SELECT count(*) FROM sent_mail), \
                  (SELECT count(*) FROM forebay.dead_jobs)";
    let (users, mailed, dead): (i64, i64, i64) = sqlx::query_as(totals).fetch_one(pool).await?;
    ensure!(users == mailed + dead, "{users} users, but {mailed} mailed and {dead} dead");
    println!(
        "\nChecked: of {} sign-ups, {users} committed = {mailed} mailed + {dead} dead. None was \
         lost, and no job of a rolled-back one ran.",
        expected.len()
    );
    Ok(())
}

async fn fate_of(pool: &PgPool, email: &str) -> Result<Fate> {
    let (is_user, mails, jobs): (bool, Vec<i32>, Vec<String>) =
        sqlx::query_as(EVIDENCE).bind(email).fetch_one(pool).await?;
    Ok(match (is_user, &mails[..], &jobs[..]) {
        (false, [], []) => Fate::RolledBack,
        (true, &[attempt], []) => Fate::Mailed { attempt },
        (true, [], [state]) if state == "dead" => Fate::Dead,
        _ => bail!("{email} is off: user {is_user}, mailed on attempts {mails:?}, jobs {jobs:?}"),
    })
}

impl fmt::Display for Fate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RolledBack => write!(f, "no user, no mail and no job"),
            Self::Mailed { attempt } => write!(f, "a user and one mail, sent on attempt {attempt}"),
            Self::Dead => write!(f, "a user and a dead job, kept until someone retries it"),
        }
    }
}
