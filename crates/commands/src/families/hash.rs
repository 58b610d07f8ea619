//! Hashes.

use shardis_hash::{Deadline, Entry, Hash, HashRef};
use shardis_keyspace::{Access, Arg, Kind, Log, Result, Slot, Thresholds, Value, check_len};

use crate::arguments::{Pair, with_bytes, with_fields};
use crate::families::counter::NUMBER_BYTES;
use crate::families::counter::Spelling;
use crate::footprint::{ELEMENT_OVERHEAD, growth};
use crate::sample::Sampler;
use crate::{FromValue, Key, LongDouble, Number, Sample, ToValue};

commands! {
    /// Commands on hashes. An absent key reads as an empty hash, and removing the last field
    /// removes the key.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.hset_many("user:1", &[("name", "Alice"), ("plan", "free")])?;
    /// assert_eq!(store.hincr_by("user:1", "visits", 1)?, 1);
    /// assert_eq!(store.hget("user:1", "name")?.unwrap(), "Alice");
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a hash. Incrementing a field can also
    /// return the errors of [`CounterCommands`](crate::CounterCommands).
    pub trait HashCommands {
        /// `HGET`: returns a field's value, decoded as a number, a `String` or any other
        /// [`FromValue`].
        fn hget_as<T: FromValue>(&self, key: impl Key, field: impl ToValue) -> Result<Option<T>> {
            crate::convert::decoded(&key, self.hget_with(&key, field, T::from_bytes)?)
        }
    }

    /// `HSET`: sets a field and removes the field's time to live. Returns whether the field is new.
    #[doc(alias = "HSET")]
    HSet: fn hset<K: Key, F: ToValue, V: ToValue>(key: K, field: F, value: V) -> bool,
        uses |f| f.grows(key, Kind::Hash, pair_growth(field, value)),
        notifies &"hset",
        sends |r| r.on("HSET", &key).arg(field).arg(value).ask(),
        runs |a| hset(a, key.as_ref(), &field.to_bytes(), &value.to_bytes());

    /// `HSET` or `HMSET`: sets several fields, and returns how many are new.
    #[doc(alias("HSET", "HMSET"))]
    HSetMany: fn hset_many<'a, K: Key, F: ToValue, V: ToValue>(key: K, pairs: &'a [(F, V)]) -> usize,
        uses |f| f.grows(key, Kind::Hash, pairs_growth(pairs)),
        notifies &"hset",
        sends |r| r.on("HSET", &key).pairs(pairs).or("HLEN", 0).ask(),
        runs |a| with_fields(pairs, |pairs| hset_many(a, key.as_ref(), pairs));

    /// `HSETNX`: sets a field if it is absent, and returns whether it was set.
    #[doc(alias = "HSETNX")]
    HSetNx: fn hset_nx<K: Key, F: ToValue, V: ToValue>(key: K, field: F, value: V) -> bool,
        uses |f| f.grows(key, Kind::Hash, pair_growth(field, value)),
        notifies &"hset",
        sends |r| r.on("HSETNX", &key).arg(field).arg(value).ask(),
        runs |a| hset_nx(a, key.as_ref(), &field.to_bytes(), &value.to_bytes());

    /// `HGET`: returns the value of a field.
    #[doc(alias = "HGET")]
    HGet: fn hget<K: Key, F: ToValue>(key: K, field: F) -> Option<Value>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HGET", &key).arg(field).ask(),
        runs |a| hget_with(a, key.as_ref(), &field.to_bytes(), Value::single);

    /// `HGET` with no copy: lends the value to `read`, which must not call a store.
    #[doc(alias = "HGET")]
    HGetWith: fn hget_with<K: Key, F: ToValue, R: FnOnce(&[u8]) -> T, T>(key: K, field: F, read: R) -> Option<T>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HGET", &key).arg(field).then(|value: Option<Value>| value.as_deref().map(read)),
        runs |a| hget_with(a, key.as_ref(), &field.to_bytes(), read);

    /// `HMGET`: returns the value of each field.
    #[doc(alias = "HMGET")]
    HMGet: fn hmget<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> Vec<Option<Value>>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HMGET", &key).args(fields).or_empty("HLEN").ask(),
        runs |a| view(a, key, |hash| fields.iter().map(|it| hash.get(&it.to_bytes()).map(Value::new)).collect());

    /// `HGETALL`: returns every field with its value.
    #[doc(alias = "HGETALL")]
    HGetAll: fn hgetall<K: Key>(key: K) -> Vec<(Value, Value)>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HGETALL", &key).ask(),
        runs |a| view(a, key, |hash| collect(hash, pair));

    /// `HGETALL` with no copy: lends the whole hash to `read`, which must not call a store.
    #[doc(alias = "HGETALL")]
    HGetAllWith: fn hgetall_with<K: Key, R: FnOnce(HashRef<'_>) -> T, T>(key: K, read: R) -> T,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HGETALL", &key).try_then(|pairs| Ok(read(hash_of(pairs)?.view()))),
        runs |a| view(a, key, read);

    /// `HKEYS`: returns every field.
    #[doc(alias = "HKEYS")]
    HKeys: fn hkeys<K: Key>(key: K) -> Vec<Value>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HKEYS", &key).ask(),
        runs |a| view(a, key, |hash| collect(hash, |entry| entry.field.into()));

    /// `HVALS`: returns every value.
    #[doc(alias = "HVALS")]
    HVals: fn hvals<K: Key>(key: K) -> Vec<Value>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HVALS", &key).ask(),
        runs |a| view(a, key, |hash| collect(hash, |entry| entry.value.into()));

    /// `HLEN`: returns how many fields there are.
    #[doc(alias = "HLEN")]
    HLen: fn hlen<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HLEN", &key).ask(),
        runs |a| view(a, key, |hash| hash.len());

    /// `HEXISTS`: returns whether a field exists.
    #[doc(alias = "HEXISTS")]
    HExists: fn hexists<K: Key, F: ToValue>(key: K, field: F) -> bool,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HEXISTS", &key).arg(field).ask(),
        runs |a| Ok(hget_with(a, key.as_ref(), &field.to_bytes(), |_| ())?.is_some());

    /// `HSTRLEN`: returns the length of a field's value, or zero if the field is absent.
    #[doc(alias = "HSTRLEN")]
    HStrLen: fn hstrlen<K: Key, F: ToValue>(key: K, field: F) -> usize,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HSTRLEN", &key).arg(field).ask(),
        runs |a| Ok(hget_with(a, key.as_ref(), &field.to_bytes(), <[u8]>::len)?.unwrap_or(0));

    /// `HDEL`: removes a field, and returns whether it existed.
    #[doc(alias = "HDEL")]
    HDel: fn hdel<K: Key, F: ToValue>(key: K, field: F) -> bool,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"hdel",
        sends |r| r.on("HDEL", &key).arg(field).ask(),
        runs |a| Ok(hdel(a, key.as_ref(), &[&field.to_bytes()])? > 0);

    /// `HDEL`: removes several fields, and returns how many existed.
    #[doc(alias = "HDEL")]
    HDelMany: fn hdel_many<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> usize,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"hdel",
        sends |r| r.on("HDEL", &key).args(fields).or("HLEN", 0).ask(),
        runs |a| with_bytes(fields, |fields| hdel(a, key.as_ref(), fields));

    /// `HGETDEL`: removes several fields, and returns the value of each.
    #[doc(alias = "HGETDEL")]
    HGetDel: fn hgetdel<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> Vec<Option<Value>>,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"",
        sends |r| r.on("HGETDEL", &key).fields(fields).ask(),
        runs |a| with_bytes(fields, |fields| {
            crate::families::hash_expiry::hgetex(a, key.as_ref(), crate::Expiry::AtMs(0).into(), fields)
        });

    /// `HINCRBY`: adds `by` to a field, which starts at zero, and returns the result.
    #[doc(alias = "HINCRBY")]
    HIncrBy: fn hincr_by<K: Key, F: ToValue>(key: K, field: F, by: i64) -> i64,
        uses |f| f.grows(key, Kind::Hash, growth([field]) + NUMBER_BYTES),
        notifies &"hincrby",
        sends |r| r.on("HINCRBY", &key).arg(field).arg(by).ask(),
        runs |a| hincr_by(a, key.as_ref(), &field.to_bytes(), by);

    /// `HINCRBYFLOAT`: works like `hincr_by` for a float. It stores the same digits as Redis.
    #[doc(alias = "HINCRBYFLOAT")]
    HIncrByFloat: fn hincr_by_float<K: Key, F: ToValue>(key: K, field: F, by: f64) -> f64,
        uses |f| f.grows(key, Kind::Hash, growth([field]) + NUMBER_BYTES),
        notifies &"hincrbyfloat",
        sends |r| r.on("HINCRBYFLOAT", &key).arg(field).arg(by).then(LongDouble::to_f64),
        runs |a| hincr_by(a, key.as_ref(), &field.to_bytes(), by.into()).map(LongDouble::to_f64);

    /// `HINCRBYFLOAT`: works like `hincr_by_float`, with the full precision of a [`LongDouble`].
    #[doc(alias = "HINCRBYFLOAT")]
    HIncrByLongDouble: fn hincr_by_long_double<K: Key, F: ToValue>(key: K, field: F, by: LongDouble) -> LongDouble,
        uses |f| f.grows(key, Kind::Hash, growth([field]) + NUMBER_BYTES),
        notifies &"hincrbyfloat",
        sends |r| r.on("HINCRBYFLOAT", &key).arg(field).arg(by).ask(),
        runs |a| hincr_by(a, key.as_ref(), &field.to_bytes(), by);

    /// `HRANDFIELD`: returns a field chosen uniformly at random.
    #[doc(alias = "HRANDFIELD")]
    HRandField: fn hrandfield<K: Key>(key: K) -> Option<Value>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HRANDFIELD", &key).ask(),
        runs |a| view(a, key, |hash| hash.random(&mut shardis_host::rng()).map(|entry| entry.field.into()));

    /// `HRANDFIELD` with a count: returns fields chosen uniformly at random, with their values.
    #[doc(alias = "HRANDFIELD")]
    HRandFields: fn hrandfield_many<K: Key>(key: K, sample: Sample) -> Vec<(Value, Value)>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HRANDFIELD", &key).sample(sample).arg("WITHVALUES").ask(),
        runs |a| {
            let sampler = Sampler::new(a, sample)?;
            view(a, key, |hash| {
                let all = (hash.len(), hash.iter().map(pair));
                sampler.draw(all, |rng| hash.random(rng).map(pair), |value| value.len())
            })?
        };
}

