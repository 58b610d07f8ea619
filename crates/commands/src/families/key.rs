//! Commands on keys of any kind, and on whole databases.

use shardis_keyspace::{
    Access, Data, Entry, Error, Kind, Origin, Pattern, Result, Room, Value, check_len,
};

use crate::arguments::with_keys;
use crate::{Effect, ExpireIf, ExpireTime, Expiry, Key, Ttl};

commands! {
    /// Commands on keys of any kind, and on whole databases.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.set("draft", "text")?;
    /// store.rename("draft", "post")?;
    /// store.expire("post", std::time::Duration::from_secs(60))?;
    /// assert_eq!(store.key_type("post")?, Some(shardis::Kind::String));
    /// assert!(store.del("post")?);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `NoSuchKey` if a key to be renamed does not exist, `SameKey` if a key
    /// is copied or moved onto itself, `InvalidExpiry` if a time is out of range, and
    /// `NoSuchDatabase` if a database does not exist.
    pub trait KeyCommands {}

    /// `DEL`: removes `key`, and returns whether it existed.
    #[doc(alias = "DEL")]
    Del: fn del<K: Key>(key: K) -> bool,
        uses |f| f.add(key, Effect::Removes, 0),
        notifies &"del",
        sends |r| r.on("DEL", &key).ask(),
        runs |a| del(a, key.as_ref());

    /// `DEL`: removes several keys in one step, and returns how many existed.
    #[doc(alias = "DEL")]
    DelMany: fn del_many<'a, K: Key>(keys: &'a [K]) -> usize,
        uses |f| f.add_each(keys, Effect::Removes),
        notifies &"del",
        sends |r| r.name("DEL").keys(keys).or("", 0).ask(),
        runs |a| with_keys(keys, |keys| del_many(a, keys, false));

    /// `UNLINK`: works like `del`, but a big value is freed in the background, after the call
    /// returns.
    #[doc(alias = "UNLINK")]
    Unlink: fn unlink<K: Key>(key: K) -> bool,
        uses |f| f.add(key, Effect::Removes, 0),
        notifies &"del",
        sends |r| r.on("UNLINK", &key).ask(),
        runs |a| Ok(del_many(a, &[key.as_ref()], true)? > 0);

    /// `UNLINK`: works like `del_many`, but big values are freed in the background, after the call
    /// returns.
    #[doc(alias = "UNLINK")]
    UnlinkMany: fn unlink_many<'a, K: Key>(keys: &'a [K]) -> usize,
        uses |f| f.add_each(keys, Effect::Removes),
        notifies &"del",
        sends |r| r.name("UNLINK").keys(keys).or("", 0).ask(),
        runs |a| with_keys(keys, |keys| del_many(a, keys, true));

    /// `EXISTS`: returns whether `key` exists.
    #[doc(alias = "EXISTS")]
    Exists: fn exists<K: Key>(key: K) -> bool,
        uses |f| f.reads(key, None),
        sends |r| r.on("EXISTS", &key).ask(),
        runs |a| exists(a, key.as_ref());

    /// `EXISTS` or `TOUCH`: returns how many of `keys` exist. For eviction, this counts as a use of
    /// each key.
    #[doc(alias("EXISTS", "TOUCH"))]
    ExistsMany: fn exists_many<'a, K: Key>(keys: &'a [K]) -> usize,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("TOUCH").keys(keys).or("", 0).ask(),
        runs |a| exists_many(a, keys);

    /// `TYPE`: returns the kind of value that `key` holds.
    #[doc(alias = "TYPE")]
    KeyType: fn key_type<K: Key>(key: K) -> Option<Kind>,
        uses |f| f.reads(key, None),
        sends |r| r.on("TYPE", &key).try_then(|kind| kind),
        runs |a| a.peek(key.as_ref(), |entry| Ok(entry.map(Entry::kind)));

    /// `OBJECT ENCODING`: returns Redis's name for the value's encoding, such as `listpack`.
    #[doc(alias = "OBJECT ENCODING")]
    ObjectEncoding: fn object_encoding<K: Key>(key: K) -> Option<&'static str>,
        uses |f| f.reads(key, None),
        sends |r| r.name("OBJECT").arg("ENCODING").key(&key)
            .try_then(|name: Option<Value>| name.map(encoding_named).transpose()),
        runs |a| {
            let thresholds = a.thresholds()?;
            a.peek(key.as_ref(), |entry| Ok(entry.map(|entry| entry.encoding(&thresholds))))
        };

    /// `MEMORY USAGE`: returns the bytes that the key, its value and its share of the index take.
    #[doc(alias = "MEMORY USAGE")]
    MemoryUsage: fn memory_usage<K: Key>(key: K) -> Option<usize>,
        uses |f| f.reads(key, None),
        sends |r| r.name("MEMORY").arg("USAGE").key(&key).ask(),
        runs |a| a.peek(key.as_ref(), |entry| Ok(entry.map(Entry::memory_usage)));

    /// `RENAME`: moves a value and its time to live to `to`, replacing what is there.
    #[doc(alias = "RENAME")]
    Rename: fn rename<K: Key, L: Key>(from: K, to: L) -> (),
        uses |f| { f.add(to, Effect::Takes(from.as_ref()), 0); f.add(from, Effect::Retimes, 0) },
        sends |r| r.on("RENAME", &from).key(&to).ask(),
        runs |a| rename(a, from.as_ref(), to.as_ref(), true).map(drop);

    /// `RENAMENX`: works like `rename`, but only if `to` is absent. Returns whether the key was
    /// renamed.
    #[doc(alias = "RENAMENX")]
    RenameNx: fn rename_nx<K: Key, L: Key>(from: K, to: L) -> bool,
        uses |f| {
            f.guarded(Some(false), |f| f.add(to, Effect::Takes(from.as_ref()), 0));
            f.add(from, Effect::Retimes, 0)
        },
        sends |r| r.on("RENAMENX", &from).key(&to).ask(),
        runs |a| rename(a, from.as_ref(), to.as_ref(), false);

    /// `COPY`: copies a value and its time to live, unless `from` is absent, or `to` exists and
    /// `replace` is false. Returns whether the value was copied. A big value shares its memory with
    /// the copy until either is changed.
    #[doc(alias = "COPY")]
    CopyKey: fn copy<K: Key, L: Key>(from: K, to: L, replace: bool) -> bool,
        uses |f| {
            f.reads(from, None);
            f.guarded((!replace).then_some(false), |f| f.add(to, Effect::Copies(from.as_ref()), 0))
        },
        notifies &"copy_to",
        sends |r| r.on("COPY", &from).key(&to).flag(replace, "REPLACE").ask(),
        runs |a| copy(a, from.as_ref(), (a.db(), to.as_ref()), replace);

    /// `COPY` with `DB`: works like `copy`, but copies into database `db`.
    #[doc(alias = "COPY")]
    CopyToDb: fn copy_to_db<K: Key, L: Key>(from: K, db: usize, to: L, replace: bool) -> bool,
        uses |f| { f.reads(from, None); f.add(to, Effect::Retimes, 0) },
        notifies &"copy_to",
        sends |r| r.on("COPY", &from).key(&to).arg("DB").arg(db).flag(replace, "REPLACE").ask(),
        runs |a| copy(a, from.as_ref(), (db, to.as_ref()), replace);

    /// `MOVE`: moves `key` to another database, unless it exists there. Returns whether the key was
    /// moved.
    #[doc(alias = "MOVE")]
    MoveKey: fn move_key<K: Key>(key: K, db: usize) -> bool,
        uses |f| f.add(key, Effect::Retimes, 0),
        sends |r| r.on("MOVE", &key).arg(db).ask(),
        runs |a| move_key(a, key.as_ref(), db);

    /// `EXPIRE` or `EXPIREAT`: makes `key` expire after a `Duration` or at a `SystemTime`. Returns
    /// whether the key exists. A zero duration, or a time that has passed, deletes the key.
    #[doc(alias("EXPIRE", "EXPIREAT", "PEXPIRE", "PEXPIREAT"))]
    Expire: fn expire<K: Key, E: Into<Expiry>>(key: K, expiry: E) -> bool,
        uses |f| f.add(key, Effect::Retimes, 0),
        notifies &"expire",
        sends |r| { let at = expiry.into(); r.on(at.choose("PEXPIRE", "PEXPIREAT"), &key).time(at).ask() },
        runs |a| expire(a, key.as_ref(), expiry.into(), ExpireIf::Always);

    /// `EXPIRE` with `NX`, `XX`, `GT` or `LT`: works like `expire` if `condition` holds. Returns
    /// whether the key exists and the condition held.
    #[doc(alias = "EXPIRE")]
    ExpireWhen: fn expire_if<K: Key, E: Into<Expiry>>(key: K, expiry: E, condition: ExpireIf) -> bool,
        uses |f| f.add(key, Effect::Retimes, 0),
        notifies &"expire",
        sends |r| {
            let at = expiry.into();
            r.on(at.choose("PEXPIRE", "PEXPIREAT"), &key).time(at).expire_if(condition).ask()
        },
        runs |a| expire(a, key.as_ref(), expiry.into(), condition);

    /// `PERSIST`: removes the time to live of `key`, and returns whether it had one.
    #[doc(alias = "PERSIST")]
    Persist: fn persist<K: Key>(key: K) -> bool,
        uses |f| f.add(key, Effect::Retimes, 0),
        notifies &"expire",
        sends |r| r.on("PERSIST", &key).ask(),
        runs |a| a.write(key.as_ref(), |slot| match slot.deadline() {
            Some(_) => slot.set_deadline(None).map(|()| true),
            None => Ok(false),
        });

    /// `PTTL`: returns how long `key` has left.
    #[doc(alias("TTL", "PTTL"))]
    GetTtl: fn ttl<K: Key>(key: K) -> Ttl,
        uses |f| f.reads(key, None),
        sends |r| r.on("PTTL", &key).ask(),
        runs |a| a.peek(key.as_ref(), |entry| Ok(Ttl::new(entry.map(Entry::deadline), || a.now_ms())));

    /// `PEXPIRETIME`: returns when `key` expires.
    #[doc(alias("EXPIRETIME", "PEXPIRETIME"))]
    GetExpireTime: fn expire_time<K: Key>(key: K) -> ExpireTime,
        uses |f| f.reads(key, None),
        sends |r| r.on("PEXPIRETIME", &key).ask(),
        runs |a| a.peek(key.as_ref(), |entry| Ok(ExpireTime::new(entry.map(Entry::deadline))));

    /// `KEYS`: returns every key that matches a glob pattern. It blocks writers until it has
    /// finished, whereas `scan` lets them run between pages.
    #[doc(alias = "KEYS")]
    Keys: fn keys<K: Key>(pattern: K) -> Vec<Value>,
        uses |f| f.unbounded(),
        sends |r| r.whole("KEYS", Spread::Every, false).key(&pattern).ask(),
        runs |a| keys(a, Pattern(pattern.as_ref()));

    /// `RANDOMKEY`: returns a key chosen uniformly at random.
    #[doc(alias = "RANDOMKEY")]
    RandomKey: fn randomkey() -> Option<Value>,
        uses |f| f.unbounded(),
        sends |r| r.whole("RANDOMKEY", Spread::First, false).ask(),
        runs |a| a.random_key();

    /// `DBSIZE`: returns how many keys there are, including any that have expired but are not yet
    /// reclaimed.
    #[doc(alias = "DBSIZE")]
    DbSize: fn dbsize() -> usize,
        uses |f| f.unbounded(),
        sends |r| r.whole("DBSIZE", Spread::Every, false).ask(),
        runs |a| Ok(a.db_stats()?.keys);

    /// `FLUSHDB`: removes every key of this database.
    #[doc(alias = "FLUSHDB")]
    FlushDb: fn flushdb() -> (),
        uses |f| f.unbounded(),
        sends |r| r.whole("FLUSHDB", Spread::Every, true).ask(),
        runs |a| a.flush_db();

    /// `FLUSHALL`: removes every key of every database.
    #[doc(alias = "FLUSHALL")]
    FlushAll: fn flushall() -> (),
        uses |f| f.unbounded(),
        sends |r| r.whole("FLUSHALL", Spread::Every, true).ask(),
        runs |a| a.flush_all();

    /// `SWAPDB`: exchanges the contents of two databases.
    #[doc(alias = "SWAPDB")]
    SwapDb: fn swapdb(first: usize, second: usize) -> (),
        uses |f| f.unbounded(),
        sends |r| r.whole("SWAPDB", Spread::Any, true).arg(first).arg(second).ask(),
        runs |a| a.swap_dbs(first, second);
}

