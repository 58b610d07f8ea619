//! Writing keys so that each arrives whole.

use std::time::Duration;

use shardis_commands::prelude::*;
use shardis_commands::{Condition, ExpireIf, Expiry, NewTtl, SetOptions, ZAddIf, cmd};
use shardis_keyspace::{Data, DataRef, Error, KeyProblem, Result, Value};

use super::held::{BIG_BYTES, Held, PIECE_ELEMENTS};
use super::stream::write_stream;
use crate::connection::errors::is_unavailable;
use crate::routing::slot::tag_beside;

/// How long a partly written scratch key stays, if an interrupted migration is never run again.
const SCRATCH_TTL: Duration = Duration::from_secs(24 * 3600);

/// Writes a page, and returns how many keys were written. Keys that already exist are skipped,
/// unless `overwrite` is set.
pub(super) fn write_page(to: &impl Backend, page: &[Held], overwrite: bool) -> Result<usize> {
    let plain: Vec<_> = page.iter().filter_map(as_plain_string).collect();
    // One `MSET` costs a server much less than many `SET`s. If it is refused, as it is across
    // Cluster slots, the keys are written one by one, so that each error names its key.
    let is_written = !plain.is_empty()
        && if overwrite { to.mset(&plain).is_ok() } else { to.mset_nx(&plain) == Ok(true) };
    let rest = page.iter().filter(|held| !is_written || as_plain_string(held).is_none());
    Ok(write_each(to, rest, overwrite)? + if is_written { plain.len() } else { 0 })
}

/// The key and its value, if the value is a short string with no deadline.
fn as_plain_string(held: &Held) -> Option<(&Value, &Value)> {
    match (&held.data, held.deadline) {
        (Ok(Data::String(value)), None) if value.len() <= 1024 => Some((&held.key, value)),
        _ => None,
    }
}

fn write_each<'a>(
    to: &impl Backend,
    page: impl Iterator<Item = &'a Held>,
    overwrite: bool,
) -> Result<usize> {
    // Valkey refuses a payload with field deadlines.
    let is_whole = |held: &&Held| {
        !held.is_big()
            && !matches!(&held.data, Ok(Data::Hash(hash)) if hash.view().earliest_deadline().is_some())
    };
    let (whole, in_pieces): (Vec<_>, Vec<_>) = page.partition(is_whole);
    let payload = |held: &&Held| match held.data.as_ref().ok()? {
        Data::String(_) => None,
        data => Some(shardis_rdb::dump(data.view())),
    };
    let payloads: Vec<_> = whole.iter().map(payload).collect();
    let (mut batch, mut strings, mut others) = (to.batch(), Vec::new(), Vec::new());
    let condition = if overwrite { Condition::Always } else { Condition::Absent };
    for (held @ Held { key, data, deadline }, payload) in whole.into_iter().zip(&payloads) {
        let expiry = deadline.map(Expiry::AtMs);
        if let Ok(Data::String(value)) = data {
            let options = SetOptions::new()
                .condition(condition)
                .ttl(expiry.map_or(NewTtl::Clear, NewTtl::Set));
            strings.push((key, batch.push(cmd::set_opts(key, value, options))));
        } else if let Some(payload) = payload {
            others.push((held, batch.push(cmd::restore(key, payload, expiry, overwrite))));
        }
    }
    if let Err(error @ Error::NotLogged(_)) = batch.run() {
        return Err(error);
    }
    let outcomes = strings.into_iter().map(|(key, reply)| (key, reply.take()));
    let outcomes = outcomes.chain(others.into_iter().map(|(held, reply)| match reply.take() {
        // An older server may lack the encoding.
        Err(error)
            if is_unavailable(&error)
                || matches!(error, Error::BadPayload | Error::Unrestorable(_)) =>
        {
            (&held.key, write_in_pieces(to, held, overwrite))
        }
        outcome => (&held.key, outcome.map(|()| true)),
    }));
    let outcomes = outcomes
        .chain(in_pieces.into_iter().map(|held| (&held.key, write_in_pieces(to, held, overwrite))));
    let count = |(key, outcome): (_, Result<bool>)| match outcome {
        Err(Error::KeyExists) => Ok(0),
        Err(error @ Error::Key(_)) => Err(error),
        outcome => outcome.map(usize::from).map_err(|error| KeyProblem::Failed(error).at(key)),
    };
    outcomes.map(count).sum()
}

