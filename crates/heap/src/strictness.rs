//! Whether free memory must go back to the system at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// A guard that makes the heap give free pages back to the system without delay, as a memory limit
/// needs. While no guard exists, a small heap keeps the pages of freed large blocks for a second,
/// because faulting a page in again costs several times as much as filling it.
#[derive(Debug)]
pub struct Strictness(());

impl Strictness {
    /// Makes the heap strict until the guard is dropped.
    pub fn require() -> Self {
        HOLDERS.fetch_add(1, Relaxed);
        Self(())
    }

    /// Whether the heap is strict.
    #[inline]
    pub fn is_required() -> bool {
        HOLDERS.load(Relaxed) > 0
    }
}

impl Drop for Strictness {
    fn drop(&mut self) {
        HOLDERS.fetch_sub(1, Relaxed);
    }
}
