//! Sets.

use shardis_commands::{Command, cmd};
use shardis_keyspace::{Kind, Value};

use super::hash::sample;
use super::scan;
use crate::args::{Args, Options, at_least, count};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("sadd", -3, GROWS, member_at(2), |cx, a| cx.answer(cmd::sadd_many(a[1], &a[2..]))),
    spec("srem", -3, WRITES, member_at(2), |cx, a| cx.answer(cmd::srem_many(a[1], &a[2..]))),
    spec("sismember", 3, READS, member_at(2), |cx, a| cx.answer(cmd::sismember(a[1], a[2]))),
    spec("smismember", -3, READS, KEY, |cx, a| cx.answer(cmd::smismember(a[1], &a[2..]))),
    spec("scard", 2, READS, KEY, |cx, a| cx.answer(cmd::scard(a[1]))),
    spec("smembers", 2, READS, KEY, |cx, a| {
        let write = cmd::smembers_with(a[1], |set| {
            cx.out.set(set.len());
            set.iter().for_each(|member| member.with_bytes(|bytes| cx.out.bulk(bytes)));
        });
        cx.declared.run(write, cx.access)
    }),
    spec("srandmember", -2, READS, KEY, |cx, a| match a.len() {
        2 => cx.answer(cmd::srandmember(a[1])),
        3 => cx.answer(cmd::srandmember_many(a[1], sample(&a[2..], "")?.0)),
        _ => Err(SYNTAX),
    }),
    spec("spop", -2, WRITES, KEY, |cx, a| match a {
        [_, key] => cx.answer(cmd::spop(key)),
        [_, key, n] => answer_set(cx, cmd::spop_many(key, count(n)?)),
        _ => Err(SYNTAX),
    }),
    spec("smove", 4, WRITES, TWO_KEYS, |cx, a| cx.answer(cmd::smove(a[1], a[2], a[3]))),
    spec("sinter", -2, READS, ALL_KEYS, |cx, a| answer_set(cx, cmd::sinter(&a[1..]))),
    spec("sunion", -2, READS, ALL_KEYS, |cx, a| answer_set(cx, cmd::sunion(&a[1..]))),
    spec("sdiff", -2, READS, ALL_KEYS, |cx, a| answer_set(cx, cmd::sdiff(&a[1..]))),
    spec("sinterstore", -3, GROWS, ALL_KEYS, |cx, a| cx.answer(cmd::sinterstore(a[1], &a[2..]))),
    spec("sunionstore", -3, GROWS, ALL_KEYS, |cx, a| cx.answer(cmd::sunionstore(a[1], &a[2..]))),
    spec("sdiffstore", -3, GROWS, ALL_KEYS, |cx, a| cx.answer(cmd::sdiffstore(a[1], &a[2..]))),
    spec("sintercard", -3, READS, counted(1), |cx, a| {
        let count = at_least(a[1], 1, "ERR numkeys should be greater than 0")?;
        let split = a[2..].split_at_checked(count);
        let (keys, rest) =
            split.ok_or("ERR Number of keys can't be greater than number of args")?;
        cx.answer(cmd::sintercard(keys, limit(rest)?))
    }),
    spec("sscan", -3, READS, KEY, |cx, a| scan::collection(cx, a, Kind::Set)),
];

fn answer_set(cx: &mut Context<'_, '_>, command: impl Command<Output = Vec<Value>>) -> Outcome {
    let members = cx.run(command)?;
    cx.out.set(members.len());
    members.iter().for_each(|member| cx.out.bulk(member));
    Ok(())
}

/// Reads the `LIMIT` option of `SINTERCARD` and `ZINTERCARD`, where zero means no limit.
pub(super) fn limit(args: Args<'_>) -> Outcome<Option<usize>> {
    let mut limit = 0;
    let mut options = Options(args);
    while let Some(word) = options.next_keyword() {
        let b"limit" = &*word else { return Err(SYNTAX) };
        limit = at_least(options.value()?, 0, "ERR LIMIT can't be negative")?;
    }
    Ok((limit > 0).then_some(limit))
}
