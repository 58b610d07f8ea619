//! Calling a backend from code that is written once, for callers that block and for those that await.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use shardis_commands::{
    Backend, Batch, Command, Internals, Place, ScanOptions, Transaction, TransactionInternals, cmd,
    offload, run_async, transact_async, transact_unsynced,
};
use shardis_keyspace::{Alarm, Keyspace, Result, Slot, Value};

const KEYS_PER_BATCH: usize = 256;

/// Declares methods in two forms, which call one private async method with their [`Mode`].
macro_rules! two_forms {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $future:ident $([$($generics:tt)*])? ($($argument:ident: $type:ty),*) -> $output:ty = $inner:ident;
    )*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $name $(<$($generics)*>)? (&self, $($argument: $type),*) -> $output {
            $crate::io::block_on(self.$inner($crate::io::Mode::Blocking, $($argument),*))
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], as a future.")]
        #[inline]
        pub fn $future $(<$($generics)*>)? (&self, $($argument: $type),*) -> impl Future<Output = $output> {
            self.$inner($crate::io::Mode::Async, $($argument),*)
        }
    )*};
}

/// Most futures in blocking mode are ready at once, and need no waker.
#[inline(always)]
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    match future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => pollster::block_on(future),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mode {
    /// Calls hold up the thread, which is the fastest way for a caller that would wait anyway.
    Blocking,
    Async,
}

impl Mode {
    pub fn on<B>(self, backend: &B) -> Io<'_, B> {
        Io { backend, mode: self, awaits_sync: true }
    }
}

pub(crate) struct Io<'a, B> {
    pub backend: &'a B,
    mode: Mode,
    awaits_sync: bool,
}

impl<B> Clone for Io<'_, B> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<B> Copy for Io<'_, B> {}

impl<'a, B: Backend> Io<'a, B> {
    /// For taking a lock, a permit or a job. A future then does not wait for the sync, during which it could be dropped
    /// with what it has taken. A crash that loses the taking has ended the taker too.
    pub fn to_take(self) -> Self {
        Self { awaits_sync: false, ..self }
    }

    /// Whether a call can simply be made, since it is quick or the caller does not mind.
    #[inline(always)]
    pub fn is_direct(self) -> bool {
        self.mode == Mode::Blocking || self.backend.place().is_quick()
    }

    #[inline]
    pub async fn run<C: Command>(self, command: C) -> Result<C::Output> {
        match self.is_direct() {
            true => self.backend.run(command),
            false => Box::pin(run_async(self.backend, command)).await,
        }
    }

    /// As [`Self::run`], for a read of the recipe's own, which is not among the user's hits and misses.
    pub async fn read<C: Command>(self, command: C) -> Result<C::Output> {
        let Place::Local(keyspace) = self.backend.place() else { return self.run(command).await };
        let mut access = keyspace.access();
        access.stop_counting();
        let output = command.apply(&mut access);
        access.finish(output)
    }

    pub async fn run_batch(self, batch: Batch<'_>) -> Result<()> {
        if self.is_direct() { batch.run() } else { Box::pin(batch.run_async()).await }
    }

    /// Its reads are not among the user's hits and misses.
    #[inline]
    pub async fn transaction<R>(
        self,
        keys: &[impl AsRef<[u8]>],
        mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        let body = |tx: &mut Transaction<'_, 'a>| {
            tx.stop_counting();
            body(tx)
        };
        match self.backend.place() {
            _ if self.is_direct() => self.backend.transaction(keys, body),
            Place::Local(keyspace) if !self.awaits_sync => transact_unsynced(keyspace, keys, body),
            place => Box::pin(transact_async(place, keys, body)).await,
        }
    }

    /// Changes one key of the backend's own `keyspace`.
    #[inline(always)]
    pub async fn write<R>(
        self,
        (keyspace, key): (&Keyspace, &[u8]),
        write: impl FnMut(&mut Slot<'_>) -> Result<R>,
    ) -> Result<R> {
        let (output, uncommitted) = {
            let mut access = keyspace.access();
            if !self.is_direct() {
                access.defer_commit();
            }
            let written = (access.write(key, write), access.uncommitted());
            access.finish(written)
        };
        match output {
            Ok(output) if uncommitted > 0 => {
                keyspace.commit_async(uncommitted).await.map(|()| output)
            }
            output => output,
        }
    }

    pub async fn now_ms(self) -> Result<u64> {
        match self.is_direct() {
            true => self.backend.now_ms(),
            false => self.backend.to_async().now_ms().await,
        }
    }

    /// An alarm that goes off when `key` changes and that is [announced](Self::announce), and
    /// perhaps at other times. Its times are by the backend's clock.
    pub async fn alarm(self, key: Option<&[u8]>) -> Result<Alarm> {
        match self.backend.place() {
            Place::Local(keyspace) => keyspace.alarm(key),
            Place::Server(link) => {
                if !self.is_direct() && !link.has_alarms() {
                    offload(link, |link| link.alarm(None).map(drop)).await?;
                }
                link.alarm(key)
            }
        }
    }

    /// Tells those who wait for `key` that it has changed. A store's alarms see that for themselves, and a
    /// server's look again by themselves if this fails.
    pub async fn announce(self, key: &str) {
        let Place::Server(link) = self.backend.place() else { return };
        match self.mode {
            Mode::Blocking => link.announce(key.as_bytes()),
            Mode::Async => link.announce_async(key.as_bytes()).await,
        }
    }

    /// Deletes each on its own, since they may lie in different Cluster slots. Returns how many there were.
    pub async fn delete_all(self, keys: &[impl AsRef<[u8]>]) -> Result<usize> {
        let mut deleted = 0;
        for keys in keys.chunks(KEYS_PER_BATCH) {
            let mut batch = self.backend.batch();
            let replies: Vec<_> =
                keys.iter().map(|key| batch.push(cmd::del(key.as_ref()))).collect();
            self.run_batch(batch).await?;
            deleted +=
                replies.into_iter().map(|it| it.take().map(usize::from)).sum::<Result<usize>>()?;
        }
        Ok(deleted)
    }

    /// Deletes the keys that match `pattern` and are `wanted`, and returns how many there were.
    pub async fn delete_matching(
        self,
        pattern: &[u8],
        wanted: impl Fn(&Value) -> bool,
    ) -> Result<usize> {
        let (mut cursor, mut deleted) = (0, 0);
        loop {
            let mut page = self.read(cmd::scan_page(cursor, ScanOptions::from(&pattern))).await?;
            page.items.retain(&wanted);
            deleted += self.delete_all(&page.items).await?;
            cursor = page.cursor;
            if cursor == 0 {
                return Ok(deleted);
            }
        }
    }
}
