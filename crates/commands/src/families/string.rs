//! Getting and setting strings.

use shardis_keyspace::{Access, Entry, Error, Kind, Result, Room, Slot, Target, Value};

use crate::arguments::{Pair, with_entries};
use crate::expiry::Fate;
use crate::{Effect, Expiry, Footprint, FromValue, Key, NewTtl, Span, ToValue};

/// What a key must hold for a write to go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition<'a> {
    /// The write always goes ahead.
    #[default]
    Always,
    /// `NX`: the key must be absent.
    Absent,
    /// `XX`: the key must exist.
    Present,
    /// `IFEQ`: the key must hold these bytes.
    Equal(&'a [u8]),
    /// `IFNE`: the key must be absent, or hold a string other than these bytes.
    NotEqual(&'a [u8]),
    /// `IFDEQ`: the key must hold a string with this [digest](StringCommands::digest).
    Digest(u64),
    /// `IFDNE`: the key must be absent, or hold a string with a different digest.
    NotDigest(u64),
}

impl Condition<'_> {
    #[inline(always)]
    fn holds(self, slot: &Slot<'_>) -> Result<bool> {
        Ok(match self {
            Self::Always => true,
            Self::Absent => !slot.exists(),
            Self::Present => slot.exists(),
            Self::Equal(bytes) => slot.string()? == Some(bytes),
            Self::NotEqual(bytes) => slot.string()? != Some(bytes),
            Self::Digest(expected) => slot.string()?.map(digest) == Some(expected),
            Self::NotDigest(expected) => slot.string()?.map(digest) != Some(expected),
        })
    }

    /// Whether the condition needs the key to exist, or to be absent, if it needs either.
    fn must_exist(self) -> Option<bool> {
        match self {
            Self::Absent => Some(false),
            Self::Present | Self::Equal(_) | Self::Digest(_) => Some(true),
            Self::Always | Self::NotEqual(_) | Self::NotDigest(_) => None,
        }
    }

    /// Whether the condition looks at the value, which must then be a string.
    fn compares(self) -> bool {
        !matches!(self, Self::Always | Self::Absent | Self::Present)
    }
}

/// The options of `SET`. The default sets any key, and removes its time to live.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SetOptions<'a> {
    /// What the key must hold.
    pub condition: Condition<'a>,
    /// The change to the key's time to live.
    pub ttl: NewTtl,
}

impl<'a> SetOptions<'a> {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// `NX`: sets the key only if it is absent.
    pub fn nx(self) -> Self {
        Self { condition: Condition::Absent, ..self }
    }

    /// `XX`: sets the key only if it exists.
    pub fn xx(self) -> Self {
        Self { condition: Condition::Present, ..self }
    }

    /// `IFEQ`: sets the key only if it holds `expected`.
    pub fn if_eq(self, expected: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { condition: Condition::Equal(expected.as_ref()), ..self }
    }

    /// `EX`, `PX`, `EXAT` or `PXAT`: makes the key expire after a `Duration` or at a `SystemTime`.
    pub fn expire(self, expiry: impl Into<Expiry>) -> Self {
        Self { ttl: NewTtl::Set(expiry.into()), ..self }
    }

    /// Sets [`condition`](field@Self::condition).
    #[must_use]
    pub fn condition(self, condition: Condition<'a>) -> Self {
        Self { condition, ..self }
    }

    /// Sets [`ttl`](field@Self::ttl).
    #[must_use]
    pub fn ttl(self, ttl: NewTtl) -> Self {
        Self { ttl, ..self }
    }

    /// `KEEPTTL`: keeps the key's time to live.
    pub fn keep_ttl(self) -> Self {
        Self { ttl: NewTtl::Keep, ..self }
    }
}

