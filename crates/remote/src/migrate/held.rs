//! A key that has been read, and whether another is the same.

use shardis_keyspace::{Data, DataRef, Result, Value};

/// A bigger value goes in pieces, so that no one command stalls a server.
pub(super) const BIG_BYTES: usize = 512 << 10;

/// A key with all that it holds.
#[derive(Debug)]
pub struct Held {
    pub(super) key: Value,
    /// Or why it cannot be read.
    pub(super) data: Result<Data, String>,
    pub(super) deadline: Option<u64>,
}

impl Held {
    pub(super) fn is_big(&self) -> bool {
        self.data.as_ref().is_ok_and(|data| data.heap_bytes() > BIG_BYTES)
    }

    /// The value, without what has expired.
    pub(super) fn live(&self, now_ms: u64) -> Option<DataRef<'_>> {
        match self.data.as_ref().ok().filter(|_| self.deadline.is_none_or(|at| at > now_ms))?.view()
        {
            DataRef::Hash(hash) => {
                Some(hash.at(now_ms)).filter(|it| !it.is_empty()).map(DataRef::Hash)
            }
            data => Some(data),
        }
    }

    pub(super) fn is_same(&self, other: Option<&Self>, now_ms: u64) -> bool {
        match (self.live(now_ms), other.and_then(|other| other.live(now_ms))) {
            (None, None) => true,
            (Some(ours), Some(theirs)) => {
                other.is_some_and(|it| it.deadline == self.deadline) && are_same(ours, theirs)
            }
            _ => false,
        }
    }
}

fn are_same(ours: DataRef<'_>, theirs: DataRef<'_>) -> bool {
    ours.elements() == theirs.elements()
        && match (ours, theirs) {
            (DataRef::String(a), DataRef::String(b)) => a == b,
            (DataRef::List(a), DataRef::List(b)) => a.iter().eq(b.iter()),
            (DataRef::ZSet(a), DataRef::ZSet(b)) => a.iter().eq(b.iter()),
            (DataRef::Set(a), DataRef::Set(b)) => a.iter().all(|member| b.contains(member)),
            (DataRef::Hash(a), DataRef::Hash(b)) => {
                a.iter().all(|entry| b.entry(entry.field) == Some(entry))
            }
            _ => false,
        }
}
