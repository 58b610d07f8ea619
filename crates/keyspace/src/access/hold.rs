//! Holding several shards, so that all that is done to them is one step.

use std::mem;

use shardis_table::KeyHash;

use crate::lock::ShardSet;
use crate::lock::caller::Caller;
use crate::{Access, Error, Result, Room};

impl Access<'_> {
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
        self.lock_set(ShardSet::first(self.shared.shards.len()), run)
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

    pub(super) fn unlock(&mut self) {
        let (Some(mut held), shared) = (self.held.take(), self.shared) else { return };
        self.call.is_held = false;
        shared.submit(&mut self.call);
        // A change of limits reaches the shards one at a time, so each is asked.
        if held.view().iter().any(|shard| shard.state.is_limited()) {
            // Room that one shard gave up goes first to the others, so a move between them needs none.
            held.for_each(|shard| shared.take_stock(shard, &mut self.call));
            held.for_each(|shard| shared.settle(shard, KeyHash::default(), &mut self.call));
        }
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

    /// Inside [`Self::lock`]: fails if the log has failed. Otherwise no write is refused for that.
    pub fn check_writable(&mut self) -> Result<()> {
        self.shared.admit_to_log(&mut self.call)
    }
}
