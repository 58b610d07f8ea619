//! Unions, intersections and differences of sorted sets.

use ahash::AHashMap;
use shardis_keyspace::{Access, Entry, Error, Kind, Result, Value};
use shardis_set::{Set, SetRef};
use shardis_zset::{ZSet, ZSetRef};

use crate::families::key::put;
use crate::{Effect, Key};

/// How a member's weighted scores in several sets are combined into one score.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Aggregate {
    /// Takes the sum of the scores.
    #[default]
    Sum,
    /// Takes the lowest score.
    Min,
    /// Takes the highest score.
    Max,
    /// Takes the sum of the weights of the sets that have the member, and ignores its scores.
    Count,
}

/// The options of `ZUNION` and `ZINTER`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Combine<'a> {
    /// `WEIGHTS`: a factor for each set's scores. If the slice is empty, every factor is 1.
    pub weights: &'a [f64],
    /// `AGGREGATE`: how a member's scores are combined.
    pub aggregate: Aggregate,
}

impl<'a> Combine<'a> {
    /// Returns the default options.
    pub const fn new() -> Self {
        Self { weights: &[], aggregate: Aggregate::Sum }
    }

    /// Sets [`weights`](field@Self::weights).
    #[must_use]
    pub const fn weights(self, weights: &'a [f64]) -> Self {
        Self { weights, ..self }
    }

    /// Sets [`aggregate`](field@Self::aggregate).
    #[must_use]
    pub const fn aggregate(self, aggregate: Aggregate) -> Self {
        Self { aggregate, ..self }
    }
}

pub(crate) type Members = Vec<(Value, f64)>;

commands! {
    /// Commands that combine sorted sets. An input may also be a plain set, whose members all have
    /// a score of 1. Results are ordered by score, and then by member.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.zadd("monday", "alice", 3.0)?;
    /// store.zadd("tuesday", "alice", 4.0)?;
    /// assert_eq!(store.zunion(&["monday", "tuesday"], Default::default())?, [("alice".into(), 7.0)]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if a key is neither a set nor a sorted set, and
    /// `InvalidArgument` if the number of weights differs from the number of keys.
    pub trait ZSetAlgebraCommands {}

    /// `ZUNION`: returns the members that are in any of the sets.
    #[doc(alias = "ZUNION")]
    ZUnion: fn zunion<'a, K: Key>(keys: &'a [K], options: Combine<'a>) -> Vec<(Value, f64)>,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("ZUNION").counted(keys).combine(options, keys.len()).arg("WITHSCORES").or_empty("").ask(),
        runs |a| union(a, keys, options).map(sorted);

    /// `ZINTER`: returns the members that are in all the sets.
    #[doc(alias = "ZINTER")]
    ZInter: fn zinter<'a, K: Key>(keys: &'a [K], options: Combine<'a>) -> Vec<(Value, f64)>,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("ZINTER").counted(keys).combine(options, keys.len()).arg("WITHSCORES").or_empty("").ask(),
        runs |a| intersection(a, keys, options).map(sorted);

    /// `ZDIFF`: returns the members of the first set that are in none of the others.
    #[doc(alias = "ZDIFF")]
    ZDiff: fn zdiff<'a, K: Key>(keys: &'a [K]) -> Vec<(Value, f64)>,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("ZDIFF").counted(keys).arg("WITHSCORES").or_empty("").ask(),
        runs |a| difference(a, keys).map(sorted);

    /// `ZINTERCARD`: returns how many members are in all the sets, counting no further than
    /// `limit`.
    #[doc(alias = "ZINTERCARD")]
    ZInterCard: fn zintercard<'a, K: Key>(keys: &'a [K], limit: Option<usize>) -> usize,
        uses |f| f.add_each(keys, Effect::Reads(None)),
        sends |r| r.name("ZINTERCARD").counted(keys).arg("LIMIT").count(limit.unwrap_or(0)).or("", 0)
            .then(move |count: usize| count.min(limit.unwrap_or(count))),
        runs |a| with_inputs(a, keys, &[], |inputs| {
            common(inputs, Aggregate::Sum).take(limit.unwrap_or(usize::MAX)).count()
        });

    /// `ZUNIONSTORE`: stores the union, and returns its size.
    #[doc(alias = "ZUNIONSTORE")]
    ZUnionStore: fn zunionstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K], options: Combine<'a>) -> usize,
        uses |f| f.derives((destination, Kind::ZSet), keys, None),
        notifies &"zunionstore",
        sends |r| r.on("ZUNIONSTORE", &destination).counted(keys).combine(options, keys.len()).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, |a| union(a, keys, options).map(sorted));

    /// `ZINTERSTORE`: stores the intersection, and returns its size.
    #[doc(alias = "ZINTERSTORE")]
    ZInterStore: fn zinterstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K], options: Combine<'a>) -> usize,
        uses |f| f.derives((destination, Kind::ZSet), keys, None),
        notifies &"zinterstore",
        sends |r| r.on("ZINTERSTORE", &destination).counted(keys).combine(options, keys.len()).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, |a| intersection(a, keys, options).map(sorted));

    /// `ZDIFFSTORE`: stores the difference, and returns its size.
    #[doc(alias = "ZDIFFSTORE")]
    ZDiffStore: fn zdiffstore<'a, D: Key, K: Key>(destination: D, keys: &'a [K]) -> usize,
        uses |f| f.derives((destination, Kind::ZSet), keys, None),
        notifies &"zdiffstore",
        sends |r| r.on("ZDIFFSTORE", &destination).counted(keys).or("DEL", 0).ask(),
        runs |a| store(a, destination.as_ref(), keys, |a| difference(a, keys));
}

