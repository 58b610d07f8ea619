//! Keeps a store within its limits.
//!
//! A shard leases room from the budget as it grows. When the budget has none, a small write goes
//! ahead, and its shard evicts before unlocking. A big write, or one whose shard has less than its
//! share of the evictable keys, stops before changing anything: it unlocks, makes room across all
//! shards, and runs again.

use std::sync::atomic::Ordering::Relaxed;

use shardis_table::KeyHash;

use crate::eviction::policy;
use crate::expiry::clock::Now;
use crate::handle::keyspace::Shared;
use crate::limit::budget::{Quota, Resource, Turn};
use crate::lock::caller::Caller;
use crate::shard::call::{Call, Notices};
use crate::shard::state::{Shard, ShardState};
use crate::{Result, Room};

const EVICTIONS_PER_BATCH: usize = 8;
/// Bounds how long making room for someone else holds a shard.
const MAX_EVICTIONS_PER_VISIT: usize = 256;

impl Shared {
    /// Lets a write add `need` to a key of `shard` that holds `key_bytes` so far, or says why not.
    #[inline(always)]
    pub(crate) fn admit(
        &self,
        shard: &mut ShardState,
        mut need: Room,
        key_bytes: usize,
        call: &mut Call,
    ) -> Result<()> {
        for quota in &shard.rules.quotas {
            let (amount, spare) =
                (*need.of(quota.resource), *shard.ledger.spare.of(quota.resource));
            let mut got = 0;
            if let short @ 1.. = amount.saturating_sub(spare) {
                let held = if quota.resource == Resource::Bytes { key_bytes } else { 0 };
                quota.check_fits(amount.saturating_add(held))?;
                got = self.obtain(quota, short, call);
                *shard.ledger.leased.of(quota.resource) += got;
                if got < short && !self.may_go_ahead(shard, short, quota) {
                    fall_short(quota, need, call)?;
                }
            }
            *shard.ledger.spare.of(quota.resource) = (spare + got).saturating_sub(amount);
        }
        Ok(())
    }

    /// Sets `need` aside for a call that holds several shards, of which `shard` is any.
    pub(crate) fn reserve(
        &self,
        shard: &ShardState,
        mut need: Room,
        call: &mut Call,
    ) -> Result<()> {
        for quota in &shard.rules.quotas {
            let amount = *need.of(quota.resource);
            quota.check_fits(amount)?;
            let short = amount.saturating_sub(*call.reserved.of(quota.resource));
            if short == 0 || self.budget.try_take(quota, short) {
                *call.reserved.of(quota.resource) += short;
            } else if !self.may_go_ahead(shard, short, quota) {
                fall_short(quota, need, call)?;
            }
        }
        Ok(())
    }

    /// Gets what it can of `amount`, or a little more, from the call's reserve and then the budget.
    #[inline(always)]
    fn obtain(&self, quota: &Quota, amount: usize, call: &mut Call) -> usize {
        let reserved = call.reserved.of(quota.resource);
        let drawn = amount.min(*reserved);
        *reserved -= drawn;
        let rest = amount - drawn;
        if rest == 0 {
            drawn
        } else if self.budget.try_take(quota, rest + quota.quantum) {
            amount + quota.quantum
        } else if quota.quantum > 0 && !quota.evicts() && self.budget.try_take(quota, rest) {
            amount
        } else {
            drawn
        }
    }

    /// Whether a write that is `short` of room may be made, and its shard evict afterwards.
    #[inline(always)]
    fn may_go_ahead(&self, shard: &ShardState, short: usize, quota: &Quota) -> bool {
        short <= quota.small && self.should_evict(shard, shard.ledger.evictable, quota)
    }

    /// Whether a shard with `evictable` keys has nearly its share of them, or more.
    #[inline(always)]
    fn should_evict(&self, shard: &ShardState, evictable: usize, quota: &Quota) -> bool {
        quota.evicts()
            && !shard.is_narrower(quota)
            && evictable >= 2
            && evictable * self.shards.len() * 8 >= self.budget.evictable.load(Relaxed) * 7
    }

    /// Brings a shard's ledger up to date, and moves what it has leased and does not use to the
    /// call's reserve.
    #[inline(always)]
    pub(crate) fn take_stock(&self, shard: &mut Shard, call: &mut Call) {
        for at in 0..shard.state.rules.quotas.len() {
            let Quota { resource, quantum, .. } = shard.state.rules.quotas[at];
            let (usage, ledger) = (shard.usage(resource), &mut shard.state.ledger);
            let mut spare = ledger.leased.of(resource).saturating_sub(usage);
            if spare > 2 * quantum {
                *call.reserved.of(resource) += spare - quantum;
                *ledger.leased.of(resource) -= spare - quantum;
                spare = quantum;
            }
            *ledger.spare.of(resource) = spare;
        }
        let (own, ledger) = (shard.evictable(), &mut shard.state.ledger);
        ledger.evictable = own;
        if own.abs_diff(ledger.reported_evictable) * 32 > ledger.reported_evictable {
            self.budget.evictable.fetch_add(own.wrapping_sub(ledger.reported_evictable), Relaxed);
            ledger.reported_evictable = own;
        }
    }