fn del(access: &mut Access<'_>, key: &[u8]) -> Result<bool> {
    access.write_often(key, |slot| Ok(slot.remove()))
}

fn del_many(access: &mut Access<'_>, keys: &[&[u8]], in_background: bool) -> Result<usize> {
    access.free_in_background(in_background);
    let removed = match keys {
        [key] => del(access, key).map(usize::from),
        _ => access.lock(keys, |a| keys.iter().map(|key| del(a, key).map(usize::from)).sum()),
    };
    access.free_in_background(false);
    removed
}

pub(crate) fn exists(access: &Access<'_>, key: &[u8]) -> Result<bool> {
    access.peek(key, |entry| Ok(entry.is_some()))
}

fn exists_many(access: &Access<'_>, keys: &[impl Key]) -> Result<usize> {
    if let [key] = keys {
        return access.read(key.as_ref(), |entry| Ok(entry.is_some().into()));
    }
    let mut found = 0;
    access.read_many(keys, |reader| {
        reader.try_for_each(|entry| {
            found += usize::from(entry.is_some());
            Ok(())
        })
    })?;
    Ok(found)
}

/// Replaces a key's value. The caller must hold the key's shard lock, so that the write, which
/// consumes `data`, is not retried.
pub(crate) fn put(
    access: &mut Access<'_>,
    key: &[u8],
    data: Data,
    deadline: Option<u64>,
) -> Result<()> {
    let mut data = Some(data);
    access.write(key, |slot| slot.put(data.take().expect("the shard is held"), deadline))
}

