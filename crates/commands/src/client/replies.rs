//! Readers for the replies that need more than a conversion of types.

use shardis_hash::Hash;
use shardis_keyspace::{RemoteError, Result, Value};
use shardis_set::Set;
use shardis_stream::Stream;

use super::{Frame, FromFrame};
use crate::arguments::with_fields;
use crate::{GeoMatch, Incremented, Lcs, LcsMatch, Number, StreamEntry, ToValue, ZAdded};

pub(crate) fn encoding_named(name: Value) -> Result<&'static str> {
    let known = [
        "int",
        "embstr",
        "raw",
        "listpack",
        "listpackex",
        "quicklist",
        "intset",
        "hashtable",
        "skiplist",
        "stream",
    ];
    known
        .into_iter()
        .find(|known| name == known)
        .ok_or_else(|| RemoteError::ForeignType(name.to_string()).into())
}

pub(crate) fn read_lcs((bytes, facts): (Value, Vec<Frame>)) -> Result<Lcs> {
    let runs: Vec<(Vec<usize>, Vec<usize>)> =
        facts.into_iter().nth(1).unwrap_or(Frame::Nil).read()?;
    let run = |(first, second): (Vec<usize>, Vec<usize>)| match (&first[..], &second[..]) {
        (&[a, b], &[c, d]) => Ok(LcsMatch { first: a..=b, second: c..=d }),
        _ => Err(RemoteError::Unexpected.into()),
    };
    Ok(Lcs { bytes: bytes.into(), matches: runs.into_iter().map(run).collect::<Result<_>>()? })
}

pub(crate) fn read_zadd(counts: Vec<usize>) -> Result<ZAdded> {
    let [before, changed, after] = counts[..] else { return Err(RemoteError::Unexpected.into()) };
    let added = after.saturating_sub(before);
    Ok(ZAdded { added, updated: changed.saturating_sub(added) })
}

/// The numbers of `INCREX` come as integers or as text, by their type.
pub(crate) fn read_incremented<N: Number>(
    (value, applied): (Frame, Frame),
) -> Result<Incremented<N>> {
    let number = |frame| match frame {
        Frame::Int(number) => N::parse(&number.to_bytes()),
        frame => N::parse(&frame.read::<Value>()?),
    };
    Ok(Incremented { value: number(value)?, applied: number(applied)? })
}

impl FromFrame for GeoMatch {
    fn from_frame(frame: Frame) -> Option<Self> {
        let (member, distance, score): (_, _, i64) = FromFrame::from_frame(frame)?;
        Some(Self { member, distance, score: score as f64 })
    }
}

/// Builds a set from the members in a reply, to lend to a closure.
pub(crate) fn set_of(members: Vec<Value>) -> Result<Set> {
    let mut set = Set::new();
    members.iter().try_for_each(|member| set.insert(member, &Default::default()).map(drop))?;
    Ok(set)
}

/// Builds a hash from the fields in a reply, to lend to a closure.
pub(crate) fn hash_of(pairs: Vec<(Value, Value)>) -> Result<Hash> {
    let mut hash = Hash::new();
    pairs
        .iter()
        .try_for_each(|(field, value)| hash.insert(field, value, &Default::default()).map(drop))?;
    Ok(hash)
}

/// Builds a stream from the entries in a reply, to lend to a closure.
pub(crate) fn stream_of(mut entries: Vec<StreamEntry>) -> Result<Stream> {
    let mut stream = Stream::new();
    entries.sort_unstable_by_key(|entry| entry.id);
    for StreamEntry { id, fields } in &entries {
        with_fields(fields, |fields| stream.add(*id, fields, Default::default(), &mut ()))?;
    }
    Ok(stream)
}
