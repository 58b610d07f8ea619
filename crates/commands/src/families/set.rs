//! Sets.

use std::ops::ControlFlow;

use shardis_keyspace::{Access, Arg, Entry, Kind, Log, Result, Room, Value, check_len};
use shardis_set::{Member, Set, SetRef};
use smallvec::SmallVec;

use crate::arguments::with_bytes;
use crate::families::key::put;
use crate::footprint::growth;
use crate::run::pop::Source;
use crate::sample::Sampler;
use crate::{Effect, Key, Sample, ToValue};

commands! {
    /// Commands on sets. An absent key reads as an empty set, and removing the last member removes
    /// the key.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.sadd_many("ann", &["rust", "tea"])?;
    /// store.sadd_many("bo", &["rust", "chess"])?;
    /// assert_eq!(store.sinter(&["ann", "bo"])?, ["rust"]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if a key is not a set.
    pub trait SetCommands {}

    /// `SADD`: adds a member, and returns whether it is new.
    #[doc(alias = "SADD")]
    SAdd: fn sadd<K: Key, M: ToValue>(key: K, member: M) -> bool,
        uses |f| f.grows(key, Kind::Set, growth([member])),
        sends |r| r.on("SADD", &key).arg(member).ask(),
        runs |a| Ok(sadd(a, key.as_ref(), &[&*member.to_bytes()])? > 0);

    /// `SADD`: adds several members, and returns how many are new.
    #[doc(alias = "SADD")]
    SAddMany: fn sadd_many<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> usize,
        uses |f| f.grows(key, Kind::Set, growth(*members)),
        sends |r| r.on("SADD", &key).args(members).or("SCARD", 0).ask(),
        runs |a| with_bytes(members, |members| sadd(a, key.as_ref(), members));

    /// `SREM`: removes a member, and returns whether it was there.
    #[doc(alias = "SREM")]
    SRem: fn srem<K: Key, M: ToValue>(key: K, member: M) -> bool,
        uses |f| f.edits(key, Kind::Set),
        sends |r| r.on("SREM", &key).arg(member).ask(),
        runs |a| Ok(srem(a, key.as_ref(), &[&*member.to_bytes()])? > 0);

    /// `SREM`: removes several members, and returns how many were there.
    #[doc(alias = "SREM")]
    SRemMany: fn srem_many<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> usize,
        uses |f| f.edits(key, Kind::Set),
        sends |r| r.on("SREM", &key).args(members).or("SCARD", 0).ask(),
        runs |a| with_bytes(members, |members| srem(a, key.as_ref(), members));

    /// `SISMEMBER`: returns whether `member` is in the set.
    #[doc(alias = "SISMEMBER")]
    SIsMember: fn sismember<K: Key, M: ToValue>(key: K, member: M) -> bool,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SISMEMBER", &key).arg(member).ask(),
        runs |a| view(a, key, #[inline(always)] |set| set.contains(&*member.to_bytes()));

    /// `SMISMEMBER`: returns whether each of `members` is in the set.
    #[doc(alias = "SMISMEMBER")]
    SMIsMember: fn smismember<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> Vec<bool>,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SMISMEMBER", &key).args(members).or_empty("SCARD").ask(),
        runs |a| view(a, key, |set| members.iter().map(|it| set.contains(&*it.to_bytes())).collect());

    /// `SCARD`: returns how many members there are.
    #[doc(alias = "SCARD")]
    SCard: fn scard<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SCARD", &key).ask(),
        runs |a| view(a, key, |set| set.len());

    /// `SMEMBERS`: returns every member.
    #[doc(alias = "SMEMBERS")]
    SMembers: fn smembers<K: Key>(key: K) -> Vec<Value>,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SMEMBERS", &key).ask(),
        runs |a| view(a, key, members);

    /// `SMEMBERS` with no copy: lends the whole set to `read`, which must not call a store.
    #[doc(alias = "SMEMBERS")]
    SMembersWith: fn smembers_with<K: Key, F: FnOnce(SetRef<'_>) -> T, T>(key: K, read: F) -> T,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SMEMBERS", &key).try_then(|all| Ok(read(set_of(all)?.view()))),
        runs |a| view(a, key, read);

    /// `SRANDMEMBER`: returns a member chosen uniformly at random.
    #[doc(alias = "SRANDMEMBER")]
    SRandMember: fn srandmember<K: Key>(key: K) -> Option<Value>,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SRANDMEMBER", &key).ask(),
        runs |a| view(a, key, |set| set.random(&mut shardis_host::rng()).map(value));

    /// `SRANDMEMBER` with a count: returns members chosen uniformly at random.
    #[doc(alias = "SRANDMEMBER")]
    SRandMembers: fn srandmember_many<K: Key>(key: K, sample: Sample) -> Vec<Value>,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SRANDMEMBER", &key).sample(sample).ask(),
        runs |a| srandmember_many(a, key.as_ref(), sample);

    /// `SPOP`: removes and returns a member chosen uniformly at random.
    #[doc(alias = "SPOP")]
    SPop: fn spop<K: Key>(key: K) -> Option<Value>,
        uses |f| f.edits(key, Kind::Set),
        pops Source::Set.at(key),
        notifies &"spop",
        sends |r| r.on("SPOP", &key).ask(),
        runs |a| a.edit(key.as_ref(), |set: &mut Set, _, log| {
            let has_any = !set.is_empty();
            Ok((pop(set, log), has_any))
        });

    /// `SPOP` with a count: removes and returns up to `count` members.
    #[doc(alias = "SPOP")]
    SPopMany: fn spop_many<K: Key>(key: K, count: usize) -> Vec<Value>,
        uses |f| f.edits(key, Kind::Set),
        pops Source::Set.at(key),
        notifies &"spop",
        sends |r| r.on("SPOP", &key).count(count).ask(),
        runs |a| spop_many(a, key.as_ref(), count);

    /// `SMOVE`: moves a member from one set to another in one step. Returns whether the member was
    /// in `source`.
    #[doc(alias = "SMOVE")]
    SMove: fn smove<K: Key, L: Key, M: ToValue>(source: K, destination: L, member: M) -> bool,
        uses |f| { f.edits(source, Kind::Set); f.grows(destination, Kind::Set, growth([member])) },
        sends |r| r.on("SMOVE", &source).key(&destination).arg(member).ask(),
        runs |a| smove(a, source.as_ref(), destination.as_ref(), &member.to_bytes());

    /// `SINTER`: returns the members that are in all the sets.
    #[doc(alias = "SINTER")]
    SInter: fn sinter<'a, K: Key>(keys: &'a [K]) -> Vec<Value>,
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::Set))),
        sends |r| r.name("SINTER").keys(keys).or_empty("").ask(),
        runs |a| collect(a, keys, Algebra::Intersection);

    /// `SINTER` with no copy: lends each member in turn to `read`, which must not call a store.
    #[doc(alias = "SINTER")]
    SInterWith: fn sinter_with<'a, K: Key, F: FnMut(&[u8])>(keys: &'a [K], read: F) -> (),
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::Set))),
        sends |r| r.name("SINTER").keys(keys).or_empty("")
            .then(|all: Vec<Value>| all.iter().map(|it| &**it).for_each(read)),
        runs |a| { let mut read = read; combine(a, keys, Algebra::Intersection, |it| it.with_bytes(&mut read)) };

    /// `SINTERCARD`: returns how many members are in all the sets, counting no further than
    /// `limit`.
    #[doc(alias = "SINTERCARD")]
    SInterCard: fn sintercard<'a, K: Key>(keys: &'a [K], limit: Option<usize>) -> usize,
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::Set))),
        sends |r| r.name("SINTERCARD").counted(keys).arg("LIMIT").count(limit.unwrap_or(0)).or("", 0)
            .then(move |count: usize| count.min(limit.unwrap_or(count))),
        runs |a| sintercard(a, keys, limit.unwrap_or(usize::MAX));

    /// `SUNION`: returns the members that are in any of the sets.
    #[doc(alias = "SUNION")]
    SUnion: fn sunion<'a, K: Key>(keys: &'a [K]) -> Vec<Value>,
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::Set))),
        sends |r| r.name("SUNION").keys(keys).or_empty("").ask(),
        runs |a| {
            let limits = a.thresholds()?.set;
            with_sets(a, keys, |sets| Ok(members(shardis_set::union(sets, &limits)?.view())))
        };

    /// `SDIFF`: returns the members of the first set that are in none of the others.
    #[doc(alias = "SDIFF")]
    SDiff: fn sdiff<'a, K: Key>(keys: &'a [K]) -> Vec<Value>,
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::Set))),
        sends |r| r.name("SDIFF").keys(keys).or_empty("").ask(),
        runs |a| collect(a, keys, Algebra::Difference);

    /// `SINTERSTORE`: stores the intersection, and returns its size.
    #[doc(alias = "SINTERSTORE")]
    SInterStore: fn sinterstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K]) -> usize,
        uses |f| f.derives((destination, Kind::Set), keys, Some(Kind::Set)),
        notifies &"sinterstore",
        sends |r| r.on("SINTERSTORE", &destination).keys(keys).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, Algebra::Intersection);

    /// `SUNIONSTORE`: stores the union, and returns its size.
    #[doc(alias = "SUNIONSTORE")]
    SUnionStore: fn sunionstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K]) -> usize,
        uses |f| f.derives((destination, Kind::Set), keys, Some(Kind::Set)),
        notifies &"sunionstore",
        sends |r| r.on("SUNIONSTORE", &destination).keys(keys).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, Algebra::Concatenation);

    /// `SDIFFSTORE`: stores the difference, and returns its size.
    #[doc(alias = "SDIFFSTORE")]
    SDiffStore: fn sdiffstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K]) -> usize,
        uses |f| f.derives((destination, Kind::Set), keys, Some(Kind::Set)),
        notifies &"sdiffstore",
        sends |r| r.on("SDIFFSTORE", &destination).keys(keys).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, Algebra::Difference);
}

