//! Topics: an event is published once, and each subscription that matches it gets a job.

/// Gives a builder these methods of [`NewJob`](crate::NewJob), which its field `$field` has too.
macro_rules! job_options {
    ($field:ident: $($name:ident($($argument:ident: $type:ty),*);)*) => {$(
        #[doc = concat!("See [`NewJob::", stringify!($name), "`](crate::NewJob::", stringify!($name), ").")]
        pub fn $name(mut self, $($argument: $type),*) -> Self {
            self.$field = self.$field.$name($($argument),*);
            self
        }
    )*};
}

/// The options that an event and a subscription can both have.
macro_rules! common_options {
    ($field:ident) => {
        job_options! { $field:
            delay(delay: std::time::Duration);
            expires_in(span: std::time::Duration);
            header(name: impl Into<String>, value: impl Into<String>);
            priority(priority: i32);
            tenant(tenant: impl Into<String>);
            order_key(key: impl Into<String>);
            private();
        }
    };
}

/// The options that an event can have.
macro_rules! event_options {
    ($field:ident) => {
        common_options!($field);
        job_options! { $field:
            run_at(time: impl Into<std::time::SystemTime>);
            expires_at(time: impl Into<std::time::SystemTime>);
            unique_key(key: impl Into<String>);
            unique_for(key: impl Into<String>, period: std::time::Duration);
            debounce(key: impl Into<String>);
        }
    };
}

mod event;
mod publish;
mod status;
mod subscription;

pub use event::{Event, NewEvent};
pub use publish::Publish;
pub use status::SubscriptionStatus;
pub use subscription::Subscription;

use crate::client::enqueue::Row;
use crate::error::Result;
use crate::job::{NewJob, limits};

/// Checks what an event or a subscription gives its jobs. Each has only a share of a job's headers,
/// so that the two together always fit.
fn check_share(job: NewJob, header_bytes: usize) -> Result<Row> {
    if let Some(extras) = &job.extras {
        let headers = serde_json::to_string(&extras.headers).expect("plain data serializes");
        limits::check_json("headers", &headers, header_bytes)?;
    }
    Row::check(job)
}
