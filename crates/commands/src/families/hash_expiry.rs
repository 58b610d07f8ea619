//! The times to live of a hash's fields.

use std::ops::Deref;

use shardis_hash::{Deadline, Hash, HashRef, MAX_DEADLINE_MS};
use shardis_keyspace::{Access, Arg, Error, Kind, Log, Result, Slot, Value};

use crate::arguments::{Pair, with_bytes, with_fields};
use crate::families::hash::{longest, pairs_growth, prepare_for, view};
use crate::{ExpireIf, ExpireTime, Expiry, Key, NewTtl, ToValue, Ttl};

/// The approximate size of a field's deadline, including its entry in the hash's index of
/// deadlines.
const DEADLINE_BYTES: usize = 20;

/// What `HEXPIRE` or `HPERSIST` did to a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldExpiry {
    /// The field does not exist.
    Missing,
    /// The condition did not hold, or there was no time to live to remove.
    Unchanged,
    /// The field's time to live was set or removed.
    Changed,
    /// The field was deleted, because the deadline had already passed.
    Deleted,
}

/// Which fields must exist for `HSETEX` to go ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum FieldsIf {
    /// The write always goes ahead.
    #[default]
    Always,
    /// `FNX`: none of the fields may exist.
    NoneExist,
    /// `FXX`: all of the fields must exist.
    AllExist,
}

commands! {
    /// Commands on the times to live of a hash's fields. A zero duration, or a time that has
    /// passed, deletes a field.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// use shardis::key::ExpireIf;
    /// use shardis::Ttl;
    ///
    /// store.hset("devices", "phone", "token")?;
    /// store.hexpire("devices", std::time::Duration::from_secs(60), ExpireIf::Always, &["phone"])?;
    /// assert!(matches!(store.httl("devices", &["phone"])?[0], Ttl::In(_)));
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a hash, and `InvalidExpiry` if a time is
    /// out of range.
    pub trait HashExpiryCommands {}

    /// `HEXPIRE` or `HEXPIREAT`: makes fields expire after a `Duration` or at a `SystemTime`.
    /// Returns what happened to each field.
    #[doc(alias("HEXPIRE", "HEXPIREAT", "HPEXPIRE", "HPEXPIREAT"))]
    HExpire: fn hexpire<'a, K: Key, E: Into<Expiry>, F: ToValue>(
        key: K, expiry: E, condition: ExpireIf, fields: &'a [F]
    ) -> Vec<FieldExpiry>,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"",
        sends |r| {
            let at = expiry.into();
            r.on(at.choose("HPEXPIRE", "HPEXPIREAT"), &key).time(at).expire_if(condition).fields(fields).ask()
        },
        runs |a| with_bytes(fields, |fields| {
            retime(a, key.as_ref(), (expiry.into().into(), condition), fields, |_, outcome, _| outcome)
        });

    /// `HPERSIST`: removes the times to live of fields.
    #[doc(alias = "HPERSIST")]
    HPersist: fn hpersist<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> Vec<FieldExpiry>,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"",
        sends |r| r.on("HPERSIST", &key).fields(fields).ask(),
        runs |a| with_bytes(fields, |fields| {
            retime(a, key.as_ref(), (NewTtl::Clear, ExpireIf::Always), fields, |_, outcome, _| outcome)
        });

    /// `HPTTL`: returns how long each field has left.
    #[doc(alias("HTTL", "HPTTL"))]
    HTtl: fn httl<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> Vec<Ttl>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HPTTL", &key).fields(fields).ask(),
        runs |a| view(a, key, |hash| deadlines(hash, fields).map(|it| Ttl::new(it, || a.now_ms())).collect());

    /// `HPEXPIRETIME`: returns when each field expires.
    #[doc(alias("HEXPIRETIME", "HPEXPIRETIME"))]
    HExpireTime: fn hexpire_time<'a, K: Key, F: ToValue>(key: K, fields: &'a [F]) -> Vec<ExpireTime>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HPEXPIRETIME", &key).fields(fields).ask(),
        runs |a| view(a, key, |hash| deadlines(hash, fields).map(ExpireTime::new).collect());

    /// `HGETEX`: returns the value of each field, and changes its time to live.
    #[doc(alias = "HGETEX")]
    HGetEx: fn hgetex<'a, K: Key, T: Into<NewTtl>, F: ToValue>(key: K, ttl: T, fields: &'a [F]) -> Vec<Option<Value>>,
        uses |f| f.edits(key, Kind::Hash),
        notifies &"",
        sends |r| r.on("HGETEX", &key).ttl(ttl.into(), PERSIST).fields(fields).ask(),
        runs |a| with_bytes(fields, |fields| hgetex(a, key.as_ref(), ttl.into(), fields));

    /// `HSETEX`: sets fields and their time to live. Returns whether the condition held.
    #[doc(alias = "HSETEX")]
    HSetEx: fn hsetex<'a, K: Key, T: Into<NewTtl>, F: ToValue, V: ToValue>(
        key: K, ttl: T, condition: FieldsIf, pairs: &'a [(F, V)]
    ) -> bool,
        uses |f| f.grows(key, Kind::Hash, pairs_growth(pairs)),
        notifies &"hset",
        sends |r| {
            r.on("HSETEX", &key)
                .flag(condition == FieldsIf::NoneExist, "FNX")
                .flag(condition == FieldsIf::AllExist, "FXX");
            r.ttl(ttl.into(), KEEPTTL).arg("FIELDS").arg(pairs.len()).pairs(pairs).or("HLEN", 1).ask()
        },
        runs |a| with_fields(pairs, |pairs| hsetex(a, key.as_ref(), (ttl.into(), condition), pairs));
}

