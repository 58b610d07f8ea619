//! Sorted sets, member by member.

use shardis_keyspace::{Access, Arg, Error, Kind, Log, Result, Value, check_len};
use shardis_zset::{ZSet, ZSetRef};

use crate::arguments::{with_bytes, with_scored};
use crate::families::list::from_first;
use crate::footprint::{ELEMENT_OVERHEAD, growth};
use crate::run::pop::Source;
use crate::sample::Sampler;
use crate::{Effect, Key, Sample, ToValue};

/// An end of a sorted set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extreme {
    /// The lowest score.
    Min,
    /// The highest score.
    Max,
}

impl Extreme {
    #[inline(always)]
    fn pop_event(self) -> &'static &'static str {
        if self == Self::Min { &"zpopmin" } else { &"zpopmax" }
    }
}

/// Which members `ZADD` adds or changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ZAddIf {
    /// Adds new members, and gives existing members their new score.
    #[default]
    Always,
    /// `NX`: only adds new members.
    Absent,
    /// `XX`: only changes existing members.
    Present,
    /// `GT`: adds new members, and changes an existing score only to raise it.
    Higher,
    /// `LT`: adds new members, and changes an existing score only to lower it.
    Lower,
    /// `XX GT`: only raises the scores of existing members.
    PresentAndHigher,
    /// `XX LT`: only lowers the scores of existing members.
    PresentAndLower,
}

impl ZAddIf {
    #[inline(always)]
    fn adds_members(self) -> bool {
        !matches!(self, Self::Present | Self::PresentAndHigher | Self::PresentAndLower)
    }

    /// Whether a member may get the score `new`. A NaN passes the comparisons, so that the sorted
    /// set reports it as an error.
    #[inline(always)]
    fn allows(self, old: Option<f64>, new: f64) -> bool {
        let Some(old) = old else { return self.adds_members() };
        match self {
            Self::Always | Self::Present => true,
            Self::Absent => false,
            Self::Higher | Self::PresentAndHigher => new > old || new.is_nan(),
            Self::Lower | Self::PresentAndLower => new < old || new.is_nan(),
        }
    }
}

/// What `ZADD` did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ZAdded {
    /// How many members are new.
    pub added: usize,
    /// How many existing members have a new score.
    pub updated: usize,
}

