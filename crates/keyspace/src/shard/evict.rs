//! Evicting keys from one shard, a few at a time so that their cache misses overlap.

use shardis_table::KeyHash;

use super::db::Db;
use super::gate::{Gate, Step};
use super::state::Shard;
use crate::eviction::{self, Tier};
use crate::limit::{Quota, Resource};

/// After this many second chances in a row, the next key is evicted despite its hits, so that no
/// write stalls.
const MAX_KEPT: usize = 64;
/// Bounds how long one call holds a shard.
const MAX_EVICTIONS: usize = 512;

/// How much to evict. Between `least` and `most`, eviction stops at the end of a page.
#[derive(Clone, Copy)]
pub(crate) struct Amount {
    pub least: usize,
    pub most: usize,
}

/// The sorted hashes of the keys that room is being made for, which must not be evicted for it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Spared<'a>(pub &'a [KeyHash]);

impl Spared<'_> {
    #[inline(always)]
    fn contains(self, hash: KeyHash) -> bool {
        match self.0 {
            [only] => *only == hash,
            all => all.binary_search(&hash).is_ok(),
        }
    }
}

impl Shard {
    /// Evicts keys that `quota` allows until they add up to `amount`, or until `MAX_EVICTIONS` is
    /// reached. Returns whether any key was evicted.
    pub fn evict(
        &mut self,
        step: &mut Step,
        quota: &Quota,
        amount: Amount,
        spared: Spared,
    ) -> bool {
        let Some(first) = self.draw_source(quota) else { return false };
        let mut evict_from = |shard: &mut Self, (db, tier): (usize, Tier)| {
            let eviction = Eviction { tier, resource: quota.resource, amount, spared };
            eviction.run(shard.dbs.existing(db), step.gate(&mut shard.state, db))
        };
        evict_from(self, first) || {
            let others: Vec<_> = self.sources(quota).map(|(source, _)| source).collect();
            others.into_iter().any(|source| source != first && evict_from(self, source))
        }
    }

    /// The tiers of each database that `quota` may evict from, and how many keys they have.
    fn sources(&self, quota: &Quota) -> impl Iterator<Item = ((usize, Tier), usize)> {
        self.dbs.iter().flat_map(|(index, db)| {
            quota.tiers.iter().map(move |&tier| ((index, tier), db.evictable(tier).keys))
        })
    }

    /// Picks a database and tier to evict from, in proportion to how many keys each has.
    #[inline(always)]
    fn draw_source(&self, quota: &Quota) -> Option<(usize, Tier)> {
        if let (true, &[tier]) = (self.dbs.is_only_first(), quota.tiers) {
            return Some((0, tier));
        }
        // Multiples of the golden ratio spread evenly, and repeat from run to run.
        let fraction = self.state.counts.evictions.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        let mut rank = ((u128::from(fraction) * self.evictable(quota).keys as u128) >> 64) as usize;
        self.sources(quota).find_map(|(source, keys)| {
            let is_drawn = rank < keys;
            rank = rank.saturating_sub(keys);
            is_drawn.then_some(source)
        })
    }
}

/// What is to be evicted from one database.
struct Eviction<'a> {
    tier: Tier,
    resource: Resource,
    amount: Amount,
    spared: Spared<'a>,
}

impl Eviction<'_> {
    #[inline(always)]
    fn run(self, db: &mut Db, mut gate: Gate<'_>) -> bool {
        let (mut freed, mut evicted, mut kept, mut times_spared) = (0, 0, 0, 0);
        while freed < self.amount.least
            && evicted < MAX_EVICTIONS
            && db.evictable(self.tier).keys > 0
        {
            let mut queue = db.queue_to_evict_from(self.tier, self.resource, &gate.shard.rules);
            // Meeting more spared keys in a row than exist means that main holds no others. Try
            // probation then, and give up if that goes the same way.
            match times_spared / (2 * self.spared.0.len() + 1) {
                0 => {}
                1 => queue = self.tier.probation(),
                _ => break,
            }
            // Prefetch the records: the walk would otherwise miss the cache at each one, and new
            // records are about to reuse the same cache lines.
            let likely_bytes = match self.resource {
                Resource::Bytes => 2 * (self.amount.most - freed),
                Resource::Keys => 0,
            };
            let can_move = db.table().can_move_records();
            let mut is_stuck = true;
            evicted += db.with_victims(
                (self.tier, queue),
                likely_bytes,
                #[inline(always)]
                |hash, stored| {
                    let is_spared = self.spared.contains(hash);
                    if freed >= self.amount.most || is_spared && !can_move {
                        return None;
                    }
                    // Whether a key was hit is unpredictable, so this code avoids branching on it.
                    let has_earned = eviction::has_credit(stored.record()) & (kept < MAX_KEPT);
                    let is_kept = is_spared | has_earned & can_move;
                    let size = if self.resource == Resource::Keys { 1 } else { stored.bytes() };
                    freed += size * usize::from(!is_kept);
                    kept = (kept + 1) * usize::from(is_kept);
                    times_spared = (times_spared + 1) * usize::from(is_spared);
                    is_stuck = false;
                    Some(is_kept)
                },
                #[inline(always)]
                |victims| gate.evict(victims),
            );
            if is_stuck {
                break;
            }
        }
        evicted > 0
    }
}
