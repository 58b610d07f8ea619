//! Reading keys of any kind.

use std::time::UNIX_EPOCH;

use shardis_commands::prelude::*;
use shardis_commands::{ExpireTime, cmd};
use shardis_hash::{Deadline, Hash};
use shardis_keyspace::{Data, Error, Kind, Result, Thresholds, Value};
use shardis_list::List;
use shardis_set::Set;
use shardis_zset::ZSet;

use super::held::{BIG_BYTES, Held};

pub(super) const PIECE_ELEMENTS: usize = 1000;

fn deadline_of(time: ExpireTime) -> Option<u64> {
    let ExpireTime::At(time) = time else { return None };
    time.duration_since(UNIX_EPOCH).ok().map(|since| since.as_millis() as u64)
}

/// Each key comes with whether it is known to be small.
pub(super) fn read_keys(
    from: &impl Backend,
    mut keys: Vec<(Value, bool)>,
) -> Result<Vec<Option<Held>>> {
    let mut batch = from.batch();
    let sizes: Vec<_> = keys
        .iter()
        .map(|(key, is_small)| (!is_small).then(|| batch.push(cmd::memory_usage(key.clone()))))
        .collect();
    batch.run()?;
    for ((_, is_small), size) in keys.iter_mut().zip(sizes) {
        *is_small =
            size.map_or(Ok(None), |size| size.take())?.is_none_or(|bytes| bytes <= BIG_BYTES);
    }
    let mut batch = from.batch();
    let replies = keys.iter().map(|(key, is_small)| {
        (batch.push(cmd::expire_time(key)), is_small.then(|| batch.push(cmd::dump(key))))
    });
    let replies: Vec<_> = replies.collect();
    batch.run()?;
    let mut all = Vec::with_capacity(keys.len());
    for ((key, _), (time, payload)) in keys.iter().zip(replies) {
        let payload = payload.map(|payload| payload.take()).transpose()?;
        let data = match payload
            .map(|it| it.map(|it| shardis_rdb::restore(&it, &Thresholds::default())))
        {
            Some(None) => None,
            Some(Some(Ok(data))) => Some(Ok(data)),
            // A payload of a newer version or another type is no reason to give up on the key yet.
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
            // A server that lacks the command has no such deadlines.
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
