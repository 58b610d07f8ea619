//! The interpreter that a host's sessions share.

use std::time::Duration;

use parking_lot::Mutex;
use shardis_script::Engine;
use shardis_wire::failure::Outcome;

/// The limits on a script's time and memory. No client can change them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScriptLimits {
    /// How long one script may hold the store.
    pub max_time: Duration,
    /// The most memory for the interpreter. The cache of scripts has a separate limit of the same
    /// size.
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
    /// The interpreter, which starts on first use. A thread must hold every shard's lock before it
    /// waits for this one.
    engine: Mutex<Option<Engine>>,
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
        work(engine)
    }

    pub fn flush(&self) {
        *self.engine.lock() = None;
    }

    /// The number of cached scripts, the interpreter's live bytes, and its total bytes. All are
    /// zero while a script runs.
    pub fn figures(&self) -> [usize; 3] {
        let engine = self.engine.try_lock();
        let engine = engine.as_ref().and_then(|it| it.as_ref());
        engine.map_or([0; 3], |it| [it.script_count(), it.live_bytes(), it.machine_bytes()])
    }
}
