//! `DUMP` and `RESTORE`.

use shardis_hash::Hash;
use shardis_keyspace::{Access, Collection, Data, Error, Result};

use crate::families::key::exists;
use crate::{Effect, Expiry, Key};

commands! {
    /// Commands that serialize a value in Redis's format, and restore it.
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
    /// `restore` returns `KeyExists` if the key exists and may not be replaced, `BadPayload` if the
    /// version or the checksum is wrong, and `Unrestorable` if the contents are damaged or of a
    /// type that shardis lacks.
    pub trait DumpCommands {}

    /// `DUMP`: returns the value at `key` in Redis's format, without its time to live.
    #[doc(alias = "DUMP")]
    Dump: fn dump<K: Key>(key: K) -> Option<Vec<u8>>,
        uses |f| f.reads(key, None),
        sends |r| r.on("DUMP", &key).then(|payload: Option<shardis_keyspace::Value>| payload.map(Into::into)),
        runs |a| a.peek(key.as_ref(), |entry| Ok(entry.map(|entry| shardis_rdb::dump(entry.data()))));

    /// `RESTORE`: stores a value from a `DUMP` by shardis, Redis or Valkey. Unless `replace` is
    /// true, `key` must be absent. If `expiry` has passed, nothing is stored.
    #[doc(alias = "RESTORE")]
    Restore: fn restore<'a, K: Key>(key: K, payload: &'a [u8], expiry: Option<Expiry>, replace: bool) -> (),
        uses |f| {
            let effect = shardis_rdb::kind_of(payload).map_or(Effect::Retimes, Effect::Replaces);
            f.guarded((!replace).then_some(false), |f| f.add(key, effect, payload.len()))
        },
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
    // The key is checked before decoding, as in Redis. Decoding holds no lock, so the write checks
    // again.
    if !replace && exists(access, key)? {
        return Err(Error::KeyExists);
    }
    let mut data = shardis_rdb::restore(payload, &access.thresholds()?)?;
    let now = access.now_ms();
    let deadline = expiry.map(|expiry| expiry.deadline(now)).transpose()?;
    if let Some(hash) = Hash::in_data(&mut data) {
        hash.remove_expired(now);
    }
    access.write(key, |slot| match deadline {
        _ if !replace && slot.exists() => Err(Error::KeyExists),
        Some(deadline) if deadline <= now => {
            slot.remove();
            Ok(())
        }
        _ => slot.put(Data::clone(&data), deadline),
    })
}
