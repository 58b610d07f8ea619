//! Ranges of a sorted set: by rank, by score or by member.

use std::ops::{Bound, Range, RangeBounds};

use shardis_keyspace::{Access, Arg, Error, Kind, Result, Value};
use shardis_zset::{Iter, ZSet, ZSetRef};

use crate::convert::collect;
use crate::families::zset::{owned, view};
use crate::families::zset_algebra::store;
use crate::{Key, Span};

/// A range of a sorted set, with the order in which to return its members.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ZRange<'a> {
    pub(crate) by: By<'a>,
    pub(crate) is_reversed: bool,
    pub(crate) offset: usize,
    pub(crate) count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum By<'a> {
    Rank(Span),
    Score(Bound<f64>, Bound<f64>),
    Lex(Bound<&'a [u8]>, Bound<&'a [u8]>),
}

impl<'a> ZRange<'a> {
    #[inline]
    fn new(by: By<'a>) -> Self {
        Self { by, is_reversed: false, offset: 0, count: usize::MAX }
    }

    /// Selects the members with these ranks, where -1 is the last.
    #[inline]
    pub fn ranks(ranks: impl Into<Span>) -> Self {
        Self::new(By::Rank(ranks.into()))
    }

    /// `BYSCORE`: selects the members with these scores.
    #[inline]
    pub fn scores(scores: impl RangeBounds<f64>) -> Self {
        Self::new(By::Score(scores.start_bound().cloned(), scores.end_bound().cloned()))
    }

    /// `BYLEX`: selects the members between these bounds, in a set whose scores are all equal.
    pub fn lex<M: AsRef<[u8]> + ?Sized + 'a>(members: impl RangeBounds<&'a M>) -> Self {
        let bytes = |bound: Bound<&&'a M>| bound.map(|&member| member.as_ref());
        Self::new(By::Lex(bytes(members.start_bound()), bytes(members.end_bound())))
    }

    /// `REV`: returns the highest member first. Ranks then count from the highest member, but the
    /// bounds of a score or member range are still given from low to high.
    #[inline]
    pub fn rev(self) -> Self {
        Self { is_reversed: true, ..self }
    }

    /// `LIMIT`: skips `offset` members, and takes at most `count`.
    #[inline]
    pub fn limit(self, offset: usize, count: usize) -> Self {
        Self { offset, count, ..self }
    }

    #[inline]
    fn ranks_in(self, zset: ZSetRef<'_>) -> Result<Range<usize>> {
        let all = match self.by {
            By::Rank(span) => match span.of_elements(zset.len()) {
                ranks if self.is_reversed => zset.len() - ranks.end..zset.len() - ranks.start,
                ranks => ranks,
            },
            By::Score(min, max) => {
                check_scores(min, max).map(|()| zset.ranks_by_score((min, max)))?
            }
            By::Lex(min, max) => zset.ranks_by_lex((min, max)),
        };
        let offset = self.offset.min(all.len());
        let count = self.count.min(all.len() - offset);
        let start = if self.is_reversed { all.end - offset - count } else { all.start + offset };
        Ok(start..start + count)
    }
}

#[inline]
pub(crate) fn check_scores(min: Bound<f64>, max: Bound<f64>) -> Result<()> {
    let is_nan =
        |bound| matches!(bound, Bound::Included(at) | Bound::Excluded(at) if f64::is_nan(at));
    if is_nan(min) || is_nan(max) { Err(Error::ScoreIsNan) } else { Ok(()) }
}

/// An iterator over borrowed members of a sorted set and their scores, in the order requested.
#[derive(Debug)]
pub struct ZIter<'a> {
    pub(crate) members: Iter<'a>,
    pub(crate) is_reversed: bool,
}

impl<'a> Iterator for ZIter<'a> {
    type Item = (&'a [u8], f64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.is_reversed { self.members.next_back() } else { self.members.next() }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.members.size_hint()
    }

    #[inline]
    fn fold<B, F: FnMut(B, Self::Item) -> B>(self, init: B, step: F) -> B {
        if self.is_reversed {
            self.members.rfold(init, step)
        } else {
            self.members.fold(init, step)
        }
    }
}

impl ExactSizeIterator for ZIter<'_> {}

