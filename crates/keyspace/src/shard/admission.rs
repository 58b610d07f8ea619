//! How the gate decides whether there is room for a write.

use shardis_types::Result;

use super::call::Phase;
use super::gate::{Gate, Step};
use crate::eviction::Class;
use crate::limit::{Claim, Lease, Quota, Resource, Room};

/// What admission needs to know about the key being written.
#[derive(Clone, Copy)]
pub(crate) struct Subject {
    /// The bytes that the key already holds, which cannot be evicted to make room for its own
    /// write.
    pub held_bytes: usize,
    /// The key's class after the write.
    pub class: Class,
}

impl Gate<'_> {
    /// Whether the shard has leased `need` and not yet used it.
    #[inline(always)]
    pub fn has_spare(&self, need: Room) -> bool {
        let [keys, bytes] = &self.shard.leases;
        need.keys <= keys.spare && need.bytes <= bytes.spare
    }

    /// Admits a write that adds `need`, or returns why not. Call [`Self::spend`] once the write is
    /// certain to happen.
    #[inline(never)]
    pub fn admit(&mut self, need: Room, subject: Subject) -> Result<()> {
        if self.step.call.phase == Phase::Admitted {
            return Ok(());
        }
        self.shard.needs_review = true;
        for quota in self.shard.rules.quotas() {
            let (resource, account) = (quota.resource, (&self.step.services.budget, quota));
            let lease = &mut self.shard.leases[resource as usize];
            let short @ 1.. = need[resource].saturating_sub(lease.spare) else { continue };
            // Upkeep may grow even a value that already fills the store, by using the reserve.
            let is_upkeep = self.step.call.claim == Claim::Upkeep;
            quota.check_fits(
                (need + Room::bytes(if is_upkeep { 0 } else { subject.held_bytes }))[resource],
            )?;
            let short @ 1.. = lease.extend(account, short, &mut self.step.call.reserved) else {
                continue;
            };
            if !(self.step.may_evict_afterwards(lease, quota, short)
                || is_upkeep && lease.extend_into_reserve(account, short))
            {
                self.step.fall_short(quota, (need, short), quota.may_evict(subject.class))?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub fn spend(&mut self, room: Room) {
        for (lease, resource) in self.shard.leases.iter_mut().zip(Resource::ALL) {
            lease.spare = lease.spare.saturating_sub(room[resource]);
        }
    }

    /// Reserves `need` for a call that holds several shards. The gate of any of those shards will
    /// do.
    pub fn reserve(&mut self, need: Room) -> Result<()> {
        for quota in self.shard.rules.quotas() {
            let (resource, budget) = (quota.resource, &self.step.services.budget);
            quota.check_fits(need[resource])?;
            let reserved = &mut self.step.call.reserved[resource];
            let short = need[resource].saturating_sub(*reserved);
            let lease = &self.shard.leases[resource as usize];
            if short == 0 || budget.try_take(resource, short, quota.total) {
                *reserved += short;
            } else if !self.step.may_evict_afterwards(lease, quota, short) {
                self.step.fall_short(quota, (need, short), false)?;
            }
        }
        Ok(())
    }

    /// Counts bytes that an edit has already added, so that later writes of the same call see them.
    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        let lease = &mut self.shard.leases[Resource::Bytes as usize];
        if let short @ 1.. = bytes.saturating_sub(lease.spare)
            && let Some(quota) = self.shard.rules.quota(Resource::Bytes)
        {
            lease.extend((&self.step.services.budget, quota), short, &mut self.step.call.reserved);
            self.shard.needs_review = true;
        }
        self.spend(Room::bytes(bytes));
    }

    /// Whether `bytes` more might be unobtainable, either from the budget or by evicting.
    #[inline]
    pub fn may_lack(&self, bytes: usize) -> bool {
        let budget = &self.step.services.budget;
        self.shard.rules.quota(Resource::Bytes).is_some_and(|quota| {
            budget.evictable(quota, Resource::Bytes) < 2 * bytes && budget.available(quota) < bytes
        })
    }
}

impl Step<'_> {
    /// Whether a shard that is `short` of room may evict to cover it. It may not while any shard
    /// may have expired keys, which must go first.
    #[inline(always)]
    pub(super) fn should_evict(&self, lease: &Lease, quota: &Quota, short: usize) -> bool {
        lease.should_evict((&self.services.budget, quota), short)
            && !self.services.worker.may_have_expired(self.now)
    }

    #[inline(always)]
    fn may_evict_afterwards(&self, lease: &Lease, quota: &Quota, short: usize) -> bool {
        short <= quota.small && self.should_evict(lease, quota, short)
    }

    /// Handles a write that is `short` of its `need`. A repeatable call fails, so that it can make
    /// room and run again. A committed call goes ahead if enough can be evicted afterwards.
    /// `is_evictable` means that the written key may itself be evicted.
    #[cold]
    fn fall_short(
        &mut self,
        quota: &Quota,
        (need, short): (Room, usize),
        is_evictable: bool,
    ) -> Result<()> {
        if self.call.phase == Phase::Repeatable {
            self.call.later().wanted = need;
            return Err(quota.exhausted());
        }
        if is_evictable {
            return Ok(());
        }
        let borrowed = &mut self.call.later().borrowed[quota.resource];
        if *borrowed + short > self.services.budget.evictable(quota, quota.resource) {
            return Err(quota.exhausted());
        }
        *borrowed += short;
        Ok(())
    }
}