commands! {
    /// Commands that get and set strings.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.set("name", "Alice")?;
    /// store.set_ex("code", 1234, std::time::Duration::from_secs(60))?;
    /// assert_eq!(store.get("name")?.unwrap(), "Alice");
    /// assert_eq!(store.get_as::<u32>("code")?, Some(1234));
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if a key that they read is not a string, `InvalidExpiry`
    /// if a time is zero or out of range, and `TooLong` if a string would be longer than 512 MiB.
    pub trait StringCommands {
        /// `GET`: returns the string at `key`, decoded as a number, a `String` or any other
        /// [`FromValue`].
        fn get_as<T: FromValue>(&self, key: impl Key) -> Result<Option<T>> {
            crate::convert::decoded(&key, self.get_with(&key, T::from_bytes)?)
        }
    }

    /// `GET`: returns the string at `key`.
    #[doc(alias = "GET")]
    Get: fn get<K: Key>(key: K) -> Option<Value>,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("GET", &key).ask(),
        runs |a| get(a, key.as_ref());

    /// `GET` with no copy: lends the string to `read`, which must not call a store.
    #[doc(alias = "GET")]
    GetWith: fn get_with<K: Key, F: FnOnce(&[u8]) -> T, T>(key: K, read: F) -> Option<T>,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("GET", &key).then(|value: Option<Value>| value.as_deref().map(read)),
        runs |a| get_with(a, key.as_ref(), read);

    /// `MGET`: returns the string at each key, all at one instant. A key of another kind reads as
    /// absent.
    #[doc(alias = "MGET")]
    MGet: fn mget<'a, K: Key>(keys: &'a [K]) -> Vec<Option<Value>>,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("MGET").keys(keys).or_empty("").ask(),
        runs |a| mget(a, keys);

    /// `MGET` with no copy: lends each string in turn to `read`, which must not call a store.
    #[doc(alias = "MGET")]
    MGetWith: fn mget_with<'a, K: Key, F: FnMut(Option<&[u8]>)>(keys: &'a [K], read: F) -> (),
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("MGET").keys(keys).or_empty("")
            .then(|all: Vec<Option<Value>>| all.iter().map(Option::as_deref).for_each(read)),
        runs |a| mget_with(a, keys, read);

    /// `SET`: replaces whatever `key` holds, and removes its time to live.
    #[doc(alias = "SET")]
    Set: fn set<K: Key, V: ToValue>(key: K, value: V) -> (),
        uses |f| uses_to_set(f, [(key, value)], Condition::Always),
        notifies &"set",
        sends |r| r.on("SET", &key).arg(value).ask(),
        runs |a| set_plain(a, key.as_ref(), &value.to_bytes());

    /// `SETEX`: works like `set`, and makes the key expire after a `Duration` or at a `SystemTime`.
    #[doc(alias("SETEX", "PSETEX"))]
    SetEx: fn set_ex<K: Key, V: ToValue, E: Into<Expiry>>(key: K, value: V, expiry: E) -> (),
        uses |f| uses_to_set(f, [(key, value)], Condition::Always),
        notifies &"set",
        sends |r| r.on("SET", &key).arg(value).set_options(SetOptions::new().expire(expiry)).ask(),
        runs |a| set(a, key.as_ref(), &value.to_bytes(), SetOptions::new().expire(expiry)).map(drop);

    /// `SETNX`: sets `key` if it is absent, and returns whether it was set.
    #[doc(alias = "SETNX")]
    SetNx: fn set_nx<K: Key, V: ToValue>(key: K, value: V) -> bool,
        uses |f| uses_to_set(f, [(key, value)], Condition::Absent),
        notifies &"set",
        sends |r| r.on("SETNX", &key).arg(value).ask(),
        runs |a| set(a, key.as_ref(), &value.to_bytes(), SetOptions::new().nx());

    /// `SET` with options: sets `key` if the condition holds, and returns whether it held.
    #[doc(alias = "SET")]
    SetOpts: fn set_opts<'a, K: Key, V: ToValue>(key: K, value: V, options: SetOptions<'a>) -> bool,
        uses |f| uses_to_set(f, [(key, value)], options.condition),
        notifies &"set",
        sends |r| r.on("SET", &key).arg(value).set_options(options).ask(),
        runs |a| set(a, key.as_ref(), &value.to_bytes(), options);

    /// `SET` with options and `GET`, or `GETSET`: sets `key` if the condition holds. Returns the
    /// old string, whether or not the condition held.
    #[doc(alias("SET", "GETSET"))]
    GetSet: fn getset<'a, K: Key, V: ToValue>(key: K, value: V, options: SetOptions<'a>) -> Option<Value>,
        uses |f| f.guarded(options.condition.must_exist(), |f| f.grows(key, Kind::String, value.to_bytes().len())),
        notifies &"set",
        sends |r| r.on("SET", &key).arg(value).set_options(options).arg("GET").ask(),
        runs |a| getset(a, key.as_ref(), &value.to_bytes(), options);

    /// `GETEX`: returns the string at `key`, and changes its time to live.
    #[doc(alias = "GETEX")]
    GetEx: fn getex<K: Key, T: Into<NewTtl>>(key: K, ttl: T) -> Option<Value>,
        uses |f| f.edits(key, Kind::String),
        notifies &"expire",
        sends |r| r.on("GETEX", &key).ttl(ttl.into(), PERSIST).ask(),
        runs |a| getex(a, key.as_ref(), ttl.into());

    /// `GETDEL`: removes the string at `key`, and returns it.
    #[doc(alias = "GETDEL")]
    GetDel: fn getdel<K: Key>(key: K) -> Option<Value>,
        uses |f| { f.edits(key, Kind::String); f.add(key, Effect::Removes, 0) },
        notifies &"del",
        sends |r| r.on("GETDEL", &key).ask(),
        runs |a| getex(a, key.as_ref(), Expiry::AtMs(0).into());

    /// `DELEX`: removes `key` if `condition` holds, and returns whether the key was removed.
    #[doc(alias = "DELEX")]
    DelEx: fn delex<'a, K: Key>(key: K, condition: Condition<'a>) -> bool,
        uses |f| match condition {
            Condition::Always | Condition::Present => f.add(key, Effect::Removes, 0),
            Condition::Absent => f.add(key, Effect::Retimes, 0),
            _ => f.edits(key, Kind::String),
        },
        notifies &"del",
        sends |r| r.delete_if(key.as_ref(), condition).ask(),
        runs |a| a.write(key.as_ref(), |slot| Ok(condition.holds(slot)? && slot.remove()));

    /// `DIGEST`: returns the XXH3 hash of the string at `key`.
    #[doc(alias = "DIGEST")]
    Digest: fn digest<K: Key>(key: K) -> Option<u64>,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("GET", &key).then(|value: Option<Value>| value.as_deref().map(digest)),
        runs |a| with_string(a, key.as_ref(), digest);

    /// `MSET`: sets every key, in one step.
    #[doc(alias = "MSET")]
    MSet: fn mset<'a, K: Key, V: ToValue>(pairs: &'a [(K, V)]) -> (),
        uses |f| uses_to_set(f, pairs.iter().map(|(key, value)| (key, value)), Condition::Always),
        notifies &"set",
        sends |r| r.name("MSET").key_pairs(pairs).or("", 1).ask(),
        runs |a| with_entries(pairs, |pairs| mset(a, pairs, SetOptions::new()).map(drop));

    /// `MSETNX`: sets every key if all are absent, and returns whether they were set.
    #[doc(alias = "MSETNX")]
    MSetNx: fn mset_nx<'a, K: Key, V: ToValue>(pairs: &'a [(K, V)]) -> bool,
        uses |f| uses_to_set(f, pairs.iter().map(|(key, value)| (key, value)), Condition::Absent),
        notifies &"set",
        sends |r| r.name("MSETNX").key_pairs(pairs).or("", 1).ask(),
        runs |a| with_entries(pairs, |pairs| mset(a, pairs, SetOptions::new().nx()));

    /// `MSETEX`: sets every key if the condition holds for all, and returns whether they were set.
    #[doc(alias = "MSETEX")]
    MSetEx: fn msetex<'a, K: Key, V: ToValue>(pairs: &'a [(K, V)], options: SetOptions<'a>) -> bool,
        uses |f| uses_to_set(f, pairs.iter().map(|(key, value)| (key, value)), options.condition),
        notifies &"set",
        sends |r| r.name("MSETEX").arg(pairs.len()).key_pairs(pairs).set_options(options).or("", 1).ask(),
        runs |a| with_entries(pairs, |pairs| mset(a, pairs, options));

    /// `APPEND`: extends the string at `key`, and returns its new length.
    #[doc(alias = "APPEND")]
    Append: fn append<K: Key, V: ToValue>(key: K, value: V) -> usize,
        uses |f| f.grows(key, Kind::String, value.to_bytes().len()),
        notifies &"append",
        sends |r| r.on("APPEND", &key).arg(value).ask(),
        runs |a| write_at(a, key.as_ref(), None, &value.to_bytes());

    /// `SETRANGE`: overwrites bytes from `offset`, padding with zeros, and returns the new length.
    #[doc(alias = "SETRANGE")]
    SetRange: fn setrange<K: Key, V: ToValue>(key: K, offset: usize, value: V) -> usize,
        uses |f| f.grows(key, Kind::String, offset.saturating_add(value.to_bytes().len())),
        notifies &"setrange",
        sends |r| r.on("SETRANGE", &key).count(offset).arg(value).ask(),
        runs |a| write_at(a, key.as_ref(), Some(offset), &value.to_bytes());

    /// `GETRANGE`: returns a range of bytes from the string at `key`.
    #[doc(alias("GETRANGE", "SUBSTR"))]
    GetRange: fn getrange<K: Key, R: Into<Span>>(key: K, range: R) -> Value,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("GETRANGE", &key).span(range).ask(),
        runs |a| getrange(a, key.as_ref(), range.into());

    /// `STRLEN`: returns the length of the string at `key`, or zero if the key is absent.
    #[doc(alias = "STRLEN")]
    StrLen: fn strlen<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("STRLEN", &key).ask(),
        runs |a| Ok(with_string(a, key.as_ref(), <[u8]>::len)?.unwrap_or(0));
}

