//! A cache's counts, and how it bears the faults of its store.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_utils::CachePadded;
use parking_lot::Mutex;
use shardis_keyspace::{Error, RemoteError, Result};

/// Threads count apart, so that hits share no cache line.
const STRIPES: usize = 8;
/// A server that cannot be reached is tried by one call this often.
const PROBE_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

static NEXT_STRIPE: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static STRIPE: Cell<usize> = const { Cell::new(STRIPES) };
}

/// What a [`Cache`](super::Cache) and its clones have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Lookups that found an answer. For one that may load, it had to be fresh.
    pub hits: u64,
    /// Lookups that did not.
    pub misses: u64,
    /// Loaders that ran to their end.
    pub loads: u64,
    /// Those of them that failed.
    pub load_failures: u64,
    /// The time that they took together.
    pub load_time: Duration,
    /// Reads and writes that a load had to do without, since the store was full, failing or unreachable.
    pub store_faults: u64,
}

#[derive(Debug, Default)]
struct Counts {
    hits: AtomicU64,
    misses: AtomicU64,
    loads: AtomicU64,
    load_failures: AtomicU64,
    load_ns: AtomicU64,
    store_faults: AtomicU64,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    stripes: [CachePadded<Counts>; STRIPES],
    is_down: AtomicBool,
    next_probe: Mutex<Option<Instant>>,
    next_log: Mutex<Option<Instant>>,
}

/// Returns whether the time has come, and if so sets the next.
fn is_due(next: &Mutex<Option<Instant>>, period: Duration) -> bool {
    let (now, mut next) = (Instant::now(), next.lock());
    next.is_none_or(|at| at <= now).then(|| *next = Some(now + period)).is_some()
}

impl Health {
    #[inline(always)]
    fn counts(&self) -> &Counts {
        if STRIPE.get() == STRIPES {
            STRIPE.set(NEXT_STRIPE.fetch_add(1, Relaxed) % STRIPES);
        }
        &self.stripes[STRIPE.get() % STRIPES]
    }

    #[inline(always)]
    pub fn count_lookup(&self, is_hit: bool) {
        let counts = self.counts();
        if is_hit { &counts.hits } else { &counts.misses }.fetch_add(1, Relaxed);
    }

    pub fn count_load(&self, time: Duration, has_failed: bool) {
        let counts = self.counts();
        counts.loads.fetch_add(1, Relaxed);
        counts.load_failures.fetch_add(has_failed.into(), Relaxed);
        counts.load_ns.fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub fn stats(&self) -> CacheStats {
        let sum = |count: fn(&Counts) -> &AtomicU64| {
            self.stripes.iter().map(|it| count(it).load(Relaxed)).fold(0, u64::wrapping_add)
        };
        CacheStats {
            hits: sum(|it| &it.hits),
            misses: sum(|it| &it.misses),
            loads: sum(|it| &it.loads),
            load_failures: sum(|it| &it.load_failures),
            load_time: Duration::from_nanos(sum(|it| &it.load_ns)),
            store_faults: sum(|it| &it.store_faults),
        }
    }

    /// Runs a call that a load can do without. Gives `None` for a fault of the store's, and an error for
    /// one of the caller's.
    #[inline(always)]
    pub fn tolerate<T>(&self, prefix: &str, call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        if self.is_down.load(Relaxed) && !self.start_probe() {
            return Ok(None);
        }
        let outcome = call();
        if self.is_down.load(Relaxed) && outcome.is_ok() {
            self.is_down.store(false, Relaxed);
        }
        outcome.map(Some).or_else(|error| self.bear(prefix, error).map(|()| None))
    }

    #[cold]
    fn start_probe(&self) -> bool {
        let may_probe = is_due(&self.next_probe, PROBE_EVERY);
        self.counts().store_faults.fetch_add((!may_probe).into(), Relaxed);
        may_probe
    }

    #[cold]
    fn bear(&self, prefix: &str, error: Error) -> Result<()> {
        match &error {
            Error::Remote(fault) => match **fault {
                RemoteError::Unreachable { .. } | RemoteError::OutcomeUnknown { .. } => {
                    *self.next_probe.lock() = Some(Instant::now() + PROBE_EVERY);
                    self.is_down.store(true, Relaxed);
                }
                RemoteError::ForeignType(_) => return Err(error),
                _ => {}
            },
            Error::LogFailed(_) | Error::NotLogged(_) => {}
            _ if error.is_full() => {}
            _ => return Err(error),
        }
        self.counts().store_faults.fetch_add(1, Relaxed);
        if is_due(&self.next_log, LOG_EVERY) {
            tracing::warn!(cache = prefix, %error, "the cache is answering from its loader alone");
        }
        Ok(())
    }
}
