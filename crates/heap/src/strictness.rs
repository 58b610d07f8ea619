//! Whether free memory must go back to the system at once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static HOLDERS: AtomicUsize = AtomicUsize::new(0);

/// While one of these lives, the heap gives back free pages as they arise, as a memory limit needs. Otherwise
/// a small heap keeps those of large blocks for a second, since taking a page again costs several times as much as filling it.
#[derive(Debug)]
pub struct Strictness(());

impl Strictness {
    /// Makes the heap strict.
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