fn deadlines(
    hash: HashRef<'_>,
    fields: &[impl ToValue],
) -> impl Iterator<Item = Option<Option<u64>>> {
    fields.iter().map(move |field| hash.entry(&field.to_bytes()).map(|entry| entry.deadline))
}

impl Expiry {
    /// Returns whether this is a valid expiry for a hash field. As in Redis, it may be no later
    /// than the year 4199.
    pub fn suits_a_field(self, now_ms: u64) -> bool {
        resolve(self.into(), now_ms).is_ok()
    }
}

fn resolve(ttl: NewTtl, now: u64) -> Result<Deadline> {
    match ttl {
        NewTtl::Clear => Ok(Deadline::Clear),
        NewTtl::Keep => Ok(Deadline::Keep),
        NewTtl::Set(expiry) => match expiry.deadline(now)? {
            deadline @ ..=MAX_DEADLINE_MS => Ok(Deadline::At(deadline)),
            _ => Err(Error::InvalidExpiry),
        },
    }
}

/// The name of Redis's keyspace event for giving fields this deadline.
fn event_for(deadline: Result<Deadline>, now: u64) -> &'static str {
    match deadline {
        Ok(Deadline::At(at)) if at <= now => "hdel",
        Ok(Deadline::At(_)) => "hexpire",
        _ => "hpersist",
    }
}

pub(crate) fn hgetex(
    access: &mut Access<'_>,
    key: &[u8],
    ttl: NewTtl,
    fields: &[&[u8]],
) -> Result<Vec<Option<Value>>> {
    retime(access, key, (ttl, ExpireIf::Always), fields, |value, outcome, log| {
        if outcome == FieldExpiry::Deleted {
            log.hand_over();
        }
        value.map(Value::new)
    })
}

/// How many bytes a hash grows by when `fields` get a deadline. If `creates` is set, absent fields
/// are counted too.
fn deadline_growth(
    slot: &Slot<'_>,
    deadline: Result<Deadline>,
    fields: impl ExactSizeIterator<Item = impl Deref<Target = [u8]>>,
    creates: bool,
) -> usize {
    if !matches!(deadline, Ok(Deadline::At(deadline)) if deadline > slot.now_ms()) {
        return 0;
    }
    slot.growth::<Hash>(fields.len() * DEADLINE_BYTES, |hash| {
        let gains = |field: &[u8]| hash.entry(field).map_or(creates, |it| it.deadline.is_none());
        fields.filter(|field| gains(field)).count() * DEADLINE_BYTES
    })
}

