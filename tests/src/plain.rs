//! A consumer with no library, which holds entries for as long as the test likes.

use crate::rig::{Rig, redis};
use crate::wait::eventually;

/// The consumer `plain` on one queue.
pub struct Plain {
    url: String,
    stream: String,
}

/// An entry that has been read and not yet acknowledged.
pub struct Entry {
    /// The entry's id.
    pub id: String,
    /// The job's id.
    pub job: i64,
}

impl Plain {
    /// On the rig's Redis.
    pub fn on(rig: &Rig, queue: &str) -> Self {
        assert!(!rig.is_postgres_only, "this test needs Rig::with_redis");
        Self::via(&rig.redis_url, rig, queue)
    }

    /// By another URL.
    pub fn via(url: &str, rig: &Rig, queue: &str) -> Self {
        Self { url: url.into(), stream: rig.stream(queue) }
    }

    /// Waits for exactly `count` new entries.
    pub async fn read(&self, count: usize) -> Vec<Entry> {
        let mut entries = Vec::new();
        eventually(&format!("{count} entries"), async || {
            let (left, stream) = (count - entries.len(), &self.stream);
            let read = format!("XREADGROUP GROUP workers plain COUNT {left} STREAMS {stream} >");
            match redis(&self.url, &read.split(' ').collect::<Vec<_>>()).await {
                Ok(found) if found.is_null() => {}
                Ok(found) => {
                    let found = found.into_array().remove(0).into_array().remove(1);
                    entries.extend(found.into_array().into_iter().map(|entry| {
                        let mut entry = entry.into_array();
                        let fields = entry.remove(1).into_map().expect("fields");
                        let job = fields.get(&"id".into()).and_then(|id| id.as_i64());
                        Entry { id: entry[0].as_string().expect("an id"), job: job.expect("an id") }
                    }));
                }
                // The enqueuer has yet to make the stream.
                Err(error) => assert!(error.details().starts_with("NOGROUP"), "{error}"),
            }
            entries.len() == count
        })
        .await;
        entries
    }

    /// Acknowledges entries, all of which must be pending.
    pub async fn acknowledge(&self, entries: &[Entry]) {
        let mut words = vec!["XACK", &self.stream, "workers"];
        words.extend(entries.iter().map(|entry| &*entry.id));
        let acknowledged = redis(&self.url, &words).await.expect("acknowledge");
        assert_eq!(acknowledged.as_usize(), Some(entries.len()));
    }
}
