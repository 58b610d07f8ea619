//! All that code needs of a store or a server, so that it can be written once for both.

use shardis_keyspace::{Alarm, Error, Keyspace, Result};

use crate::{Batch, Key, Run, Transaction};

/// A store in this process, or a Redis server. Clones share it.
pub trait Backend: Run + Clone + Send + Sync + 'static {
    /// An empty pipeline.
    fn batch(&self) -> Batch<'_>;

    /// Runs `body`, and then the commands that it queued, as one step on `keys`. If `body` fails,
    /// nothing changes. It may run more than once.
    fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        self.try_transaction(keys, body)
    }

    /// As [`Self::transaction`], for a closure with an error type of its own.
    fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E>;

    /// The time by its clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> Result<u64>;

    /// Its keyspace, if it is in this process.
    #[doc(hidden)]
    fn local(&self) -> Option<&Keyspace> {
        None
    }

    /// A handle that fails soon where this one would wait for a server to come back.
    #[doc(hidden)]
    fn hasty(&self) -> Self {
        self.clone()
    }

    /// A number that, as a hash tag, lets another key be in one transaction with `key`.
    #[doc(hidden)]
    fn tag_beside(&self, _key: &[u8]) -> u32 {
        0
    }

    /// An alarm that goes off when `key` changes and that is [announced](Self::announce), and
    /// perhaps at other times. Its times are by the backend's clock.
    #[doc(hidden)]
    fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm>;

    /// Tells those who wait for `key` that it has changed.
    #[doc(hidden)]
    fn announce(&self, key: &[u8]);

    /// Fails if a key under `shardis:` could be evicted.
    #[doc(hidden)]
    fn check_never_evicts(&self, key: &[u8]) -> Result<()>;
}
