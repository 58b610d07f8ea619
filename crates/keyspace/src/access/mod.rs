//! How a command reaches its keys, and what it sees to after unlocking them.

pub(crate) mod admission;
pub(crate) mod databases;
mod hold;
pub(crate) mod prefetch;
mod read;
pub(crate) mod recount;
pub(crate) mod sweep;
mod write;

use std::mem::{self, ManuallyDrop};

use parking_lot::MutexGuard;
pub use read::Reader;
use shardis_table::KeyHash;

use crate::expiry::clock::Now;
use crate::handle::keyspace::{Shared, check_db};
use crate::limit::budget::{Resource, Turn};
use crate::lock::WriteManyGuard;
use crate::shard::call::Call;
use crate::shard::state::Shard;
use crate::{Bound, Result, Room, Thresholds};

/// The way in for one command, or one transaction. It sees a single instant.
///
/// Each method takes the locks that it needs and releases them, except inside [`Self::lock`], where
/// all run under the locks already held. A closure that may write is run again if room had to be
/// made first; until its first change, it must be safe to repeat.
pub struct Access<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) db: usize,
    pub(crate) now: Now<'a>,
    /// `drop` empties these two itself, which keeps the code for that out of each caller.
    pub(crate) call: ManuallyDrop<Call>,
    pub(crate) held: ManuallyDrop<Option<Box<WriteManyGuard<'a, Shard>>>>,
    /// Whether whoever made this access serves the waiters that it leaves ready.
    pub(crate) leaves_ready: bool,
    /// How much of the log its maker has yet to commit, if it has taken that on.
    deferred: Option<u64>,
}

impl<'a> Access<'a> {
    #[inline(always)]
    pub(crate) fn new(shared: &'a Shared, db: usize) -> Self {
        let now = Now::new(&shared.clock);
        Self {
            shared,
            db,
            now,
            call: Default::default(),
            held: Default::default(),
            leaves_ready: false,
            deferred: None,
        }
    }

    /// The database that keys are looked up in.
    #[inline]
    pub fn db(&self) -> usize {
        self.db
    }

    /// Looks keys up in another database from now on.
    #[inline]
    pub fn select(&mut self, db: usize) -> Result<()> {
        self.db = check_db(db)?;
        Ok(())
    }

    /// Runs `run` on another database.
    pub fn in_db<R>(&mut self, db: usize, run: impl FnOnce(&mut Self) -> Result<R>) -> Result<R> {
        let home = mem::replace(&mut self.db, check_db(db)?);
        let result = run(self);
        self.db = home;
        result
    }

    /// The instant that the command sees, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now.ms()
    }

    /// The sizes at which collections change their encoding.
    pub fn thresholds(&self) -> Result<Thresholds> {
        self.with_any_shard(|shard| shard.state.thresholds)
    }

    /// The limit on bytes, if there is one.
    pub fn max_memory(&self) -> Result<Option<Bound>> {
        self.with_any_shard(|shard| shard.state.rules.bound(Resource::Bytes))
    }

    /// The most that a result whose size the caller chooses may take: the memory limit, or 512 MiB.
    pub fn max_result_bytes(&self) -> Result<usize> {
        let limit = self.max_memory()?;
        Ok(limit.map_or(usize::MAX, |bound| bound.limit).min(crate::MAX_STRING_BYTES))
    }

    /// Whether the store has a limit, so that a command of several writes needs [`Self::admit`].
    pub fn is_limited(&self) -> Result<bool> {
        self.with_any_shard(|shard| shard.state.is_limited())
    }

    /// A shard that is held, if any is.
    fn any_shard(&self) -> usize {
        self.held.as_ref().and_then(|held| held.set().iter().next()).unwrap_or(0)
    }

    fn with_any_shard<R>(&self, read: impl FnOnce(&Shard) -> R) -> Result<R> {
        self.with_shard(self.any_shard(), |shard, _| Ok(read(shard)))
    }

    /// Lets writes return before they are safe in the log, so that several share the wait. The
    /// caller must pass [`Self::uncommitted`] to [`Keyspace::commit`](crate::Keyspace::commit).
    #[inline]
    pub fn defer_commit(&mut self) {
        self.deferred = Some(0);
    }

    /// How much of the log must be safe before deferred writes are acknowledged, or zero.
    #[inline]
    pub fn uncommitted(&self) -> u64 {
        self.deferred.unwrap_or(0)
    }

    /// Sets whether the freeing of big values that are removed is left to the maintenance thread.
    #[inline]
    pub fn free_in_background(&mut self, in_background: bool) {
        self.call.frees_in_background = in_background;
    }

    /// Does what was left for after unlocking. Returns whether the call must run again, now that
    /// there is room for it; it then keeps `turn`, so that nobody else claims the whole budget.
    #[cold]
    fn follow_up(
        &mut self,
        has_failed: bool,
        spared: KeyHash,
        turn: &mut Option<MutexGuard<'a, Turn>>,
    ) -> Result<bool> {
        let (Some(mut later), shared) = (self.call.later.take(), self.shared) else {
            return Ok(false);
        };
        later.garbage.clear();
        if !later.unlinked.is_empty() {
            shared.free_soon(&mut later.unlinked, later.unlinked_bytes);
        }
        let must_retry = has_failed && later.wanted != Room::default();
        if must_retry || later.is_overdrawn {
            let held = turn.get_or_insert_with(|| shared.budget.turn.lock());
            let wanted = if must_retry { later.wanted } else { Room::default() };
            let room = shared.make_room(held, wanted, spared, &mut later.notices);
            self.call.reserved += room.inspect_err(|_| *turn = None)?;
        }
        if !must_retry {
            *turn = None;
        }
        if must_retry || self.leaves_ready {
            self.call.later().ready.append(&mut later.ready);
        } else if !later.ready.is_empty() {
            shared.serve(mem::take(&mut later.ready));
        }
        if must_retry {
            self.call.later().notices.absorb(&mut later.notices);
            return Ok(true);
        }
        later.notices = Default::default();
        later.full_outlet.iter().for_each(|outlet| outlet.wait_for_room());
        match &mut self.deferred {
            Some(position) => *position = later.log_position.max(*position),
            None if has_failed => _ = shared.commit(later.log_position),
            None => shared.commit(later.log_position)?,
        }
        Ok(false)
    }

    /// Takes its parts by value, so that a caller's access can stay in registers.
    #[cold]
    fn clean_up(shared: &'a Shared, call: Call, held: Option<Box<WriteManyGuard<'a, Shard>>>) {
        let mut access = Self::new(shared, 0);
        (*access.call, *access.held) = (call, held);
        access.unlock();
        shared.budget.give_back_all(mem::take(&mut access.call.reserved));
        let _ = access.follow_up(false, KeyHash::default(), &mut None);
    }
}

/// There is something left to do only after a panic, or when no room could be made.
impl Drop for Access<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.held.is_some() || self.call.later.is_some() {
            Self::clean_up(self.shared, mem::take(&mut self.call), self.held.take());
        }
    }
}
