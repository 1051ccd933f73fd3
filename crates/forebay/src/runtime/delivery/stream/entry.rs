//! A stream entry: its id, and its fields on the way in and on the way out.

use bytes::{BufMut, Bytes, BytesMut};

use crate::error::{Error, ErrorKind, Result};
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::entry::{EntryId, Fields, Received, unix_millis};
use crate::runtime::redis::Reply;

impl EntryId {
    pub(super) fn parse(reply: Reply) -> Result<Self> {
        let half = |digits: &str| Some(digits.parse::<u64>().ok()? as i64);
        let parse = |text: &[u8]| {
            let (epoch, seq) = str::from_utf8(text).ok()?.split_once('-')?;
            Some(Self { epoch: half(epoch)?, seq: half(seq)? })
        };
        parse(reply.bytes()?)
            .ok_or_else(|| Error::new(ErrorKind::Redis, "Redis sent a malformed entry id"))
    }

    fn write(self, out: &mut impl BufMut) {
        let mut digits = itoa::Buffer::new();
        out.put_slice(digits.format(self.epoch as u64).as_bytes());
        out.put_u8(b'-');
        out.put_slice(digits.format(self.seq as u64).as_bytes());
    }

    /// Command arguments, all cut from one allocation.
    pub(super) fn arguments(
        ids: impl ExactSizeIterator<Item = Self>,
    ) -> impl Iterator<Item = Bytes> {
        let mut text = BytesMut::with_capacity(ids.len() * 24);
        ids.map(move |id| {
            id.write(&mut text);
            text.split().freeze()
        })
    }
}

impl Batch {
    /// Adds an entry, as `append.lua` reads it.
    pub(crate) fn push(&mut self, entry: EntryId, job: &Fields<'_>) {
        // Each field costs Redis time for every job, so the usual values are left out.
        let numbers = [
            ("max_attempts", job.max_attempts.map(i64::from)),
            ("priority", (job.priority != 0).then_some(job.priority.into())),
            ("run_at_ms", (job.run_at_ms != job.enqueued_at_ms).then_some(job.run_at_ms)),
        ];
        let numbers = numbers.into_iter().chain(job.terms.fields());
        let numbers = numbers.filter_map(|(name, value)| Some((name, value?)));
        let texts = [
            ("headers", job.headers),
            ("tenant", job.tenant),
            ("order_key", job.order_key),
            ("requires", job.terms.requires.as_deref()),
        ];
        let texts = texts.into_iter().filter_map(|(name, text)| Some((name, text?)));
        self.packed.push(2 * (numbers.clone().count() + texts.clone().count()) as u8);
        entry.write(&mut self.packed);
        self.packed.push(0);

        let mut digits = itoa::Buffer::new();
        self.string(digits.format(job.id));
        self.string(job.kind);
        self.string(digits.format(job.attempt));
        self.string(job.payload);
        self.string(digits.format(job.enqueued_at_ms));
        for (name, value) in numbers {
            self.string(name);
            self.string(digits.format(value));
        }
        for (name, text) in texts {
            self.string(name);
            self.string(text);
        }
    }
}

impl Received {
    /// `None` if the entry is not one of Forebay's.
    pub(super) fn parse(fields: Reply) -> Option<Self> {
        fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
            str::from_utf8(text).ok()?.parse().ok()
        }
        let (mut id, mut kind, mut attempt, mut payload) = (None, None, None, None);
        let (mut enqueued_at_ms, mut run_at_ms, mut job) = (None, None, Self::default());
        for pair in fields.list().ok()?.chunks_exact(2) {
            let (name, value) = (pair[0].bytes().ok()?, pair[1].bytes().ok()?);
            match name {
                b"id" => id = number(value),
                b"kind" => kind = String::from_utf8(value.to_vec()).ok(),
                b"attempt" => attempt = number(value),
                b"payload" => payload = Some(value.to_vec()),
                b"enqueued_at_ms" => enqueued_at_ms = number(value),
                b"run_at_ms" => run_at_ms = number(value),
                b"priority" => job.priority = number(value)?,
                b"tenant" => job.tenant = Some(str::from_utf8(value).ok()?.into()),
                b"order_key" => job.order_key = Some(str::from_utf8(value).ok()?.into()),
                b"max_attempts" => job.max_attempts = Some(number(value)?),
                b"headers" => job.headers = value.to_vec(),
                b"requires" => job.require(&String::from_utf8_lossy(value)),
                name => job.set_term(name, number(value)),
            }
        }
        job.enqueued_at_ms = enqueued_at_ms.unwrap_or_else(unix_millis);
        job.run_at_ms = run_at_ms.unwrap_or(job.enqueued_at_ms);
        Some(Self { id: id?, kind: kind?, attempt: attempt?, payload: payload?, ..job })
    }
}

