//! Reads that wait for an entry.

use std::time::Duration;

use shardis_keyspace::{Access, Kind, Result, Value};
use shardis_stream::ReadOptions;

use super::entries::{Read, read};
use super::groups::read_new;
use super::{Delivery, ReadFrom, StreamEntry};
#[cfg(feature = "client")]
use crate::client;
use crate::families::blocking::{Keys, owned, wait_locally};
use crate::{Async, Backend, Internals, Key, Place};

/// Returns the closure that makes each attempt of a blocking `XREAD`. The first attempt resolves
/// each start to an id. Later attempts read a key of another kind as empty.
pub fn stream_reader(
    keys: Keys,
    mut starts: Vec<ReadFrom>,
    count: Option<usize>,
) -> impl FnMut(&mut Access<'_>) -> Result<Option<Read<StreamEntry>>> + Send + Sync {
    let mut is_first = true;
    move |access| {
        read(access, (&keys, &mut starts), count, std::mem::take(&mut is_first)).map(unless_empty)
    }
}

fn group_reader(
    keys: Keys,
    names: [Value; 2],
    options: ReadOptions,
) -> impl FnMut(&mut Access<'_>) -> Result<Option<Read<Delivery>>> + Send + Sync {
    move |access| read_new(access, &keys, [&names[0], &names[1]], options).map(unless_empty)
}

fn unless_empty<T>(read: Read<T>) -> Option<Read<T>> {
    if read.is_empty() { None } else { Some(read) }
}

/// How often a blocking read polls for pending entries that have become idle. It must poll because
/// no write announces that an entry is idle.
pub fn claim_period(options: ReadOptions) -> Option<Duration> {
    options
        .claim_after
        .map(|idle| (idle / 8).clamp(Duration::from_millis(5), Duration::from_millis(100)))
}

fn split(streams: &[(impl Key, ReadFrom)]) -> (Keys, Vec<ReadFrom>) {
    streams.iter().map(|(key, from)| (key.as_ref().into(), *from)).unzip()
}

/// Stream reads that wait for an entry. `timeout` is a `Duration`, or `None` to wait for ever. A
/// read returns an empty list if it times out. [`Async`] has the same reads as futures.
///
/// ```
/// # use shardis::prelude::*;
/// use std::time::Duration;
/// use shardis::stream::ReadFrom;
/// # let store = shardis::Store::new();
///
/// let news = store.xread_block(&[("news", ReadFrom::End)], Some(10), Duration::from_millis(5))?;
/// assert!(news.is_empty());
/// # Ok::<(), shardis::Error>(())
/// ```
pub trait BlockingStreamCommands: Backend {
    /// `XREAD` with `BLOCK`: waits for an entry, or returns an empty list once `timeout` has
    /// passed.
    #[doc(alias = "XREAD")]
    fn xread_block(
        &self,
        streams: &[(impl Key, ReadFrom)],
        count: Option<usize>,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Vec<(Value, Vec<StreamEntry>)>> {
        let (streams, timeout) = (split(streams), timeout.into());
        let read = match self.place() {
            Place::Local(keyspace) => keyspace
                .wait(streams.0.clone(), Kind::Stream, stream_reader(streams.0, streams.1, count))
                .block(timeout),
            Place::Server(link) => on_server!(link => {
                client::read_wait(link, streams, count, timeout)?.block()
            }),
        };
        read.map(Option::unwrap_or_default)
    }

    /// `XREADGROUP` with `BLOCK`: waits for an entry that the group has not read. It fails if the
    /// stream or the group is removed during the wait.
    #[doc(alias = "XREADGROUP")]
    fn xreadgroup_block(
        &self,
        keys: &[impl Key],
        group: impl Key,
        consumer: impl Key,
        options: ReadOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Vec<(Value, Vec<Delivery>)>> {
        let keys = owned(keys);
        let names = [group.as_ref().into(), consumer.as_ref().into()];
        let read = match self.place() {
            Place::Local(keyspace) => {
                let wait =
                    keyspace.wait(keys.clone(), Kind::Stream, group_reader(keys, names, options));
                wait.retrying(claim_period(options)).block(timeout.into())
            }
            Place::Server(link) => on_server!(link => {
                client::group_wait(link, (keys, names), options, timeout.into()).block()
            }),
        };
        read.map(Option::unwrap_or_default)
    }
}

impl<T: Backend> BlockingStreamCommands for T {}

impl<B: Backend> Async<B> {
    /// `XREAD` with `BLOCK`: waits for an entry, or returns an empty list once `timeout` has
    /// passed.
    pub async fn xread_block(
        &self,
        streams: &[(impl Key, ReadFrom)],
        count: Option<usize>,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Vec<(Value, Vec<StreamEntry>)>> {
        let (streams, timeout) = (split(streams), timeout.into());
        let read = match self.0.place() {
            Place::Local(keyspace) => {
                keyspace
                    .wait_async(
                        streams.0.clone(),
                        Kind::Stream,
                        timeout,
                        stream_reader(streams.0, streams.1, count),
                    )
                    .await
            }
            Place::Server(link) => on_server!(link => {
                client::read_wait_async(link, streams, count, timeout).await?.wait(None).await
            }),
        };
        read.map(Option::unwrap_or_default)
    }

    /// `XREADGROUP` with `BLOCK`: waits for an entry that the group has not read. If the future is
    /// dropped after it has read entries, they stay pending, unless they were read with `no_ack`.
    pub async fn xreadgroup_block(
        &self,
        keys: &[impl Key],
        group: impl Key,
        consumer: impl Key,
        options: ReadOptions,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Vec<(Value, Vec<Delivery>)>> {
        let keys = owned(keys);
        let names = [group.as_ref().into(), consumer.as_ref().into()];
        let timeout = timeout.into();
        let read = match self.0.place() {
            Place::Local(keyspace) => {
                let wait = (keys.clone(), Kind::Stream, timeout, claim_period(options));
                wait_locally(keyspace, wait, None, group_reader(keys, names, options)).await
            }
            Place::Server(link) => on_server!(link => {
                client::group_wait(link, (keys, names), options, timeout).wait(None).await
            }),
        };
        read.map(Option::unwrap_or_default)
    }
}
