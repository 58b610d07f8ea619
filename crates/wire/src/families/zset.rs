//! Sorted sets: members, pops and algebra.

use shardis_commands::{Aggregate, Combine, Command, Extreme, ZAddIf, cmd};
use shardis_keyspace::{Error, Kind, Value};
use shardis_resp::Writer;
use smallvec::SmallVec;

use super::blocking::{multi_pop, timeout, wait_for_array};
use super::hash::sample;
use super::{scan, set};
use crate::answer::{Answer, OrNullArray, write_pairs};
use crate::args::{Args, Options, choice, count, float, int, is, keyword};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

const ENDS: &[(&str, Extreme)] = &[("min", Extreme::Min), ("max", Extreme::Max)];
const STORED: Keys = Keys::Counted { at: 2, step: 1, stores: true };

pub(super) static SPECS: &[DataCommand] = &[
    spec("zadd", -4, GROWS, member_at(3), zadd),
    spec("zincrby", 4, GROWS, member_at(3), |cx, a| match float(a[2]) {
        Ok(by) => cx.answer(cmd::zincr_by(a[1], a[3], by)),
        // Redis reads this command as a ZADD, options and all.
        Err(_) => zadd(cx, a),
    }),
    spec("zscore", 3, READS, member_at(2), |cx, a| cx.answer(cmd::zscore(a[1], a[2]))),
    spec("zmscore", -3, READS, KEY, |cx, a| cx.answer(cmd::zmscore(a[1], &a[2..]))),
    spec("zrank", -3, READS, member_at(2), |cx, a| rank(cx, a, Extreme::Min)),
    spec("zrevrank", -3, READS, member_at(2), |cx, a| rank(cx, a, Extreme::Max)),
    spec("zcard", 2, READS, KEY, |cx, a| cx.answer(cmd::zcard(a[1]))),
    spec("zrem", -3, WRITES, member_at(2), |cx, a| cx.answer(cmd::zrem_many(a[1], &a[2..]))),
    spec("zpopmin", -2, WRITES, KEY, |cx, a| pop(cx, a, Extreme::Min)),
    spec("zpopmax", -2, WRITES, KEY, |cx, a| pop(cx, a, Extreme::Max)),
    spec("zmpop", -4, WRITES, counted(1), |cx, a| {
        let (keys, end, count) = multi_pop(&a[1..], ENDS)?;
        cx.run(cmd::zmpop(keys, end, count)).and_then(|it| cx.reply(OrNullArray(it)))
    }),
    spec("bzpopmin", -3, WRITES | BLOCKS, keys(1, -2), |cx, a| blocking_pop(cx, a, Extreme::Min)),
    spec("bzpopmax", -3, WRITES | BLOCKS, keys(1, -2), |cx, a| blocking_pop(cx, a, Extreme::Max)),
    spec("bzmpop", -5, WRITES | BLOCKS, counted(2), |cx, a| {
        let (keys, end, count) = multi_pop(&a[2..], ENDS)?;
        let timeout = timeout(cx, a[1])?;
        wait_for_array(cx, (keys, Kind::ZSet), timeout, move |access, keys| {
            cmd::zmpop(keys, end, count).apply(access)
        })
    }),
    spec("zrandmember", -2, READS, KEY, |cx, a| {
        if a.len() == 2 {
            return cx
                .run(cmd::zrandmember(a[1]))
                .and_then(|it| cx.reply(it.map(|(member, _)| member)));
        }
        let (sample, with_scores) = sample(&a[2..], "withscores")?;
        let drawn = cx.run(cmd::zrandmember_many(a[1], sample))?;
        cx.reply_with(|out| write_pairs(out, drawn.into_iter(), with_scores))
    }),
    spec("zscan", -3, READS, KEY, |cx, a| scan::collection(cx, a, Kind::ZSet)),
    spec("zunion", -3, READS, counted(1), combine),
    spec("zinter", -3, READS, counted(1), combine),
    spec("zdiff", -3, READS, counted(1), combine),
    spec("zintercard", -3, READS, counted(1), combine),
    spec("zunionstore", -4, GROWS, STORED, combine),
    spec("zinterstore", -4, GROWS, STORED, combine),
    spec("zdiffstore", -4, GROWS, STORED, combine),
];

