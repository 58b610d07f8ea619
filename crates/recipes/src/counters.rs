//! Counts that many threads add to.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// Threads are spread over this many copies of the counters, so that they seldom share a cache
/// line.
const STRIPES: usize = 8;

static NEXT_STRIPE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STRIPE: Cell<usize> = const { Cell::new(STRIPES) };
}

#[derive(Debug)]
pub(crate) struct Counters<const N: usize>([CachePadded<[AtomicU64; N]>; STRIPES]);

impl<const N: usize> Default for Counters<N> {
    fn default() -> Self {
        Self([const { CachePadded::new([const { AtomicU64::new(0) }; N]) }; STRIPES])
    }
}

impl<const N: usize> Counters<N> {
    #[inline(always)]
    pub fn add(&self, counter: usize, amount: u64) {
        if STRIPE.get() == STRIPES {
            std::hint::cold_path();
            STRIPE.set(NEXT_STRIPE.fetch_add(1, Relaxed) % STRIPES);
        }
        self.0[STRIPE.get() % STRIPES][counter].fetch_add(amount, Relaxed);
    }

    pub fn totals(&self) -> [u64; N] {
        std::array::from_fn(|at| {
            self.0.iter().map(|it| it[at].load(Relaxed)).fold(0, u64::wrapping_add)
        })
    }
}
