//! Whether a script holds the store, as other clients see it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use shardis_wire::failure::Failure;

pub(crate) const BUSY_ERROR: Failure = Failure::Said(
    "BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.",
);

/// The flags in the low bits of the state. The higher bits count the scripts that have started.
const RUNNING: u64 = 1;
const BUSY: u64 = 2;
const HAS_WRITTEN: u64 = 4;
const KILLED: u64 = 8;
const FLAGS: u64 = 15;

/// Bounds the wait in a forked child, where a script that was running at the fork never ends.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// The state of the running script, of which there is at most one. A script is *busy* once it has
/// run for longer than `lua-time-limit`.
pub(crate) struct ScriptState {
    state: AtomicU64,
    pub busy_after_ms: AtomicU64,
    lock: Mutex<()>,
    changed: Condvar,
}

impl Default for ScriptState {
    fn default() -> Self {
        Self {
            state: 0.into(),
            busy_after_ms: 5000.into(),
            lock: Mutex::new(()),
            changed: Condvar::new(),
        }
    }
}

impl ScriptState {
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.state.load(Relaxed) & BUSY != 0
    }

    /// Waits for a script on another thread to end or to become busy, and returns whether it is
    /// busy. Clients wait here because one that waited for a shard's lock could not be answered
    /// with `BUSY`.
    #[inline]
    pub fn holds_store(&self) -> bool {
        let state = self.state.load(Relaxed);
        state & RUNNING != 0 && self.wait_for(state)
    }

    #[cold]
    fn wait_for(&self, seen: u64) -> bool {
        // True while the same script is still running, and is not busy yet.
        let is_pending = |_: &mut ()| {
            self.state.load(Relaxed) & !(HAS_WRITTEN | KILLED) == seen & !FLAGS | RUNNING
        };
        self.changed.wait_while_for(&mut self.lock.lock(), is_pending, MAX_WAIT);
        self.is_busy()
    }
}

#[cfg(feature = "scripts")]
impl ScriptState {
    /// Marks a script as running, until the returned guard is dropped.
    pub fn start(&self) -> Running<'_> {
        // Adding 1 carries out of the flags, which clears them and counts this script.
        self.state.store((self.state.load(Relaxed) | FLAGS) + 1 + RUNNING, Relaxed);
        Running(self)
    }

    fn announce(&self, change: impl Fn(u64) -> u64) {
        let guard = self.lock.lock();
        self.state.update(Relaxed, Relaxed, change);
        drop(guard);
        self.changed.notify_all();
    }

    /// `SCRIPT KILL`.
    pub fn kill(&self) -> Result<(), &'static str> {
        let killed = |state| (state & (RUNNING | HAS_WRITTEN) == RUNNING).then_some(state | KILLED);
        self.state.try_update(Relaxed, Relaxed, killed).map(drop).map_err(|state| match state & RUNNING {
            0 => "NOTBUSY No scripts in execution right now.",
            _ => {
                "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait the \
                 script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command."
            }
        })
    }
}

/// The running script's handle on the state. Dropping it marks the script as ended.
#[cfg(feature = "scripts")]
pub(crate) struct Running<'a>(&'a ScriptState);

#[cfg(feature = "scripts")]
impl Running<'_> {
    pub fn become_busy(&self) {
        self.0.announce(|state| state | BUSY);
    }

    /// Marks the script as having written, after which `SCRIPT KILL` is refused. Returns false if
    /// the script has been killed already, and so must not write.
    pub fn begin_writing(&self) -> bool {
        self.0.state.fetch_or(HAS_WRITTEN, Relaxed) & KILLED == 0
    }

    #[inline]
    pub fn is_killed(&self) -> bool {
        self.0.state.load(Relaxed) & KILLED != 0
    }
}

#[cfg(feature = "scripts")]
impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.announce(|state| state & !FLAGS);
    }
}