/// Changes each field's deadline. `report` is called first, with the field's value and what is
/// about to happen to the field.
fn retime<T>(
    access: &mut Access<'_>,
    key: &[u8],
    (ttl, condition): (NewTtl, ExpireIf),
    fields: &[&[u8]],
    report: impl Fn(Option<&[u8]>, FieldExpiry, &mut Log<'_>) -> T,
) -> Result<Vec<T>> {
    let retime = |slot: &mut Slot<'_>| {
        let now = slot.now_ms();
        let names = || fields.iter().copied();
        slot.reclaim_fields(names());
        let growth = deadline_growth(slot, resolve(ttl, now), names(), false);
        slot.add_event(event_for(resolve(ttl, now), now));
        slot.edit(growth, |hash: &mut Hash, _, log| {
            let deadline = resolve(ttl, now)?;
            let mut reports = Vec::with_capacity(fields.len());
            let mut has_changed = false;
            for &field in fields {
                let entry = hash.view().entry(field);
                let (outcome, new) = match (entry.map(|entry| entry.deadline), deadline) {
                    (None, _) => (FieldExpiry::Missing, None),
                    (Some(Some(_)), Deadline::Clear) => (FieldExpiry::Changed, None),
                    (Some(old), Deadline::At(new)) if condition.allows(old, new) => (
                        if new <= now { FieldExpiry::Deleted } else { FieldExpiry::Changed },
                        Some(new),
                    ),
                    _ => (FieldExpiry::Unchanged, None),
                };
                reports.push(report(entry.map(|entry| entry.value), outcome, log));
                match outcome {
                    FieldExpiry::Changed => {
                        has_changed |= hash.set_deadline(field, new)?;
                        log.field_deadline(field, new);
                    }
                    FieldExpiry::Deleted => {
                        has_changed |= hash.remove(field);
                        log.element("HDEL", [Arg::Bytes(field)]);
                    }
                    _ => {}
                }
            }
            Ok((reports, has_changed))
        })
    };
    access.as_upkeep(|access| access.write(key, retime))
}

fn hsetex(
    access: &mut Access<'_>,
    key: &[u8],
    (ttl, condition): (NewTtl, FieldsIf),
    pairs: &[Pair<'_>],
) -> Result<bool> {
    let longest = longest(pairs)?;
    access.write(key, |slot| {
        let now = slot.now_ms();
        let deadline = resolve(ttl, now)?;
        let names = pairs.iter().map(|&(field, _)| field);
        let growth = prepare_for(slot, pairs) + deadline_growth(slot, Ok(deadline), names, true);
        if matches!(deadline, Deadline::At(_)) {
            slot.add_event(event_for(Ok(deadline), now));
        }
        slot.edit(growth, |hash: &mut Hash, limits, log| {
            let mut exist = pairs.iter().map(|(field, _)| hash.view().get(field).is_some());
            let wanted = condition == FieldsIf::AllExist;
            if condition != FieldsIf::Always && !exist.all(|exists| exists == wanted) {
                return Ok((false, false));
            }
            hash.prepare(pairs.len(), longest, &limits.hash)?;
            for &(field, value) in pairs {
                match deadline {
                    Deadline::At(deadline) if deadline <= now => hash.remove(field),
                    _ => hash.update(field, deadline, &limits.hash, |_| Some(value))?,
                };
                if log.is_on() {
                    match hash.view().entry(field) {
                        Some(entry) => log.field(entry),
                        None => log.element("HDEL", [Arg::Bytes(field)]),
                    }
                }
            }
            Ok((true, true))
        })
    })
}
