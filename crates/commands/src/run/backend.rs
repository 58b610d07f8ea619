//! The interface that a store and a server share, so that code can be written once for both.

use shardis_keyspace::{Error, Keyspace, Result};

use crate::{Async, Batch, Key, Place, Run, Transaction, transact};

/// A store in this process, or a Redis server. Clones refer to the same store or server. Only
/// `Store` and `Remote` implement this trait.
pub trait Backend: Implementation + Run + Clone + Send + Sync + 'static {
    /// Returns an empty pipeline.
    fn batch(&self) -> Batch<'_> {
        Batch::new(self.place())
    }

    /// Runs `body`, and then the commands that it queued, as one atomic step on `keys`. If `body`
    /// fails, nothing changes. `body` may run more than once.
    fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        transact(self.place(), keys, body)
    }

    /// Works like [`Self::transaction`], for a closure with an error type of its own.
    fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        transact(self.place(), keys, body)
    }

    /// Returns the time by the store's or the server's clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> Result<u64> {
        match self.place() {
            Place::Local(keyspace) => Ok(keyspace.now_ms()),
            Place::Server(link) => link.now_ms(),
        }
    }

    /// Returns a handle on the same data whose commands are futures.
    fn to_async(&self) -> Async<Self> {
        Async(self.clone())
    }
}

/// A [`Backend`] whose keys are in this process, which is to say a `Store`.
pub trait InProcess: Backend {}

/// A token that only this crate can create. A supertrait's methods can be called on any type that
/// is bound by [`Backend`], so the methods of [`Implementation`] take this token to keep
/// applications from calling them.
pub struct Private(());

/// What a [`Backend`] provides. The `shardis` crate does not export this trait, which seals
/// `Backend`.
#[doc(hidden)]
pub trait Implementation: Clone {
    /// Returns where the keys are: in this process or on a server.
    fn locate(&self, _: Private) -> Place<'_>;

    /// Returns a handle that fails quickly when a server is down, rather than waiting for it to
    /// come back.
    fn with_few_retries(&self, _: Private) -> Self {
        self.clone()
    }
}

/// The methods of a [`Backend`] that the other crates of shardis need, and that applications cannot
/// reach.
#[doc(hidden)]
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
