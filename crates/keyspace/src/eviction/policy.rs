//! S3-FIFO (Yang and others, SOSP 2023), with a window for bursts and a probation queue that
//! adapts.
//!
//! A new key joins the *probation* queue. At the front it moves to the *main* queue if it has been
//! hit, and is otherwise evicted. A key at the front of main goes round again for each hit, up to
//! three.
//!
//! A record's mark holds its credit for hits. A hit soon after the record joined its queue earns an
//! eighth of the credit of a later hit, since a short burst says nothing about later use.
//!
//! A new key that the ghost remembers goes straight to main, unless main has turned over by half or
//! more since the key was evicted. So a loop over more keys than the cache holds keeps some of them
//! cached. Probation's target size grows when a key just evicted from probation comes back, and
//! shrinks when a key just evicted from main does.

use std::sync::atomic::Ordering::Relaxed;

use shardis_heap::{Defragment, HeapBox};
use shardis_table::{FifoTable, Front, KeyHash, Location, Placement, Record};

use super::class::{Class, Tier};
use super::ghost::{Departure, Ghost, TICKS};

const HIT: u8 = 8;
const MAX_CREDIT: u8 = 3 * HIT;
/// Probation's share of the keys: at first, at least, and at most.
const FIRST_TARGET_DIVISOR: usize = 8;
const MIN_TARGET_DIVISOR: usize = 64;
const MAX_TARGET_DIVISOR: usize = 2;
/// The ghost remembers at most one key for this many bytes of data. That keeps it to a sixteenth of
/// the bytes when keys are very small.
const BYTES_PER_REMEMBERED_KEY: usize = 64;
/// The ghost measures time in ticks. A turnover, in which as many keys are evicted as are held,
/// lasts this many.
const TICKS_PER_TURNOVER: usize = 16;

/// Counts a hit. Racing readers may lose a hit, which does no harm. A record with full credit is
/// not written, so hot keys stay read-only.
#[inline(always)]
pub(crate) fn touch(table: &FifoTable, at: Location, record: Record<'_, true>) {
    let credit = record.mark().load(Relaxed);
    if credit < MAX_CREDIT {
        let earned = if table.is_recent(at) { 1 } else { HIT };
        record.mark().store((credit + earned).min(MAX_CREDIT), Relaxed);
    }
}

/// Whether a record at the front of a queue has earned a place at the back of main.
#[inline(always)]
pub(crate) fn has_credit(record: Record<'_, true>) -> bool {
    record.mark().load(Relaxed) >= HIT
}

/// Takes credit from a record that moves to the back of main: one hit's worth if it was in main
/// already, and otherwise all.
#[inline(always)]
pub(crate) fn spend_credit(record: Record<'_, true>, was_in_main: bool) {
    let left = if was_in_main { record.mark().load(Relaxed).saturating_sub(HIT) } else { 0 };
    record.mark().store(left, Relaxed);
}

#[derive(Default)]
pub(crate) struct Policy {
    /// Empty until the first eviction.
    ghost: Ghost,
    /// How many keys probation should have.
    target: usize,
    /// How many keys have left the front of main (wrapping). `turns_at` holds this count as of each
    /// tick.
    turns: u32,
    turns_at: Option<HeapBox<[u32; TICKS]>>,
    tick: u8,
    tick_progress: usize,
}

#[inline(always)]
fn evictable_keys(table: &FifoTable) -> usize {
    table.len() - table.queue(Class::EXEMPT_QUEUE).len
}