#[inline(always)]
fn view<T>(access: &Access<'_>, key: impl Key, read: impl FnOnce(SetRef<'_>) -> T) -> Result<T> {
    access.view::<Set, _>(
        key.as_ref(),
        #[inline(always)]
        |set| Ok(read(set)),
    )
}

#[inline(always)]
pub(crate) fn value(member: Member<'_>) -> Value {
    member.with_bytes(Value::new)
}

pub(crate) fn members(set: SetRef<'_>) -> Vec<Value> {
    let mut all = Vec::with_capacity(set.len());
    set.iter().for_each(|member| all.push(value(member)));
    all
}

fn sadd(access: &mut Access<'_>, key: &[u8], members: &[&[u8]]) -> Result<usize> {
    members.iter().try_for_each(|member| check_len(member.len()))?;
    access.name_event(&"sadd");
    let exactly = |set: SetRef<'_>| growth(members.iter().filter(|it| !set.contains(**it)));
    access.grow(
        key,
        (growth(members), exactly),
        #[inline(always)]
        |set: &mut Set, limits, log| {
            let mut added = 0;
            for &member in members {
                if set.insert_one_of(members.len(), Member::Bytes(member), &limits.set)? {
                    added += 1;
                    log.element("SADD", [Arg::Bytes(member)]);
                }
            }
            Ok((added, added > 0))
        },
    )
}

