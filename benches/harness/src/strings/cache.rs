//! What a contender offers for strings, and the loops that drive it.

use std::time::Duration;

use anyhow::Result;

use super::workload::{Batch, Request};
use crate::remote::DEPTH;

/// How a store is to be opened. None is sized in advance.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    /// The lifetime that every write is to give its key.
    pub ttl: Option<Duration>,
    /// A memory limit to keep by evicting.
    pub limit: Option<Limit>,
}

/// A memory limit.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// In the units of [`Cache::counted_bytes`]; where that is `None`, of keys and values alone.
    pub bytes: u64,
    /// About how many keys that is.
    pub keys: usize,
}

/// Opens an empty store.
pub type Open = fn(Setup) -> Result<Box<dyn Cache>>;

/// What a cell does with each request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    /// Writes a key that is absent.
    Insert,
    /// Reads a key.
    Get,
    /// Reads 32 keys in a call.
    Mget,
    /// Writes a key that is present.
    Overwrite,
    /// Overwrites this many times in a hundred, and reads otherwise.
    Mix(u8),
    /// Reads, and inserts on a miss.
    GetElseSet,
}

/// A store of strings. [`run`](Self::run) is compiled for each implementation, so there is one
/// indirect call for a batch and none for a request.
pub trait Cache: Sync {
    /// Passes the value to [`touch`](crate::touch), and says whether there was one.
    fn get(&self, key: &[u8]) -> bool;

    /// Writes a key that is probably absent.
    fn insert(&self, key: &[u8], value: &[u8]);

    /// How many keys it holds.
    fn keys(&self) -> usize;

    /// Writes a key that is probably present.
    #[inline]
    fn overwrite(&self, key: &[u8], value: &[u8]) {
        self.insert(key, value);
    }

    /// Like [`get`](Self::get) for each key; returns how many had a value.
    #[inline]
    fn mget(&self, keys: &[&[u8]]) -> usize {
        keys.iter().filter(|key| self.get(key)).count()
    }

    /// Its memory use by its own count, if it keeps one.
    fn counted_bytes(&self) -> Option<u64> {
        None
    }

    /// The process that holds the data.
    fn pid(&self) -> u32 {
        std::process::id()
    }

    /// Inserts a batch by the quickest means, when no clock is running.
    fn load(&self, batch: &Batch) {
        self.run(Op::Insert, batch);
    }

    /// Applies `op` to each request, and returns how many reads missed.
    fn run(&self, op: Op, batch: &Batch) -> usize {
        let mut misses = 0;
        match op {
            Op::Insert => batch.requests().for_each(|it| self.insert(it.key, it.value)),
            Op::Overwrite => batch.requests().for_each(|it| self.overwrite(it.key, it.value)),
            Op::Get => misses = batch.requests().filter(|it| !self.get(it.key)).count(),
            Op::Mget => {
                let mut keys = [&[][..]; DEPTH];
                for (number, request) in batch.requests().enumerate() {
                    keys[number % DEPTH] = request.key;
                    if number % DEPTH == DEPTH - 1 {
                        misses += DEPTH - self.mget(&keys);
                    }
                }
            }
            Op::Mix(writes) => {
                for Request { key, value, lot } in batch.requests() {
                    if lot < writes {
                        self.overwrite(key, value);
                    } else {
                        misses += usize::from(!self.get(key));
                    }
                }
            }
            Op::GetElseSet => {
                for Request { key, value, .. } in batch.requests() {
                    if !self.get(key) {
                        self.insert(key, value);
                        misses += 1;
                    }
                }
            }
        }
        misses
    }
}