fn uses_to_set<'f, K: Key + 'f, V: ToValue + 'f>(
    f: &mut Footprint<'f>,
    pairs: impl IntoIterator<Item = (&'f K, &'f V)>,
    when: Condition,
) {
    let effect = if when.compares() { Effect::Grows } else { Effect::Replaces }(Kind::String);
    f.guarded(when.must_exist(), |f| {
        pairs.into_iter().for_each(|(key, value)| f.add(key, effect, value.to_bytes().len()))
    });
}

fn digest(bytes: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(bytes)
}

#[inline(always)]
fn get(access: &Access<'_>, key: &[u8]) -> Result<Option<Value>> {
    let is_one_of_many = access.is_commit_deferred();
    access.read_often(
        key,
        #[inline(always)]
        move |entry| match entry {
            Some(entry) if is_one_of_many => entry.value_among_many().map(Some),
            Some(entry) => entry.value().map(Some),
            None => Ok(None),
        },
    )
}

/// As [`get_with`], for the commands that are not worth its extra code.
#[inline]
pub(crate) fn with_string<T>(
    access: &Access<'_>,
    key: &[u8],
    read: impl FnOnce(&[u8]) -> T,
) -> Result<Option<T>> {
    access.read(key, |entry| Ok(entry.map(Entry::string).transpose()?.map(read)))
}

