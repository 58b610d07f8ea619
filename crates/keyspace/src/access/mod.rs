//! How a command reaches its keys, and the follow-up work that it does after unlocking them.

mod core;
mod crc;
mod databases;
mod hold;
mod make_room;
mod notifications;
mod prefetch;
mod read;
mod recount;
mod scan;
mod stats;
mod waiters;
mod write;

use std::mem::{self, ManuallyDrop};

pub(crate) use databases::Part;
pub(crate) use make_room::RoomMaker;
use parking_lot::MutexGuard;
pub use prefetch::Target;
pub use read::Reader;
use shardis_types::{DATABASES, Error, MAX_STRING_BYTES, Result};
pub use stats::{DbStats, Stats};
pub(crate) use waiters::{change_observers, serve, serve_in_a_hurry};

pub(crate) use self::core::{Core, Route, Setup};
use crate::expiry::Now;
use crate::limit::{Bound, Claim, Resource, Room, Turn};
use crate::lock::WriteManyGuard;
use crate::record::Thresholds;
use crate::shard::{Call, Later, Phase, Shard};

/// The error for a key whose shard is not held. It names no key, because a transaction checks its
/// commands' keys earlier and names the key in its own error.
const UNDECLARED: Error = Error::UndeclaredKey { key: None };

pub(crate) fn check_db(index: usize) -> Result<usize> {
    if index < DATABASES { Ok(index) } else { Err(Error::NoSuchDatabase { index }) }
}

/// Access to the keyspace for one command or one transaction, which sees a single instant.
///
/// Each method takes the locks that it needs and releases them, except inside [`Self::lock`], where
/// all run under the locks already held. A closure that may write is run again if room had to be
/// made first; until its first change, it must be safe to repeat.
pub struct Access<'a> {
    core: &'a Core,
    db: usize,
    now: Now<'a>,
    /// `drop` empties `call` and `held` by hand, which keeps their drop code out of every caller.
    call: ManuallyDrop<Call>,
    held: ManuallyDrop<Option<Box<WriteManyGuard<'a, Shard>>>>,
    /// Whether serving waiters is left to the creator of this access, which collects the ready
    /// keys.
    leaves_ready: bool,
    /// The log position that the caller must wait for, when it commits the log itself.
    deferred: Option<u64>,
    has_handed_over: bool,
    /// Whether reads are left out of the hit and miss counts.
    is_uncounted: bool,
}