#[cfg(test)]
mod tests {
    use fred::types::Resp3Frame;
    use proptest::prelude::*;

    use super::*;
    use crate::runtime::delivery::entry::Terms;

    fn string(text: impl Into<Bytes>) -> Resp3Frame {
        Resp3Frame::BlobString { data: text.into(), attributes: None }
    }

    fn list(data: Vec<Resp3Frame>) -> Resp3Frame {
        Resp3Frame::Array { data, attributes: None }
    }

    fn reply(frame: Resp3Frame) -> Reply {
        Reply::from_frame(frame).unwrap()
    }

    /// What `append.lua` does with a batch: the arguments of each XADD.
    fn unpack(packed: &[u8]) -> Vec<Vec<Resp3Frame>> {
        let (mut rest, mut entries) = (packed, Vec::new());
        while let Some(&count) = rest.split_off_first() {
            let mut next = || {
                let text = std::ffi::CStr::from_bytes_until_nul(rest).unwrap().to_bytes();
                rest = &rest[text.len() + 1..];
                string(text.to_vec())
            };
            let mut entry = vec![next()];
            for name in ["id", "kind", "attempt", "payload", "enqueued_at_ms"] {
                entry.extend([string(name), next()]);
            }
            entry.extend((0..count).map(|_| next()));
            entries.push(entry);
        }
        entries
    }

    fn any_reply() -> impl Strategy<Value = Reply> {
        let text = "id|kind|attempt|payload|max_attempts|[0-9-]{0,24}|\\PC{0,4}";
        let leaf = prop_oneof![
            Just(Resp3Frame::Null),
            any::<i64>().prop_map(Resp3Frame::from),
            text.prop_map(string),
        ];
        leaf.prop_recursive(3, 40, 12, |item| prop::collection::vec(item, 0..12).prop_map(list))
            .prop_map(reply)
    }

    proptest! {
        #[test]
        fn any_id_that_redis_allows_comes_back_the_same(epoch: u64, seq: u64) {
            let text = format!("{epoch}-{seq}");
            let id = EntryId::parse(reply(string(text.clone()))).unwrap();
            assert_eq!(EntryId::arguments([id, id].into_iter()).collect::<Vec<_>>(), [text.clone(), text]);
        }

        #[test]
        fn a_worker_reads_what_the_enqueuer_packed(
            epoch: i64, seq: i64, id: i64, run_at_ms: Option<i64>, priority in -1..=1, attempt in 1..=i32::MAX,
            max_attempts in prop::option::of(1..=i32::MAX), tenant in prop::option::of("\\PC{1,9}"),
            kind in "[a-z.]{1,128}", payload in "\\PC{0,300}", headers in prop::option::of("\\PC{1,40}"),
        ) {
            let job = Fields { id, kind: &kind, attempt, max_attempts, payload: &payload, headers: headers.as_deref(), terms: Terms::default(),
                priority, tenant: tenant.as_deref(), order_key: headers.as_deref(), enqueued_at_ms: id, run_at_ms: run_at_ms.unwrap_or(id) };
            let mut batch = Batch::new(0);
            batch.push(EntryId { epoch, seq }, &job);
            batch.push(EntryId { epoch, seq }, &job);
            let mut entry = unpack(&batch.into_argument()).remove(1);
            assert_eq!(EntryId::parse(reply(entry.remove(0))).unwrap(), EntryId { epoch, seq });

            entry.extend(["from_the_future", "x"].map(string));
            let read = Received::parse(reply(list(entry))).unwrap();
            assert_eq!((read.id, read.attempt, read.max_attempts), (id, attempt as u32, max_attempts.map(i32::unsigned_abs)));
            assert_eq!((read.priority, read.enqueued_at_ms, read.run_at_ms), (priority, id, job.run_at_ms));
            assert_eq!((read.tenant.as_deref(), read.order_key.as_deref()), (job.tenant, job.order_key));
            assert_eq!((read.kind, read.payload), (kind, payload.into_bytes()));
            assert_eq!(read.headers, headers.unwrap_or_default().into_bytes());
        }

        #[test]
        fn only_a_whole_entry_parses(reply in any_reply()) {
            let items = reply.clone().list().map_or(0, |items| items.len());
            assert!(Received::parse(reply.clone()).is_none() || items >= 8);
            let has_dash = reply.clone().text().is_ok_and(|text| text.contains('-'));
            assert!(EntryId::parse(reply).is_err() || has_dash);
        }
    }
}
