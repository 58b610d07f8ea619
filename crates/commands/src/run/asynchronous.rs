//! Commands as futures. Each family's declaration adds its methods to [`Async`].

use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use shardis_keyspace::{Access, Error, Keyspace, Result};

use crate::convert::decoded;
use crate::run::pop::Popping;
use crate::{Backend, Batch, Command, FromValue, Internals, Key, Place, ToValue, Transaction};

/// A store or a server whose commands are futures, from [`Backend::to_async`]. They have the names and the
/// arguments of the blocking ones, and need no particular runtime.
///
/// On a store, a future is ready at once unless it has a sync or an element to wait for. A future that is
/// dropped has had its write applied whole or not at all, and a pop puts back what it took.
#[derive(Clone, Debug)]
pub struct Async<B>(pub(crate) B);

impl<B: Backend> Async<B> {
    /// The same keys, with calls that block. Recipes are made from it.
    pub fn blocking(&self) -> &B {
        &self.0
    }

    /// Runs one command, atomically.
    #[inline(always)]
    pub fn run<C: Command>(&self, command: C) -> impl Future<Output = Result<C::Output>> {
        Call { backend: &self.0, command: Some(command), make_slow: run_async, slow: None }
    }

    /// An empty pipeline, for [`Batch::run_async`].
    pub fn batch(&self) -> Batch<'_> {
        self.0.batch()
    }

    /// As [`Backend::transaction`]. On a server, a read whose reply has yet to come gives an error, and `body`
    /// runs again once it has. So pass on the errors of reads with `?`.
    pub async fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        self.try_transaction(keys, body).await
    }

    /// As [`Self::transaction`], for a closure with an error type of its own.
    pub async fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        crate::transact_async(self.0.place(), keys, body).await
    }

    /// The time by its clock, in milliseconds since the Unix epoch.
    pub async fn now_ms(&self) -> Result<u64> {
        match self.0.place() {
            Place::Local(keyspace) => Ok(keyspace.now_ms()),
            Place::Server(link) => link.now_ms_async().await,
        }
    }

    /// `GET`, decoded as a number, a `String` or any other [`FromValue`].
    pub async fn get_as<T: FromValue>(&self, key: impl Key) -> Result<Option<T>> {
        decoded(&key, self.get_with(&key, T::from_bytes).await?)
    }

    /// `HGET`, decoded as a number, a `String` or any other [`FromValue`].
    pub async fn hget_as<T: FromValue>(
        &self,
        key: impl Key,
        field: impl ToValue,
    ) -> Result<Option<T>> {
        decoded(&key, self.hget_with(&key, field, T::from_bytes).await?)
    }
}

/// A command's future. It is written by hand, since the compiler inlines no `async fn`, and a result would then
/// take longer to pass through the stack than to look up.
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

    /// Gives `output` once its writes are safe. If this is dropped before that, what was popped goes back.
    pub async fn wait<T>(
        self,
        keyspace: &Keyspace,
        output: Result<T>,
        popping: Option<Popping<T>>,
    ) -> Result<T> {
        let output = scopeguard::guard(output?, |output| {
            popping.into_iter().for_each(|popping| popping.undo_locally(keyspace, &output));
        });
        let committed = keyspace.commit_async(self.position).await;
        let output = scopeguard::ScopeGuard::into_inner(output);
        committed
            .or_else(|error| if self.has_handed_over { Ok(()) } else { Err(error) })
            .map(|()| output)
    }
}
