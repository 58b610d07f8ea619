//! Random numbers. `rand::rng` is unsuitable: it panics in a thread-local's destructor, and gives a
//! child of `fork` the same numbers as its parent.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::Process;

thread_local! {
    /// Seeds this thread's generators. It has no destructor, so it is usable until the thread ends.
    static SOURCE: Cell<Option<(Process, SmallRng)>> = const { Cell::new(None) };
}

/// A new generator for the caller to own. It is not cryptographically secure.
#[inline]
pub fn rng() -> SmallRng {
    let kept = SOURCE.take().filter(|(process, _)| process.is_current());
    let (process, mut source) = kept.unwrap_or_else(new_source);
    let rng = SmallRng::seed_from_u64(rand::Rng::next_u64(&mut source));
    SOURCE.set(Some((process, source)));
    rng
}

/// Makes this thread's later calls of [`rng`] deterministic, so that a test can replay them.
pub fn seed_thread(seed: u64) {
    SOURCE.set(Some((Process::current(), SmallRng::seed_from_u64(seed))));
}

#[cold]
fn new_source() -> (Process, SmallRng) {
    // A child of `fork` inherits the keys of `RandomState`, so the process id is mixed in. A later
    // child may reuse that id, so the time is too.
    let seed = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()));
    (Process::current(), SmallRng::seed_from_u64(seed))
}