/// Builds the value under a scratch key in the same Cluster slot, and then renames that key.
/// Returns whether the key was written.
fn write_in_pieces(to: &impl Backend, held: &Held, overwrite: bool) -> Result<bool> {
    let key = &held.key;
    let Some(data) = held.live(0).filter(|_| overwrite || to.exists(key) != Ok(true)) else {
        return Ok(false);
    };
    let scratch = [format!("shardis:migrating:{{{}}}:", tag_beside(key)).as_bytes(), key].concat();
    to.del(&scratch)?;
    let keep =
        |written: Result<()>| written.and_then(|()| to.expire(&scratch, SCRATCH_TTL).map(drop));
    match data {
        DataRef::String(bytes) => bytes
            .chunks(BIG_BYTES)
            .try_for_each(|piece| keep(to.append(&scratch, piece).map(drop)))?,
        DataRef::List(list) => for_each_piece(
            list.iter(),
            |it| it.len(),
            |piece| keep(to.rpush_many(&scratch, piece).map(drop)),
        )?,
        DataRef::Set(set) => {
            for_each_piece(set.iter().map(|it| it.to_vec()), Vec::len, |piece| {
                keep(to.sadd_many(&scratch, piece).map(drop))
            })?;
        }
        DataRef::ZSet(zset) => for_each_piece(
            zset.iter(),
            |(member, _)| member.len(),
            |piece| keep(to.zadd_many(&scratch, piece, ZAddIf::default()).map(drop)),
        )?,
        DataRef::Hash(hash) => for_each_piece(
            hash.iter(),
            |it| it.field.len() + it.value.len(),
            |piece| {
                let pairs: Vec<_> = piece.iter().map(|entry| (entry.field, entry.value)).collect();
                let mut batch = to.batch();
                batch.push(cmd::hset_many(&scratch, &pairs));
                for (entry, at) in piece.iter().filter_map(|entry| Some((entry, entry.deadline?))) {
                    batch.push(cmd::hexpire(
                        &scratch,
                        Expiry::AtMs(at),
                        ExpireIf::Always,
                        std::slice::from_ref(&entry.field),
                    ));
                }
                keep(batch.run())
            },
        )?,
        DataRef::Stream(stream) => write_stream(to, &scratch, stream, || keep(Ok(())))?,
    }
    let is_stream = matches!(data, DataRef::Stream(_));
    to.transaction(&[&scratch[..], key], |tx| {
        let (arrived, expected) = match data {
            DataRef::String(bytes) => (tx.read(cmd::strlen(&scratch))?, bytes.len()),
            DataRef::List(list) => (tx.read(cmd::llen(&scratch))?, list.len()),
            DataRef::Set(set) => (tx.read(cmd::scard(&scratch))?, set.len()),
            DataRef::ZSet(zset) => (tx.read(cmd::zcard(&scratch))?, zset.len()),
            DataRef::Stream(stream) => (tx.read(cmd::xlen(&scratch))?, stream.len()),
            // Fields may expire before the length is read, so only those with over a second left
            // are expected.
            DataRef::Hash(hash) => {
                (tx.read(cmd::hlen(&scratch))?, hash.at(tx.now_ms() + 1000).len())
            }
        };
        if arrived < expected {
            tx.queue(cmd::del(&scratch));
            return Ok(Err(KeyProblem::Truncated.at(key)));
        }
        if arrived == 0 && !is_stream || !overwrite && tx.read(cmd::exists(key))? {
            tx.queue(cmd::del(&scratch));
            return Ok(Ok(false));
        }
        tx.queue(cmd::rename(&scratch, key));
        match held.deadline {
            Some(at) => _ = tx.queue(cmd::expire(key, Expiry::AtMs(at))),
            None => _ = tx.queue(cmd::persist(key)),
        }
        Ok(Ok(true))
    })?
}

fn for_each_piece<T>(
    items: impl Iterator<Item = T>,
    bytes_of: impl Fn(&T) -> usize,
    mut send: impl FnMut(&[T]) -> Result<()>,
) -> Result<()> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    for item in items {
        bytes += bytes_of(&item);
        piece.push(item);
        if piece.len() == PIECE_ELEMENTS || bytes >= BIG_BYTES {
            send(&piece)?;
            (piece, bytes) = (Vec::new(), 0);
        }
    }
    if piece.is_empty() { Ok(()) } else { send(&piece) }
}
