//! Blocking reads of streams on a server.

use std::time::Duration;

use shardis_keyspace::{Kind, Result, Value};
use shardis_stream::{Id, ReadOptions};

use super::{Request, ServerWait, run, run_async};
use crate::families::blocking::Keys;
use crate::{Command, Link, ReadFrom, StreamEntry, XRange, cmd};

fn last_entry(key: &[u8]) -> impl Command<Output = Vec<StreamEntry>> {
    cmd::xrevrange(key, XRange::new(..).count(1))
}

fn after(last_entry: Vec<StreamEntry>) -> ReadFrom {
    ReadFrom::After(last_entry.first().map_or(Id::MIN, |entry| entry.id))
}

fn millis(seconds: f64) -> u64 {
    (seconds * 1000.0).round() as u64
}

/// Prepares a blocking `XREAD`. The request may be sent several times, so each `$` is first
/// resolved to an id. Otherwise an entry added between two requests would be missed.
pub(crate) fn read_wait(
    link: &dyn Link,
    (keys, mut starts): (Keys, Vec<ReadFrom>),
    count: Option<usize>,
    timeout: Option<Duration>,
) -> Result<ServerWait<'_, impl Fn(f64) -> Result<Request> + use<>>> {
    for (key, start) in keys.iter().zip(&mut starts) {
        if *start == ReadFrom::End {
            *start = after(run(link, last_entry(key))?);
        }
    }
    let request = move |seconds| {
        let streams: Vec<_> = keys.iter().zip(starts.iter().copied()).collect();
        let request = Request::waiting(&keys, Kind::Stream, |r| {
            r.name("XREAD").arg("BLOCK").arg(millis(seconds)).read_from(&streams, count);
        });
        request.map(Request::repeatable)
    };
    Ok(ServerWait::new(link, timeout, request))
}

/// As [`read_wait`], without blocking the thread.
pub(crate) async fn read_wait_async(
    link: &dyn Link,
    (keys, mut starts): (Keys, Vec<ReadFrom>),
    count: Option<usize>,
    timeout: Option<Duration>,
) -> Result<ServerWait<'_, impl Fn(f64) -> Result<Request> + use<>>> {
    for index in 0..keys.len() {
        if starts[index] == ReadFrom::End {
            starts[index] = after(run_async(link, last_entry(&keys[index])).await?);
        }
    }
    read_wait(link, (keys, starts), count, timeout)
}

/// Prepares a blocking `XREADGROUP`.
pub(crate) fn group_wait(
    link: &dyn Link,
    (keys, [group, consumer]): (Keys, [Value; 2]),
    options: ReadOptions,
    timeout: Option<Duration>,
) -> ServerWait<'_, impl Fn(f64) -> Result<Request> + use<>> {
    ServerWait::new(link, timeout, move |seconds| {
        Request::waiting(&keys, Kind::Stream, |r| {
            r.reader(&group, &consumer).arg("BLOCK").arg(millis(seconds)).read_new(&keys, options);
        })
    })
}
