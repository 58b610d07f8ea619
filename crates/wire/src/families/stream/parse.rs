//! Parsing the arguments that stream commands share, and the checks on a key that Redis makes
//! before it parses them.

use std::ops::RangeInclusive;

use shardis_commands::existing_group;
use shardis_keyspace::Error;
use shardis_stream::{Error as StreamError, Id, References, Stream};
use smallvec::SmallVec;

use crate::args::{Args, Options, at_least, choice, is};
use crate::context::Context;
use crate::failure::{Outcome, SYNTAX};

pub(super) type Ids = SmallVec<Id, 8>;

#[inline]
fn id_or_seq(arg: &[u8], default_seq: u64) -> Outcome<Id> {
    Id::parse(arg, default_seq).ok_or_else(|| Error::Stream(StreamError::InvalidId).into())
}

#[inline]
pub(super) fn id(arg: &[u8]) -> Outcome<Id> {
    id_or_seq(arg, 0)
}

pub(super) fn ids(args: Args<'_>) -> Outcome<Ids> {
    args.iter().map(|arg| id(arg)).collect()
}

/// Reads an id, where `-` is the least id and `+` the greatest.
pub(super) fn id_or_end(arg: &[u8], default_seq: u64) -> Outcome<Id> {
    match arg {
        b"-" => Ok(Id::MIN),
        b"+" => Ok(Id::MAX),
        _ => id_or_seq(arg, default_seq),
    }
}

/// Reads the start of a range. A leading `(` makes it exclusive.
pub(super) fn start(arg: &[u8]) -> Outcome<Id> {
    match arg {
        [b'(', rest @ ..] => id(rest)?.next().ok_or("ERR invalid start ID for the interval".into()),
        _ => id_or_end(arg, 0),
    }
}

pub(super) fn interval(first: &[u8], last: &[u8]) -> Outcome<RangeInclusive<Id>> {
    let first = start(first)?;
    let last = match last {
        [b'(', rest @ ..] => {
            id_or_seq(rest, u64::MAX)?.previous().ok_or("ERR invalid end ID for the interval")?
        }
        _ => id_or_end(last, u64::MAX)?,
    };
    Ok(first..=last)
}

pub(super) fn references(arg: &[u8]) -> Outcome<References> {
    choice(
        arg,
        &[
            ("keepref", References::Keep),
            ("delref", References::Delete),
            ("acked", References::Respect),
        ],
    )
}

/// The options of `XDELEX` and `XACKDEL`, with the ids still as text.
pub(super) fn deletion(args: Args<'_>) -> Outcome<(Args<'_>, References)> {
    let mut ids = None;
    let mut chosen = None;
    let mut options = Options(args);
    while let Ok(word) = options.value() {
        if is(word, "ids") && !options.0.is_empty() {
            let count =
                at_least(options.value()?, 1, "ERR Number of IDs must be a positive integer")?;
            let mismatch = "ERR The `numids` parameter must match the number of arguments";
            ids = Some(options.values(count).or(Err(mismatch))?);
        } else if chosen.replace(references(word)?).is_some() {
            return Err(SYNTAX);
        }
    }
    Ok((ids.ok_or("ERR IDS option is required")?, chosen.unwrap_or_default()))
}

/// Calls `read` with the stream at `key`, without counting a hit or a miss.
pub(super) fn peek<T>(
    cx: &Context<'_, '_>,
    key: &[u8],
    read: impl FnOnce(Option<&Stream>) -> Result<T, Error>,
) -> Outcome<T> {
    Ok(cx
        .access
        .peek(key, |entry| read(entry.map(|it| it.view::<Stream>()).transpose()?.flatten()))?)
}

pub(super) fn has_stream(cx: &Context<'_, '_>, key: &[u8]) -> Outcome<bool> {
    peek(cx, key, |stream| Ok(stream.is_some()))
}

pub(super) fn check_group(cx: &Context<'_, '_>, key: &[u8], group: &[u8]) -> Outcome {
    peek(cx, key, |stream| existing_group(stream, key, group).map(drop))
}
