//! A key that has been read for a migration, and its comparison with the other side's copy.

use shardis_keyspace::{Data, DataRef, Result, Value};

/// A value bigger than this is moved in pieces, so that no single command stalls a server.
pub(super) const BIG_BYTES: usize = 512 << 10;
pub(super) const PIECE_ELEMENTS: usize = 1000;

/// A key with its value and deadline.
#[derive(Debug)]
pub struct Held {
    pub(super) key: Value,
    /// The value, or the reason why it cannot be read.
    pub(super) data: Result<Data, String>,
    pub(super) deadline: Option<u64>,
}

impl Held {
    pub(super) fn is_big(&self) -> bool {
        self.data.as_ref().is_ok_and(|data| data.heap_bytes() > BIG_BYTES)
    }

    /// An estimate of the memory that the key takes once written, which errs on the high side.
    pub(super) fn bytes_on(&self, is_server: bool) -> usize {
        let Ok(data) = &self.data else { return 0 };
        let (bytes, elements) = (self.key.len() + data.heap_bytes(), data.view().elements());
        if !is_server {
            return bytes + bytes / 8 + 32;
        }
        // Redis's allocator rounds a size up by as much as a quarter, and a table has a header for each element.
        let is_table = elements > 128 && !matches!(data, Data::List(_) | Data::Stream(_));
        bytes + bytes / 4 + 64 + if is_table { elements * 32 } else { 0 }
    }

    /// The value without its expired hash fields. Returns `None` if the value is unreadable or has
    /// expired entirely.
    pub(super) fn live(&self, now_ms: u64) -> Option<DataRef<'_>> {
        let data = self.data.as_ref().ok()?;
        if self.deadline.is_some_and(|at| at <= now_ms) {
            return None;
        }
        match data.view() {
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
                other.is_some_and(|it| it.deadline == self.deadline)
                    && ours.has_same_contents(theirs)
            }
            _ => false,
        }
    }
}
