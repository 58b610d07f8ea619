//! Commands as futures. Each family's declaration adds its methods to [`Async`].

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use shardis_keyspace::{Access, Error, Keyspace, Result};

use crate::convert::decoded;
use crate::run::pop::Popping;
use crate::{Backend, Batch, Command, FromValue, Internals, Key, Place, ToValue, Transaction};

/// A store or a server whose commands are futures. [`Backend::to_async`] creates it. Its methods
/// have the same names and arguments as the blocking methods, and need no particular runtime.
///
/// On a store, a future is ready at once unless it must wait for a disk sync or for an element. If
/// a future is dropped, its write is applied whole or not at all, and a pop puts back the elements
/// that it took.
#[derive(Clone, Debug)]
pub struct Async<B>(pub(crate) B);

impl<B: Backend> Async<B> {
    /// Returns the blocking handle on the same data. Recipes are created from that handle.
    pub fn blocking(&self) -> &B {
        &self.0
    }

    /// Runs one command, atomically.
    #[inline(always)]
    pub fn run<C: Command>(&self, command: C) -> impl Future<Output = Result<C::Output>> {
        Call { backend: &self.0, command: Some(command), make_slow: run_async, slow: None }
    }

    /// Returns an empty pipeline, to be run with [`Batch::run_async`].
    pub fn batch(&self) -> Batch<'_> {
        self.0.batch()
    }

    /// Works like [`Backend::transaction`]. On a server, a read returns an error while its reply
    /// has not arrived, and `body` runs again once the reply is there. So `body` should pass on the
    /// errors of reads with `?`.
    pub async fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        self.try_transaction(keys, body).await
    }

    /// Works like [`Self::transaction`], for a closure with an error type of its own.
    pub async fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        crate::transact_async(self.0.place(), keys, body).await
    }

    /// Returns the time by the store's or the server's clock, in milliseconds since the Unix epoch.
    pub async fn now_ms(&self) -> Result<u64> {
        match self.0.place() {
            Place::Local(keyspace) => Ok(keyspace.now_ms()),
            Place::Server(link) => link.now_ms_async().await,
        }
    }

    /// `GET`: returns the string at `key`, decoded as a number, a `String` or any other
    /// [`FromValue`].
    pub async fn get_as<T: FromValue>(&self, key: impl Key) -> Result<Option<T>> {
        decoded(&key, self.get_with(&key, T::from_bytes).await?)
    }

    /// `HGET`: returns a field's value, decoded as a number, a `String` or any other [`FromValue`].
    pub async fn hget_as<T: FromValue>(
        &self,
        key: impl Key,
        field: impl ToValue,
    ) -> Result<Option<T>> {
        decoded(&key, self.hget_with(&key, field, T::from_bytes).await?)
    }
}

/// A command's future. It is not an `async fn` because the compiler does not inline those, and
/// passing the result through the stack would then take longer than the lookup itself.
struct Call<'a, B, C, F> {
    backend: &'a B,
    command: Option<C>,
    make_slow: fn(&'a B, C) -> F,
    slow: Option<Pin<Box<F>>>,
}

/// Only the boxed future is ever pinned.
impl<B, C, F> Unpin for Call<'_, B, C, F> {}

impl<B: Backend, C: Command, F: Future<Output = Result<C::Output>>> Future for Call<'_, B, C, F> {
    type Output = F::Output;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        if self.backend.place().is_quick()
            && let Some(command) = self.command.take()
        {
            return Poll::Ready(self.backend.run(command));
        }
        let mut polled = None;
        self.poll_slowly(context, &mut polled);
        polled.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<B, C, F: Future> Call<'_, B, C, F> {
    #[cold]
    #[inline(never)]
    fn poll_slowly(&mut self, context: &mut Context<'_>, output: &mut Option<F::Output>) {
        if let Some(command) = self.command.take() {
            self.slow = Some(Box::pin((self.make_slow)(self.backend, command)));
        }
        let slow = self.slow.as_mut().expect("it is not polled once it has ended");
        if let Poll::Ready(ready) = slow.as_mut().poll(context) {
            *output = Some(ready);
        }
    }
}

/// Runs one command on any backend.
pub async fn run_async<C: Command>(backend: &impl Backend, command: C) -> Result<C::Output> {
    match backend.place() {
        Place::Local(keyspace) => {
            let popping = command.popping();
            let (output, commit) = run_uncommitted(keyspace, command);
            commit.wait(keyspace, output, popping).await
        }
        Place::Server(link) => on_server!(link => crate::client::run_async(link, command).await),
    }
}

fn run_uncommitted<C: Command>(keyspace: &Keyspace, command: C) -> (Result<C::Output>, Commit) {
    let mut access = keyspace.access();
    access.defer_commit();
    (command.apply(&mut access), Commit::of(&access))
}

/// The log position that a call must wait for, when it has deferred its commit.
#[derive(Clone, Copy)]
pub(crate) struct Commit {
    position: u64,
    /// Whether the output holds data that the store no longer has, such as a popped element. Such
    /// an output is returned even if the commit fails.
    has_handed_over: bool,
}

impl Commit {
    pub fn of(access: &Access<'_>) -> Self {
        Self { position: access.uncommitted(), has_handed_over: access.has_handed_over() }
    }

    /// Starts the commit in the background. If it fails, a later write reports that.
    pub fn start(self, keyspace: &Keyspace) {
        let _ = pin!(keyspace.commit_async(self.position))
            .poll(&mut Context::from_waker(Waker::noop()));
    }

    /// Returns `output` once its writes are safe in the log. If the future is dropped before then,
    /// any popped elements are put back.
    pub async fn wait<T>(
        self,
        keyspace: &Keyspace,
        output: Result<T>,
        popping: Option<Popping<T>>,
    ) -> Result<T> {
        let output = scopeguard::guard(output?, |output| {
            if let Some(popping) = popping {
                popping.undo_locally(keyspace, &output);
            }
        });
        let committed = keyspace.commit_async(self.position).await;
        let output = scopeguard::ScopeGuard::into_inner(output);
        match committed {
            Err(error) if !self.has_handed_over => Err(error),
            _ => Ok(output),
        }
    }
}
