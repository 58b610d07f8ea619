//! What one call gathers under its locks, to see to once they are released.

use std::sync::Arc;
use std::task::Waker;

use crate::notify::events::Delivery;
use crate::record::entry::Outside;
use crate::shard::db::Db;
use crate::shard::state::ShardState;
use crate::snapshot::queue::Outlet;
use crate::{Effects, Error, EventKind, Log, Result, Room};

/// Freeing this much takes long enough that a shard should not wait for it.
pub(crate) const HUGE_BYTES: usize = 256 << 10;
/// A collection of this much takes longer to free than to hand over.
const BIG_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Call {
    /// Taken from the budget, and not yet given to a shard.
    pub reserved: Room,
    /// Whether it has changed something, and so cannot be run again.
    pub is_committed: bool,
    /// Whether room was granted for the whole of the command under way.
    pub is_admitted: bool,
    /// Whether it is inside `Access::lock`, so that all it does is one step.
    pub is_held: bool,
    /// Whether big values go to the maintenance thread.
    pub frees_in_background: bool,
    /// Why keys are being removed, if not by the command itself.
    pub cause: Option<EventKind>,
    /// Boxed, since most calls leave nothing to do.
    pub later: Option<Box<Later>>,
}

#[derive(Default)]
pub(crate) struct Later {
    /// Why the write failed. Kept here, so that a result is small on its way out when all is well.
    pub error: Option<Error>,
    /// Room to make before running the call again.
    pub wanted: Room,
    pub is_overdrawn: bool,
    pub garbage: Vec<Box<dyn Send>>,
    /// Garbage for the maintenance thread.
    pub unlinked: Vec<Box<dyn Send>>,
    pub unlinked_bytes: usize,
    /// Keys that were written and that someone waits for, with their databases.
    pub ready: Vec<(usize, Box<[u8]>)>,
    /// Not yet given to the log.
    pub effects: Effects,
    /// Whether the log lets the step under way write, once it has been asked.
    pub log_admission: Option<Result<u64>>,
    /// How much of the log must be safe before the call returns.
    pub log_position: u64,
    pub notices: Notices,
    /// A bit for each database whose replacement has been announced.
    pub replaced_dbs: u16,
    /// A snapshot that has fallen behind.
    pub full_outlet: Option<Arc<Outlet>>,
}

/// What runs other people's code when it is dropped, and so must outlive every lock and the budget's turn.
#[derive(Default)]
pub(crate) struct Notices {
    pub delivery: Option<Delivery>,
    pub wakes: Vec<Wake>,
}

impl Notices {
    pub fn absorb(&mut self, other: &mut Self) {
        // A second delivery has nothing of its own: the first takes the whole queue.
        if let Some(spare) = other.delivery.take().and_then(|it| self.delivery.replace(it)) {
            spare.cancel();
        }
        self.wakes.append(&mut other.wakes);
    }
}

/// Wakes a task when dropped.
pub(crate) struct Wake(pub Waker);

impl Drop for Wake {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}

impl Call {
    pub fn later(&mut self) -> &mut Later {
        self.later.get_or_insert_default()
    }

    /// Where to say what is done to a key of `shard`.
    #[inline(always)]
    pub fn log<'a>(&'a mut self, shard: &ShardState, db: usize, key: &'a [u8]) -> Log<'a> {
        if !shard.is_logged {
            return Log::off();
        }
        std::hint::cold_path();
        Log::on(&mut self.later().effects, db, key)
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
        match db.books.cut.as_ref().map(|cut| cut.outlet.clone()) {
            Some(outlet) => outlet.adopt(db),
            None if db.table().is_empty() => {}
            None => self.defer_free(db.value_bytes(), Box::new(db)),
        }
    }

    fn free(&mut self, value: Outside) {
        match (value.bytes(), value) {
            (bytes @ BIG_BYTES.., Outside::Object(object)) if self.frees_in_background => {
                self.defer_free(bytes, object)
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
