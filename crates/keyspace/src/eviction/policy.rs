//! Chooses which key to evict: S3-FIFO, with a clock hand in place of the main queue.
//!
//! ```text
//! mark: | epoch of insertion: 4 bits | state: 2 bits | hits: 2 bits |
//! ```
//! A new key is on *probation*, in a ring that aims at a ninth of the keys. If it is hit before the
//! ring pops it, it joins the *main* keys; a hand goes round those, lowering counts and evicting at
//! zero. A key that the ghost remembers is *returned*, and may be promoted without a hit. Hits just
//! after insertion do not count, since a burst says nothing of later use.
//!
//! Records move and die, so the ring holds hashes, which are checked when popped.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use shardis_table::{Handle, KeyHash, Record, Table};

use crate::eviction::ghost::Ghost;

const HITS: u8 = 0b11;
const STATE: u8 = 0b1100;
const EXEMPT: u8 = 0;
const MAIN: u8 = 0b0100;
const PROBATION: u8 = 0b1000;
const RETURNED: u8 = PROBATION | MAIN;

/// An epoch passes each time this share of the keys has been inserted.
const EPOCHS_PER_TURNOVER: usize = 64;
const YOUNG_EPOCHS: u8 = 3;
const EPOCH_SHIFT: u32 = 4;
const RING_DIVISOR: usize = 9;
/// How many evicted keys the ghost remembers, in halves of the keys held.
const GHOST_HALVES: usize = 3;
/// How far the hand looks for a cold key, to evict in place of a returned one.
const STEPS_FOR_RETURNED: usize = 3;
/// Past this many second chances in one eviction, the next key goes, so that no write stalls.
const MAX_STEPS: usize = 256;

/// A smaller table is likely to be in the processor's caches.
const PREFETCH_MIN_KEYS: usize = 2048;

type Victim = (KeyHash, Handle);

#[derive(Default)]
pub(crate) struct Policy {
    /// In a mark's high bits.
    epoch: u8,
    hand: Handle,
    epoch_progress: usize,
    on_probation: usize,
    evictable: usize,
    ring: VecDeque<KeyHash>,
    ghost: Ghost,
}

#[inline(always)]
pub(crate) fn is_evictable(record: Record<'_, true>) -> bool {
    record.mark().load(Relaxed) & STATE != EXEMPT
}

#[inline(always)]
fn is_on_probation(record: Record<'_, true>) -> bool {
    record.mark().load(Relaxed) & PROBATION != 0
}

impl Policy {
    #[inline]
    pub fn evictable(&self) -> usize {
        self.evictable
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.ring.capacity() * size_of::<KeyHash>() + self.ghost.heap_bytes()
    }

    /// Counts a hit. Racing readers may lose one, which does no harm.
    #[inline(always)]
    pub fn touch(&self, mark: &AtomicU8) {
        let bits = mark.load(Relaxed);
        if bits == EXEMPT || bits & HITS == HITS {
            return;
        }
        let age = self.epoch.wrapping_sub(bits & !(STATE | HITS)) >> EPOCH_SHIFT;
        if bits & (PROBATION | HITS) != PROBATION || age >= YOUNG_EPOCHS {
            mark.store(bits + 1, Relaxed);
        }
    }

    /// Starts loading what admitting a new key will read.
    #[inline(always)]
    pub fn prefetch(&self, hash: KeyHash) {
        self.ghost.prefetch(hash);
    }

    /// Makes a record evictable or exempt.
    #[inline]
    pub fn classify(
        &mut self,
        table: &Table<true>,
        hash: KeyHash,
        record: Record<'_, true>,
        may_evict: bool,
    ) {
        match (is_evictable(record), may_evict) {
            (false, true) => self.admit(table, hash, record.mark()),
            (true, false) => self.release(record),
            _ => {}
        }
    }

    #[inline]
    fn admit(&mut self, table: &Table<true>, hash: KeyHash, mark: &AtomicU8) {
        self.evictable += 1;
        self.on_probation += 1;
        self.epoch_progress += EPOCHS_PER_TURNOVER;
        while self.epoch_progress >= self.evictable {
            self.epoch_progress -= self.evictable;
            self.epoch = self.epoch.wrapping_add(1 << EPOCH_SHIFT);
        }
        let state = if self.ghost.contains(hash) { RETURNED } else { PROBATION };
        mark.store(self.epoch | state, Relaxed);
        if self.ring.len() == self.ring.capacity() {
            self.ring.reserve_exact(self.ring.len() / 8 + 4);
        }
        self.ring.push_back(hash);
        self.trim_ring(table);
    }

    /// Makes a record exempt, as it must be before it is removed.
    #[inline]
    pub fn release(&mut self, record: Record<'_, true>) {
        if is_evictable(record) {
            self.evictable -= 1;
            self.on_probation -= usize::from(is_on_probation(record));
            record.mark().store(EXEMPT, Relaxed);
        }
    }

