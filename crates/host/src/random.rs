//! Random numbers. `rand::rng` panics in a thread-local's destructor, and repeats itself after a fork.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::Process;

thread_local! {
    /// It has no destructor, so it lasts as long as its thread.
    static SOURCE: Cell<Option<(Process, SmallRng)>> = const { Cell::new(None) };
}

/// A generator of its own for the caller. It is not for secrets.
#[inline]
pub fn rng() -> SmallRng {
    let kept = SOURCE.take().filter(|(process, _)| process.is_current());
    let (process, mut source) = kept.unwrap_or_else(new_source);
    let rng = SmallRng::seed_from_u64(rand::Rng::next_u64(&mut source));
    SOURCE.set(Some((process, source)));
    rng
}

/// Makes the generators that this thread gets from now on repeat, so that a test can replay them.
pub fn seed_thread(seed: u64) {
    SOURCE.set(Some((Process::current(), SmallRng::seed_from_u64(seed))));
}

#[cold]
fn new_source() -> (Process, SmallRng) {
    // Children inherit the standard library's keys, and a later child may get an earlier one's id.
    let seed = RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()));
    (Process::current(), SmallRng::seed_from_u64(seed))
}