impl Policy {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.ghost.heap_bytes() + self.turns_at.as_deref().map_or(0, size_of_val)
    }

    /// Starts loading what placing or evicting a key will read.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.ghost.prefetch(hash);
    }

    /// As [`Self::prefetch`], for a key that is about to be added. Each of these cache lines may be
    /// in another core's cache, and without prefetching the misses would not overlap.
    #[inline(always)]
    pub fn prepare_to_add(&self, table: &FifoTable, hash: KeyHash) {
        if self.turns_at.is_some() {
            self.prefetch(hash);
            table.prefetch_back(Tier::General.probation());
            table.prefetch_back(Tier::General.main());
        }
    }

    /// The initial placement in `class` of a key with no history.
    #[inline(always)]
    pub fn first_placement(class: Class) -> Placement {
        match class {
            // An exempt key starts with full credit, so that reading it writes nothing.
            Class::Exempt => {
                Placement { queue: Class::EXEMPT_QUEUE, is_ordered: false, mark: MAX_CREDIT }
            }
            Class::Evictable(tier) => {
                Placement { queue: tier.probation(), is_ordered: true, mark: 0 }
            }
        }
    }

    /// The placement of a key that is new to `class`, taking the ghost into account.
    #[inline(always)]
    pub fn place(&mut self, table: &FifoTable, class: Class, hash: KeyHash) -> Placement {
        let mut placement = Self::first_placement(class);
        if let (Class::Evictable(_), Some(turns_at)) = (class, &self.turns_at)
            && let Some(Departure { tick, left_main }) = self.ghost.find(hash)
        {
            // How a key was evicted is unpredictable, so this code avoids branching on it.
            let keys = evictable_keys(table);
            let turned = self.turns.wrapping_sub(turns_at[tick]) as usize;
            self.target += usize::from(!left_main & (tick == self.tick.into()));
            self.target = self.target.saturating_sub((left_main & (turned < keys / 8)).into());
            placement.queue += usize::from(turned < keys / 2);
        }
        placement
    }

    /// Sizes the ghost before an eviction. `bytes` is the size of the records and values, given
    /// only under a memory limit.
    #[inline(always)]
    pub fn fit_ghost(&mut self, table: &FifoTable, bytes: Option<usize>) {
        let keys = evictable_keys(table);
        let remembered = bytes.map_or(keys, |bytes| keys.min(bytes / BYTES_PER_REMEMBERED_KEY));
        if !self.ghost.fits(remembered) {
            self.start_afresh(keys, remembered);
        }
    }

    /// The queue of `tier` to evict from. `amounts` is how much of the scarce resource (keys or
    /// bytes) its probation and main queues hold. At least one must be nonzero.
    #[inline(always)]
    pub fn choose_queue(&mut self, table: &FifoTable, tier: Tier, amounts: [usize; 2]) -> usize {
        let keys = evictable_keys(table);
        self.target = self.target.clamp(keys / MIN_TARGET_DIVISOR, keys / MAX_TARGET_DIVISOR);
        let [probation, main] = amounts.map(|amount| amount as u128);
        let is_over_target = probation * keys as u128 > self.target as u128 * (probation + main);
        if is_over_target { tier.probation() } else { tier.main() }
    }

    #[cold]
    fn start_afresh(&mut self, keys: usize, remembered: usize) {
        *self = Self {
            ghost: Ghost::for_keys(remembered),
            target: keys / FIRST_TARGET_DIVISOR,
            turns_at: Some([0; TICKS].into()),
            ..Self::default()
        };
    }

    /// Adds to the ghost the keys that are about to be evicted from the queue that
    /// [`Self::choose_queue`] chose.
    #[inline(always)]
    pub fn pass(&mut self, front: &Front<'_>, left_main: bool) {
        self.turns = self.turns.wrapping_add(if left_main { front.len() as u32 } else { 0 });
        let keys = evictable_keys(front.table());
        for (hash, _) in front.leaving() {
            self.tick_progress += TICKS_PER_TURNOVER;
            if self.tick_progress >= keys {
                self.tick = (self.tick + 1) % TICKS as u8;
                self.tick_progress = 0;
                if let Some(turns_at) = &mut self.turns_at {
                    turns_at[usize::from(self.tick)] = self.turns;
                }
            }
            self.ghost.add(hash, Departure { tick: self.tick.into(), left_main });
        }
    }
}

impl Defragment for Policy {
    fn defragment(&mut self) -> bool {
        self.ghost.defragment() | self.turns_at.as_mut().is_some_and(HeapBox::relocate)
    }
}
