//! A server's reply, taken apart without ever panicking.

use fred::types::Resp3Frame;

use super::error::refusal;
use crate::error::{Error, ErrorKind, Result};

/// It wraps fred's frame, since a copy into a simpler type would cost time for every field of every job.
#[derive(Clone)]
#[cfg_attr(test, derive(Debug, PartialEq))]
pub(crate) struct Reply(Resp3Frame);

impl Reply {
    pub(super) const NIL: Self = Self(Resp3Frame::Null);

    /// Fails with the first error in the frame, however deep it lies.
    pub(crate) fn from_frame(frame: Resp3Frame) -> Result<Self> {
        first_error(&frame).map(refusal).map_or(Ok(Self(frame)), Err)
    }

    pub(crate) fn is_nil(&self) -> bool {
        matches!(self.0, Resp3Frame::Null)
    }

    /// Nil, the answer to an empty read, is an empty list.
    pub(crate) fn list(self) -> Result<Vec<Reply>> {
        let items = match self.0 {
            Resp3Frame::Array { data, .. } => data,
            // fred takes a short list that starts with a word such as "message" for a published
            // message, and puts a marker before it. A consumer may have such a name.
            Resp3Frame::Push { data, .. } => data.into_iter().skip(1).collect(),
            Resp3Frame::Null => Vec::new(),
            _ => return Err(unexpected("a list")),
        };
        Ok(items.into_iter().map(Self).collect())
    }

    /// The first `N` items of a list. Newer servers may add more.
    pub(crate) fn first<const N: usize>(self) -> Result<[Reply; N]> {
        let mut items = self.list()?;
        items.truncate(N);
        items.try_into().map_err(|_| unexpected("a longer list"))
    }

    pub(crate) fn integer(self) -> Result<i64> {
        match self.0 {
            Resp3Frame::Number { data, .. } => Ok(data),
            _ => Err(unexpected("an integer")),
        }
    }

    pub(crate) fn integers(self) -> Result<Vec<i64>> {
        self.list()?.into_iter().map(Self::integer).collect()
    }

    pub(crate) fn bytes(&self) -> Result<&[u8]> {
        match &self.0 {
            Resp3Frame::BlobString { data, .. } | Resp3Frame::SimpleString { data, .. } => Ok(data),
            _ => Err(unexpected("a string")),
        }
    }

    pub(crate) fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}

fn first_error(frame: &Resp3Frame) -> Option<&str> {
    match frame {
        Resp3Frame::SimpleError { data, .. } => Some(data),
        Resp3Frame::Array { data, .. } | Resp3Frame::Push { data, .. } => {
            data.iter().find_map(first_error)
        }
        _ => None,
    }
}

/// The reply itself is left out, since it may hold a payload.
fn unexpected(wanted: &str) -> Error {
    Error::new(ErrorKind::Redis, format!("Redis sent an unexpected reply in place of {wanted}"))
}
