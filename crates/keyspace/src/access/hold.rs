//! Holding several shards, so that everything done to them is one atomic step.

use std::mem;

use shardis_types::Result;

use super::Access;
use super::UNDECLARED;
use crate::limit::Room;
use crate::lock::{ShardSet, WriteManyGuard};
use crate::shard::{Phase, Scope, Shard, Spared, Step};

impl<'a> Access<'a> {
    /// Runs `run` with the shards of `keys` locked, so that everything it does to them is one
    /// atomic step.
    pub fn lock<'k, K: AsRef<[u8]> + ?Sized + 'k, R>(
        &mut self,
        keys: impl IntoIterator<Item = &'k K, IntoIter: Clone>,
        run: impl FnMut(&mut Self) -> Result<R>,
    ) -> Result<R> {
        let keys = keys.into_iter().map(K::as_ref);
        let mut shards = keys.clone().map(|key| self.core.shard_of(key));
        // Some shard is always held, since the limits and thresholds are read from one.
        let first = shards.next().unwrap_or_else(|| self.any_shard());
        self.lock_set(shards.chain([first]).collect(), || keys.clone().collect(), run)
    }

    /// As [`Self::lock`], for every key of every database.
    pub fn lock_all<R>(&mut self, run: impl FnMut(&mut Self) -> Result<R>) -> Result<R> {
        self.lock_set(ShardSet::first(self.core.shards.len()), Vec::new, run)
    }

    /// As [`Self::lock`], for a set of shards. `keys` returns the keys that must not be evicted to
    /// make room for the call.
    pub(crate) fn lock_set<'k, R>(
        &mut self,
        set: ShardSet,
        keys: impl Fn() -> Vec<&'k [u8]>,
        mut run: impl FnMut(&mut Self) -> Result<R>,
    ) -> Result<R> {
        if let Some(held) = &*self.held {
            if !held.set().covers(&set) {
                return Err(UNDECLARED);
            }
            // `Phase::Admitted` must not outlast the command that was admitted, or the next command
            // would skip admission.
            let most = self.call.phase.max(Phase::Committed);
            let result = run(self);
            self.call.phase = self.call.phase.min(most);
            return result;
        }
        let mut turn = None;
        loop {
            self.call.phase = Phase::Repeatable;
            *self.held = Some(self.core.shards.write_many(self.core.enter()?, set.clone()).into());
            self.now.read_if_custom();
            let result = run(self);
            self.unlock();
            let Some(later) = &self.call.later else { return result };
            let needs_room = later.is_overdrawn || later.wanted != Room::default();
            let keys = if needs_room { keys() } else { Vec::new() };
            if !self.follow_up(result.is_err(), &keys, &mut turn)? {
                return result;
            }
        }
    }

    pub(super) fn unlock(&mut self) {
        let Some(mut held) = self.held.take() else { return };
        let services = &self.core.services;
        let mut step =
            Step { services, now: &self.now, call: &mut self.call, scope: Scope::Change };
        step.submit();
        if shardis_heap::is_fragmented() {
            held.for_each(|shard| shard.defragment_if_unlimited());
        }
        // A change of limits reaches the shards one at a time, in ascending order. So if any shard
        // is limited, the first or the last is.
        let is_limited = |index| held.view().get(index).is_some_and(|it| it.state.is_limited);
        if held.set().ends().is_some_and(|(first, last)| is_limited(first) || is_limited(last)) {
            // Room that one shard gave up goes first to the others, so a move between them needs
            // none.
            held.for_each(|shard| shard.release_surplus(&mut step));
            held.for_each(|shard| {
                if !shard.is_settled() {
                    shard.settle(&mut step, Spared::default());
                }
            });
        }
        if self.call.later.is_none() {
            services.budget.give_back_all(mem::take(&mut self.call.reserved));
        }
    }

    /// The held shards, and a [`Step`] for working in them.
    pub(super) fn held_step(&mut self) -> Result<(&mut WriteManyGuard<'a, Shard>, Step<'_>)> {
        let (held, services) = (self.held.as_mut().ok_or(UNDECLARED)?, &self.core.services);
        Ok((held, Step { services, now: &self.now, call: &mut self.call, scope: Scope::Hold }))
    }

    /// Inside [`Self::lock`]: finds room for all that the command will add, before it changes
    /// anything. None of its writes is then refused for lack of room.
    pub fn admit(&mut self, need: Room) -> Result<()> {
        if self.call.phase != Phase::Admitted {
            self.set_aside(need)?;
            self.call.phase = Phase::Admitted;
        }
        Ok(())
    }

    /// Inside [`Self::lock`]: sets room aside for several commands, each of which still asks for
    /// its own. From here on, the closure is not run again.
    pub fn commit_to(&mut self, need: Room) -> Result<()> {
        self.set_aside(need)?;
        self.call.commit();
        Ok(())
    }

    fn set_aside(&mut self, need: Room) -> Result<()> {
        let (index, db) = (self.any_shard(), self.db);
        let (held, mut step) = self.held_step()?;
        let shard = held.get_mut(index).expect("it is held");
        step.gate(&mut shard.state, db).reserve(need)
    }

    /// Inside [`Self::lock`]: fails if the log has failed. If this succeeds, the log refuses no
    /// write until the shards are unlocked.
    pub fn check_writable(&mut self) -> Result<()> {
        self.held_step()?.1.admit_to_log()
    }
}
