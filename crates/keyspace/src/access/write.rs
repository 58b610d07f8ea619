//! Changing one key.

use std::mem;

use crate::handle::keyspace::Route;
use crate::lock::caller::Caller;
use crate::{Access, Collection, Error, Log, Result, Slot, Thresholds};

type Write<'w, R> = dyn FnMut(&mut Slot<'_>) -> Result<R> + 'w;

impl Access<'_> {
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
}
