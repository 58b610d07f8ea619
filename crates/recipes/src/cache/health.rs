//! A cache's statistics, and how it tolerates faults of its store.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardis_keyspace::{Error, RemoteError, Result};

use crate::counters::Counters;

/// While a server is unreachable, one call in each such period is let through to probe it.
const PROBE_EVERY: Duration = Duration::from_secs(1);
const LOG_EVERY: Duration = Duration::from_secs(10);

/// The statistics of a [`Cache`](super::Cache) and its clones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheStats {
    /// Lookups that found an answer. A lookup that can load, such as `get_or_load`, counts only if
    /// the answer was fresh.
    pub hits: u64,
    /// Lookups that were not hits.
    pub misses: u64,
    /// Misses that waited for another caller's load.
    pub waits: u64,
    /// Loader runs that finished, with or without an error.
    pub loads: u64,
    /// Loader runs that returned an error.
    pub load_failures: u64,
    /// The total time of the loader runs that finished.
    pub load_time: Duration,
    /// Reads and writes that a load skipped or that failed, because the store was full, failing or
    /// unreachable.
    pub store_faults: u64,
}

enum Count {
    Hits,
    Misses,
    Waits,
    Loads,
    LoadFailures,
    LoadNs,
    StoreFaults,
}

#[derive(Debug, Default)]
pub(super) struct Health {
    counts: Counters<7>,
    is_down: AtomicBool,
    next_probe: Mutex<Option<Instant>>,
    next_log: Mutex<Option<Instant>>,
}

/// Returns whether the time in `next` has come. If so, sets `next` to `period` from now.
fn is_due(next: &Mutex<Option<Instant>>, period: Duration) -> bool {
    let now = Instant::now();
    let mut next = next.lock();
    let has_come = next.is_none_or(|at| at <= now);
    if has_come {
        *next = Some(now + period);
    }
    has_come
}

impl Health {
    #[inline(always)]
    fn count(&self, count: Count, amount: u64) {
        self.counts.add(count as usize, amount);
    }

    #[inline(always)]
    pub fn count_lookup(&self, is_hit: bool) {
        self.count(if is_hit { Count::Hits } else { Count::Misses }, 1);
    }

    /// Counts a hit, and returns `answer` unchanged.
    #[inline(always)]
    pub fn count_hit<T>(&self, answer: T) -> T {
        self.count_lookup(true);
        answer
    }

    pub fn count_wait(&self) {
        self.count(Count::Waits, 1);
    }

    pub fn count_load(&self, time: Duration, has_failed: bool) {
        self.count(Count::Loads, 1);
        self.count(Count::LoadFailures, has_failed.into());
        self.count(Count::LoadNs, time.as_nanos() as u64);
    }

    pub fn stats(&self) -> CacheStats {
        let [hits, misses, waits, loads, load_failures, load_ns, store_faults] =
            self.counts.totals();
        CacheStats {
            hits,
            misses,
            waits,
            loads,
            load_failures,
            load_time: Duration::from_nanos(load_ns),
            store_faults,
        }
    }

    /// Whether to call the store. While its server is down, only an occasional probe is let
    /// through.
    #[inline]
    pub fn may_call(&self) -> bool {
        let may_call = !self.is_down.load(Relaxed) || is_due(&self.next_probe, PROBE_EVERY);
        if !may_call {
            self.count(Count::StoreFaults, 1);
        }
        may_call
    }

    /// Turns a fault of the store, such as being full or unreachable, into `None`. An error that is
    /// the caller's mistake is returned.
    #[inline]
    pub fn tolerate<T>(&self, prefix: &str, outcome: Result<T>) -> Result<Option<T>> {
        if self.is_down.load(Relaxed) && outcome.is_ok() {
            self.is_down.store(false, Relaxed);
        }
        outcome.map(Some).or_else(|error| self.bear(prefix, error).map(|()| None))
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
        self.count(Count::StoreFaults, 1);
        if is_due(&self.next_log, LOG_EVERY) {
            tracing::warn!(cache = prefix, %error, "the cache is answering from its loader alone");
        }
        Ok(())
    }
}
