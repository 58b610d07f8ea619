//! Backend calls for recipes, whose code is written once for both blocking and async callers.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use shardis_commands::{
    Backend, Batch, Command, Internals, Place, ScanOptions, Transaction, TransactionInternals, cmd,
    offload, run_async, transact_async, transact_unsynced,
};
use shardis_keyspace::{Alarm, Keyspace, Result, Slot, Value};

const KEYS_PER_BATCH: usize = 256;

/// Declares a blocking and an async form of each method. Both call one private async method, and
/// pass it their [`Mode`].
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

/// Runs a future to completion. Most futures in blocking mode are ready at the first poll, so that
/// poll uses no real waker.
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
    /// Calls block the thread, which is fastest for a caller that would wait anyway.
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
    /// Makes async transactions skip the wait for the disk sync, for taking a lock, a permit or a
    /// job. A future dropped during that wait would lose what it had taken. Skipping is safe, since
    /// a crash that loses the write also ends the process that made it.
    pub fn to_take(self) -> Self {
        Self { awaits_sync: false, ..self }
    }

    /// Whether to make calls synchronously, because the caller is blocking or the backend never
    /// waits for a server or a sync.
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

    /// As [`Self::run`], for a recipe's internal read, which the store does not count as a hit or a
    /// miss.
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

    /// Runs a transaction whose reads the store does not count as hits or misses.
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

    /// Changes one key of an in-process store. `keyspace` must be the backend's own.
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
            let written = (access.write_often(key, write), access.uncommitted());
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

    /// An alarm that goes off when a change to `key` is [announced](Self::announce), and perhaps at
    /// other times too. Its times are by the backend's clock.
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

    /// Tells the waiters on `key` that it has changed. Only a server needs this, since a store's
    /// alarms see changes directly. A failure is ignored, since a server's alarms also go off by a
    /// timer.
    pub async fn announce(self, key: &str) {
        let Place::Server(link) = self.backend.place() else { return };
        match self.mode {
            Mode::Blocking => link.announce(key.as_bytes()),
            Mode::Async => link.announce_async(key.as_bytes()).await,
        }
    }

    /// Deletes each key with a separate command, since the keys may be in different Cluster slots.
    /// Returns how many existed.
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
