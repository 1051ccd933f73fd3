//! The application: a transaction that enqueues a job, and the job's handler.

use anyhow::{Result, ensure};
use forebay::{Client, Context, Failure, Job};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;

use crate::mailer::{Bounce, Mailer};

const TABLES: &str = "
    CREATE TABLE users (id bigserial PRIMARY KEY, email text NOT NULL UNIQUE);
    CREATE TABLE invitations (code text PRIMARY KEY, used_by bigint REFERENCES users);
    CREATE TABLE sent_mail (email text NOT NULL, attempt integer NOT NULL);
    INSERT INTO invitations VALUES ('spring'), ('summer'), ('autumn'), ('winter');
";

#[derive(Deserialize, Serialize)]
pub(crate) struct Welcome {
    email: String,
}

impl Job for Welcome {
    const KIND: &'static str = "email.welcome";
}

pub(crate) struct Shop {
    pool: PgPool,
    jobs: Client,
    mailer: Mailer,
}

impl Shop {
    pub(crate) async fn open(pool: PgPool) -> Result<Self> {
        sqlx::raw_sql(TABLES).execute(&pool).await?;
        Ok(Self { pool, jobs: Client::new(), mailer: Mailer::default() })
    }

    pub(crate) async fn sign_up(&self, email: &str, invitation: &str) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        let user: i64 = sqlx::query_scalar("INSERT INTO users (email) VALUES ($1) RETURNING id")
            .bind(email)
            .fetch_one(&mut *tx)
            .await?;

        self.jobs.enqueue(&mut tx, Welcome { email: email.into() }).await?;

        // This can still fail. The job then goes the way of the user's row.
        let claim = "UPDATE invitations SET used_by = $1 WHERE code = $2 AND used_by IS NULL";
        let claimed = sqlx::query(claim).bind(user).bind(invitation).execute(&mut *tx).await?;
        ensure!(claimed.rows_affected() == 1, "invitation {invitation:?} is used or unknown");

        Ok(tx.commit().await?)
    }
}

pub(crate) async fn welcome(job: Welcome, cx: Context<Shop>) -> Result<(), Failure> {
    let (shop, email, attempt) = (cx.state(), job.email, cx.attempt());
    match shop.mailer.send(&email) {
        Ok(()) => println!("  {email:<22}attempt {attempt}: sent"),
        Err(bounce @ Bounce::Busy) => {
            println!("  {email:<22}attempt {attempt}: {bounce}, so it will be retried");
            return Err(bounce.into());
        }
        Err(bounce @ Bounce::NoSuchDomain) => {
            println!("  {email:<22}attempt {attempt}: {bounce}, so it is dead");
            return Err(Failure::permanent(bounce));
        }
    }
    // `?` retries too.
    sqlx::query("INSERT INTO sent_mail VALUES ($1, $2)")
        .bind(email)
        .bind(i64::from(attempt))
        .execute(&shop.pool)
        .await?;
    Ok(())
}