/// The caller must hold the shard locks of both the source and the destination.
fn transfer(access: &mut Access<'_>, from: &[u8], (db, to): (usize, &[u8])) -> Result<()> {
    check_len(to.len())?;
    let need = match db == access.db() {
        true => Room::to_rename(from, to),
        // The other database may need a table of its own.
        false => {
            Room::bytes(access.in_db(db, |it| it.write(to, |slot| Ok(slot.room_for_key())))?.bytes)
        }
    };
    access.admit(need)?;
    let is_rename = db == access.db();
    access.name_event(if is_rename { &"rename_from" } else { &"move_from" });
    let (deadline, data) = access.write(from, |slot| Ok((slot.deadline(), slot.take())))?;
    let data = data.ok_or(Error::NoSuchKey)?;
    access.name_event(if is_rename { &"rename_to" } else { &"move_to" });
    let origin = Origin { db: access.db(), key: from, is_kept: false };
    put_from(access, origin, (db, to), (data, deadline))
}

/// The caller must hold the shard locks of both the source and the destination.
fn put_from(
    access: &mut Access<'_>,
    origin: Origin<'_>,
    (db, to): (usize, &[u8]),
    (data, deadline): (Data, Option<u64>),
) -> Result<()> {
    let mut data = Some(data);
    access.in_db(db, |access| {
        access.write(to, |slot| slot.put_from(origin, data.take().expect("it is held"), deadline))
    })
}

