//! All that code needs of a store or a server, so that it can be written once for both.

use shardis_keyspace::{Error, Result};

use crate::{Async, Batch, Key, Place, Request, Run, Transaction, transact};

/// A store in this process, or a Redis server. Clones share it.
pub trait Backend: Run + Clone + Send + Sync + 'static {
    /// An empty pipeline.
    fn batch(&self) -> Batch<'_> {
        Batch::new(self.place())
    }

    /// Runs `body`, and then the commands that it queued, as one step on `keys`. If `body` fails,
    /// nothing changes. It may run more than once.
    fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        transact(self.place(), keys, body)
    }

    /// As [`Self::transaction`], for a closure with an error type of its own.
    fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        transact(self.place(), keys, body)
    }

    /// The time by its clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> Result<u64> {
        match self.place() {
            Place::Local(keyspace) => Ok(keyspace.now_ms()),
            Place::Server(link) => link.exchange(&[Request::for_time()]).remove(0).read_time_ms(),
        }
    }

    /// A handle on the same keys, whose commands are futures.
    fn to_async(&self) -> Async<Self> {
        Async(self.clone())
    }

    /// Where its keys are.
    #[doc(hidden)]
    fn place(&self) -> Place<'_>;

    /// A handle that fails soon where this one would wait for a server to come back.
    #[doc(hidden)]
    fn hasty(&self) -> Self {
        self.clone()
    }
}
