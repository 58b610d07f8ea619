//! Choosing how many buckets each limiter in a database has, and moving stored state to fit that
//! number.
//!
//! ```text
//! shardis:limit            the number of buckets, a power of two
//! shardis:limit:NAME#N     a bucket
//! shardis:limit:NAME:ID    one id's time in nanoseconds, in format version 1
//! ```

use shardis_commands::prelude::*;
use shardis_commands::{Expiry, Internals, Place, ToValue, TransactionInternals, cmd};
use shardis_keyspace::{KeyProblem, Result, Value};

use super::bucket::{self, Bucket, CAPACITY, ENTRY_BYTES, Entry, MAX_TIME, TICK_NS};
use crate::io::{Mode, block_on};
use crate::state::{Key, numbers, unescaped};

const COUNT_KEY: &str = "shardis:limit";
pub(super) const PREFIX: &str = "shardis:limit:";
const MAX_BUCKETS: usize = 1 << 16;
/// A limiter takes at most `1 / SHARE_DIVISOR` of a store's memory limit or key limit.
const SHARE_DIVISOR: usize = 3;
/// The memory that a full bucket takes, including its key, its deadline and its share of the index.
const FULL_BUCKET_BYTES: usize = (CAPACITY + 1) * ENTRY_BYTES + 70;

/// The key of a bucket. `stem` is `PREFIX` followed by the limiter's name.
fn bucket_key(stem: &[u8], number: u32) -> Key {
    let mut key = Key::from(stem);
    key.push(b'#');
    key.extend_from_slice_copy(&number.to_bytes());
    key
}

#[inline]
pub(super) fn parse<'a>(bytes: Option<&'a [u8]>, key: &[u8]) -> Result<Bucket<'a>> {
    let foreign = || KeyProblem::Undecodable("something else has written to it".into()).at(key);
    Bucket::new(bytes.unwrap_or_default()).ok_or_else(foreign)
}

/// The number of buckets for each limiter in this database. The first limiter stores the number. A
/// later limiter lowers it if the store's limit has become too small for it.
pub(super) fn bucket_count(backend: &impl Backend) -> Result<u32> {
    let mut most = MAX_BUCKETS;
    if let Place::Local(keyspace) = backend.place() {
        let access = keyspace.access();
        if let Some(bound) = access.max_memory()? {
            most = most.min(bound.limit / FULL_BUCKET_BYTES / SHARE_DIVISOR);
        }
        if let Some(bound) = access.max_keys()? {
            most = most.min(bound.limit / SHARE_DIVISOR);
        }
    }
    let most = 1 << most.max(1).ilog2();
    let stored = block_on(Mode::Blocking.on(backend).read(cmd::get(COUNT_KEY)))?;
    let stored = stored.map(|it| numbers::<u32, 1>(&it, COUNT_KEY)).transpose()?;
    if let Some([count]) = stored.filter(|[count]| *count <= most && count.is_power_of_two()) {
        return Ok(count);
    }
    backend.scan(&format!("{PREFIX}*")).try_for_each(|key| move_into(backend, &key?, most))?;
    match backend.set(COUNT_KEY, most) {
        // A full store cannot record the number, but the next limiter computes the same one.
        Err(error) if error.is_full() => Ok(most),
        outcome => outcome.map(|()| most),
    }
}

/// Moves a key's state to the right bucket out of `buckets`. Repeating a move is harmless.
fn move_into(backend: &impl Backend, key: &Value, buckets: u32) -> Result<()> {
    let Some(text) = key.as_str() else { return Ok(()) };
    let io = Mode::Blocking.on(backend);
    let Some(value) = block_on(io.read(cmd::get(key)))? else { return Ok(()) };
    let (mut floor, mut entries) = (0, Vec::new());
    let target = match (text[PREFIX.len()..].split_once(':'), text.rsplit_once('#')) {
        (Some((name, id)), _) => {
            let [ns] = numbers::<u128, 1>(&value, key)?;
            let (number, fingerprint) = bucket::locate(&unescaped(id), buckets);
            entries.push(Entry::new(
                fingerprint,
                ns.div_ceil(TICK_NS.into()).min(MAX_TIME.into()) as u64,
            ));
            bucket_key(&key[..PREFIX.len() + name.len()], number)
        }
        (_, Some((stem, number)))
            if let Ok(number) = number.parse::<u32>()
                && number >= buckets =>
        {
            let bucket = parse(Some(&value), key)?;
            floor = bucket.floor();
            entries.extend(bucket.entries().map(|(_, entry)| entry));
            bucket_key(stem.as_bytes(), number % buckets)
        }
        _ => return Ok(()),
    };
    block_on(io.transaction(&[&target], |tx| {
        let mut bytes = tx.read(cmd::get(&target))?.map_or_else(Vec::new, |it| it.to_vec());
        let floor = floor.max(parse(Some(&bytes), &target)?.floor());
        bucket::apply(&mut bytes, &[(0, Entry::new(0, floor))].into());
        for entry in &entries {
            let bucket = parse(Some(&bytes), &target)?;
            let (time, found) = bucket.find(entry.fingerprint());
            let writes =
                bucket.put(Entry::new(entry.fingerprint(), time.max(entry.time())), found, 1);
            bucket::apply(&mut bytes, &writes);
        }
        let bucket = parse(Some(&bytes), &target)?;
        let last = bucket.entries().map(|(_, entry)| entry.time()).fold(bucket.floor(), u64::max);
        // A full store may accept this write: the source key takes more room, and is deleted next.
        tx.needs_no_room();
        tx.queue(cmd::set_ex(target.clone(), bytes, Expiry::AtMs(bucket::expiry_ms(last).max(1))));
        Ok(())
    }))?;
    backend.del(key).map(drop)
}