fn rename(access: &mut Access<'_>, from: &[u8], to: &[u8], replace: bool) -> Result<bool> {
    access.lock([from, to], |access| {
        if from == to || !replace && exists(access, to)? {
            return if exists(access, from)? { Ok(false) } else { Err(Error::NoSuchKey) };
        }
        // A missing key must not be reported as a lack of room for a longer name.
        if to.len() > from.len() && !exists(access, from)? {
            return Err(Error::NoSuchKey);
        }
        transfer(access, from, (access.db(), to)).map(|()| true)
    })
}

fn move_key(access: &mut Access<'_>, key: &[u8], db: usize) -> Result<bool> {
    if db == access.db() {
        return Err(Error::SameKey);
    }
    access.lock([key], |access| {
        if access.in_db(db, |access| exists(access, key))? || !exists(access, key)? {
            return Ok(false);
        }
        transfer(access, key, (db, key)).map(|()| true)
    })
}

fn copy(
    access: &mut Access<'_>,
    from: &[u8],
    (db, to): (usize, &[u8]),
    replace: bool,
) -> Result<bool> {
    if (db, to) == (access.db(), from) {
        return Err(Error::SameKey);
    }
    access.lock([from, to], |access| {
        if access.in_db(db, |access| exists(access, to))? && !replace {
            return Ok(false);
        }
        let found = access.read(from, |entry| Ok(entry.map(|it| (it.to_data(), it.deadline()))))?;
        let Some(found) = found else { return Ok(false) };
        let origin = Origin { db: access.db(), key: from, is_kept: true };
        put_from(access, origin, (db, to), found).map(|()| true)
    })
}

fn expire(
    access: &mut Access<'_>,
    key: &[u8],
    expiry: Expiry,
    condition: ExpireIf,
) -> Result<bool> {
    access.write(key, |slot| {
        let deadline = expiry.deadline(slot.now_ms())?;
        if !slot.exists() || !condition.allows(slot.deadline(), deadline) {
            Ok(false)
        } else if deadline <= slot.now_ms() {
            Ok(slot.remove())
        } else {
            slot.set_deadline(Some(deadline)).map(|()| true)
        }
    })
}

fn keys(access: &Access<'_>, pattern: Pattern<'_>) -> Result<Vec<Value>> {
    let mut keys = Vec::new();
    access.for_each(|entry| {
        if pattern.matches(entry.key())? {
            keys.push(entry.key().into());
        }
        Ok(())
    })?;
    Ok(keys)
}
