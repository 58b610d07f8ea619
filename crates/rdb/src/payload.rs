//! One value on its own, as `DUMP` gives it and `RESTORE` takes it.

use shardis_keyspace::{Data, DataRef, Error, Kind, Result, Thresholds};

use crate::format::{self, Dialect, types};
use crate::save::{Encoder, type_of};
use crate::values::Values;
use crate::{Fault, Input};

fn checksum(bytes: &[u8]) -> u64 {
    let mut sum = format::checksum();
    sum.update(bytes);
    sum.finalize()
}

/// The `DUMP` payload for a value. Redis restores it. So does Valkey, unless a hash field has a
/// deadline, or a stream has released entries or remembers its producers.
pub fn dump(data: DataRef<'_>) -> Vec<u8> {
    let mut encoder = Encoder::new(Vec::with_capacity(128));
    encoder.out.push(type_of(data));
    encoder.value(data).expect("a vector takes any bytes");
    let mut payload = encoder.out;
    payload.extend(encoder.version.to_le_bytes());
    payload.extend(checksum(&payload).to_le_bytes());
    payload
}

/// The kind of value that a payload's type byte declares. The rest is not checked.
pub fn kind_of(payload: &[u8]) -> Option<Kind> {
    use types::*;
    Some(match *payload.first()? {
        STRING => Kind::String,
        LIST | LIST_ZIPLIST | LIST_OF_ZIPLISTS | LIST_OF_LISTPACKS => Kind::List,
        SET | SET_INTSET | SET_LISTPACK => Kind::Set,
        ZSET | ZSET_TEXT_SCORES | ZSET_ZIPLIST | ZSET_LISTPACK => Kind::ZSet,
        HASH
        | HASH_ZIPMAP
        | HASH_ZIPLIST
        | HASH_LISTPACK
        | HASH_ABSOLUTE_DEADLINES..=HASH_TIMED_LISTPACK => Kind::Hash,
        number if STREAMS.contains(&number) => Kind::Stream,
        _ => return None,
    })
}

/// The value in a payload from Redis, Valkey or [`dump`].
pub fn restore(payload: &[u8], thresholds: &Thresholds) -> Result<Data> {
    let (summed, &stored) = payload.split_last_chunk().ok_or(Error::BadPayload)?;
    let (mut body, &version) = summed.split_last_chunk().ok_or(Error::BadPayload)?;
    let dialect = Dialect::of(u16::from_le_bytes(version)).ok_or(Error::BadPayload)?;
    if stored != [0; 8] && u64::from_le_bytes(stored) != checksum(summed) {
        return Err(Error::BadPayload);
    }
    let len = body.len() as u64;
    read(&mut Input::new(&mut body, len), Values::new(dialect, *thresholds))
        .map_err(|mut fault| Error::Unrestorable(fault.problem().clone().into()))
}

fn read(input: &mut Input<'_>, mut values: Values) -> Result<Data, Fault> {
    let number = input.byte()?;
    match values.read(input, number)? {
        data if data.is_emptied() => Err(Fault::damaged(0, "the collection is empty")),
        _ if input.remaining() > 0 => Err(Fault::damaged(0, "bytes follow the value")),
        data => Ok(data),
    }
}
