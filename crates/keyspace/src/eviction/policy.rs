//! S3-FIFO (Yang and others, SOSP 2023), with a window for bursts and a probation queue that adapts.
//!
//! A new key joins the *probation* queue. At the front it moves to the *main* queue if it has been hit,
//! and is otherwise evicted. A key at the front of main goes round again for each hit, up to three.
//!
//! A record's mark is its credit for hits. A hit just after the record joined its queue earns an eighth of
//! a later one, since a short burst says nothing of later use.
//!
//! A key that the ghost remembers goes straight to main, if main has not turned half over since it left.
//! So a loop that is longer than the cache keeps part of itself there. Probation grows when a key that it
//! has just evicted comes back, and shrinks when one of main's does.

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
/// Keeps the ghost to a sixteenth of the bytes, where keys are so small that it would take more.
const BYTES_PER_REMEMBERED_KEY: usize = 64;
/// How many ticks pass while as many keys are evicted as are held.
const TICKS_PER_TURNOVER: usize = 16;

/// Counts a hit. Racing readers may lose one, which does no harm. A hot key is not written to.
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

/// Charges a record for that place.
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
    /// How many keys have left the front of main, wrapping, and what that was at each tick.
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

    /// As [`Self::prefetch`], for a key that is about to be added. Each of these lines may be in
    /// another core's cache, and they would otherwise be asked for one after another.
    #[inline(always)]
    pub fn prepare_to_add(&self, table: &FifoTable, hash: KeyHash) {
        if self.turns_at.is_some() {
            self.prefetch(hash);
            table.prefetch_back(Tier::General.probation());
            table.prefetch_back(Tier::General.main());
        }
    }

    /// Where a key starts in a class if nothing is known of it.
    #[inline(always)]
    pub fn first_placement(class: Class) -> Placement {
        match class {
            // Its credit is full, so that reading it writes nothing.
            Class::Exempt => {
                Placement { queue: Class::EXEMPT_QUEUE, is_ordered: false, mark: MAX_CREDIT }
            }
            Class::Evictable(tier) => {
                Placement { queue: tier.probation(), is_ordered: true, mark: 0 }
            }
        }
    }

    /// Where a key goes that is new to its class.
    #[inline(always)]
    pub fn place(&mut self, table: &FifoTable, class: Class, hash: KeyHash) -> Placement {
        let mut placement = Self::first_placement(class);
        if let (Class::Evictable(_), Some(turns_at)) = (class, &self.turns_at)
            && let Some(Departure { tick, left_main }) = self.ghost.find(hash)
        {
            // How a key left is as good as random, so nothing here branches on it.
            let (keys, turned) =
                (evictable_keys(table), self.turns.wrapping_sub(turns_at[tick]) as usize);
            self.target += usize::from(!left_main & (tick == self.tick.into()));
            self.target = self.target.saturating_sub((left_main & (turned < keys / 8)).into());
            placement.queue += usize::from(turned < keys / 2);
        }
        placement
    }

    /// Sizes the ghost before an eviction. `bytes` is what the records and values take, if that has a limit.
    #[inline(always)]
    pub fn fit_ghost(&mut self, table: &FifoTable, bytes: Option<usize>) {
        let keys = evictable_keys(table);
        let remembered = bytes.map_or(keys, |bytes| keys.min(bytes / BYTES_PER_REMEMBERED_KEY));
        if !self.ghost.fits(remembered) {
            self.start_afresh(keys, remembered);
        }
    }

    /// The queue of `tier` to evict from. `amounts` is what its probation and main hold of whatever is
    /// short: keys, or bytes. Not both are empty.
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

    /// Remembers the keys that are about to leave the front of a queue that [`Self::choose_queue`] gave.
    #[inline(always)]
    pub fn pass(&mut self, front: &Front<'_>, left_main: bool) {
        self.turns = self.turns.wrapping_add(if left_main { front.len() as u32 } else { 0 });
        let keys = evictable_keys(front.table());
        for (hash, _) in front.leaving() {
            self.tick_progress += TICKS_PER_TURNOVER;
            if self.tick_progress >= keys {
                (self.tick, self.tick_progress) = ((self.tick + 1) % TICKS as u8, 0);
                self.turns_at
                    .iter_mut()
                    .for_each(|turns_at| turns_at[usize::from(self.tick)] = self.turns);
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