commands! {
    /// Commands on the individual members of sorted sets. An absent key reads as an empty set, and
    /// removing the last member removes the key. Members are ordered by score, and then by their
    /// bytes.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.zadd("board", "alice", 42.0)?;
    /// store.zincr_by("board", "bob", 50.0)?;
    /// assert_eq!(store.zrevrank("board", "alice")?, Some(1));
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a sorted set, and `ScoreIsNan` if a
    /// score is NaN.
    pub trait ZSetCommands {}

    /// `ZADD`: adds a member or changes its score, and returns whether it is new.
    #[doc(alias = "ZADD")]
    ZAdd: fn zadd<K: Key, M: ToValue>(key: K, member: M, score: f64) -> bool,
        uses |f| f.grows(key, Kind::ZSet, growth([member])),
        notifies &"zadd",
        sends |r| r.on("ZADD", &key).score(score).arg(member).ask(),
        runs |a| Ok(zadd(a, key.as_ref(), &[(&*member.to_bytes(), score)], ZAddIf::Always)?.added > 0);

    /// `ZADD`: adds several members or changes their scores, as far as `condition` allows.
    #[doc(alias = "ZADD")]
    ZAddMany: fn zadd_many<'a, K: Key, M: ToValue>(key: K, members: &'a [(M, f64)], condition: ZAddIf) -> ZAdded,
        uses |f| f.grows(key, Kind::ZSet, growth(members.iter().map(|(member, _)| member))),
        notifies &"zadd",
        sends |r| r.zadd_many(key.as_ref(), members, condition).try_then(read_zadd),
        runs |a| with_scored(members, |members| zadd(a, key.as_ref(), members, condition));

    /// `ZINCRBY`: adds `by` to a member's score, which starts at zero, and returns the result.
    #[doc(alias = "ZINCRBY")]
    ZIncrBy: fn zincr_by<K: Key, M: ToValue>(key: K, member: M, by: f64) -> f64,
        uses |f| f.grows(key, Kind::ZSet, growth([member])),
        notifies &"zincr",
        sends |r| r.on("ZINCRBY", &key).score(by).arg(member).ask(),
        runs |a| Ok(zincr(a, key.as_ref(), (&member.to_bytes(), by), ZAddIf::Always)?.unwrap_or(by));

    /// `ZADD` with `INCR`: works like `zincr_by`, but returns `None` if the condition does not
    /// hold.
    #[doc(alias = "ZADD")]
    ZAddIncr: fn zadd_incr<K: Key, M: ToValue>(key: K, member: M, by: f64, condition: ZAddIf) -> Option<f64>,
        uses |f| f.grows(key, Kind::ZSet, growth([member])),
        notifies &"zincr",
        sends |r| r.on("ZADD", &key).zadd_if(condition).arg("INCR").score(by).arg(member).ask(),
        runs |a| zincr(a, key.as_ref(), (&member.to_bytes(), by), condition);

    /// `ZSCORE`: returns a member's score.
    #[doc(alias = "ZSCORE")]
    ZScore: fn zscore<K: Key, M: ToValue>(key: K, member: M) -> Option<f64>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZSCORE", &key).arg(member).ask(),
        runs |a| zscore(a, key.as_ref(), &member.to_bytes());

    /// `ZMSCORE`: returns each member's score.
    #[doc(alias = "ZMSCORE")]
    ZMScore: fn zmscore<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> Vec<Option<f64>>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZMSCORE", &key).args(members).or_empty("ZCARD").ask(),
        runs |a| view(a, key, |zset| members.iter().map(|it| zset.score(&it.to_bytes())).collect());

    /// `ZRANK`: returns how many members come before `member`.
    #[doc(alias = "ZRANK")]
    ZRank: fn zrank<K: Key, M: ToValue>(key: K, member: M) -> Option<usize>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZRANK", &key).arg(member).ask(),
        runs |a| view(a, key, #[inline(always)] |zset| Some(rank(zset, &member.to_bytes(), Extreme::Min)?.0));

    /// `ZREVRANK`: returns how many members come after `member`.
    #[doc(alias = "ZREVRANK")]
    ZRevRank: fn zrevrank<K: Key, M: ToValue>(key: K, member: M) -> Option<usize>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZREVRANK", &key).arg(member).ask(),
        runs |a| view(a, key, |zset| Some(rank(zset, &member.to_bytes(), Extreme::Max)?.0));

    /// `ZRANK` or `ZREVRANK` with `WITHSCORE`: returns a member's rank, counted from one end, and
    /// its score.
    #[doc(alias("ZRANK", "ZREVRANK"))]
    ZRankWithScore: fn zrank_withscore<K: Key, M: ToValue>(key: K, member: M, from: Extreme) -> Option<(usize, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on(if from == Extreme::Min { "ZRANK" } else { "ZREVRANK" }, &key)
            .arg(member).arg("WITHSCORE").ask(),
        runs |a| view(a, key, |zset| rank(zset, &member.to_bytes(), from));

    /// `ZCARD`: returns how many members there are.
    #[doc(alias = "ZCARD")]
    ZCard: fn zcard<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZCARD", &key).ask(),
        runs |a| view(a, key, |zset| zset.len());

    /// `ZREM`: removes a member, and returns whether it was there.
    #[doc(alias = "ZREM")]
    ZRem: fn zrem<K: Key, M: ToValue>(key: K, member: M) -> bool,
        uses |f| f.edits(key, Kind::ZSet),
        notifies &"zrem",
        sends |r| r.on("ZREM", &key).arg(member).ask(),
        runs |a| Ok(zrem(a, key.as_ref(), &[&*member.to_bytes()])? > 0);

    /// `ZREM`: removes several members, and returns how many were there.
    #[doc(alias = "ZREM")]
    ZRemMany: fn zrem_many<'a, K: Key, M: ToValue>(key: K, members: &'a [M]) -> usize,
        uses |f| f.edits(key, Kind::ZSet),
        notifies &"zrem",
        sends |r| r.on("ZREM", &key).args(members).or("ZCARD", 0).ask(),
        runs |a| with_bytes(members, |members| zrem(a, key.as_ref(), members));

    /// `ZPOPMIN`: removes and returns the lowest member.
    #[doc(alias = "ZPOPMIN")]
    ZPopMin: fn zpopmin<K: Key>(key: K) -> Option<(Value, f64)>,
        uses |f| f.edits(key, Kind::ZSet),
        pops Source::ZSet.at(key),
        sends |r| r.on("ZPOPMIN", &key).then(|mut popped: Vec<_>| popped.pop()),
        runs |a| pop(a, key.as_ref(), Extreme::Min);

    /// `ZPOPMAX`: removes and returns the highest member.
    #[doc(alias = "ZPOPMAX")]
    ZPopMax: fn zpopmax<K: Key>(key: K) -> Option<(Value, f64)>,
        uses |f| f.edits(key, Kind::ZSet),
        pops Source::ZSet.at(key),
        sends |r| r.on("ZPOPMAX", &key).then(|mut popped: Vec<_>| popped.pop()),
        runs |a| pop(a, key.as_ref(), Extreme::Max);

    /// `ZPOPMIN` or `ZPOPMAX` with a count: removes and returns up to `count` members from one end.
    #[doc(alias("ZPOPMIN", "ZPOPMAX"))]
    ZPopMany: fn zpop_many<K: Key>(key: K, from: Extreme, count: usize) -> Vec<(Value, f64)>,
        uses |f| f.edits(key, Kind::ZSet),
        pops Source::ZSet.at(key),
        sends |r| r.on(if from == Extreme::Min { "ZPOPMIN" } else { "ZPOPMAX" }, &key).count(count).ask(),
        runs |a| Ok(pop_many(a, key.as_ref(), from, count)?.unwrap_or_default());

    /// `ZMPOP`: pops up to `count` members from the first of `keys` that has any. Returns that key
    /// and the members.
    #[doc(alias = "ZMPOP")]
    ZMPop: fn zmpop<'a, K: Key>(keys: &'a [K], from: Extreme, count: usize) -> Option<(Value, Vec<(Value, f64)>)>,
        uses |f| f.add_each(keys, Effect::Edits(Kind::ZSet)),
        pops Source::ZSet.named(),
        sends |r| r.name("ZMPOP").counted(keys).extreme(from).pop_count(count).or_nil().ask(),
        runs |a| from_first(a, keys, |a, key| pop_many(a, key, from, count));

    /// `ZRANDMEMBER`: returns a member chosen uniformly at random, with its score.
    #[doc(alias = "ZRANDMEMBER")]
    ZRandMember: fn zrandmember<K: Key>(key: K) -> Option<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZRANDMEMBER", &key).arg(1).arg("WITHSCORES").then(|mut drawn: Vec<_>| drawn.pop()),
        runs |a| view(a, key, |zset| zset.random(&mut shardis_host::rng()).map(owned));

    /// `ZRANDMEMBER` with a count: returns members chosen uniformly at random, with their scores.
    #[doc(alias = "ZRANDMEMBER")]
    ZRandMembers: fn zrandmember_many<K: Key>(key: K, sample: Sample) -> Vec<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZRANDMEMBER", &key).sample(sample).arg("WITHSCORES").ask(),
        runs |a| {
            let sampler = Sampler::new(a, sample)?;
            view(a, key, |zset| {
                let all = (zset.len(), zset.iter().rev().map(owned));
                sampler.draw(all, |rng| zset.random(rng).map(owned), |_| 0)
            })?
        };
}