fn srem(access: &mut Access<'_>, key: &[u8], members: &[&[u8]]) -> Result<usize> {
    access.name_event(&"srem");
    access.edit(key, |set: &mut Set, _, log| {
        let mut removed = 0;
        for &member in members {
            if set.remove(member) {
                log.element("SREM", [Arg::Bytes(member)]);
                removed += 1;
            }
        }
        Ok((removed, removed > 0))
    })
}

fn srandmember_many(access: &Access<'_>, key: &[u8], sample: Sample) -> Result<Vec<Value>> {
    let sampler = Sampler::new(access, sample)?;
    let alone = |member: Member<'_>| (value(member), ());
    let drawn = view(access, key, |set| {
        sampler.draw((set.len(), set.iter().map(alone)), |rng| set.random(rng).map(alone), |()| 0)
    })??;
    Ok(drawn.into_iter().map(|(member, ())| member).collect())
}

#[inline]
fn pop(set: &mut Set, log: &mut Log<'_>) -> Option<Value> {
    set.pop(&mut shardis_host::rng(), Value::new).inspect(|member| {
        log.element("SREM", [Arg::Bytes(member)]);
        log.hand_over();
    })
}

fn spop_many(access: &mut Access<'_>, key: &[u8], count: usize) -> Result<Vec<Value>> {
    access.write(key, |slot| {
        let set = slot.view::<Set>()?;
        if count >= set.len() {
            let all = members(set);
            if slot.remove() {
                slot.hand_over();
            }
            return Ok(all);
        }
        slot.edit(0, |set: &mut Set, _, log| {
            Ok(((0..count).filter_map(|_| pop(set, log)).collect(), count > 0))
        })
    })
}

