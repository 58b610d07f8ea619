//! What a library needs in order to live in someone else's process: noticing a fork, background
//! threads that all stores share, and random numbers that are safe to ask for anywhere.

mod offload;
mod pool;
mod process;
mod random;

use std::panic::{AssertUnwindSafe, catch_unwind};

pub use offload::offload;
pub use pool::Task;
pub use process::{PerProcess, Process};
pub use random::{rng, seed_thread};

/// Runs foreign code, such as a waker, and stops its panic from unwinding into the caller. The
/// panic hook still reports the panic.
pub fn shielded(run: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(run)) {
        // Dropping the payload could panic again, and so on for ever.
        std::mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    }
}
