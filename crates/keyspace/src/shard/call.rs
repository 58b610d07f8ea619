//! What one call gathers under its locks, to see to once they are released.

use std::sync::Arc;

use shardis_types::{Error, Result};

use super::db::Db;
use crate::journal::{Effects, Log};
use crate::limit::{Claim, Room};
use crate::notify::{Notices, Outbox};
use crate::record::Outside;
use crate::snapshot::SnapshotQueue;

/// Freeing this much takes long enough that a shard should not wait for it.
pub(crate) const HUGE_BYTES: usize = 256 << 10;
/// A collection of this much takes longer to free than to hand over.
const BIG_BYTES: usize = 4 << 10;

/// What a call does about a write that there is no room for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// It has changed nothing, so it unlocks, makes room and runs again.
    #[default]
    Repeatable,
    /// It cannot run again. The write goes ahead if room can be made afterwards, and otherwise fails.
    Committed,
    /// The command under way was granted room as a whole, so its writes do not ask.
    Admitted,
}

#[derive(Default)]
pub(crate) struct Call {
    /// Taken from the budget, and not yet given to a shard.
    pub reserved: Room,
    pub phase: Phase,
    pub claim: Claim,
    /// Whether big values go to the background worker.
    pub frees_in_background: bool,
    /// Redis's name for what the command does to the keys that it changes. Without one it is `set`.
    pub event: Option<&'static &'static str>,
    /// Boxed, since most calls leave nothing to do.
    pub later: Option<Box<Later>>,
}

#[derive(Default)]
pub(crate) struct Later {
    /// Why the write failed. Kept here, so that a result is small on its way out when all is well.
    pub error: Option<Error>,
    /// Room to make before running the call again.
    pub wanted: Room,
    /// What a committed call has taken in the hope of evicting as much afterwards.
    pub borrowed: Room,
    /// Whether the store is over a limit, so that room must be made across shards.
    pub is_overdrawn: bool,
    /// Whether there is background work, and no thread to do it.
    pub must_stand_in: bool,
    pub garbage: Vec<Box<dyn Send>>,
    /// Garbage for the background worker.
    pub unlinked: Vec<Box<dyn Send>>,
    pub unlinked_bytes: usize,
    /// Not yet given to the log.
    pub effects: Effects,
    /// Whether the log lets the step under way write, once it has been asked.
    pub log_admission: Option<Result<u64>>,
    /// How much of the log must be safe before the call returns.
    pub log_position: u64,
    pub notices: Notices,
    /// The queue of a snapshot that has fallen behind.
    pub full_queue: Option<Arc<SnapshotQueue>>,
}

impl Outbox for Call {
    fn notices(&mut self) -> &mut Notices {
        &mut self.later().notices
    }
}

impl Call {
    pub fn later(&mut self) -> &mut Later {
        self.later.get_or_insert_default()
    }

    /// Where to say what is done to a key.
    #[inline(always)]
    pub fn log<'a>(&'a mut self, is_logged: bool, db: usize, key: &'a [u8]) -> Log<'a> {
        if !is_logged {
            return Log::off();
        }
        std::hint::cold_path();
        Log::on(&mut self.later().effects, db, key)
    }

    /// From here on the call cannot run again.
    #[inline(always)]
    pub fn commit(&mut self) {
        self.phase = self.phase.max(Phase::Committed);
    }

    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.later().error = Some(error);
    }

    #[inline(always)]
    pub fn discard(&mut self, value: Option<Outside>) {
        if let Some(value) = value {
            self.free(value);
        }
    }

    /// Takes a database that has left its shard.
    pub fn retire(&mut self, db: Db) {
        match db.books.pending.as_ref().map(|pending| pending.queue.clone()) {
            Some(queue) => queue.adopt(Box::new(db)),
            None if db.table().is_empty() => {}
            None => self.defer_free(db.value_bytes(), Box::new(db)),
        }
    }

    fn free(&mut self, value: Outside) {
        match (value.bytes(), value) {
            (_, Outside::Attached(attached)) => self.notices().released.push(attached.attachment),
            (bytes @ BIG_BYTES.., Outside::Object(object)) if self.frees_in_background => {
                self.defer_free(bytes, Box::new(object))
            }
            (bytes @ HUGE_BYTES.., value) => self.defer_free(bytes, Box::new(value)),
            _ => {}
        }
    }

    fn defer_free(&mut self, bytes: usize, garbage: Box<dyn Send>) {
        if self.frees_in_background {
            self.later().unlinked.push(garbage);
            self.later().unlinked_bytes += bytes;
        } else {
            self.later().garbage.push(garbage);
        }
    }
}
