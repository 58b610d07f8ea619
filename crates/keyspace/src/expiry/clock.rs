//! Time, in milliseconds since the Unix epoch.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

/// Far more than the coarse clock ever lags, which is one scheduler tick.
const COARSE_LAG_MS: u64 = 100;
const UNREAD: u64 = u64::MAX;

/// Reclaims a store's expired keys, and says whether the store still exists.
type Reclaim = Box<dyn Fn() -> bool + Send + Sync>;

/// Where a store gets the time, in place of the system's clock.
pub trait Clock: Send + Sync + 'static {
    /// Milliseconds since the Unix epoch.
    fn now_ms(&self) -> u64;

    /// The time to stamp a stream's consumers with. It differs from `now_ms` only while a file is
    /// loaded.
    #[doc(hidden)]
    fn wall_ms(&self) -> u64 {
        self.now_ms()
    }

    /// Offers the clock a function to call after it jumps, which reclaims a store's expired keys at
    /// once. That function returns false once the store is gone. Returns whether the clock accepts
    /// the offer.
    #[doc(hidden)]
    fn attach(&self, _reclaim: Reclaim) -> bool {
        false
    }
}

/// A clock that moves only when told to, so that tests need not sleep. Clones share one time.
#[derive(Clone)]
pub struct ManualClock(Arc<Manual>);

struct Manual {
    now_ms: AtomicU64,
    stores: Mutex<Vec<Reclaim>>,
}

impl ManualClock {
    /// A clock stopped at the present time.
    pub fn new() -> Self {
        Self::at_ms(system_ms())
    }

    /// A clock stopped this many milliseconds after the Unix epoch.
    pub fn at_ms(now_ms: u64) -> Self {
        Self(Arc::new(Manual { now_ms: now_ms.into(), stores: Mutex::default() }))
    }

    /// Moves time on. Whatever expires is reclaimed before this returns.
    pub fn advance(&self, by: Duration) {
        let by = u64::try_from(by.as_millis()).unwrap_or(u64::MAX);
        let later = |now: u64| now.saturating_add(by).min(i64::MAX as u64);
        self.0.now_ms.update(Ordering::SeqCst, Ordering::SeqCst, later);
        // Reclaiming takes shard locks, so the list's own lock is not held meanwhile.
        let mut stores = std::mem::take(&mut *self.0.stores.lock());
        stores.retain(|reclaim| reclaim());
        self.0.stores.lock().append(&mut stores);
    }
}

impl Clock for ManualClock {
    fn now_ms(&self) -> u64 {
        self.0.now_ms.load(Ordering::SeqCst)
    }

    fn attach(&self, reclaim: Reclaim) -> bool {
        self.0.stores.lock().push(reclaim);
        true
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ManualClock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ManualClock").field(&self.now_ms()).finish()
    }
}

/// A clock stopped at zero, so that nothing expires while a file is loaded. The field is the time
/// at which loading began.
pub(crate) struct Standstill(pub u64);

impl Clock for Standstill {
    fn now_ms(&self) -> u64 {
        0
    }

    fn wall_ms(&self) -> u64 {
        self.0
    }

    fn attach(&self, _: Reclaim) -> bool {
        true
    }
}

/// The single instant that a command sees. The clock is read lazily, and the coarse clock is enough
/// to check a deadline that is not near.
pub(crate) struct Now<'a> {
    clock: &'a Option<Arc<dyn Clock>>,
    /// An upper bound on the instant, or the instant itself once `is_exact` is set.
    latest: Cell<u64>,
    is_exact: Cell<bool>,
}

impl<'a> Now<'a> {
    #[inline(always)]
    pub fn new(clock: &'a Option<Arc<dyn Clock>>) -> Self {
        Self { clock, latest: UNREAD.into(), is_exact: false.into() }
    }

    /// Reads a custom clock now. Such a clock may panic, so a write calls this before its first
    /// change.
    #[inline(always)]
    pub fn read_if_custom(&self) {
        if self.clock.is_some() {
            self.ms();
        }
    }

    #[inline(always)]
    pub fn has_reached(&self, deadline: u64) -> bool {
        if self.latest.get() == UNREAD && self.clock.is_none() {
            self.latest.set(coarse_ms() + COARSE_LAG_MS);
        }
        deadline <= self.latest.get() && deadline <= self.ms()
    }

    #[inline(always)]
    pub fn ms(&self) -> u64 {
        if !self.is_exact.replace(true) {
            // Keys already judged live must stay so, however long the command has taken since.
            self.latest.set(exact_ms(self.clock).min(self.latest.get()));
        }
        self.latest.get()
    }

    /// As [`Clock::wall_ms`].
    #[inline]
    pub fn wall_ms(&self) -> u64 {
        match (self.ms(), self.clock) {
            (0, Some(clock)) => clock.wall_ms(),
            (now, _) => now,
        }
    }
}

#[inline(never)]
fn exact_ms(clock: &Option<Arc<dyn Clock>>) -> u64 {
    clock.as_ref().map_or_else(system_ms, |clock| clock.now_ms())
}

#[cfg(target_os = "linux")]
#[inline]
fn read_ms(clock: rustix::time::ClockId) -> u64 {
    let now = rustix::time::clock_gettime(clock);
    now.tv_sec.max(0) as u64 * 1000 + u64::from(now.tv_nsec as u32 / 1_000_000)
}

/// The system's clock, in milliseconds since the Unix epoch.
#[inline]
pub fn system_ms() -> u64 {
    std::cfg_select! {
        target_os = "linux" => { read_ms(rustix::time::ClockId::Realtime) }
        _ => { std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64) }
    }
}

/// As [`system_ms`], and up to 10 ms behind it. On Linux it is several times as quick to read.
#[inline]
pub fn coarse_ms() -> u64 {
    std::cfg_select! {
        target_os = "linux" => { read_ms(rustix::time::ClockId::RealtimeCoarse) }
        _ => { system_ms() }
    }
}
