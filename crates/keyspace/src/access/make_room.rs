//! Making room across all shards, for a write that its own shard cannot evict for.

use shardis_table::KeyHash;
use shardis_types::Result;
use smallvec::SmallVec;

use super::core::Core;
use crate::expiry::Now;
use crate::limit::{Quota, Resource, Room, Turn};
use crate::lock::Caller;
use crate::notify::Notices;
use crate::shard::Spared;

/// Frees room across all shards. Its user holds `Budget::turn`, and no shard lock.
pub(crate) struct RoomMaker<'a> {
    core: &'a Core,
    turn: &'a mut Turn,
    notices: &'a mut Notices,
    /// The keys that the room is for, which are not evicted for it.
    keys: &'a [&'a [u8]],
    hashes: SmallVec<KeyHash, 2>,
}

impl<'a> RoomMaker<'a> {
    pub fn new(
        core: &'a Core,
        turn: &'a mut Turn,
        keys: &'a [&'a [u8]],
        notices: &'a mut Notices,
    ) -> Self {
        let mut hashes: SmallVec<_, _> =
            keys.iter().map(|key| core.services.hasher.hash(key)).collect();
        hashes.sort_unstable();
        Self { core, turn, notices, keys, hashes }
    }

    /// Takes `wanted` from the budget, and frees enough to bring the budget back within its limits.
    /// If that is impossible, nothing is evicted.
    pub fn take(&mut self, wanted: Room) -> Result<Room> {
        let (rules, budget) = (self.turn.rules.clone(), &self.core.services.budget);
        let mut taken = Room::default();
        // The room is taken before it is freed, so that other writers cannot use what is freed.
        for quota in rules.quotas() {
            taken[quota.resource] = wanted[quota.resource];
            budget.force(quota.resource, wanted[quota.resource]);
        }
        let mut free = || {
            let needed = || rules.quotas().filter(|quota| wanted[quota.resource] > 0);
            for quota in needed() {
                self.reclaim_expired(quota)?;
                let is_possible = match quota.evicts() {
                    true => self.could_evict(quota)?,
                    false => self.free_excess(quota)?,
                };
                if !is_possible {
                    return Err(quota.exhausted());
                }
            }
            for quota in needed().filter(|quota| quota.evicts()) {
                if !self.free_excess(quota)? {
                    return Err(quota.exhausted());
                }
            }
            Ok(taken)
        };
        free().inspect_err(|_| budget.give_back_all(taken))
    }

    /// Brings the store within the limit on `resource`, or as near to it as it can.
    pub fn enforce(&mut self, resource: Resource) -> Result<()> {
        if let Some(&quota) = self.turn.rules.quota(resource) {
            self.reclaim_expired(&quota)?;
            self.free_excess(&quota)?;
        }
        Ok(())
    }

    fn excess(&self, quota: &Quota) -> usize {
        self.core.services.budget.excess(quota)
    }

    /// Reclaims expired keys while the budget is over `quota`, so that no live key is evicted in
    /// their place.
    fn reclaim_expired(&mut self, quota: &Quota) -> Result<()> {
        let (worker, now) = (&self.core.services.worker, Now::new(&self.core.clock));
        while self.excess(quota) > 0 && worker.may_have_expired(&now) {
            if !self.core.sweep_each_shard(self.notices)? {
                worker.note_swept(now.ms());
                break;
            }
        }
        Ok(())
    }

    /// Whether evicting every key that `quota` allows would bring the budget within it.
    fn could_evict(&self, quota: &Quota) -> Result<bool> {
        let mut missing = self.excess(quota);
        for key in self.keys {
            let route = self.core.route(key);
            let shard = self.core.shards.read(Caller::enter()?, route.shard as usize);
            missing += shard.evictable_in_key(quota, route.hash, key);
        }
        for index in 0..self.core.shards.len() {
            let shard = self.core.shards.read(Caller::enter()?, index);
            let leased = shard.state.leases[quota.resource as usize].leased;
            missing =
                missing.saturating_sub(leased.saturating_sub(shard.usage_without_evictable(quota)));
            if missing == 0 {
                break;
            }
        }
        Ok(missing == 0 || self.excess(quota) == 0)
    }

    /// Asks each shard in turn to free a part of the excess. Returns whether the budget is within
    /// `quota` again.
    fn free_excess(&mut self, quota: &Quota) -> Result<bool> {
        let (shards, budget) = (self.core.shards.len(), &self.core.services.budget);
        let part = self.excess(quota).div_ceil(shards).max(quota.quantum);
        let rounds = if quota.evicts() { 2 } else { 1 };
        let mut fruitless = 0;
        while self.excess(quota) > 0 {
            if fruitless == rounds * shards {
                return Ok(false);
            }
            self.turn.last_shard = (self.turn.last_shard + 1) % shards;
            let is_fruitful =
                self.core.tend(self.turn.last_shard, self.notices, |shard, step| {
                    // The first round spares shards that have less than their share.
                    let may_evict = quota.evicts()
                        && (fruitless >= shards
                            || budget.has_share(quota, shard.evictable(quota).keys, 8));
                    let amount = part.min(budget.excess(quota) + quota.quantum);
                    shard.give_up(step, (quota, amount), may_evict, Spared(&self.hashes))
                })?;
            fruitless = if is_fruitful { 0 } else { fruitless + 1 };
        }
        Ok(true)
    }
}