/// One input, which is a sorted set or a plain set. Whichever of `zset` and `set` is unused is
/// empty.
#[derive(Clone, Copy, Default)]
struct Input<'a> {
    zset: ZSetRef<'a>,
    set: SetRef<'a>,
    weight: f64,
}

impl<'a> Input<'a> {
    fn new(entry: Option<Entry<'a>>, weight: f64) -> Result<Self> {
        let empty = Self { weight, ..Self::default() };
        Ok(match entry {
            Some(entry) if entry.kind() == Kind::Set => Self { set: entry.view::<Set>()?, ..empty },
            Some(entry) => Self { zset: entry.view::<ZSet>()?, ..empty },
            None => empty,
        })
    }

    fn len(&self) -> usize {
        self.zset.len() + self.set.len()
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        if self.set.is_empty() {
            self.zset.score(member)
        } else {
            self.set.contains(member).then_some(1.0)
        }
    }

    fn members(&self) -> impl Iterator<Item = (Value, f64)> + use<'a> {
        let plain = self.set.iter().map(|member| (crate::families::set::value(member), 1.0));
        self.zset.iter().map(crate::families::zset::owned).chain(plain)
    }
}

impl Aggregate {
    fn weigh(self, score: f64, input: &Input<'_>) -> f64 {
        if self == Self::Count { input.weight } else { score * input.weight }
    }

    fn merge(self, total: f64, score: f64) -> f64 {
        match self {
            Self::Sum | Self::Count => or_zero(total + score),
            Self::Min => total.min(score),
            Self::Max => total.max(score),
        }
    }
}

/// Redis counts infinity times zero, and the sum of opposite infinities, as zero.
fn or_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

pub(crate) fn check_weights(weights: &[f64], keys: usize) -> Result<()> {
    if !weights.is_empty() && weights.len() != keys {
        return Err(Error::InvalidArgument("there must be one weight for each key"));
    }
    if weights.iter().any(|weight| weight.is_nan()) { Err(Error::ScoreIsNan) } else { Ok(()) }
}