fn smove(
    access: &mut Access<'_>,
    source: &[u8],
    destination: &[u8],
    member: &[u8],
) -> Result<bool> {
    check_len(destination.len())?;
    access.lock([source, destination], |access| {
        let look = |key| {
            access.peek(key, |entry| {
                let set = entry.map_or(Ok(SetRef::default()), Entry::view::<Set>)?;
                Ok((set.len(), set.contains(member)))
            })
        };
        let size =
            |key| access.peek(key, |entry| entry.map_or(Ok(0), |it| Ok(it.view::<Set>()?.len())));
        let destination_len = size(destination);
        // Usually the destination is another set that exists and the store has no limit. Adding
        // cannot be refused then, so the source need not be read first.
        if !matches!(destination_len, Ok(1..)) || source == destination || access.is_limited()? {
            let (source_len, is_member) = look(source)?;
            // As in Redis, a destination of the wrong kind is an error only if the source exists.
            let keeps_key_count = source_len > 0 && destination_len? == 0 && source_len == 1;
            if !is_member || source == destination {
                return Ok(is_member);
            }
            if !keeps_key_count {
                // The member is added before it is removed, since only adding can be refused.
                access.as_upkeep(|access| sadd(access, destination, &[member]))?;
                return srem(access, source, &[member]).map(|_| true);
            }
            access.admit(Room::to_rename(source, destination))?;
        }
        let is_member = srem(access, source, &[member])? > 0;
        if is_member {
            sadd(access, destination, &[member])?;
        }
        Ok(is_member)
    })
}

#[derive(Clone, Copy)]
enum Algebra {
    Intersection,
    Difference,
    /// Every member of every set, repeats included.
    Concatenation,
}

#[inline]
fn with_sets<T>(
    access: &Access<'_>,
    keys: &[impl Key],
    read: impl FnOnce(&mut [SetRef<'_>]) -> Result<T>,
) -> Result<T> {
    access.read_many(keys, |reader| {
        let mut sets = SmallVec::<SetRef<'_>, 4>::new();
        reader.try_for_each(|entry| {
            sets.push(entry.map_or(Ok(SetRef::default()), Entry::view::<Set>)?);
            Ok(())
        })?;
        read(&mut sets)
    })
}

#[inline]
fn combine(
    access: &Access<'_>,
    keys: &[impl Key],
    algebra: Algebra,
    mut visit: impl FnMut(Member<'_>),
) -> Result<()> {
    with_sets(access, keys, |sets| {
        let go_on = |member: Member<'_>| {
            visit(member);
            ControlFlow::Continue(())
        };
        match (algebra, sets) {
            (Algebra::Intersection, sets) => shardis_set::intersection(sets, go_on),
            (Algebra::Difference, [first, others @ ..]) => {
                shardis_set::difference(*first, others, go_on)
            }
            (_, sets) => sets.iter().flat_map(|set| set.iter()).for_each(visit),
        }
        Ok(())
    })
}

fn collect(access: &Access<'_>, keys: &[impl Key], algebra: Algebra) -> Result<Vec<Value>> {
    let mut all = Vec::new();
    combine(access, keys, algebra, |member| all.push(value(member))).map(|()| all)
}

fn sintercard(access: &Access<'_>, keys: &[impl Key], limit: usize) -> Result<usize> {
    with_sets(access, keys, |sets| {
        let mut count = 0;
        shardis_set::intersection(sets, |_| {
            count += 1;
            if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        Ok(count.min(limit))
    })
}

fn store(
    access: &mut Access<'_>,
    destination: &[u8],
    keys: &[impl Key],
    algebra: Algebra,
) -> Result<usize> {
    access.lock(keys.iter().map(AsRef::as_ref).chain([destination]), |access| {
        let limits = access.thresholds()?.set;
        let mut set = Set::new();
        let mut outcome = Ok(());
        combine(access, keys, algebra, |member| {
            outcome = outcome.and_then(|()| set.insert(member, &limits).map(drop));
        })?;
        let len = outcome.map(|()| set.len())?;
        put(access, destination, set.into(), None).map(|()| len)
    })
}
