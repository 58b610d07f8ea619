//! The interpreter that a host's sessions share.

use std::time::Duration;

use parking_lot::Mutex;
use shardis_script::Engine;

use shardis_wire::failure::Outcome;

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
    /// Started on first use. Only one who holds every shard may wait for it.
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

    /// How many scripts there are, the live bytes and all the bytes. They are zero while a script runs.
    pub fn figures(&self) -> [usize; 3] {
        let engine = self.engine.try_lock();
        let engine = engine.as_ref().and_then(|it| it.as_ref());
        engine.map_or([0; 3], |it| [it.script_count(), it.live_bytes(), it.machine_bytes()])
    }
}