    /// Keeps the hashes of deleted keys from piling up in a store that is not evicting.
    #[inline(always)]
    pub fn trim_ring(&mut self, table: &Table<true>) {
        if self.ring.len() > 2 * self.on_probation + 16 {
            self.rotate_ring(table);
        }
    }

    #[cold]
    fn rotate_ring(&mut self, table: &Table<true>) {
        for _ in 0..4 {
            let live = self.pop_ring(table);
            self.ring.extend(live.map(|(hash, _, _)| hash));
        }
    }

    /// The key to evict, other than `spared`.
    #[inline]
    pub fn victim(&mut self, table: &Table<true>, spared: KeyHash) -> Option<Victim> {
        self.ghost.fit(self.evictable * GHOST_HALVES / 2);
        let mut steps = 0;
        let mut times_spared = 0;
        while self.evictable > 0 && times_spared < 4 {
            steps += 1;
            let is_forced = steps > MAX_STEPS || times_spared > 0;
            let has_main = self.on_probation < self.evictable;
            // After meeting the spared key, try the ring and the hand in turn.
            let from_ring =
                if times_spared == 0 { self.is_ring_full() } else { times_spared % 2 == 0 };
            let found = if self.on_probation > 0 && (from_ring || !has_main) {
                self.step_ring(table, is_forced, spared)
            } else {
                self.step_hand(table, is_forced)
            };
            match found {
                Some((hash, _)) if hash == spared => times_spared += 1,
                Some((hash, handle)) => {
                    self.ghost.add(hash);
                    return Some((hash, handle));
                }
                None => {}
            }
        }
        None
    }

    /// The next evictable key after the hand that is `wanted`, however often it was hit.
    pub fn any_victim(
        &mut self,
        table: &Table<true>,
        wanted: impl Fn(Record<'_, true>) -> bool,
    ) -> Option<Victim> {
        (0..table.len()).find_map(|_| {
            let (handle, record) = table.next_after(self.hand)?;
            self.hand = handle;
            (is_evictable(record) && wanted(record)).then(|| (table.hash(record.key()), handle))
        })
    }

    #[inline]
    fn is_ring_full(&self) -> bool {
        self.on_probation * RING_DIVISOR > self.evictable
    }

    #[inline(always)]
    fn step_ring(
        &mut self,
        table: &Table<true>,
        is_forced: bool,
        spared: KeyHash,
    ) -> Option<Victim> {
        let (hash, handle, record) = self.pop_ring(table)?;
        let bits = record.mark().load(Relaxed);
        if hash == spared {
            self.ring.push_back(hash);
            return Some((hash, handle));
        }
        // Among many exempt keys the hand would be slow, so the ring gives the second chances.
        let is_sparse = self.evictable * 16 < table.len();
        if bits & HITS != 0 && !is_forced {
            if is_sparse {
                record.mark().store(bits - 1, Relaxed);
                self.ring.push_back(hash);
            } else {
                self.promote(record);
            }
            return None;
        }
        if bits & STATE == RETURNED && !is_forced && !is_sparse {
            if (self.on_probation - 1) * RING_DIVISOR > self.evictable {
                self.promote(record);
                return None;
            }
            if let Some(colder) = (0..STEPS_FOR_RETURNED).find_map(|_| self.step_hand(table, false))
            {
                self.promote(record);
                return Some(colder);
            }
        }
        Some((hash, handle))
    }

    /// Pops a hash, and returns its record if that is still on probation.
    #[inline(always)]
    fn pop_ring<'a>(
        &mut self,
        table: &'a Table<true>,
    ) -> Option<(KeyHash, Handle, Record<'a, true>)> {
        let hash = self.ring.pop_front()?;
        if let Some(&later) = self.ring.get(2).filter(|_| table.len() >= PREFETCH_MIN_KEYS) {
            table.prefetch(later);
            table.prefetch_record(self.ring[0]);
            self.ghost.prefetch(self.ring[0]);
        }
        if self.ring.capacity() > self.ring.len() * 2 + 64 {
            self.ring.shrink_to(self.ring.len() * 5 / 4);
        }
        let (handle, record) = table.find_by_hash(hash, is_on_probation)?;
        Some((hash, handle, record))
    }

    #[inline]
    fn promote(&mut self, record: Record<'_, true>) {
        self.on_probation -= 1;
        record.mark().store(MAIN, Relaxed);
    }

    /// Moves the hand to the next main key, and returns it if its count has run out.
    #[inline]
    fn step_hand(&mut self, table: &Table<true>, is_forced: bool) -> Option<Victim> {
        while self.on_probation < self.evictable {
            let (handle, record) = table.next_after(self.hand)?;
            self.hand = handle;
            let bits = record.mark().load(Relaxed);
            if bits & STATE != MAIN {
                continue;
            }
            if bits & HITS == 0 || is_forced {
                return Some((table.hash(record.key()), handle));
            }
            record.mark().store(bits - 1, Relaxed);
            break;
        }
        None
    }
}