#[inline(always)]
pub(crate) fn view<T>(
    access: &Access<'_>,
    key: impl Key,
    read: impl FnOnce(ZSetRef<'_>) -> T,
) -> Result<T> {
    access.view::<ZSet, _>(
        key.as_ref(),
        #[inline(always)]
        |zset| Ok(read(zset)),
    )
}

#[inline(always)]
pub(crate) fn owned((member, score): (&[u8], f64)) -> (Value, f64) {
    (Value::new(member), score)
}

#[inline]
fn zscore(access: &Access<'_>, key: &[u8], member: &[u8]) -> Result<Option<f64>> {
    access.view_often::<ZSet, _>(
        key,
        #[inline(always)]
        |zset| zset.score(member),
    )
}

#[inline(always)]
fn rank(zset: ZSetRef<'_>, member: &[u8], from: Extreme) -> Option<(usize, f64)> {
    let (rank, score) = zset.rank(member)?;
    Some((if from == Extreme::Min { rank } else { zset.len() - 1 - rank }, score))
}

pub(crate) fn zadd(
    access: &mut Access<'_>,
    key: &[u8],
    members: &[(&[u8], f64)],
    condition: ZAddIf,
) -> Result<ZAdded> {
    for (member, score) in members {
        check_len(member.len())?;
        if score.is_nan() {
            return Err(Error::ScoreIsNan);
        }
    }
    let added = || members.iter().map(|(member, _)| member).filter(|_| condition.adds_members());
    let exactly = |zset: ZSetRef<'_>| growth(added().filter(|it| zset.score(it).is_none()));
    access.grow(
        key,
        (growth(added()), exactly),
        #[inline(always)]
        |zset: &mut ZSet, limits, log| {
            let mut done = ZAdded::default();
            for &(member, new) in members {
                let decide = |old| condition.allows(old, new).then_some(new);
                let old = zset.update(member, limits.zset, decide)?;
                if condition.allows(old, new) && old != Some(new) {
                    done.added += usize::from(old.is_none());
                    done.updated += usize::from(old.is_some());
                    log_score(log, member, new);
                }
            }
            Ok((done, done != ZAdded::default()))
        },
    )
}

/// Logs a member's score. Adding zero turns -0.0 into 0.0, which is what the set stores.
#[inline(always)]
fn log_score(log: &mut Log<'_>, member: &[u8], score: f64) {
    log.element("ZADD", [Arg::Score(score + 0.0), Arg::Bytes(member)]);
}

fn zincr(
    access: &mut Access<'_>,
    key: &[u8],
    (member, by): (&[u8], f64),
    condition: ZAddIf,
) -> Result<Option<f64>> {
    check_len(member.len())?;
    let decide = |old: Option<f64>| {
        Some(old.map_or(by, |old| old + by)).filter(|&new| condition.allows(old, new))
    };
    let at_most = if condition.adds_members() { member.len() + ELEMENT_OVERHEAD } else { 0 };
    let exactly = |zset: ZSetRef<'_>| zset.score(member).map_or(at_most, |_| 0);
    access.grow(
        key,
        (at_most, exactly),
        #[inline(always)]
        |zset: &mut ZSet, limits, log| {
            let old = zset.update(member, limits.zset, decide)?;
            let new = decide(old);
            let changed = new.filter(|_| new != old);
            if let Some(score) = changed {
                log_score(log, member, score);
            }
            Ok((new, changed.is_some()))
        },
    )
}

fn zrem(access: &mut Access<'_>, key: &[u8], members: &[&[u8]]) -> Result<usize> {
    access.edit(key, |zset: &mut ZSet, _, log| {
        let mut removed = 0;
        for &member in members {
            if zset.remove(member).is_some() {
                log.element("ZREM", [Arg::Bytes(member)]);
                removed += 1;
            }
        }
        Ok((removed, removed > 0))
    })
}

#[inline(always)]
fn pop_into(
    (zset, log): (&mut ZSet, &mut Log<'_>),
    from: Extreme,
    count: usize,
    mut take: impl FnMut((Value, f64)),
) -> bool {
    let take = |member: &[u8], score| {
        log.element("ZREM", [Arg::Bytes(member)]);
        log.hand_over();
        take(owned((member, score)));
    };
    let popped =
        if from == Extreme::Min { zset.pop_min(count, take) } else { zset.pop_max(count, take) };
    popped > 0
}

pub(crate) fn pop(
    access: &mut Access<'_>,
    key: &[u8],
    from: Extreme,
) -> Result<Option<(Value, f64)>> {
    let mut popped = None;
    access.name_event(from.pop_event());
    access.edit_often(
        key,
        #[inline(always)]
        |zset: &mut ZSet, _, log| {
            let has_changed = pop_into(
                (zset, log),
                from,
                1,
                #[inline(always)]
                |entry| popped = Some(entry),
            );
            Ok(((), has_changed))
        },
    )?;
    Ok(popped)
}

pub(crate) fn pop_many(
    access: &mut Access<'_>,
    key: &[u8],
    from: Extreme,
    count: usize,
) -> Result<Option<Vec<(Value, f64)>>> {
    access.name_event(from.pop_event());
    access.edit(key, |zset: &mut ZSet, _, log| {
        let exists = !zset.is_empty();
        let mut popped = Vec::with_capacity(count.min(zset.len()));
        let has_changed = pop_into((zset, log), from, count, |entry| popped.push(entry));
        Ok((exists.then_some(popped), has_changed))
    })
}
