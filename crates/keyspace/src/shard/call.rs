//! The state of one call, including the work that it defers until its locks are released.

use std::sync::Arc;

use shardis_types::{Error, Result};

use super::db::Db;
use crate::journal::{Effects, Log};
use crate::limit::{Claim, Room};
use crate::notify::{Notices, Outbox};
use crate::record::Outside;
use crate::snapshot::SnapshotQueue;

/// Values of this size take so long to free that they are freed after unlocking.
pub(crate) const HUGE_BYTES: usize = 256 << 10;
/// Collections of this size take longer to free than to pass to the background worker.
const BIG_BYTES: usize = 4 << 10;

/// What a call does about a write that there is no room for.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    /// The call has changed nothing yet, so it can unlock, make room and run again.
    #[default]
    Repeatable,
    /// The call cannot run again. The write goes ahead if room can be made afterwards, and
    /// otherwise fails.
    Committed,
    /// The current command was granted all its room in advance, so its writes skip admission.
    Admitted,
}

#[derive(Default)]
pub(crate) struct Call {
    /// Room taken from the budget, and not yet leased to a shard.
    pub reserved: Room,
    pub phase: Phase,
    pub claim: Claim,
    /// Whether big values go to the background worker.
    pub frees_in_background: bool,
    /// The keyspace notification for the keys that the command changes. `None` means `set`.
    pub event: Option<&'static &'static str>,
    /// Boxed, since most calls leave nothing to do.
    pub later: Option<Box<Later>>,
}

/// The work that a call does after unlocking.
#[derive(Default)]
pub(crate) struct Later {
    /// Why the write failed. The error is kept here so that the value returned on success stays
    /// small.
    pub error: Option<Error>,
    /// Room to make before running the call again.
    pub wanted: Room,
    /// Room that a committed call has used beyond its leases, expecting to evict as much
    /// afterwards.
    pub borrowed: Room,
    /// Whether the store is over a limit, so that room must be made across shards.
    pub is_overdrawn: bool,
    /// Whether there is background work, and no thread to do it.
    pub must_stand_in: bool,
    /// Values for this call to free after unlocking.
    pub garbage: Vec<Box<dyn Send>>,
    /// Values for the background worker to free.
    pub unlinked: Vec<Box<dyn Send>>,
    pub unlinked_bytes: usize,
    /// The commands that have not yet been submitted to the log.
    pub effects: Effects,
    /// The cached result of `Journal::admit`, which says whether the current step may write.
    pub log_admission: Option<Result<u64>>,
    /// The log position that must be committed before the call returns.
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

    /// The log for changes to `key`, which does nothing unless `is_logged`.
    #[inline(always)]
    pub fn log<'a>(&'a mut self, is_logged: bool, db: usize, key: &'a [u8]) -> Log<'a> {
        if !is_logged {
            return Log::off();
        }
        std::hint::cold_path();
        Log::on(&mut self.later().effects, db, key)
    }

    /// Marks the call as no longer able to run again.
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

    /// Disposes of a database that was removed from its shard. A snapshot that still needs it takes
    /// it over.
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
