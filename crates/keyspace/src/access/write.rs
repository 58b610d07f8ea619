//! Changing one key.

use std::mem;

use shardis_types::Result;

use super::UNDECLARED;
use super::{Access, Route};
use crate::journal::Log;
use crate::record::{Collection, Thresholds};
use crate::shard::{Phase, Scope, Slot, Spared, Step};

type Write<'w, R> = dyn FnMut(&mut Slot<'_>) -> Result<R> + 'w;

impl Access<'_> {
    /// Lends a key's slot, to change it through.
    #[inline(always)]
    pub fn write<R>(
        &mut self,
        key: &[u8],
        mut write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let route = self.core.route(key);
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
        let caller = self.core.enter().map_err(|error| self.call.fail(error)).ok()?;
        let (services, mut shard) =
            (&self.core.services, self.core.shards.write(caller, route.shard as usize));
        self.call.phase = Phase::Repeatable;
        self.now.read_if_custom();
        let step = Step { services, now: &self.now, call: &mut self.call, scope: Scope::Change };
        let mut slot = shard.slot(step, (self.db, route.hash, key));
        let result = slot.open().and_then(|()| write(&mut slot));
        let result = result.map_err(|error| slot.fail(error)).ok();
        if !slot.close() {
            return result;
        }
        shard.defragment_if_unlimited();
        if shard.state.is_limited && !shard.is_settled() {
            let mut step =
                Step { services, now: &self.now, call: &mut self.call, scope: Scope::Change };
            shard.settle(&mut step, Spared(&[route.hash]));
            if self.call.later.is_none() {
                services.budget.give_back_all(mem::take(&mut self.call.reserved));
            }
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
        let services = &self.core.services;
        let step = Step { services, now: &self.now, call: &mut self.call, scope: Scope::Hold };
        Ok(shard.ok_or(UNDECLARED)?.slot(step, (self.db, route.hash, key)))
    }

    /// Removes whatever of a key has expired, even while writes are refused. Its shard must be held.
    pub(crate) fn reclaim(&mut self, key: &[u8]) -> Result<()> {
        let mut slot = self.held_slot(self.core.route(key), key)?;
        slot.reclaim_expired();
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
            if !self.follow_up(error.is_some(), &[key], &mut turn)? {
                return result.ok_or_else(|| error.expect("a write gives a result or an error"));
            }
            result = self.lock_and_write(route, key, &mut *write);
        }
    }

    /// Shorthand for [`Self::write`] and [`Slot::edit`], for an edit that adds nothing.
    #[inline(always)]
    pub fn edit<C: Collection, R>(
        &mut self,
        key: &[u8],
        edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.grow(key, (0, |_| 0), edit)
    }

    /// As [`Self::edit`], for an edit that adds what [`Slot::growth`] makes of `at_most` and `exactly`.
    #[inline(always)]
    pub fn grow<C: Collection, R>(
        &mut self,
        key: &[u8],
        (at_most, exactly): (usize, impl Fn(C::Ref<'_>) -> usize),
        mut edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.write(
            key,
            #[inline(always)]
            move |slot| {
                slot.edit(
                    slot.growth::<C>(at_most, &exactly),
                    #[inline(always)]
                    |collection, thresholds, log| edit(collection, thresholds, log),
                )
            },
        )
    }
}
