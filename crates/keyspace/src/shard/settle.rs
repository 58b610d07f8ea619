//! Settling a shard: bringing its leases in line with what it holds.

use std::sync::Arc;

use super::evict::{Amount, Spared};
use super::gate::Step;
use super::state::Shard;
use crate::limit::{Budget, Quota, Resource, Rules};

/// A shard that can evict compacts to free a page only if one byte in this many is dead, because
/// evicting is far cheaper than moving records.
const DEAD_DIVISOR_IF_EVICTING: usize = 8;
const DEAD_DIVISOR: usize = 64;

impl Shard {
    /// Applies new rules, and leases all that the shard holds even if that exceeds the new limits.
    pub fn set_rules(&mut self, budget: &Budget, rules: Arc<Rules>) {
        if !rules.classifies_as(&self.state.rules) {
            self.dbs.iter_mut().for_each(|db| db.reclassify(&rules));
        }
        for resource in Resource::ALL {
            let usage = rules.quota(resource).map(|_| self.usage(resource));
            self.state.leases[resource as usize].renew(budget, resource, usage);
        }
        rules.quotas().for_each(|quota| self.note_evictable(budget, quota));
        self.state.is_limited = rules.quotas().next().is_some();
        self.state.rules = rules;
    }

    #[inline(always)]
    fn note_evictable(&mut self, budget: &Budget, quota: &Quota) {
        let evictable = self.evictable(quota);
        self.state.leases[quota.resource as usize].note_evictable(
            budget,
            quota.resource,
            evictable,
        );
    }

    /// Whether the lease of `resource`, if it has a limit, covers what the shard holds with little
    /// to spare.
    #[inline(always)]
    fn fits_lease(&mut self, resource: Resource) -> bool {
        let Some(quota) = self.state.rules.quota(resource) else { return true };
        let usage = self.usage(resource);
        self.state.leases[resource as usize].fits(quota, usage)
    }

    /// Moves the shard's surplus lease to `Call::reserved`, where the call's other shards can use
    /// it.
    #[inline(always)]
    pub fn release_surplus(&mut self, step: &mut Step<'_>) {
        for resource in Resource::ALL {
            if !self.fits_lease(resource) {
                let kept = self.state.rules.quota(resource).map_or(0, |quota| quota.quantum);
                step.call.reserved[resource] += self.state.leases[resource as usize].trim(kept);
                self.state.needs_review = true;
            }
        }
    }

    /// Whether [`Self::settle`] has nothing to do.
    #[inline(always)]
    pub fn is_settled(&mut self) -> bool {
        self.fits_lease(Resource::Bytes)
            & self.fits_lease(Resource::Keys)
            & !self.state.needs_review
    }

    /// Makes the leases cover what the shard holds, before it is unlocked. Records may move.
    #[inline(never)]
    pub fn settle(&mut self, step: &mut Step<'_>, spared: Spared<'_>) {
        self.dbs.drop_empty();
        for resource in Resource::ALL {
            if let Some(&quota) = self.state.rules.quota(resource) {
                self.cover(step, &quota, spared);
            }
        }
        self.release_surplus(step);
        for resource in Resource::ALL {
            if let Some(&quota) = self.state.rules.quota(resource) {
                self.note_evictable(&step.services.budget, &quota);
            }
        }
        self.state.needs_review = false;
    }

    /// Extends the lease, or frees room, until the lease covers the shard's usage. If neither
    /// works, overdraws the budget.
    #[inline(always)]
    fn cover(&mut self, step: &mut Step<'_>, quota: &Quota, spared: Spared<'_>) {
        let (budget, resource) = (&step.services.budget, quota.resource);
        let mut was_short = false;
        while let usage = self.usage(resource)
            && let lease = &mut self.state.leases[resource as usize]
            && let short @ 1.. = usage.saturating_sub(lease.leased)
            && let short @ 1.. = lease.extend((budget, quota), short, &mut step.call.reserved)
        {
            if std::mem::replace(&mut was_short, true) {
                self.note_evictable(budget, quota);
            }
            let may_evict = step.should_evict(&self.state.leases[resource as usize], quota, short);
            // A little more is evicted, so that the next writes find room.
            let amount =
                Amount { least: short + quota.quantum / 4, most: short + quota.quantum * 7 / 4 };
            if !self.free_some(step, quota, may_evict.then_some(amount), spared) {
                self.state.leases[resource as usize].overdraw((budget, quota), short);
            }
        }
        if was_short && budget.excess(quota) > 0 {
            step.call.later().is_overdrawn = true;
        }
    }

    /// Frees a page by moving records, or else evicts `amount`, if that is given. Returns whether
    /// it did either.
    #[inline(always)]
    fn free_some(
        &mut self,
        step: &mut Step<'_>,
        quota: &Quota,
        amount: Option<Amount>,
        spared: Spared<'_>,
    ) -> bool {
        if quota.resource == Resource::Bytes {
            self.defragment(amount.map_or(quota.quantum, |amount| amount.most));
        }
        let divisor = amount.map_or(DEAD_DIVISOR, |_| DEAD_DIVISOR_IF_EVICTING);
        quota.resource == Resource::Bytes && self.dbs.iter_mut().any(|db| db.tighten(divisor))
            || amount.is_some_and(|amount| self.evict(step, quota, amount, spared))
    }

    /// Tries to free enough to shrink the lease by `amount`, and then moves all that is spare to
    /// `Call::reserved`. Returns whether anything was freed or moved.
    pub fn give_up(
        &mut self,
        step: &mut Step<'_>,
        (quota, amount): (&Quota, usize),
        may_evict: bool,
        spared: Spared<'_>,
    ) -> bool {
        let resource = quota.resource;
        let goal = self.state.leases[resource as usize].leased.saturating_sub(amount);
        let over = self.usage(resource).saturating_sub(goal);
        let amount = may_evict.then_some(Amount { least: over, most: over });
        let has_freed = over > 0 && self.free_some(step, quota, amount, spared);
        self.fits_lease(resource);
        let surplus = self.state.leases[resource as usize].trim(0);
        step.call.reserved[resource] += surplus;
        // Compaction can allocate a page before it frees one, so the lease may be short again.
        self.settle(step, spared);
        has_freed || surplus > 0
    }
}