fn with_inputs<T>(
    access: &Access<'_>,
    keys: &[impl Key],
    weights: &[f64],
    read: impl FnOnce(&mut [Input<'_>]) -> T,
) -> Result<T> {
    check_weights(weights, keys.len())?;
    access.read_many(keys, |reader| {
        let mut inputs = Vec::with_capacity(keys.len());
        reader.try_for_each(|entry| {
            inputs.push(Input::new(entry, weights.get(inputs.len()).copied().unwrap_or(1.0))?);
            Ok(())
        })?;
        Ok(read(&mut inputs))
    })
}

fn union(access: &Access<'_>, keys: &[impl Key], options: Combine<'_>) -> Result<Members> {
    with_inputs(access, keys, options.weights, |inputs| {
        // The smallest input comes first, as in Redis, so that sums are rounded the same way.
        inputs.sort_by_key(Input::len);
        let mut totals =
            AHashMap::with_capacity(inputs.last().map_or(0, Input::len) * inputs.len().min(2));
        for input in inputs {
            for (member, score) in input.members() {
                let score = or_zero(options.aggregate.weigh(score, input));
                let merge = |total: &mut f64| *total = options.aggregate.merge(*total, score);
                totals.entry(member).and_modify(merge).or_insert(score);
            }
        }
        totals.into_iter().collect()
    })
}

fn common(inputs: &mut [Input<'_>], aggregate: Aggregate) -> impl Iterator<Item = (Value, f64)> {
    inputs.sort_by_key(Input::len);
    let (first, others) =
        inputs.split_first().map_or((Input::default(), &[][..]), |(a, b)| (*a, b));
    first.members().filter_map(move |(member, score)| {
        let merge = |total, other: &Input<'_>| {
            Some(aggregate.merge(total, aggregate.weigh(other.score(&member)?, other)))
        };
        let total = others.iter().try_fold(or_zero(aggregate.weigh(score, &first)), merge)?;
        Some((member, total))
    })
}

fn intersection(access: &Access<'_>, keys: &[impl Key], options: Combine<'_>) -> Result<Members> {
    with_inputs(access, keys, options.weights, |inputs| common(inputs, options.aggregate).collect())
}

fn difference(access: &Access<'_>, keys: &[impl Key]) -> Result<Members> {
    with_inputs(access, keys, &[], |inputs| {
        let is_only_in_first =
            |member: &[u8]| inputs[1..].iter().all(|it| it.score(member).is_none());
        let first = inputs.first().into_iter().flat_map(Input::members);
        first.filter(|(member, _)| is_only_in_first(member)).collect()
    })
}

pub(crate) fn sorted(mut members: Members) -> Members {
    // Adding zero turns -0.0 into 0.0, so that `total_cmp` treats the two as equal.
    members
        .sort_unstable_by(|a, b| (a.1 + 0.0).total_cmp(&(b.1 + 0.0)).then_with(|| a.0.cmp(&b.0)));
    members
}

/// Builds a sorted set by inserting `members` one at a time.
pub(crate) fn one_by_one(members: &Members, limits: shardis_zset::Limits) -> Result<ZSet> {
    let mut zset = ZSet::for_len(members.len(), limits);
    members.iter().try_for_each(|(member, score)| zset.insert(member, *score, limits).map(drop))?;
    Ok(zset)
}

/// Locks `sources` and `destination`, stores the members that `make` returns, and returns how many
/// there are.
pub(crate) fn store(
    access: &mut Access<'_>,
    destination: &[u8],
    sources: &[impl Key],
    make: impl Fn(&Access<'_>) -> Result<Members>,
) -> Result<usize> {
    access.lock(sources.iter().map(AsRef::as_ref).chain([destination]), |access| {
        let members = make(access)?;
        let limits = access.thresholds()?.zset;
        let packed =
            ZSet::pack(members.iter().map(|(member, score)| (&**member, score + 0.0)), limits);
        let zset = packed.map_or_else(|| one_by_one(&members, limits), Ok)?;
        put(access, destination, zset.into(), None).map(|()| members.len())
    })
}