fn zadd(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let [mut nx, mut xx, mut gt, mut lt, mut counts_changes, mut increments] = [false; 6];
    let mut rest = &a[2..];
    while let [word @ [b'A'..=b'z', ..], after @ ..] = rest {
        match &*keyword(word) {
            b"nx" => nx = true,
            b"xx" => xx = true,
            b"gt" => gt = true,
            b"lt" => lt = true,
            b"ch" => counts_changes = true,
            b"incr" => increments = true,
            _ => break,
        }
        rest = after;
    }
    let (pairs @ [_, ..], []) = rest.as_chunks() else { return Err(SYNTAX) };
    let condition = match (nx, xx, gt, lt) {
        (true, true, ..) => {
            return Err("ERR XX and NX options at the same time are not compatible".into());
        }
        (true, _, false, false) => ZAddIf::Absent,
        (true, ..) | (.., true, true) => {
            return Err("ERR GT, LT, and/or NX options at the same time are not compatible".into());
        }
        (_, true, true, _) => ZAddIf::PresentAndHigher,
        (_, true, _, true) => ZAddIf::PresentAndLower,
        (_, true, ..) => ZAddIf::Present,
        (.., true, _) => ZAddIf::Higher,
        (.., true) => ZAddIf::Lower,
        _ => ZAddIf::Always,
    };
    if increments && pairs.len() > 1 {
        return Err("ERR INCR option supports a single increment-element pair".into());
    }
    let mut members = SmallVec::<_, 4>::new();
    for &[score, member] in pairs {
        members.push((member, float(score)?));
    }
    if increments {
        return cx.answer(cmd::zadd_incr(a[1], members[0].0, members[0].1, condition));
    }
    let done = cx.run(cmd::zadd_many(a[1], &members, condition))?;
    cx.reply(done.added + if counts_changes { done.updated } else { 0 })
}

fn rank(cx: &mut Context<'_, '_>, a: Args<'_>, from: Extreme) -> Outcome {
    let command = cmd::zrank_withscore(a[1], a[2], from);
    match a[3..] {
        [] => cx.run(command).and_then(|found| cx.reply(found.map(|(rank, _)| rank))),
        [word] if is(word, "withscore") => {
            cx.run(command).and_then(|found| cx.reply(OrNullArray(found)))
        }
        [_] => Err(SYNTAX),
        _ => Err(Failure::Arity),
    }
}

fn pop(cx: &mut Context<'_, '_>, a: Args<'_>, from: Extreme) -> Outcome {
    match a[2..] {
        [] => match cx.run(cmd::zpop_many(a[1], from, 1))?.pop() {
            Some(popped) => cx.reply(popped),
            None => cx.reply_with(|out| out.array(0)),
        },
        [n] => cx
            .run(cmd::zpop_many(a[1], from, count(n)?))
            .map(|it| write_pairs(cx.out, it.into_iter(), true)),
        _ => Err(SYNTAX),
    }
}

struct Popped(Value, Vec<(Value, f64)>);

impl Answer for Popped {
    fn write(&self, out: &mut Writer) {
        out.array(3);
        out.bulk(&self.0);
        for (member, score) in &self.1 {
            out.bulk(member);
            out.double(*score);
        }
    }
}

fn blocking_pop(cx: &mut Context<'_, '_>, a: Args<'_>, from: Extreme) -> Outcome {
    let keys = &a[1..a.len() - 1];
    let timeout = timeout(cx, a[a.len() - 1])?;
    wait_for_array(cx, (keys, Kind::ZSet), timeout, move |access, keys| {
        Ok(cmd::zmpop(keys, from, 1).apply(access)?.map(|(key, popped)| Popped(key, popped)))
    })
}

fn combine(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let name = keyword(a[0]);
    let mut options = Options(&a[1 + usize::from(name.ends_with(b"store"))..]);
    let count = usize::try_from(int(options.value()?)?).ok().filter(|&count| count > 0);
    let no_keys = || Failure::about("ERR at least 1 input key is needed for '", &name, "' command");
    let keys = options.values(count.ok_or_else(no_keys)?)?;
    // A key of the wrong type is reported before a bad option.
    if !options.0.is_empty() {
        for key in keys {
            if let Some(found) = cx.run(cmd::key_type(key))?
                && !matches!(found, Kind::Set | Kind::ZSet)
            {
                let key = Error::boxed_key(key);
                return Err(Error::WrongType { key, expected: Kind::ZSet, found }.into());
            }
        }
    }
    if *name == *b"zintercard" {
        return cx.answer(cmd::zintercard(keys, set::limit(options.0)?));
    }
    let mut weights = Vec::new();
    let mut aggregate = Aggregate::Sum;
    let mut with_scores = false;
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"withscores" if !name.ends_with(b"store") => with_scores = true,
            _ if name.starts_with(b"zdiff") => return Err(SYNTAX),
            b"weights" => {
                let parsed = options
                    .values(keys.len())?
                    .iter()
                    .map(|arg| float(arg))
                    .collect::<Outcome<_>>();
                weights = parsed.map_err(|_| "ERR weight value is not a float")?;
            }
            b"aggregate" => {
                use Aggregate::*;
                aggregate = choice(
                    options.value()?,
                    &[("sum", Sum), ("min", Min), ("max", Max), ("count", Count)],
                )?;
            }
            _ => return Err(SYNTAX),
        }
    }
    let options = Combine::new().weights(&weights).aggregate(aggregate);
    let members = match &*name {
        b"zunionstore" => return cx.answer(cmd::zunionstore(a[1], keys, options)),
        b"zinterstore" => return cx.answer(cmd::zinterstore(a[1], keys, options)),
        b"zdiffstore" => return cx.answer(cmd::zdiffstore(a[1], keys)),
        b"zunion" => cx.run(cmd::zunion(keys, options)),
        b"zinter" => cx.run(cmd::zinter(keys, options)),
        _ => cx.run(cmd::zdiff(keys)),
    }?;
    cx.reply_with(|out| write_pairs(out, members.into_iter(), with_scores))
}
