//! A value as bytes that Redis understands too.

use shardis_hash::Hash;
use shardis_keyspace::{Access, Collection, Data, Error, Result};

use crate::families::key::exists;
use crate::{Effect, Expiry, Key};

commands! {
    /// A value as bytes that Redis understands too.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.sadd("tags", "rust")?;
    /// let payload = store.dump("tags")?.unwrap();
    /// store.restore("copy", &payload, None, false)?;
    /// assert!(store.sismember("copy", "rust")?);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// `KeyExists` for a key that may not be replaced, `BadPayload` for a wrong version or checksum, and `Unrestorable` for contents
    /// that are damaged or of a type that shardis lacks.
    pub trait DumpCommands {}

    /// `DUMP`: the value at `key` in Redis's format, without its time to live.
    #[doc(alias = "DUMP")]
    Dump: fn dump<K: Key>(key: K) -> Option<Vec<u8>>,
        uses |f| f.reads(key, None),
        sends |r| r.on("DUMP", &key).then(|payload: Option<shardis_keyspace::Value>| payload.map(Into::into)),
        runs |a| a.peek(key.as_ref(), |entry| Ok(entry.map(|entry| shardis_rdb::dump(entry.data()))));

    /// `RESTORE`: stores a value that `DUMP` gave, here or in Redis or Valkey. Unless `replace`,
    /// `key` must be absent. An expiry that has passed stores nothing.
    #[doc(alias = "RESTORE")]
    Restore: fn restore<'a, K: Key>(key: K, payload: &'a [u8], expiry: Option<Expiry>, replace: bool) -> (),
        uses |f| f.add(key, shardis_rdb::kind_of(payload).map_or(Effect::Retimes, Effect::Replaces), payload.len()),
        notifies &"restore",
        sends |r| {
            let at = expiry.map(|it| if it == Expiry::InMs(0) { Expiry::AtMs(0) } else { it });
            r.on("RESTORE", &key).time(at.unwrap_or(Expiry::InMs(0))).arg(payload);
            r.flag(replace, "REPLACE").flag(matches!(at, Some(Expiry::AtMs(_))), "ABSTTL").ask()
        },
        runs |a| restore(a, key.as_ref(), payload, (expiry, replace));
}

fn restore(
    access: &mut Access<'_>,
    key: &[u8],
    payload: &[u8],
    (expiry, replace): (Option<Expiry>, bool),
) -> Result<()> {
    // Checked first as Redis does, and again under the lock, which decoding does not hold.
    if !replace && exists(access, key)? {
        return Err(Error::KeyExists);
    }
    let mut data = shardis_rdb::restore(payload, &access.thresholds()?)?;
    let now = access.now_ms();
    let deadline = expiry.map(|expiry| expiry.deadline(now)).transpose()?;
    Hash::in_data(&mut data).map(|hash| hash.remove_expired(now));
    access.write(key, |slot| match deadline {
        _ if !replace && slot.exists() => Err(Error::KeyExists),
        Some(deadline) if deadline <= now => Ok(_ = slot.remove()),
        _ => slot.put(Data::clone(&data), deadline),
    })
}