impl<'a> Access<'a> {
    #[inline(always)]
    pub(crate) fn new(core: &'a Core, db: usize) -> Self {
        let now = Now::new(&core.clock);
        Self {
            core,
            db,
            now,
            call: Default::default(),
            held: Default::default(),
            leaves_ready: false,
            deferred: None,
            has_handed_over: false,
            is_uncounted: false,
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
        self.with_any_shard(|shard| *shard.state.thresholds)
    }

    /// The limit on bytes, if there is one.
    pub fn max_memory(&self) -> Result<Option<Bound>> {
        self.with_any_shard(|shard| shard.state.rules.bound(Resource::Bytes))
    }

    /// The limit on keys, if there is one.
    pub fn max_keys(&self) -> Result<Option<Bound>> {
        self.with_any_shard(|shard| shard.state.rules.bound(Resource::Keys))
    }

    /// The size limit for a result whose size the caller chooses: the memory limit or 512 MiB,
    /// whichever is less.
    pub fn max_result_bytes(&self) -> Result<usize> {
        let limit = self.max_memory()?;
        Ok(limit.map_or(usize::MAX, |bound| bound.limit).min(MAX_STRING_BYTES))
    }

    /// Whether the store has a limit, so that a command of several writes needs [`Self::admit`].
    pub fn is_limited(&self) -> Result<bool> {
        self.with_any_shard(|shard| shard.state.is_limited)
    }

    /// The number of a held shard, or 0 if none is held.
    fn any_shard(&self) -> usize {
        self.held.as_ref().and_then(|held| held.set().iter().next()).unwrap_or(0)
    }

    fn with_any_shard<R>(&self, read: impl FnOnce(&Shard) -> R) -> Result<R> {
        self.with_shard(self.any_shard(), |shard, _| Ok(read(shard)))
    }

    /// Leaves later reads out of the hit and miss counts, for reads that are not the user's own.
    #[inline]
    pub fn stop_counting(&mut self) {
        self.is_uncounted = true;
    }

    /// Lets writes return before they are safe in the log, so that several share the wait. The
    /// caller must pass [`Self::uncommitted`] to [`Keyspace::commit`](crate::Keyspace::commit).
    #[inline]
    pub fn defer_commit(&mut self) {
        self.deferred = Some(0);
    }

    /// Whether [`Self::defer_commit`] was called, so that this command shares a commit with others.
    #[inline(always)]
    pub fn is_commit_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// The log position to commit before deferred writes are acknowledged, or zero if there is
    /// none.
    #[inline]
    pub fn uncommitted(&self) -> u64 {
        self.deferred.unwrap_or(0)
    }

    /// Whether the reply carries data that the store no longer holds, such as a popped element.
    /// Such a reply must be returned even if the commit fails.
    #[inline]
    pub fn has_handed_over(&self) -> bool {
        self.has_handed_over
    }

    /// Whether this access is inside a [`Self::lock`] that has changed nothing yet, and so may run
    /// its closure again.
    pub fn may_run_again(&self) -> bool {
        self.held.is_some() && self.call.phase == Phase::Repeatable
    }

    /// Sets whether the background worker frees the big values that later writes remove.
    #[inline]
    pub fn free_in_background(&mut self, in_background: bool) {
        self.call.frees_in_background = in_background;
    }

    /// Runs writes that move or tidy what the store holds already. They may draw on a small reserve
    /// under the memory limit, so that a full store can still be drained.
    pub fn as_upkeep<R>(&mut self, run: impl FnOnce(&mut Self) -> R) -> R {
        let claim = mem::replace(&mut self.call.claim, Claim::Upkeep);
        let result = run(self);
        self.call.claim = claim;
        result
    }

    /// Does the work that was deferred until `keys` were unlocked. Returns whether the call must
    /// run again, now that there is room for it. In that case `turn` stays locked, so that no other
    /// call claims the whole budget first.
    #[cold]
    fn follow_up(
        &mut self,
        has_failed: bool,
        keys: &[&[u8]],
        turn: &mut Option<MutexGuard<'a, Turn>>,
    ) -> Result<bool> {
        let (core, budget) = (self.core, &self.core.services.budget);
        let mut later = self.call.later.take();
        // Huge values are freed before their room is offered again.
        if let Some(later) = &mut later {
            later.garbage.clear();
        }
        budget.give_back_all(mem::take(&mut self.call.reserved));
        let Some(mut later) = later else { return Ok(false) };
        if !later.unlinked.is_empty() {
            core.services.worker.free_soon(&mut later.unlinked, later.unlinked_bytes);
        }
        let mut made_room = Ok(());
        if has_failed && later.wanted != Room::default() {
            let held = turn.get_or_insert_with(|| budget.turn.lock());
            match RoomMaker::new(core, held, keys, &mut later.notices).take(later.wanted) {
                Ok(room) => {
                    self.call.reserved = room;
                    self.call.later().notices.absorb(&mut later.notices);
                    return Ok(true);
                }
                Err(error) => made_room = Err(error),
            }
        } else if later.is_overdrawn {
            let held = turn.get_or_insert_with(|| budget.turn.lock());
            let mut maker = RoomMaker::new(core, held, keys, &mut later.notices);
            made_room = Resource::ALL.into_iter().try_for_each(|it| maker.enforce(it));
        }
        *turn = None;
        if self.leaves_ready {
            self.call.later().notices.ready.append(&mut later.notices.ready);
        } else if !later.notices.ready.is_empty() {
            serve(core, mem::take(&mut later.notices.ready));
        }
        later.notices = Default::default();
        // A sweep serves waiters, which must not happen inside a waiter's own attempt.
        if later.must_stand_in && !self.leaves_ready {
            core.services.worker.stand_in(core);
        }
        made_room?;
        self.has_handed_over |= later.effects.hands_over;
        if let Some(queue) = &later.full_queue {
            queue.wait_for_room();
        }
        match &mut self.deferred {
            Some(position) => *position = later.log_position.max(*position),
            None if has_failed || self.has_handed_over => _ = core.commit(later.log_position),
            None => core.commit(later.log_position)?,
        }
        Ok(false)
    }

    /// Drops the access and returns `output`. Unlike a plain drop, this makes no function call
    /// unless there is cleanup to do.
    #[inline(always)]
    pub fn finish<R>(self, output: R) -> R {
        // If `output` had to be dropped on unwinding, it could not stay in registers.
        let output = ManuallyDrop::new(output);
        match self.held.is_some() || self.call.later.is_some() {
            true => drop(self),
            false => mem::forget(self),
        }
        ManuallyDrop::into_inner(output)
    }

    /// Releases any held shards and does any deferred work. There is some only after a panic, or
    /// when no room could be made.
    #[inline(never)]
    fn clean_up(
        core: &'a Core,
        later: Option<Box<Later>>,
        reserved: Room,
        held: Option<Box<WriteManyGuard<'a, Shard>>>,
    ) {
        if held.is_some() || later.is_some() {
            let mut access = Self::new(core, 0);
            access.call.later = later;
            access.call.reserved = reserved;
            *access.held = held;
            access.unlock();
            let _ = access.follow_up(false, &[], &mut None);
            access.finish(());
        }
    }
}

/// Makes a single call, passing the fields by value. That is small enough to inline on unwinding
/// paths, so a command's `Access` can stay in registers.
impl Drop for Access<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        Self::clean_up(self.core, self.call.later.take(), self.call.reserved, self.held.take());
    }
}
