//! How a command reaches its keys.

use std::mem::{self, ManuallyDrop};

use parking_lot::MutexGuard;
use shardis_table::KeyHash;
use smallvec::SmallVec;

use crate::budget::{Resource, Turn};
use crate::call::Call;
use crate::caller::Caller;
use crate::clock::Now;
use crate::db::Db;
use crate::keyspace::{Route, Shared, check_db};
use crate::lock::{ShardSet, View, WriteManyGuard};
use crate::prefetch::PREFETCH_KEYS;
use crate::shard::Shard;
use crate::{Bound, Collection, Entry, Error, Log, Result, Room, Slot, Thresholds};

type Write<'w, R> = dyn FnMut(&mut Slot<'_>) -> Result<R> + 'w;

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

    #[inline(always)]
    pub(crate) fn with_shard<R>(
        &self,
        index: usize,
        read: impl FnOnce(&Shard, &Caller) -> Result<R>,
    ) -> Result<R> {
        let guard;
        let (shard, caller) = match &*self.held {
            Some(held) => (held.view().get(index).ok_or(Error::UndeclaredKey)?, &held.caller),
            None => {
                guard = self.shared.shards.read(Caller::enter()?, index);
                (&*guard, &guard.caller)
            }
        };
        read(shard, caller)
    }

    /// Lends a key's entry, if it has one. This counts as a use of the key, and as a hit or a miss.
    #[inline(always)]
    pub fn read<R>(
        &self,
        key: &[u8],
        read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
    ) -> Result<R> {
        let route = self.shared.route(key);
        self.with_shard(
            route.shard as usize,
            #[inline(always)]
            |shard, caller| read(self.use_key(shard.dbs.get(self.db), route.hash, key, caller)),
        )
    }

    /// As [`Self::read`], for a collection. An absent key reads as an empty one.
    #[inline(always)]
    pub fn view<C: Collection, R>(
        &self,
        key: &[u8],
        read: impl FnOnce(C::Ref<'_>) -> Result<R>,
    ) -> Result<R> {
        self.read(
            key,
            #[inline(always)]
            |entry| read(entry.map_or(Ok(Default::default()), Entry::view::<C>)?),
        )
    }

    /// As [`Self::read`], but it leaves no trace in the statistics or the eviction policy.
    #[inline]
    pub fn peek<R>(
        &self,
        key: &[u8],
        read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
    ) -> Result<R> {
        let route = self.shared.route(key);
        self.with_shard(route.shard as usize, |shard, _| {
            let found = shard.dbs.get(self.db).and_then(|db| db.find(route.hash, key));
            let live = found.filter(|stored| stored.is_live(&self.now));
            read(live.map(|stored| stored.at(&self.now)))
        })
    }

    #[inline(always)]
    fn use_key<'s>(
        &'s self,
        db: Option<&'s Db>,
        hash: KeyHash,
        key: &[u8],
        caller: &Caller,
    ) -> Option<Entry<'s>> {
        if let Some(db) = db
            && let Some(stored) = db.find(hash, key)
            && stored.is_live(&self.now)
        {
            db.policy().touch(stored.record().mark());
            self.shared.shards.count_lookup(caller, true);
            return Some(stored.at(&self.now));
        }
        self.shared.shards.count_lookup(caller, false);
        None
    }

    /// Lends the entries of several keys, as they all are at one instant.
    #[inline]
    pub fn read_many<K: AsRef<[u8]>, R>(
        &self,
        keys: &[K],
        read: impl FnOnce(Reader<'_, K>) -> Result<R>,
    ) -> Result<R> {
        let mut routes = SmallVec::<[Route; PREFETCH_KEYS]>::with_capacity(keys.len());
        routes.extend(keys.iter().map(
            #[inline(always)]
            |key| self.shared.route(key.as_ref()),
        ));
        let set = routes.iter().map(|route| route.shard as usize).collect();
        self.with_shards(&set, |shards, caller| {
            read(Reader { access: self, keys, routes: &routes, shards, caller })
        })
    }

    #[inline(always)]
    pub(crate) fn with_shards<R>(
        &self,
        set: &ShardSet,
        read: impl FnOnce(View<'_, Shard>, &Caller) -> Result<R>,
    ) -> Result<R> {
        let guard;
        let (shards, caller) = match &*self.held {
            Some(held) if held.set().covers(set) => (held.view(), &held.caller),
            Some(_) => return Err(Error::UndeclaredKey),
            None => {
                guard = self.shared.shards.read_many(Caller::enter()?, set);
                (guard.view(), &guard.caller)
            }
        };
        read(shards, caller)
    }

    /// Lends a key's slot, to change it through.
    #[inline(always)]
    pub fn write<R>(
        &mut self,
        key: &[u8],
        mut write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let route = self.shared.route(key);
        if self.held.is_some() {
            return self.write_held(route, key, &mut { write });
        }
        let result = self.lock_and_write(
            route,
            key,
            #[inline(always)]
            |slot| write(slot),
        );
        match result {
            Some(result) if self.call.later.is_none() => Ok(result),
            result => self.see_through(route, key, result, &mut { write }),
        }
    }

    /// Leaves any error in the call.
    #[inline(always)]
    fn lock_and_write<R>(
        &mut self,
        route: Route,
        key: &[u8],
        write: impl FnOnce(&mut Slot<'_>) -> Result<R>,
    ) -> Option<R> {
        let (shared, caller) =
            (self.shared, Caller::enter().map_err(|error| self.call.fail(error)).ok()?);
        let mut shard = shared.shards.write(caller, route.shard as usize);
        self.call.is_committed = false;
        let mut slot =
            Slot::find(shared, &mut shard, (self.db, route.hash, key), &self.now, &mut self.call);
        let result = slot.open().and_then(|()| write(&mut slot));
        let result = result.map_err(|error| slot.call.fail(error)).ok();
        if slot.close() && shard.state.is_limited() {
            shared.settle_last(&mut shard, route.hash, &mut self.call);
        }
        result
    }

    #[inline(never)]
    pub(crate) fn write_held<R>(
        &mut self,
        route: Route,
        key: &[u8],
        write: &mut Write<'_, R>,
    ) -> Result<R> {
        let mut slot = self.held_slot(route, key)?;
        let result = slot.open().and_then(|()| write(&mut slot));
        slot.close();
        result
    }

    #[inline(always)]
    fn held_slot<'s>(&'s mut self, route: Route, key: &'s [u8]) -> Result<Slot<'s>> {
        let shard = self.held.as_mut().and_then(|held| held.get_mut(route.shard as usize));
        let (shard, target) = (shard.ok_or(Error::UndeclaredKey)?, (self.db, route.hash, key));
        Ok(Slot::find(self.shared, shard, target, &self.now, &mut self.call))
    }

    /// Removes whatever of a key has expired, even while writes are refused. Its shard must be held.
    pub(crate) fn reclaim(&mut self, key: &[u8]) -> Result<()> {
        let mut slot = self.held_slot(self.shared.route(key), key)?;
        slot.place.preserve();
        slot.refresh();
        slot.close();
        Ok(())
    }

    /// Inside [`Self::lock`]: fails if the log has failed. Otherwise no write is refused for that.
    pub fn check_writable(&mut self) -> Result<()> {
        self.shared.admit_to_log(&mut self.call)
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

    /// Follows up a write, and runs it again for as long as that makes room for it.
    #[cold]
    fn see_through<R>(
        &mut self,
        route: Route,
        key: &[u8],
        mut result: Option<R>,
        write: &mut Write<'_, R>,
    ) -> Result<R> {
        let mut turn = None;
        loop {
            let error = self.call.later.as_mut().and_then(|later| later.error.take());
            if !self.follow_up(error.is_some(), route.hash, &mut turn)? {
                return result.ok_or_else(|| error.expect("a write gives a result or an error"));
            }
            result = self.lock_and_write(route, key, &mut *write);
            self.shared.budget.give_back_all(mem::take(&mut self.call.reserved));
        }
    }

    /// Shorthand for [`Self::write`] and [`Slot::edit`].
    #[inline(always)]
    pub fn edit<C: Collection, R>(
        &mut self,
        key: &[u8],
        growth: usize,
        mut edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.write(
            key,
            #[inline(always)]
            move |slot| {
                slot.edit(
                    growth,
                    #[inline(always)]
                    |collection, thresholds, log| edit(collection, thresholds, log),
                )
            },
        )
    }

    /// Runs `run` with the shards of `keys` locked, so that all it does to them is one step.
    pub fn lock<K: AsRef<[u8]>, R>(
        &mut self,
        keys: impl IntoIterator<Item = K>,
        run: impl FnMut(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let mut shards = keys.into_iter().map(|key| self.shared.shard_of(key.as_ref()));
        // Some shard is always held, since the limits and thresholds are read from one.
        let first = shards.next().unwrap_or_else(|| self.any_shard());
        self.lock_set(shards.chain([first]).collect(), run)
    }

    /// As [`Self::lock`], for every key of every database.
    pub fn lock_all<R>(&mut self, run: impl FnMut(&mut Self) -> Result<R>) -> Result<R> {
        self.lock_set((0..self.shared.shards.len()).collect(), run)
    }

    pub(crate) fn lock_set<R>(
        &mut self,
        set: ShardSet,
        mut run: impl FnMut(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if let Some(held) = &*self.held {
            if !held.set().covers(&set) {
                return Err(Error::UndeclaredKey);
            }
            let was_admitted = self.call.is_admitted;
            let result = run(self);
            self.call.is_admitted = was_admitted;
            return result;
        }
        let mut turn = None;
        loop {
            self.call.is_committed = false;
            *self.held = Some(self.shared.shards.write_many(Caller::enter()?, set.clone()).into());
            self.call.is_held = true;
            let result = run(self);
            self.unlock();
            let is_done = self.call.later.is_none();
            if is_done || !self.follow_up(result.is_err(), KeyHash::default(), &mut turn)? {
                return result;
            }
        }
    }

    fn unlock(&mut self) {
        let (Some(mut held), shared) = (self.held.take(), self.shared) else { return };
        self.call.is_held = false;
        shared.submit(&mut self.call);
        // Room that one shard gave up goes first to the others, so a move between them needs none.
        held.for_each(|shard| shared.take_stock(shard, &mut self.call));
        held.for_each(|shard| {
            if shard.state.is_limited() {
                shared.settle(shard, KeyHash::default(), &mut self.call);
            }
        });
        shared.budget.give_back_all(mem::take(&mut self.call.reserved));
        self.call.is_admitted = false;
    }

    /// Inside [`Self::lock`]: finds room for all that the command will add, before it changes
    /// anything. None of its writes is then refused for lack of room.
    pub fn admit(&mut self, need: Room) -> Result<()> {
        if !self.call.is_admitted {
            self.set_aside(need)?;
            self.call.is_admitted = true;
        }
        Ok(())
    }

    /// Inside [`Self::lock`]: sets room aside for several commands, each of which still asks for
    /// its own. From here on, the closure is not run again.
    pub fn commit_to(&mut self, need: Room) -> Result<()> {
        self.set_aside(need)?;
        self.call.is_committed = true;
        Ok(())
    }

    /// As [`Self::commit_to`], for commands that are not to be refused even if they pass a limit a little.
    pub fn waive_room(&mut self) -> Result<()> {
        self.admit(Room::default()).and_then(|()| self.commit_to(Room::default()))
    }

    fn set_aside(&mut self, need: Room) -> Result<()> {
        let held = self.held.as_ref().ok_or(Error::UndeclaredKey)?;
        match held.set().iter().next().and_then(|index| held.view().get(index)) {
            Some(shard) => self.shared.reserve(&shard.state, need, &mut self.call),
            None => Ok(()),
        }
    }

    /// Leaves the freeing of huge values that this command removes to the maintenance thread.
    pub fn free_in_background(&mut self) {
        if let Some(later) = &mut self.call.later {
            later.frees_in_background = true;
        }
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
        let garbage = mem::take(&mut later.garbage);
        if later.frees_in_background && !garbage.is_empty() {
            shared.in_background(move |_| drop(garbage));
        } else {
            drop(garbage);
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

/// The keys given to [`Access::read_many`], with their shards locked.
pub struct Reader<'a, K> {
    access: &'a Access<'a>,
    keys: &'a [K],
    routes: &'a [Route],
    shards: View<'a, Shard>,
    caller: &'a Caller,
}

impl<'a, K: AsRef<[u8]>> Reader<'a, K> {
    /// Visits each key's entry, in the order given.
    #[inline(always)]
    pub fn try_for_each(
        &self,
        mut visit: impl FnMut(Option<Entry<'a>>) -> Result<()>,
    ) -> Result<()> {
        let access = self.access;
        for (keys, routes) in self.keys.chunks(PREFETCH_KEYS).zip(self.routes.chunks(PREFETCH_KEYS))
        {
            if access.is_big(access.part(&self.shards, routes[0])) {
                access.prefetch_routes(&self.shards, routes);
            }
            for (key, &route) in keys.iter().zip(routes) {
                let part = access.part(&self.shards, route);
                visit(access.use_key(part, route.hash, key.as_ref(), self.caller))?;
            }
        }
        Ok(())
    }
}
