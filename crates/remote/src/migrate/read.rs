//! Reading keys of any kind.

use std::time::UNIX_EPOCH;

use shardis_commands::prelude::*;
use shardis_commands::{ExpireTime, Reply, cmd};
use shardis_hash::{Deadline, Hash};
use shardis_keyspace::{Data, Error, Kind, Result, Thresholds, Value};
use shardis_list::List;
use shardis_set::Set;
use shardis_zset::ZSet;

use super::held::{BIG_BYTES, Held, PIECE_ELEMENTS};
use super::stream::read_stream;
use crate::connection::errors::is_unavailable;

fn deadline_of(time: ExpireTime) -> Option<u64> {
    let ExpireTime::At(time) = time else { return None };
    time.duration_since(UNIX_EPOCH).ok().map(|since| since.as_millis() as u64)
}

fn are_small_by_memory(from: &impl Backend, keys: &[&Value]) -> Result<Vec<bool>> {
    let mut batch = from.batch();
    let sizes: Vec<_> = keys.iter().map(|key| batch.push(cmd::memory_usage(key))).collect();
    batch.run()?;
    sizes.into_iter().map(|size| Ok(size.take()?.is_none_or(|bytes| bytes <= BIG_BYTES))).collect()
}

/// Judges each key's size by its length, for a server without `MEMORY USAGE`. A key that is gone,
/// has changed type or has an unknown type counts as small, and the later read finds out which.
fn are_small_by_length(from: &impl Backend, keys: &[&Value]) -> Vec<bool> {
    let mut batch = from.batch();
    let kinds: Vec<_> = keys.iter().map(|key| batch.push(cmd::key_type(key))).collect();
    let _ = batch.run();
    let mut batch = from.batch();
    let ask = |(key, kind): (_, Reply<_>)| {
        Some(match kind.take().ok()?? {
            Kind::String => (batch.push(cmd::strlen(key)), BIG_BYTES),
            Kind::List => (batch.push(cmd::llen(key)), PIECE_ELEMENTS),
            Kind::Set => (batch.push(cmd::scard(key)), PIECE_ELEMENTS),
            Kind::ZSet => (batch.push(cmd::zcard(key)), PIECE_ELEMENTS),
            Kind::Hash => (batch.push(cmd::hlen(key)), PIECE_ELEMENTS),
            Kind::Stream => (batch.push(cmd::xlen(key)), PIECE_ELEMENTS),
            _ => return None,
        })
    };
    let lengths: Vec<_> = keys.iter().zip(kinds).map(ask).collect();
    let _ = batch.run();
    lengths
        .into_iter()
        .map(|it| it.is_none_or(|(len, most)| len.take().unwrap_or(0) <= most))
        .collect()
}

/// Reads each key's value and deadline, or `None` for a missing key. A key's flag says that it is
/// already known to be small enough for one `DUMP`.
pub(super) fn read_keys(
    from: &impl Backend,
    mut keys: Vec<(Value, bool)>,
) -> Result<Vec<Option<Held>>> {
    let unknown: Vec<_> =
        keys.iter().filter(|(_, is_small)| !is_small).map(|(key, _)| key).collect();
    let found = match are_small_by_memory(from, &unknown) {
        Err(error) if is_unavailable(&error) => are_small_by_length(from, &unknown),
        found => found?,
    };
    for (key, is_small) in keys.iter_mut().filter(|(_, is_small)| !is_small).zip(found) {
        key.1 = is_small;
    }
    let mut batch = from.batch();
    let replies = keys.iter().map(|(key, is_small)| {
        (batch.push(cmd::expire_time(key)), is_small.then(|| batch.push(cmd::dump(key))))
    });
    let replies: Vec<_> = replies.collect();
    // The batch's error is ignored, since each reply carries its own.
    let _ = batch.run();
    let mut all = Vec::with_capacity(keys.len());
    for ((key, _), (time, payload)) in keys.iter().zip(replies) {
        let payload = match payload.map(Reply::take).transpose() {
            Err(error) if is_unavailable(&error) => None,
            payload => payload?,
        };
        let data = match payload
            .map(|it| it.map(|it| shardis_rdb::restore(&it, &Thresholds::default())))
        {
            Some(None) => None,
            Some(Some(Ok(data))) => Some(Ok(data)),
            // There is no payload, or it has a newer version or an unknown type. Ordinary commands
            // may still be able to read the key.
            _ => match from.key_type(key) {
                Ok(kind) => kind.map(|kind| read_in_pieces(from, key, kind)).transpose()?.map(Ok),
                Err(Error::Remote(error))
                    if matches!(*error, shardis_keyspace::RemoteError::ForeignType(_)) =>
                {
                    Some(Err(error.to_string()))
                }
                Err(error) => return Err(error),
            },
        };
        let deadline = deadline_of(time.take()?);
        let data = data.filter(|data| !data.as_ref().is_ok_and(Data::is_emptied));
        all.push(data.map(|data| Held { key: key.clone(), data, deadline }));
    }
    Ok(all)
}

fn read_in_pieces(from: &impl Backend, key: &Value, kind: Kind) -> Result<Data> {
    let limits = Thresholds::default();
    let pieces = |len: usize, step: usize| {
        (0..len).step_by(step).map(move |at| at as i64..(at + step) as i64)
    };
    Ok(match kind {
        Kind::String => {
            let mut bytes = Vec::new();
            for range in pieces(from.strlen(key)?, BIG_BYTES) {
                bytes.extend_from_slice(&from.getrange(key, range)?);
            }
            Data::String(bytes.into())
        }
        Kind::List => {
            let mut list = List::new();
            for range in pieces(from.llen(key)?, PIECE_ELEMENTS) {
                list.extend(from.lrange(key, range)?);
            }
            list.into()
        }
        Kind::Set => {
            let mut set = Set::new();
            for member in from.sscan(key, "*") {
                set.insert(&member?, &limits.set)?;
            }
            set.into()
        }
        Kind::ZSet => {
            let mut zset = ZSet::new();
            for range in pieces(from.zcard(key)?, PIECE_ELEMENTS) {
                for (member, score) in from.zrange(key, range)? {
                    zset.insert(&member, score, limits.zset)?;
                }
            }
            zset.into()
        }
        Kind::Hash => read_hash(from, key, &limits)?.into(),
        Kind::Stream => read_stream(from, key)?.into(),
        kind => return Err(shardis_keyspace::RemoteError::ForeignType(kind.name().into()).into()),
    })
}

fn read_hash(from: &impl Backend, key: &Value, limits: &Thresholds) -> Result<Hash> {
    let (mut hash, mut scan) = (Hash::new(), from.hscan(key, "*"));
    loop {
        let (fields, values): (Vec<_>, Vec<_>) =
            scan.by_ref().take(PIECE_ELEMENTS).collect::<Result<_>>()?;
        if fields.is_empty() {
            return Ok(hash);
        }
        let times = match from.hexpire_time(key, &fields) {
            // A server that lacks `HPEXPIRETIME` has no field deadlines.
            Err(Error::Remote(error))
                if matches!(*error, shardis_keyspace::RemoteError::Unsupported(_)) =>
            {
                vec![ExpireTime::Never; fields.len()]
            }
            times => times?,
        };
        for ((field, value), time) in fields.iter().zip(values).zip(times) {
            if time != ExpireTime::Missing {
                let deadline = deadline_of(time).map_or(Deadline::Clear, Deadline::At);
                hash.update(field, deadline, &limits.hash, |_| Some(value))?;
            }
        }
    }
}