    /// Makes a shard's lease cover what it holds, before it is unlocked. Records may move.
    #[inline(always)]
    pub(crate) fn settle(&self, shard: &mut Shard, spared: KeyHash, call: &mut Call) {
        for at in 0..shard.state.rules.quotas.len() {
            let quota = shard.state.rules.quotas[at];
            while let usage = shard.usage(quota.resource)
                && let leased = shard.state.ledger.leased.of(quota.resource)
                && let short @ 1.. = usage.saturating_sub(*leased)
            {
                let got = self.obtain(&quota, short, call);
                *leased += got;
                if got >= short {
                    break;
                }
                if quota.resource == Resource::Bytes && shard.dbs.tighten() {
                    continue;
                }
                let should_evict = self.should_evict(&shard.state, shard.evictable(), &quota);
                if should_evict && shard.evict(self, &quota, spared, call) {
                    // A few more while it is at it, so that the next writes find room.
                    let goal = usage.saturating_sub(short + quota.quantum);
                    for _ in 1..EVICTIONS_PER_BATCH {
                        if shard.usage(quota.resource) <= goal
                            || !shard.evict(self, &quota, spared, call)
                        {
                            break;
                        }
                    }
                } else {
                    self.budget.force(quota.resource, short - got);
                    *shard.state.ledger.leased.of(quota.resource) = usage;
                    call.later().is_overdrawn |= quota.evicts();
                }
            }
        }
        self.take_stock(shard, call);
    }

    /// As [`Self::settle`], for the last or only shard of a call.
    pub(crate) fn settle_last(&self, shard: &mut Shard, spared: KeyHash, call: &mut Call) {
        self.settle(shard, spared, call);
        self.budget.give_back_all(std::mem::take(&mut call.reserved));
    }

    /// Takes `wanted` from the budget, and frees as much across the shards as that takes.
    /// No shard may be locked.
    pub(crate) fn make_room(
        &self,
        turn: &mut Turn,
        mut wanted: Room,
        spared: KeyHash,
        notices: &mut Notices,
    ) -> Result<Room> {
        let mut taken = Room::default();
        for quota in &turn.rules.clone().quotas {
            // Taken first, so that other writers cannot use what is freed.
            let amount = *wanted.of(quota.resource);
            self.budget.force(quota.resource, amount);
            *taken.of(quota.resource) = amount;
            if !self.free_excess(turn, quota, amount, spared, notices)? && amount > 0 {
                self.budget.give_back_all(taken);
                return Err(quota.exhausted());
            }
        }
        Ok(taken)
    }

    /// Returns whether the budget is within `quota` again.
    fn free_excess(
        &self,
        turn: &mut Turn,
        quota: &Quota,
        wanted: usize,
        spared: KeyHash,
        notices: &mut Notices,
    ) -> Result<bool> {
        let (shards, excess) = (self.shards.len(), self.budget.excess(quota));
        // A write that is going to be refused must not empty the store first.
        let may_evict = wanted <= quota.small || self.could_evict(quota, excess)?;
        let mut fruitless = 0;
        while let left @ 1.. = self.budget.excess(quota) {
            if fruitless == 2 * shards {
                return Ok(false);
            }
            turn.next_shard = (turn.next_shard + 1) % shards;
            let mut call = Call::default();
            let mut shard = self.shards.write(Caller::enter()?, turn.next_shard);
            let before = *shard.state.ledger.leased.of(quota.resource);
            let goal = before.saturating_sub(excess.div_ceil(shards).clamp(1, left));
            let now = Now::new(&self.clock);
            let mut is_fruitful = self.sweep(&mut shard, &now, &mut call);
            // The first round spares shards that have less than their share.
            let has_share = shard.evictable() * shards >= self.budget.evictable.load(Relaxed);
            let may_evict = may_evict && (has_share || fruitless >= shards);
            for _ in 0..MAX_EVICTIONS_PER_VISIT {
                let is_bytes = quota.resource == Resource::Bytes;
                let has_freed = shard.usage(quota.resource) > goal
                    && (is_bytes && shard.dbs.tighten()
                        || may_evict && shard.evict(self, quota, spared, &mut call));
                if !has_freed {
                    break;
                }
                is_fruitful = true;
            }
            let usage = shard.usage(quota.resource).min(before);
            *shard.state.ledger.leased.of(quota.resource) = usage;
            *call.reserved.of(quota.resource) += before - usage;
            self.take_stock(&mut shard, &mut call);
            drop(shard);
            // Huge values are freed here, before their room is offered again.
            call.later.into_iter().for_each(|mut later| notices.absorb(&mut later.notices));
            self.budget.give_back_all(call.reserved);
            fruitless = if is_fruitful || usage < before { 0 } else { fruitless + 1 };
        }
        Ok(true)
    }

    /// Whether evicting every key that `quota` allows would free `amount`.
    fn could_evict(&self, quota: &Quota, amount: usize) -> Result<bool> {
        let mut found = 0;
        for index in 0..self.shards.len() {
            if found >= amount || !quota.evicts() {
                break;
            }
            let shard = self.shards.read(Caller::enter()?, index);
            let needs_deadline = shard.state.is_narrower(quota);
            if shard.evictable() == shard.usage(Resource::Keys) && !needs_deadline {
                found += *{ shard.state.ledger.leased }.of(quota.resource);
                continue;
            }
            let dbs = shard.dbs.iter().filter(|(_, db)| db.policy().evictable() > 0);
            let mut evictable = dbs.flat_map(|(_, db)| db.iter()).filter(|stored| {
                policy::is_evictable(stored.record()) && (stored.has_deadline() || !needs_deadline)
            });
            while found < amount
                && let Some(stored) = evictable.next()
            {
                found += if quota.resource == Resource::Keys { 1 } else { stored.memory_usage() };
            }
        }
        Ok(found >= amount)
    }
}

/// Deals with a write that the budget has no room for.
#[cold]
fn fall_short(quota: &Quota, need: Room, call: &mut Call) -> Result<()> {
    if !call.is_committed {
        call.later().wanted = need;
    } else if quota.evicts() {
        return Ok(());
    }
    Err(quota.exhausted())
}
