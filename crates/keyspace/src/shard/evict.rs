//! Evicting keys from one shard, a few at a time so that their cache misses overlap.

use shardis_table::{FifoTable, KeyHash};
use smallvec::SmallVec;

use super::db::Db;
use super::gate::{Gate, Step};
use super::state::Shard;
use crate::eviction::{Tier, Verdict};
use crate::limit::{Quota, Resource};
use crate::notify::EventKind;

/// How many keys are prefetched together.
const GROUP: usize = 32;
/// Past this many second chances in a row, the next key goes, so that no write stalls.
const MAX_KEPT: usize = 64;
/// Bounds how long one call holds a shard.
const MAX_EVICTIONS: usize = 512;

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
    /// Evicts keys that `quota` allows until they add up to `amount`, or a good many have gone. Returns
    /// whether any did.
    pub fn evict(&mut self, step: &mut Step, quota: &Quota, amount: usize, spared: Spared) -> bool {
        let Some(first) = self.draw_source(quota) else { return false };
        let mut evict_from = |shard: &mut Self, (db, tier): (usize, Tier)| {
            let sweep = Eviction { tier, resource: quota.resource, amount, spared };
            sweep.run(shard.dbs.existing(db), step.gate(&mut shard.state, db))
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

    /// Sources lose keys in proportion to how many they have.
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
    amount: usize,
    spared: Spared<'a>,
}

impl Eviction<'_> {
    #[inline(always)]
    fn run(mut self, db: &mut Db, mut gate: Gate<'_>) -> bool {
        let (mut evicted, mut kept, mut times_spared) = (0, 0, 0);
        while self.amount > 0 && evicted < MAX_EVICTIONS && db.evictable(self.tier).keys > 0 {
            let mut queue = db.queue_to_evict_from(self.tier, self.resource);
            // Meeting more spared keys than there are means that the queue has no others.
            match times_spared / (self.spared.0.len() + 1) {
                0 => {}
                1 => queue = self.tier.probation() + self.tier.main() - queue,
                _ => break,
            }
            let group = self.next_group(db, queue);
            if group.is_empty() {
                break;
            }
            for &hash in &group {
                let mut place = db.front(queue, hash).expect("the group is at the front");
                let verdict = if self.spared.contains(hash) {
                    times_spared += 1;
                    Verdict::Keep(queue)
                } else {
                    times_spared = 0;
                    place.judge((self.tier, queue), kept >= MAX_KEPT)
                };
                if let Verdict::Keep(to) = verdict {
                    kept += 1;
                    if place.requeue(queue, to).is_err() {
                        return evicted > 0;
                    }
                    continue;
                }
                let freed = match self.resource {
                    Resource::Keys => 1,
                    Resource::Bytes => place.stored().map_or(0, |stored| stored.bytes()),
                };
                gate.reclaim(&mut place, EventKind::Evicted);
                (evicted, kept) = (evicted + 1, 0);
                self.amount = self.amount.saturating_sub(freed);
                if self.amount == 0 {
                    break;
                }
            }
        }
        evicted > 0
    }

    /// The hashes of as many keys at the front of a queue as could make up the amount. What judging
    /// them needs is being loaded, and so is what the next one needs.
    #[inline(always)]
    fn next_group(&self, db: &Db, queue: usize) -> SmallVec<[KeyHash; GROUP]> {
        let (table, mut group, mut left) = (db.table(), SmallVec::new(), self.amount);
        for (_, record) in table.oldest(queue) {
            let hash = table.hash(record.key());
            table.prefetch(hash);
            db.books.policy.prefetch(hash);
            if left == 0 || group.len() == GROUP {
                break;
            }
            group.push(hash);
            left = left.saturating_sub(match self.resource {
                Resource::Keys => 1,
                Resource::Bytes => {
                    FifoTable::record_bytes(record.key().len(), record.value().len())
                }
            });
        }
        group
    }
}
