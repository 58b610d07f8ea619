//! The part of the budget that one shard has leased.

use super::budget::Budget;
use super::room::{Resource, Room};
use super::rules::Quota;

/// Why a write wants room.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Claim {
    #[default]
    Growth,
    /// To set a deadline or move an element. Such a write may use the quota's reserve, since a full
    /// store could not be drained otherwise.
    Upkeep,
}

/// A shard's lease of one resource. It is maintained only while that resource has a limit.
pub(crate) struct Lease {
    /// Covers all that the shard holds, whenever the shard is unlocked.
    pub leased: usize,
    /// The part of `leased` that is neither used nor promised to a write.
    pub spare: usize,
    /// What the quota could evict here when the lease last changed.
    evictable: Room,
    /// The value of `evictable` that was last reported to the budget.
    reported: Room,
}

/// The lease while there is no limit: `spare` is so large that every write fits.
impl Default for Lease {
    fn default() -> Self {
        Self { leased: 0, spare: usize::MAX, evictable: Room::default(), reported: Room::default() }
    }
}

impl Lease {
    /// Returns the whole lease to the budget. If the resource now has a limit, `usage` is what the
    /// shard holds, and is leased even if it exceeds that limit.
    pub fn renew(&mut self, budget: &Budget, resource: Resource, usage: Option<usize>) {
        let old = std::mem::take(self);
        budget.report_evictable(resource, old.reported, Room::default());
        if let Some(usage) = usage {
            budget.force(resource, usage);
            (self.leased, self.spare) = (usage, 0);
        }
        budget.give_back(resource, old.leased);
    }

    /// Leases up to `amount`: first from what the call has `reserved`, then from the budget, where
    /// it asks for an extra quantum. Returns how much is still missing.
    #[inline(always)]
    pub fn extend(
        &mut self,
        (budget, quota): (&Budget, &Quota),
        amount: usize,
        reserved: &mut Room,
    ) -> usize {
        let drawn = amount.min(reserved[quota.resource]);
        reserved[quota.resource] -= drawn;
        let take = |amount| budget.try_take(quota.resource, amount, quota.total).then_some(amount);
        let rest = amount - drawn;
        // A shard that can evict does not retry without the extra quantum. Otherwise every shard
        // would keep contending for the last of the budget.
        let taken = match rest {
            0 => None,
            _ if quota.quantum == 0 || self.evictable.keys > 0 => take(rest + quota.quantum),
            _ => take(rest + quota.quantum).or_else(|| take(rest)),
        };
        self.add(drawn + taken.unwrap_or(0));
        if taken.is_some() { 0 } else { rest }
    }

    /// Leases `amount` from the quota's reserve, and returns whether there was that much.
    pub fn extend_into_reserve(
        &mut self,
        (budget, quota): (&Budget, &Quota),
        amount: usize,
    ) -> bool {
        let is_taken = budget.try_take(quota.resource, amount, quota.total + quota.reserve);
        self.add(if is_taken { amount } else { 0 });
        is_taken
    }

    /// Leases `amount` even if that exceeds the limit.
    pub fn overdraw(&mut self, (budget, quota): (&Budget, &Quota), amount: usize) {
        budget.force(quota.resource, amount);
        self.add(amount);
    }

    #[inline(always)]
    fn add(&mut self, amount: usize) {
        self.leased += amount;
        self.spare += amount;
    }

    /// Recomputes `spare` from `usage`. Returns whether the lease covers `usage` with at most two
    /// quanta to spare.
    #[inline(always)]
    pub fn fits(&mut self, quota: &Quota, usage: usize) -> bool {
        self.spare = self.leased.saturating_sub(usage);
        self.leased.wrapping_sub(usage) <= 2 * quota.quantum
    }

    /// Shrinks the lease until at most `kept` is spare, and returns the amount removed.
    #[inline]
    pub fn trim(&mut self, kept: usize) -> usize {
        let surplus = self.spare.saturating_sub(kept);
        self.spare -= surplus;
        self.leased -= surplus;
        surplus
    }

    /// Records what the quota on `resource` may evict in this shard. The budget is told only once
    /// that has drifted by 3%.
    #[inline]
    pub fn note_evictable(&mut self, budget: &Budget, resource: Resource, evictable: Room) {
        self.evictable = evictable;
        let has_drifted = |of| evictable[of].abs_diff(self.reported[of]) * 32 > self.reported[of];
        if has_drifted(Resource::Keys) || resource == Resource::Bytes && has_drifted(resource) {
            budget.report_evictable(resource, self.reported, evictable);
            self.reported = evictable;
        }
    }

    /// Whether the shard should cover a shortfall of `short` by evicting its own keys.
    #[inline(always)]
    pub fn should_evict(&self, (budget, quota): (&Budget, &Quota), short: usize) -> bool {
        self.evictable.keys >= 2
            && self.evictable[quota.resource] >= short
            && budget.has_share(quota, self.evictable.keys, 7)
    }
}
