//! Counts a lock's recent uses, to decide when to bias its shard.
//!
//! ```text
//! | last seat: 8 bits | writes by that seat alone: 12 bits | reads since any write: 12 bits |
//! ```
//! Racing readers may lose a count, which only delays a bias.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const READS: u32 = (1 << 12) - 1;
const WRITE: u32 = 1 << 12;
const SEAT_SHIFT: u32 = 24;
/// How many calls earn a bias: enough to pay for the system call that ending it takes. Each
/// threshold is a power of two, so that one bit tests it.
const ENOUGH_READS: u32 = if cfg!(loom) { 1 } else { 2048 };
const ENOUGH_WRITES: u32 = WRITE * if cfg!(loom) { 1 } else { 1024 };

#[derive(Default)]
pub(super) struct Streak(AtomicU32);

impl Streak {
    /// Counts a read. Returns whether there have been enough reads since the last write, in which
    /// case the caller calls [`Self::take_reads`].
    #[inline(always)]
    pub fn count_read(&self, seat: usize) -> bool {
        let (old, seat) = (self.0.load(Relaxed), seat as u32);
        let new =
            if old >> SEAT_SHIFT == seat { old } else { seat << SEAT_SHIFT | old & READS } + 1;
        self.0.store(new, Relaxed);
        new & ENOUGH_READS != 0
    }

    /// Counts a write. Returns whether this seat has made enough writes with no other seat in
    /// between, in which case the caller calls [`Self::reset`].
    #[inline(always)]
    pub fn count_write(&self, seat: usize) -> bool {
        let (old, seat) = (self.0.load(Relaxed), seat as u32);
        let new = if old >> SEAT_SHIFT == seat { old & !READS } else { seat << SEAT_SHIFT } + WRITE;
        self.0.store(new, Relaxed);
        new & ENOUGH_WRITES != 0
    }

    /// Returns whether there have been enough reads since the last write, and if so resets the
    /// counts.
    pub fn take_reads(&self) -> bool {
        let is_read_only = self.0.load(Relaxed) & ENOUGH_READS != 0;
        if is_read_only {
            self.reset();
        }
        is_read_only
    }

    pub fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}