#[inline(always)]
fn get_with<T>(
    access: &Access<'_>,
    key: &[u8],
    read: impl FnOnce(&[u8]) -> T,
) -> Result<Option<T>> {
    access.read_often(
        key,
        #[inline(always)]
        |entry| Ok(entry.map(Entry::string).transpose()?.map(read)),
    )
}

#[inline]
fn mget(access: &Access<'_>, keys: &[impl Key]) -> Result<Vec<Option<Value>>> {
    // The vector is filled in place, since `push` would copy each value through the stack.
    let mut values: Vec<_> = keys.iter().map(|_| None).collect();
    access.read_many(keys, |reader| {
        let mut slots = values.iter_mut();
        reader.try_for_each(
            #[inline(always)]
            |entry| {
                if let (Some(slot), Some(entry)) = (slots.next(), entry)
                    && let Ok(value) = entry.value_among_many()
                {
                    std::mem::forget(slot.replace(value));
                }
                Ok(())
            },
        )
    })?;
    Ok(values)
}

#[inline]
fn mget_with(
    access: &Access<'_>,
    keys: &[impl Key],
    mut read: impl FnMut(Option<&[u8]>),
) -> Result<()> {
    access.read_many(keys, |reader| {
        reader.try_for_each(
            #[inline(always)]
            |entry| {
                read(entry.and_then(|entry| entry.string().ok()));
                Ok(())
            },
        )
    })
}

/// A `SET` with no options. It is the commonest write, so it has its own function with no options
/// to check.
fn set_plain(access: &mut Access<'_>, key: &[u8], value: &[u8]) -> Result<()> {
    access.write_often(
        key,
        #[inline(always)]
        move |slot| slot.put_string_often(value, None),
    )
}

