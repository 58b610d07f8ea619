//! All that code needs of a store or a server, so that it can be written once for both.

use shardis_keyspace::{Error, Keyspace, Result};

use crate::{Async, Batch, Key, Place, Run, Transaction, transact};

/// A store in this process, or a Redis server. Clones share it. Only `Store` and `Remote` implement this trait.
pub trait Backend: Implementation + Run + Clone + Send + Sync + 'static {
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

    /// The time by the store's or the server's clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> Result<u64> {
        match self.place() {
            Place::Local(keyspace) => Ok(keyspace.now_ms()),
            Place::Server(link) => link.now_ms(),
        }
    }

    /// A handle on the same keys, whose commands are futures.
    fn to_async(&self) -> Async<Self> {
        Async(self.clone())
    }
}

/// A [`Backend`] whose keys are in this process, which is to say a `Store`.
pub trait InProcess: Backend {}

/// An argument that only this crate can make. The methods of a supertrait can be called wherever a type is bound by
/// [`Backend`], so those of [`Implementation`] take one.
pub struct Private(());

/// What a [`Backend`] provides. The `shardis` crate does not export this trait, which seals `Backend`.
pub trait Implementation: Clone {
    /// Where the keys are.
    fn locate(&self, _: Private) -> Place<'_>;

    /// A handle that fails soon, where this one would wait for a server to come back.
    fn with_few_retries(&self, _: Private) -> Self {
        self.clone()
    }
}

/// What the other crates of shardis need of a [`Backend`], and applications may not reach.
pub trait Internals: Backend {
    /// As [`Implementation::locate`].
    #[inline(always)]
    fn place(&self) -> Place<'_> {
        self.locate(Private(()))
    }

    /// As [`Implementation::with_few_retries`].
    fn impatient(&self) -> Self {
        self.with_few_retries(Private(()))
    }

    /// The keyspace of a store.
    #[inline(always)]
    fn keyspace(&self) -> &Keyspace
    where
        Self: InProcess,
    {
        match self.place() {
            Place::Local(keyspace) => keyspace,
            Place::Server(_) => unreachable!("a server is not in this process"),
        }
    }
}

impl<B: Backend> Internals for B {}
