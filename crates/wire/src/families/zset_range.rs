//! Ranges of a sorted set.

use std::ops::Bound;

use shardis_commands::{ZRange, cmd};

use super::string::span;
use crate::answer::write_pairs;
use crate::args::{Args, Options, int};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Outcome, SYNTAX};
use crate::spec::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum By {
    Rank,
    Score,
    Lex,
}

pub(super) static SPECS: &[DataCommand] = &[
    spec("zrange", -4, READS, KEY, |cx, a| read(cx, a, None)),
    spec("zrevrange", -4, READS, KEY, |cx, a| read(cx, a, Some((By::Rank, true)))),
    spec("zrangebyscore", -4, READS, KEY, |cx, a| read(cx, a, Some((By::Score, false)))),
    spec("zrevrangebyscore", -4, READS, KEY, |cx, a| read(cx, a, Some((By::Score, true)))),
    spec("zrangebylex", -4, READS, KEY, |cx, a| read(cx, a, Some((By::Lex, false)))),
    spec("zrevrangebylex", -4, READS, KEY, |cx, a| read(cx, a, Some((By::Lex, true)))),
    spec("zrangestore", -5, GROWS, TWO_KEYS, |cx, a| {
        cx.answer(cmd::zrangestore(a[1], a[2], parse(&a[3..], None, true)?.0))
    }),
    spec("zcount", 4, READS, KEY, |cx, a| {
        cx.answer(cmd::zcount_opts(a[1], range(By::Score, a[2], a[3])?))
    }),
    spec("zlexcount", 4, READS, KEY, |cx, a| {
        cx.answer(cmd::zcount_opts(a[1], range(By::Lex, a[2], a[3])?))
    }),
    spec("zremrangebyrank", 4, WRITES, KEY, |cx, a| {
        cx.answer(cmd::zremrange(a[1], range(By::Rank, a[2], a[3])?))
    }),
    spec("zremrangebyscore", 4, WRITES, KEY, |cx, a| {
        cx.answer(cmd::zremrange(a[1], range(By::Score, a[2], a[3])?))
    }),
    spec("zremrangebylex", 4, WRITES, KEY, |cx, a| {
        cx.answer(cmd::zremrange(a[1], range(By::Lex, a[2], a[3])?))
    }),
];

fn score_bound(arg: &[u8]) -> Outcome<Bound<f64>> {
    let parse = shardis_resp::parse_f64_lenient;
    let bound = arg
        .strip_prefix(b"(")
        .map_or_else(|| parse(arg).map(Bound::Included), |it| parse(it).map(Bound::Excluded));
    bound.ok_or("ERR min or max is not a float".into())
}

fn lex_bound(arg: &[u8]) -> Outcome<Bound<&[u8]>> {
    match arg {
        [b'+' | b'-'] | [b'+' | b'-', 0, ..] => Ok(Bound::Unbounded),
        [b'[', member @ ..] => Ok(Bound::Included(member)),
        [b'(', member @ ..] => Ok(Bound::Excluded(member)),
        _ => Err("ERR min or max not valid string range item".into()),
    }
}

fn range<'a>(by: By, min: &'a [u8], max: &'a [u8]) -> Outcome<ZRange<'a>> {
    Ok(match by {
        By::Rank => ZRange::ranks(span(min, max)?),
        By::Score => ZRange::scores((score_bound(min)?, score_bound(max)?)),
        By::Lex => match (lex_bound(min)?, lex_bound(max)?) {
            _ if min[0] == b'+' || max[0] == b'-' => ZRange::ranks(0..0),
            bounds => ZRange::lex::<[u8]>(bounds),
        },
    })
}

/// Reads the two ends of a range and its options. Returns the range, and whether scores are wanted.
/// `fixed` is set if the command's name decides the kind of range and whether it is reversed.
fn parse(args: Args<'_>, fixed: Option<(By, bool)>, stores: bool) -> Outcome<(ZRange<'_>, bool)> {
    let (mut by, mut is_reversed) = fixed.unzip();
    let mut with_scores = false;
    let (mut offset, mut count) = (0, -1);
    let mut options = Options(&args[2..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"withscores" if !stores => with_scores = true,
            b"limit" => {
                let limit = options.values(2)?;
                offset = int(limit[0])?;
                count = int(limit[1])?;
            }
            b"rev" if is_reversed.is_none() => is_reversed = Some(true),
            b"byscore" if by.is_none() => by = Some(By::Score),
            b"bylex" if by.is_none() => by = Some(By::Lex),
            _ => return Err(SYNTAX),
        }
    }
    let (by, is_reversed) = (by.unwrap_or(By::Rank), is_reversed.unwrap_or(false));
    let range = match (by, is_reversed) {
        (By::Rank, _) if count != -1 => {
            return Err("ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX".into());
        }
        (By::Lex, _) if with_scores => {
            return Err(
                "ERR syntax error, WITHSCORES not supported in combination with BYLEX".into()
            );
        }
        (By::Rank, _) => range(by, args[0], args[1])?,
        // A negative offset skips every member, and a negative count means no limit.
        (_, false) => range(by, args[0], args[1])?.limit(offset as usize, count as usize),
        (_, true) => range(by, args[1], args[0])?.limit(offset as usize, count as usize),
    };
    Ok((if is_reversed { range.rev() } else { range }, with_scores))
}

fn read(cx: &mut Context<'_, '_>, a: Args<'_>, fixed: Option<(By, bool)>) -> Outcome {
    let (range, with_scores) = parse(&a[2..], fixed, false)?;
    let write = cmd::zrange_with(a[1], range, |members| write_pairs(cx.out, members, with_scores));
    cx.declared.run(write, cx.access)
}