#[inline(always)]
pub(crate) fn view<T>(
    access: &Access<'_>,
    key: impl Key,
    read: impl FnOnce(HashRef<'_>) -> T,
) -> Result<T> {
    access.view::<Hash, _>(
        key.as_ref(),
        #[inline(always)]
        |hash| Ok(read(hash)),
    )
}

#[inline(always)]
fn pair(entry: Entry<'_>) -> (Value, Value) {
    (entry.field.into(), entry.value.into())
}

#[inline(always)]
fn collect<T>(hash: HashRef<'_>, convert: impl Fn(Entry<'_>) -> T) -> Vec<T> {
    let mut items = Vec::with_capacity(hash.len());
    hash.iter().for_each(|entry| items.push(convert(entry)));
    items
}

fn pair_growth(field: &impl ToValue, value: &impl ToValue) -> usize {
    growth([field]) + value.to_bytes().len()
}

pub(crate) fn pairs_growth(pairs: &[(impl ToValue, impl ToValue)]) -> usize {
    pairs.iter().map(|(field, value)| pair_growth(field, value)).sum()
}

/// Returns the length of the longest field or value. Fails if that is too long to store.
pub(crate) fn longest(pairs: &[Pair<'_>]) -> Result<usize> {
    let lens = pairs.iter().map(|(field, value)| field.len().max(value.len()));
    let longest = lens.max().unwrap_or(0);
    check_len(longest).map(|()| longest)
}

#[inline(always)]
#[expect(clippy::manual_map, reason = "`map` would call `read` out of line")]
fn hget_with<T>(
    access: &Access<'_>,
    key: &[u8],
    field: &[u8],
    read: impl FnOnce(&[u8]) -> T,
) -> Result<Option<T>> {
    access.view_often::<Hash, _>(
        key,
        #[inline(always)]
        |hash| match hash.get(field) {
            Some(value) => Some(read(value)),
            None => None,
        },
    )
}

/// How many bytes a hash grows by when `field` gets a value of `len` bytes.
#[inline]
fn field_growth(hash: HashRef<'_>, field: &[u8], len: usize) -> usize {
    let old = hash.get(field);
    old.map_or(field.len() + len + ELEMENT_OVERHEAD, |old| len.saturating_sub(old.len()))
}

/// Removes any fields of `pairs` that have expired, and returns how many bytes the hash grows by
/// when `pairs` are set.
pub(crate) fn prepare_for(slot: &mut Slot<'_>, pairs: &[Pair<'_>]) -> usize {
    slot.reclaim_fields(pairs.iter().map(|&(field, _)| field));
    slot.growth::<Hash>(pairs_growth(pairs), |hash| {
        pairs.iter().map(|(field, value)| field_growth(hash, field, value.len())).sum()
    })
}

