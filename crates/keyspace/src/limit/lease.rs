//! One shard's standing with the budget.

use super::budget::Budget;
use super::room::{Resource, Room};
use super::rules::Quota;

/// Why a write wants room.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Claim {
    #[default]
    Growth,
    /// To set a deadline or move an element, without which a full store could not be drained.
    Upkeep,
}

/// A lease of one resource. It is kept only while that has a limit.
pub(crate) struct Lease {
    /// When the lock is free, this covers what the shard holds.
    pub leased: usize,
    /// The part of it that is neither used nor promised to a write.
    pub spare: usize,
    /// What the quota could evict here when the lease last changed.
    evictable: Room,
    /// What the budget believes that to be.
    reported: Room,
}

/// No lease, as while there is no limit: every write finds enough to spare.
impl Default for Lease {
    fn default() -> Self {
        Self { leased: 0, spare: usize::MAX, evictable: Room::default(), reported: Room::default() }
    }
}

impl Lease {
    /// Gives all back to the budget, and then leases `usage` of a new quota, whatever its limit.
    pub fn renew(&mut self, budget: &Budget, resource: Resource, usage: Option<usize>) {
        let old = std::mem::take(self);
        budget.report_evictable(resource, old.reported, Room::default());
        if let Some(usage) = usage {
            budget.force(resource, usage);
            (self.leased, self.spare) = (usage, 0);
        }
        budget.give_back(resource, old.leased);
    }

    /// Leases what it can of `amount`, or a little more: from what the call has `reserved`, and then
    /// from the budget. Returns how much is still missing.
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
        // A shard that can evict leaves the last scraps, or all would keep asking for them.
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

    /// Leases `amount` whatever the limit.
    pub fn overdraw(&mut self, (budget, quota): (&Budget, &Quota), amount: usize) {
        budget.force(quota.resource, amount);
        self.add(amount);
    }

    #[inline(always)]
    fn add(&mut self, amount: usize) {
        self.leased += amount;
        self.spare += amount;
    }

    /// Notes what the shard holds, and returns whether the lease covers that with little to spare.
    #[inline(always)]
    pub fn fits(&mut self, quota: &Quota, usage: usize) -> bool {
        self.spare = self.leased.saturating_sub(usage);
        self.leased.wrapping_sub(usage) <= 2 * quota.quantum
    }

    /// Gives up all but `kept` of what is spare, and returns how much that is.
    #[inline]
    pub fn trim(&mut self, kept: usize) -> usize {
        let surplus = self.spare.saturating_sub(kept);
        self.spare -= surplus;
        self.leased -= surplus;
        surplus
    }

    /// Notes what the quota on `resource` may evict here. The budget hears of a change of 3%.
    #[inline]
    pub fn note_evictable(&mut self, budget: &Budget, resource: Resource, evictable: Room) {
        self.evictable = evictable;
        let has_drifted = |of| evictable[of].abs_diff(self.reported[of]) * 32 > self.reported[of];
        if has_drifted(Resource::Keys) || resource == Resource::Bytes && has_drifted(resource) {
            budget.report_evictable(resource, self.reported, evictable);
            self.reported = evictable;
        }
    }

    /// Whether the shard should make up for being `short` by evicting keys of its own.
    #[inline(always)]
    pub fn should_evict(&self, (budget, quota): (&Budget, &Quota), short: usize) -> bool {
        self.evictable.keys >= 2
            && self.evictable[quota.resource] >= short
            && budget.has_share(quota, self.evictable.keys, 7)
    }
}