fn set(access: &mut Access<'_>, key: &[u8], value: &[u8], options: SetOptions<'_>) -> Result<bool> {
    access.write_often(
        key,
        #[inline(always)]
        move |slot| set_if_often(slot, value, options),
    )
}

#[inline(never)]
pub(crate) fn set_if(slot: &mut Slot<'_>, value: &[u8], options: SetOptions<'_>) -> Result<bool> {
    set_if_often(slot, value, options)
}

#[inline(always)]
fn set_if_often(slot: &mut Slot<'_>, value: &[u8], options: SetOptions<'_>) -> Result<bool> {
    let fate = options.ttl.fate(slot)?;
    let holds = options.condition.holds(slot)?;
    match fate {
        _ if !holds => {}
        Fate::Lives(deadline) => {
            slot.put_string_often(value, deadline)?;
            if matches!(options.ttl, NewTtl::Set(_)) {
                slot.add_event("expire");
            }
        }
        Fate::Expired => _ = slot.remove(),
    }
    Ok(holds)
}

fn getset(
    access: &mut Access<'_>,
    key: &[u8],
    value: &[u8],
    options: SetOptions,
) -> Result<Option<Value>> {
    access.write(key, |slot| {
        let old = slot.entry().map(Entry::value).transpose()?;
        if set_if(slot, value, options)? && old.is_some() {
            slot.hand_over();
        }
        Ok(old)
    })
}

fn getex(access: &mut Access<'_>, key: &[u8], ttl: NewTtl) -> Result<Option<Value>> {
    access.write(key, |slot| {
        slot.count_as_read();
        let Some(value) = slot.entry().map(Entry::value).transpose()? else {
            // Deleting an absent key still invalidates a cache's load of that key that is in
            // progress.
            if matches!(ttl.fate(slot), Ok(Fate::Expired)) {
                slot.remove();
            }
            return Ok(None);
        };
        match ttl.fate(slot)? {
            Fate::Lives(deadline) if deadline == slot.deadline() => {}
            Fate::Lives(deadline) => slot.set_deadline(deadline)?,
            Fate::Expired => {
                slot.remove();
                slot.hand_over();
            }
        }
        Ok(Some(value))
    })
}

fn mset(access: &mut Access<'_>, pairs: &[Pair<'_>], options: SetOptions) -> Result<bool> {
    access.lock(pairs.iter().map(|(key, _)| key), |access| {
        access.prefetch(pairs.iter().map(|(key, _)| Target { key, member: None }));
        let mut need = Room::default();
        let is_limited = access.is_limited()?;
        let must_look = is_limited || options.condition != Condition::Always;
        for &(key, value) in pairs {
            let len = value.len();
            shardis_keyspace::check_len(key.len().max(len))?;
            let mut look = |slot: &mut Slot<'_>| {
                if let Fate::Lives(deadline) = options.ttl.fate(slot)? {
                    need += slot.room_for_string(len, deadline);
                }
                options.condition.holds(slot)
            };
            if must_look && !access.write(key, &mut look)? {
                return Ok(false);
            }
        }
        access.admit(need)?;
        let options = SetOptions { condition: Condition::Always, ..options };
        for (key, value) in pairs {
            set(access, key, value, options)?;
        }
        Ok(true)
    })
}

/// Writes at `offset`, or else at the end.
fn write_at(
    access: &mut Access<'_>,
    key: &[u8],
    offset: Option<usize>,
    bytes: &[u8],
) -> Result<usize> {
    access.write(key, |slot| {
        let len = slot.string()?.map_or(0, <[u8]>::len);
        if offset.is_some() && bytes.is_empty() {
            return Ok(len);
        }
        let start = offset.unwrap_or(len);
        let end = start.checked_add(bytes.len()).ok_or(Error::IndexOutOfRange)?;
        slot.edit_string(end, |string, log| {
            string[start..end].copy_from_slice(bytes);
            log.range(string, start..end);
            string.len()
        })
    })
}

fn getrange(access: &Access<'_>, key: &[u8], span: Span) -> Result<Value> {
    let cut = |bytes: &[u8]| Value::new(&bytes[span.of_string(bytes.len())]);
    let value =
        with_string(access, key, |bytes| (!span.is_reversed_from_end()).then(|| cut(bytes)))?;
    Ok(value.flatten().unwrap_or_default())
}