/// Edits one field, whose new value will have at most `max_len` bytes. `new_len` computes the exact
/// length from the old value.
#[inline(always)]
fn edit_field<R>(
    access: &mut Access<'_>,
    (key, field): (&[u8], &[u8]),
    (max_len, new_len): (usize, impl Fn(Option<&[u8]>) -> usize),
    mut edit: impl FnMut(&mut Hash, &Thresholds, &mut Log<'_>) -> Result<(R, bool)>,
) -> Result<R> {
    check_len(field.len().max(max_len))?;
    access.write_often(
        key,
        #[inline(always)]
        |slot| {
            slot.reclaim_fields([field].into_iter());
            let exactly = |hash: HashRef<'_>| field_growth(hash, field, new_len(hash.get(field)));
            let growth = slot.growth::<Hash>(field.len() + max_len + ELEMENT_OVERHEAD, exactly);
            slot.edit_often(
                growth,
                #[inline(always)]
                |hash, limits, log| edit(hash, limits, log),
            )
        },
    )
}

fn hset(access: &mut Access<'_>, key: &[u8], field: &[u8], value: &[u8]) -> Result<bool> {
    edit_field(
        access,
        (key, field),
        (value.len(), |_| value.len()),
        #[inline(always)]
        |hash, limits, log| {
            let is_new = hash.insert(field, value, &limits.hash)?;
            log.command("HSET", [Arg::Bytes(field), Arg::Bytes(value)]);
            Ok((is_new, true))
        },
    )
}

fn hset_many(access: &mut Access<'_>, key: &[u8], pairs: &[Pair<'_>]) -> Result<usize> {
    if let [(field, value)] = pairs {
        return hset(access, key, field, value).map(usize::from);
    }
    let longest = longest(pairs)?;
    access.write(key, |slot| {
        let growth = prepare_for(slot, pairs);
        slot.edit(growth, |hash: &mut Hash, limits, log| {
            hash.prepare(pairs.len(), longest, &limits.hash)?;
            let mut added = 0;
            for &(field, value) in pairs {
                added += usize::from(hash.insert(field, value, &limits.hash)?);
                log.field(Entry { field, value, deadline: None });
            }
            Ok((added, !pairs.is_empty()))
        })
    })
}

