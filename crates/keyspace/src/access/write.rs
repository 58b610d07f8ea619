//! Changing one key.

use std::mem;

use shardis_types::Result;

use super::UNDECLARED;
use super::{Access, Route};
use crate::journal::Log;
use crate::record::{Collection, Thresholds};
use crate::shard::{Phase, Scope, Slot, Spared, Step};

/// A write whose types are erased, so that the paths that are not inlined are compiled only once.
trait Write {
    fn run(&mut self, slot: &mut Slot<'_>) -> Result<()>;
}

/// A closure, and its output once it has succeeded.
struct Erased<F, R> {
    write: F,
    output: Option<R>,
}

impl<F: FnMut(&mut Slot<'_>) -> Result<R>, R> Write for Erased<F, R> {
    fn run(&mut self, slot: &mut Slot<'_>) -> Result<()> {
        self.output = Some((self.write)(slot)?);
        Ok(())
    }
}

impl<F, R> Erased<F, R> {
    #[inline(always)]
    fn into_output(self) -> R {
        self.output.expect("the write has succeeded")
    }
}

impl Access<'_> {
    /// Lends a key's slot to `write`, which makes its changes through the slot.
    #[inline]
    pub fn write<R>(
        &mut self,
        key: &[u8],
        write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut write = Erased { write, output: None };
        self.run_write(key, &mut write)?;
        Ok(write.into_output())
    }

    #[inline(never)]
    fn run_write(&mut self, key: &[u8], write: &mut dyn Write) -> Result<()> {
        let route = self.core.route(key);
        if self.held.is_some() {
            return self.run_held(route, key, write);
        }
        match self.lock_and_write(route, key, |slot| write.run(slot)) {
            Some(()) if self.call.later.is_none() => Ok(()),
            _ => self.finish_write(route, key, write),
        }
    }

    /// As [`Self::write`], for the commonest commands. It saves some nanoseconds by inlining the locking and the
    /// lookup, and each use adds seconds to a release build.
    #[inline(always)]
    pub fn write_often<R>(
        &mut self,
        key: &[u8],
        mut write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let route = self.core.route(key);
        if self.held.is_some() {
            return self.write_held(route, key, write);
        }
        let result = self.lock_and_write(
            route,
            key,
            #[inline(always)]
            |slot| write(slot),
        );
        match result {
            Some(result) if self.call.later.is_none() => Ok(result),
            output => {
                let mut write = Erased { write, output };
                self.finish_write(route, key, &mut write)?;
                Ok(write.into_output())
            }
        }
    }

    /// Returns `None` if the write fails, and leaves its error in the call.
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

    /// As [`Self::write`], for a key whose shard is locked already.
    #[inline(always)]
    pub(crate) fn write_held<R>(
        &mut self,
        route: Route,
        key: &[u8],
        write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let mut write = Erased { write, output: None };
        self.run_held(route, key, &mut write)?;
        Ok(write.into_output())
    }

    #[inline(never)]
    fn run_held(&mut self, route: Route, key: &[u8], write: &mut dyn Write) -> Result<()> {
        let mut slot = self.held_slot(route, key)?;
        let result = slot.open().and_then(|()| write.run(&mut slot));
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

    /// Removes the key if it has expired, or else its expired fields, even while writes are refused. Its shard must be held.
    pub(crate) fn reclaim(&mut self, key: &[u8]) -> Result<()> {
        let mut slot = self.held_slot(self.core.route(key), key)?;
        slot.reclaim_expired();
        slot.close();
        Ok(())
    }

    /// Does what a write has left for after unlocking. If the write failed for lack of room, this
    /// makes room and runs it again.
    #[cold]
    fn finish_write(&mut self, route: Route, key: &[u8], write: &mut dyn Write) -> Result<()> {
        let mut turn = None;
        loop {
            let error = self.call.later.as_mut().and_then(|later| later.error.take());
            if !self.follow_up(error.is_some(), &[key], &mut turn)? {
                return error.map_or(Ok(()), Err);
            }
            self.lock_and_write(route, key, |slot| write.run(slot));
        }
    }

    /// Shorthand for [`Self::write`] and [`Slot::edit`], for an edit that adds nothing.
    #[inline]
    pub fn edit<C: Collection, R>(
        &mut self,
        key: &[u8],
        mut edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.write(key, |slot| slot.edit(0, &mut edit))
    }

    /// As [`Self::edit`], by way of [`Self::write_often`].
    #[inline(always)]
    pub fn edit_often<C: Collection, R>(
        &mut self,
        key: &[u8],
        edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.grow(key, (0, |_| 0), edit)
    }

    /// As [`Self::edit_often`], for an edit that adds what [`Slot::growth`] makes of `at_most` and `exactly`.
    #[inline(always)]
    pub fn grow<C: Collection, R>(
        &mut self,
        key: &[u8],
        (at_most, exactly): (usize, impl Fn(C::Ref<'_>) -> usize),
        mut edit: impl FnMut(&mut C, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
    ) -> Result<R> {
        self.write_often(
            key,
            #[inline(always)]
            move |slot| {
                slot.edit_often(
                    slot.growth::<C>(at_most, &exactly),
                    #[inline(always)]
                    |collection, thresholds, log| edit(collection, thresholds, log),
                )
            },
        )
    }
}
