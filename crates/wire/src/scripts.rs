//! The interpreter that a host's sessions share.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use shardis_script::Engine;

use crate::failure::Outcome;

/// What no script may exceed. No client can change these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptLimits {
    /// How long one script may hold the store.
    pub max_time: Duration,
    /// The most memory for the interpreter, and again for the cache of scripts.
    pub max_bytes: usize,
}

impl Default for ScriptLimits {
    fn default() -> Self {
        Self { max_time: Duration::from_secs(30), max_bytes: 256 << 20 }
    }
}

#[derive(Default)]
pub(crate) struct Scripts {
    pub limits: ScriptLimits,
    /// Started on first use. It is locked only by one who holds every shard.
    engine: Mutex<Option<Engine>>,
    /// For `INFO`, which a script may call.
    pub script_count: AtomicUsize,
    pub machine_bytes: AtomicUsize,
}

impl Scripts {
    pub fn with_engine<T>(&self, work: impl FnOnce(&mut Engine) -> Outcome<T>) -> Outcome<T> {
        let engine = &mut *self.engine.lock();
        let engine = match engine {
            Some(engine) => engine,
            none => {
                none.insert(Engine::new(self.limits.max_bytes).map_err(|why| format!("ERR {why}"))?)
            }
        };
        let outcome = work(engine);
        self.script_count.store(engine.script_count(), Relaxed);
        self.machine_bytes.store(engine.machine_bytes(), Relaxed);
        outcome
    }

    pub fn flush(&self) {
        *self.engine.lock() = None;
        self.script_count.store(0, Relaxed);
        self.machine_bytes.store(0, Relaxed);
    }
}