fn hset_nx(access: &mut Access<'_>, key: &[u8], field: &[u8], value: &[u8]) -> Result<bool> {
    let new_len = |old: Option<&[u8]>| old.unwrap_or(value).len();
    edit_field(access, (key, field), (value.len(), new_len), |hash, limits, log| {
        let if_absent = |old: Option<Entry<'_>>| old.is_none().then_some(value);
        let is_new = hash.update(field, Deadline::Clear, &limits.hash, if_absent)?;
        if is_new {
            log.field(Entry { field, value, deadline: None });
        }
        Ok((is_new, is_new))
    })
}

fn hdel(access: &mut Access<'_>, key: &[u8], fields: &[&[u8]]) -> Result<usize> {
    let fields = || fields.iter().copied();
    access.write(key, |slot| {
        slot.reclaim_fields(fields());
        slot.edit(0, |hash: &mut Hash, _, log| {
            let mut removed = 0;
            for field in fields() {
                if hash.remove(field) {
                    log.element("HDEL", [Arg::Bytes(field)]);
                    removed += 1;
                }
            }
            Ok((removed, removed > 0))
        })
    })
}

fn hincr_by<N: Number>(access: &mut Access<'_>, key: &[u8], field: &[u8], by: N) -> Result<N> {
    let add = |old: Option<&[u8]>| old.map_or(Ok(N::default()), N::parse)?.plus(by);
    let new_len = |old: Option<&[u8]>| add(old).map_or(0, |sum| sum.to_bytes().len());
    edit_field(
        access,
        (key, field),
        (NUMBER_BYTES, new_len),
        #[inline(always)]
        |hash, limits, log| {
            let mut outcome = Ok(by);
            let buffer = &mut Spelling::default();
            hash.update(
                field,
                Deadline::Keep,
                &limits.hash,
                #[inline(always)]
                |old| {
                    outcome = add(old.map(|old| old.value));
                    Some(outcome.as_ref().ok()?.spell(buffer))
                },
            )?;
            let sum = outcome?;
            if log.is_on()
                && let Some(entry) = hash.view().entry(field)
            {
                log.field(entry);
            }
            Ok((sum, true))
        },
    )
}
