//! A range of a sorted set, as it is sent to a server. Redis spells each kind of range differently
//! for each command, and cannot spell some at all.

use std::ops::Bound;

use shardis_keyspace::{RemoteError, Result, Value};
use shardis_zset::Limits;

use crate::families::zset_algebra::{Members, one_by_one};
use crate::families::zset_range::By;
use crate::{Frame, Request, Span, ToValue, ZIter, ZRange};

impl<'a> ZRange<'a> {
    fn is_limited(self) -> bool {
        (self.offset, self.count) != (0, usize::MAX)
    }

    fn bounds(self, request: &mut Request, is_reversed: bool) -> &mut Request {
        let score = |bound, open: f64| match bound {
            Bound::Included(score) => f64::to_bytes(&score).to_vec(),
            Bound::Excluded(score) => [b"(", &*f64::to_bytes(&score)].concat(),
            Bound::Unbounded => open.to_bytes().to_vec(),
        };
        let member = |bound: Bound<&[u8]>, open: &[u8]| match bound {
            Bound::Included(member) => [b"[", member].concat(),
            Bound::Excluded(member) => [b"(", member].concat(),
            Bound::Unbounded => open.into(),
        };
        let [low, high] = match self.by {
            By::Rank(span) => return request.span(span),
            By::Score(min, max) => {
                request.check(crate::families::zset_range::check_scores(min, max));
                [score(min, f64::NEG_INFINITY), score(max, f64::INFINITY)]
            }
            By::Lex(min, max) => [member(min, b"-"), member(max, b"+")],
        };
        if is_reversed { request.arg(high).arg(low) } else { request.arg(low).arg(high) }
    }

    /// Writes the arguments of `ZRANGE` that follow the key. Redis has no `LIMIT` for ranks, so
    /// such a limit is left for the caller to apply, or fails the request if `must_limit` is set.
    pub(crate) fn spell(self, request: &mut Request, must_limit: bool) -> &mut Request {
        self.bounds(request, self.is_reversed).flag(self.is_reversed, "REV");
        match self.by {
            By::Rank(_) if must_limit && self.is_limited() => {
                return request.lack("a limit on a range of ranks");
            }
            By::Rank(_) => return request,
            By::Score(..) => request.arg("BYSCORE"),
            By::Lex(..) => request.arg("BYLEX"),
        };
        request.arg("LIMIT").count(self.offset).count(self.count)
    }

    pub(crate) fn send(
        self,
        request: &mut Request,
        key: &[u8],
    ) -> impl FnOnce(Frame) -> Result<Members> + use<'a> {
        self.spell(request.on("ZRANGE", &key), false);
        if let By::Lex(..) = self.by {
            // Redis returns no scores with `BYLEX`. Such a range is defined only when all scores
            // are equal, so the lowest and the highest score are fetched and compared.
            request.on("ZRANGE", &key).span(0..=0).arg("WITHSCORES").on("ZRANGE", &key).span(-1..);
        }
        request.arg("WITHSCORES");
        move |frame: Frame| match self.by {
            By::Rank(_) => Ok(frame
                .read::<Members>()?
                .into_iter()
                .skip(self.offset)
                .take(self.count)
                .collect()),
            By::Score(..) => frame.read(),
            By::Lex(..) => with_common_score(frame.read()?),
        }
    }

    pub(crate) fn lend<T>(self, members: Members, read: impl FnOnce(ZIter<'_>) -> T) -> Result<T> {
        let zset = one_by_one(&members, Limits::default())?;
        Ok(read(ZIter { members: zset.view().iter(), is_reversed: self.is_reversed }))
    }

    pub(crate) fn send_count(
        self,
        request: &mut Request,
        key: &[u8],
    ) -> impl FnOnce(Frame) -> Result<usize> + use<'a> {
        match self.by {
            By::Rank(_) => request.on("ZCARD", &key),
            By::Score(..) => self.bounds(request.on("ZCOUNT", &key), false),
            By::Lex(..) => self.bounds(request.on("ZLEXCOUNT", &key), false),
        }
        .then(move |len: usize| {
            let len = if let By::Rank(span) = self.by { span.of_elements(len).len() } else { len };
            len.saturating_sub(self.offset).min(self.count)
        })
    }

    pub(crate) fn send_removal<'r>(self, request: &'r mut Request, key: &[u8]) -> &'r mut Request {
        match self.by {
            _ if self.is_limited() => request.lack("a limit on a range that is removed"),
            By::Rank(Span { start, stop }) if self.is_reversed => {
                request.on("ZREMRANGEBYRANK", &key).arg(!stop).arg(!start)
            }
            By::Rank(_) => self.bounds(request.on("ZREMRANGEBYRANK", &key), false),
            By::Score(..) => self.bounds(request.on("ZREMRANGEBYSCORE", &key), false),
            By::Lex(..) => self.bounds(request.on("ZREMRANGEBYLEX", &key), false),
        }
    }
}

fn with_common_score(replies: Vec<Frame>) -> Result<Members> {
    let [members, lowest, highest] = replies.try_into().map_err(|_| RemoteError::Unexpected)?;
    let score =
        |end: Frame| end.read().map(|end: Members| end.first().map_or(0.0, |(_, score)| *score));
    match (members.read::<Vec<Value>>()?, score(lowest)?, score(highest)?) {
        (members, low, high) if low == high => {
            Ok(members.into_iter().map(|it| (it, low)).collect())
        }
        _ => Err(RemoteError::Unsupported("ranges by member where scores differ".into()).into()),
    }
}
