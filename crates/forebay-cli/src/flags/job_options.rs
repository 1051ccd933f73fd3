//! The options that a job, an event and a subscription have in common.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use forebay::{NewEvent, NewJob, Subscription};

use super::IfGiven;
use crate::exit::usage;

/// Defines a trait of methods that several of the library's builders have, each as its own.
macro_rules! shared_methods {
    ($(#[$doc:meta])* $name:ident for $($builder:ty),+ => $methods:tt) => {
        $(#[$doc])*
        pub(crate) trait $name: Sized {
            shared_methods!(@declare $methods);
        }
        $(impl $name for $builder {
            shared_methods!(@forward $methods);
        })+
    };
    (@declare { $($method:ident($($argument:ident: $type:ty),*);)* }) => {
        $(fn $method(self, $($argument: $type),*) -> Self;)*
    };
    (@forward { $($method:ident($($argument:ident: $type:ty),*);)* }) => {
        $(fn $method(self, $($argument: $type),*) -> Self {
            Self::$method(self, $($argument),*)
        })*
    };
}

shared_methods! {
    /// What takes [`Routing`].
    Routed for NewJob, NewEvent, Subscription => {
        header(name: &str, value: &str);
        priority(priority: i32);
        tenant(tenant: String);
        order_key(key: String);
        private();
    }
}

shared_methods! {
    /// What takes [`Uniqueness`].
    Keyed for NewJob, NewEvent => {
        unique_key(key: String);
        unique_for(key: String, period: Duration);
        debounce(key: String);
    }
}

shared_methods! {
    /// What takes [`Timing`].
    Timed for NewJob, NewEvent => {
        delay(delay: Duration);
        run_at(time: SystemTime);
        expires_in(span: Duration);
        expires_at(time: SystemTime);
    }
}

#[derive(clap::Args)]
pub(crate) struct Routing {
    /// A header; repeat the flag for more
    #[arg(long, value_name = "NAME=VALUE")]
    header: Vec<String>,
    /// From -100 to 100; higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    priority: Option<i32>,
    /// Whose job it is; tenants share a queue evenly, and can have limits
    #[arg(long, value_name = "NAME")]
    tenant: Option<String>,
    /// The queue's jobs with this key run one at a time, in order
    #[arg(long, value_name = "KEY")]
    order_key: Option<String>,
    /// Keep the payload out of Redis
    #[arg(long)]
    private: bool,
}

impl Routing {
    pub(crate) fn apply<T: Routed>(self, mut builder: T) -> Result<T> {
        // Split here and not by clap, which would print a wrong one: it may hold a token.
        for header in &self.header {
            let (name, value) = header
                .split_once('=')
                .filter(|(name, _)| !name.is_empty())
                .ok_or_else(|| usage("a header has no name; write --header NAME=VALUE"))?;
            builder = builder.header(name, value);
        }
        // This is most likely an unset variable, and the job would escape its tenant's limits.
        if self.tenant.as_deref() == Some("") {
            return Err(usage("tenant must not be empty; leave --tenant out for none"));
        }
        let builder = builder
            .if_given(self.priority, T::priority)
            .if_given(self.tenant, T::tenant)
            .if_given(self.order_key, T::order_key);
        Ok(if self.private { builder.private() } else { builder })
    }
}

#[derive(clap::Args)]
pub(crate) struct Uniqueness {
    /// Enqueue nothing while an unfinished job of this kind has this key
    #[arg(long, value_name = "KEY")]
    unique_key: Option<String>,
    /// Hold the unique key for this long after the job ends, too
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    #[arg(requires = "unique_key")]
    unique_for: Option<Duration>,
    /// Hold the unique key only while the job waits; a duplicate replaces its payload and time
    #[arg(long, requires = "unique_key", conflicts_with = "unique_for")]
    debounce: bool,
}

impl Uniqueness {
    pub(crate) fn apply<T: Keyed>(self, builder: T) -> T {
        match (self.unique_key, self.unique_for) {
            (None, _) => builder,
            (Some(key), Some(period)) => builder.unique_for(key, period),
            (Some(key), None) if self.debounce => builder.debounce(key),
            (Some(key), None) => builder.unique_key(key),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct Timing {
    /// Run it no sooner than this long from now, such as 90s or 2h
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    delay: Option<Duration>,
    /// Run it no sooner than this, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "delay")]
    run_at: Option<SystemTime>,
    /// Start no attempt later than this long from now; the job is then dead
    #[arg(long, value_name = "DURATION", value_parser = crate::duration::parse)]
    expires_in: Option<Duration>,
    /// Start no attempt after this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, conflicts_with = "expires_in")]
    expires_at: Option<SystemTime>,
}

impl Timing {
    pub(crate) fn apply<T: Timed>(self, builder: T) -> Result<T> {
        self.check_deadline()?;
        Ok(builder
            .if_given(self.delay, T::delay)
            .if_given(self.run_at, T::run_at)
            .if_given(self.expires_in, T::expires_in)
            .if_given(self.expires_at, T::expires_at))
    }

    /// Never compares a duration with a time, since this machine's clock is not the database's.
    fn check_deadline(&self) -> Result<()> {
        if self.delay.zip(self.expires_in).is_some_and(|(start, end)| end <= start) {
            Err(usage("--expires-in must be more than --delay, or the job could never run"))
        } else if self.run_at.zip(self.expires_at).is_some_and(|(start, end)| end <= start) {
            Err(usage("--expires-at must be after --run-at, or the job could never run"))
        } else {
            Ok(())
        }
    }
}

fn parse_time(text: &str) -> Result<SystemTime, &'static str> {
    let span = super::since_epoch(text);
    let span = span.ok_or("write a date, time and offset, such as 2030-01-31T09:00:00Z")?;
    let length = span.unsigned_abs();
    Ok(if span.is_negative() { UNIX_EPOCH - length } else { UNIX_EPOCH + length })
}