commands! {
    /// Commands on ranges of a sorted set. Finding a range takes logarithmic time.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.zadd_many("board", &[("alice", 42.0), ("bob", 17.0), ("cy", 30.0)], Default::default())?;
    /// assert_eq!(store.zcount("board", 20.0..)?, 2);
    /// let rank = store.zrevrank("board", "cy")?.unwrap();
    /// assert_eq!(store.zrevrange("board", rank..)?, [("cy".into(), 30.0), ("bob".into(), 17.0)]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a sorted set, and `ScoreIsNan` if a
    /// bound is NaN.
    pub trait ZSetRangeCommands {}

    /// `ZRANGE`: returns the members in a range of ranks, such as `0..10`, with their scores.
    #[doc(alias = "ZRANGE")]
    ZRangeByRank: fn zrange<K: Key, R: Into<Span>>(key: K, ranks: R) -> Vec<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| ZRange::ranks(ranks).send(r, key.as_ref()),
        runs |a| zrange(a, key.as_ref(), ZRange::ranks(ranks));

    /// `ZREVRANGE`: works like `zrange`, but counts from the highest member.
    #[doc(alias = "ZREVRANGE")]
    ZRevRange: fn zrevrange<K: Key, R: Into<Span>>(key: K, ranks: R) -> Vec<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| ZRange::ranks(ranks).rev().send(r, key.as_ref()),
        runs |a| zrange(a, key.as_ref(), ZRange::ranks(ranks).rev());

    /// `ZRANGEBYSCORE`: returns the members in a range of scores, such as `1.0..=2.0`, with their
    /// scores.
    #[doc(alias = "ZRANGEBYSCORE")]
    ZRangeByScore: fn zrange_by_score<K: Key, R: RangeBounds<f64>>(key: K, scores: R) -> Vec<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| ZRange::scores(scores).send(r, key.as_ref()),
        runs |a| zrange(a, key.as_ref(), ZRange::scores(scores));

    /// `ZRANGE` with options: returns the members in a range of any kind, with their scores. This
    /// covers `ZRANGEBYLEX` and the reversed forms.
    #[doc(alias("ZRANGE", "ZRANGEBYLEX", "ZREVRANGEBYLEX", "ZREVRANGEBYSCORE"))]
    ZRangeOpts: fn zrange_opts<'a, K: Key>(key: K, range: ZRange<'a>) -> Vec<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| range.send(r, key.as_ref()),
        runs |a| zrange(a, key.as_ref(), range);

    /// `ZRANGE` with no copy: lends the members to `read`, which must not call a store.
    #[doc(alias = "ZRANGE")]
    ZRangeWith: fn zrange_with<'a, K: Key, F: FnOnce(ZIter<'_>) -> T, T>(key: K, range: ZRange<'a>, read: F) -> T,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| {
            let members = range.send(r, key.as_ref());
            move |frame| range.lend(members(frame)?, read)
        },
        runs |a| zrange_with(a, key.as_ref(), range, read);

    /// `ZRANGESTORE`: stores a range as a sorted set, and returns its size.
    #[doc(alias = "ZRANGESTORE")]
    ZRangeStore: fn zrangestore<'a, D: Key, K: Key>(destination: D, source: K, range: ZRange<'a>) -> usize,
        uses |f| f.derives((destination, Kind::ZSet), std::slice::from_ref(source), Some(Kind::ZSet)),
        notifies &"zrangestore",
        sends |r| range.spell(r.on("ZRANGESTORE", &destination).key(&source), true).ask(),
        runs |a| store(a, destination.as_ref(), &[&source], |a| zrange(a, source.as_ref(), range));

    /// `ZCOUNT`: returns how many members have a score in a range.
    #[doc(alias = "ZCOUNT")]
    ZCount: fn zcount<K: Key, R: RangeBounds<f64>>(key: K, scores: R) -> usize,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| ZRange::scores(scores).send_count(r, key.as_ref()),
        runs |a| count(a, key.as_ref(), ZRange::scores(scores));

    /// `ZLEXCOUNT`: returns how many members are in a range of any kind.
    #[doc(alias = "ZLEXCOUNT")]
    ZCountOpts: fn zcount_opts<'a, K: Key>(key: K, range: ZRange<'a>) -> usize,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| range.send_count(r, key.as_ref()),
        runs |a| count(a, key.as_ref(), range);

    /// `ZREMRANGEBYRANK`, `BYSCORE` or `BYLEX`: removes a range, and returns how many members it
    /// had.
    #[doc(alias("ZREMRANGEBYRANK", "ZREMRANGEBYSCORE", "ZREMRANGEBYLEX"))]
    ZRemRange: fn zremrange<'a, K: Key>(key: K, range: ZRange<'a>) -> usize,
        uses |f| f.edits(key, Kind::ZSet),
        notifies match range.by {
            By::Rank(_) => &"zremrangebyrank",
            By::Score(..) => &"zremrangebyscore",
            By::Lex(..) => &"zremrangebylex",
        },
        sends |r| range.send_removal(r, key.as_ref()).ask(),
        runs |a| zremrange(a, key.as_ref(), range);
}

#[inline]
fn zrange_with<T>(
    access: &Access<'_>,
    key: &[u8],
    range: ZRange<'_>,
    read: impl FnOnce(ZIter<'_>) -> T,
) -> Result<T> {
    access.view::<ZSet, _>(key, |zset| {
        Ok(read(ZIter {
            members: zset.range(range.ranks_in(zset)?),
            is_reversed: range.is_reversed,
        }))
    })
}

fn zrange(access: &Access<'_>, key: &[u8], range: ZRange<'_>) -> Result<Vec<(Value, f64)>> {
    zrange_with(access, key, range, |members| collect(members, owned))
}

fn count(access: &Access<'_>, key: &[u8], range: ZRange<'_>) -> Result<usize> {
    view(access, key, |zset| Ok(range.ranks_in(zset)?.len()))?
}

fn zremrange(access: &mut Access<'_>, key: &[u8], range: ZRange<'_>) -> Result<usize> {
    access.write(key, |slot| {
        let zset = slot.view::<ZSet>()?;
        let ranks = range.ranks_in(zset)?;
        if ranks.len() == zset.len() {
            slot.remove();
        } else if !ranks.is_empty() {
            slot.edit(0, |zset: &mut ZSet, _, log| {
                let ends = [ranks.start, ranks.end - 1].map(|rank| Arg::Int(rank as i64));
                log.command("ZREMRANGEBYRANK", ends);
                Ok((zset.remove_range(ranks.clone()), true))
            })?;
        }
        Ok(ranks.len())
    })
}
