//! Lists.

use shardis_commands::{Command, Key, PosOptions, Side, cmd};
use shardis_keyspace::{Error, Kind, Value};
use shardis_list::End;

use super::blocking::{multi_pop, timeout, wait, wait_for_array};
use super::string::span;
use crate::answer::OrNullArray;
use crate::args::{Args, Options, at_least, choice, count, int, within};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

const ENDS: &[(&str, End)] = &[("left", End::Left), ("right", End::Right)];

pub(super) static SPECS: &[DataCommand] = &[
    spec("lpush", -3, GROWS, KEY, |cx, a| cx.answer(cmd::lpush_many(a[1], &a[2..]))),
    spec("rpush", -3, GROWS, KEY, |cx, a| cx.answer(cmd::rpush_many(a[1], &a[2..]))),
    spec("lpushx", -3, GROWS, KEY, |cx, a| cx.answer(cmd::lpushx_many(a[1], &a[2..]))),
    spec("rpushx", -3, GROWS, KEY, |cx, a| cx.answer(cmd::rpushx_many(a[1], &a[2..]))),
    spec("lpop", -2, WRITES, KEY, |cx, a| match a {
        [_, key] => cx.answer(cmd::lpop(key)),
        [_, key, n] => answer_popped(cx, key, count(n)?, cmd::lpop_many),
        _ => Err(Failure::Arity),
    }),
    spec("rpop", -2, WRITES, KEY, |cx, a| match a {
        [_, key] => cx.answer(cmd::rpop(key)),
        [_, key, n] => answer_popped(cx, key, count(n)?, cmd::rpop_many),
        _ => Err(Failure::Arity),
    }),
    spec("lmpop", -4, WRITES, counted(1), |cx, a| {
        let (keys, end, count) = multi_pop(&a[1..], ENDS)?;
        cx.run(cmd::lmpop(keys, end, count)).and_then(|it| cx.reply(OrNullArray(it)))
    }),
    spec("lmove", 5, GROWS, TWO_KEYS, |cx, a| {
        cx.answer(cmd::lmove(a[1], a[2], choice(a[3], ENDS)?, choice(a[4], ENDS)?))
    }),
    spec("rpoplpush", 3, GROWS, TWO_KEYS, |cx, a| {
        cx.answer(cmd::lmove(a[1], a[2], End::Right, End::Left))
    }),
    spec("llen", 2, READS, KEY, |cx, a| cx.answer(cmd::llen(a[1]))),
    spec("lindex", 3, READS, KEY, |cx, a| match int(a[2]) {
        Ok(index) => cx.answer(cmd::lindex(a[1], index)),
        Err(_) if cx.run(cmd::llen(a[1]))? == 0 => cx.reply(None::<Value>),
        Err(failure) => Err(failure),
    }),
    spec("lrange", 4, READS, KEY, |cx, a| {
        let write = cmd::lrange_with(a[1], span(a[2], a[3])?, |elements| cx.out.bulks(elements));
        cx.declared.run(write, cx.access)
    }),
    spec("lpos", -3, READS, KEY, lpos),
    spec("lset", 4, GROWS, KEY, |cx, a| match int(a[2]) {
        Ok(index) => cx.answer(cmd::lset(a[1], index, a[3])),
        Err(_) if cx.run(cmd::llen(a[1]))? == 0 => Err(Error::NoSuchKey.into()),
        Err(failure) => Err(failure),
    }),
    spec("linsert", 5, GROWS, KEY, |cx, a| {
        let side = choice(a[2], &[("before", Side::Before), ("after", Side::After)])?;
        let len = cx.run(cmd::linsert(a[1], side, a[3], a[4]))?;
        cx.reply(len.map_or(-1, |len| len as i64))
    }),
    spec("lrem", 4, WRITES, KEY, |cx, a| {
        cx.answer(cmd::lrem(a[1], within(a[2], -i64::MAX..=i64::MAX)?, a[3]))
    }),
    spec("ltrim", 4, WRITES, KEY, |cx, a| cx.answer(cmd::ltrim(a[1], span(a[2], a[3])?))),
    spec("blpop", -3, WRITES | BLOCKS, keys(1, -2), |cx, a| blocking_pop(cx, a, End::Left)),
    spec("brpop", -3, WRITES | BLOCKS, keys(1, -2), |cx, a| blocking_pop(cx, a, End::Right)),
    spec("blmpop", -5, WRITES | BLOCKS, counted(2), |cx, a| {
        let (keys, end, count) = multi_pop(&a[2..], ENDS)?;
        let timeout = timeout(cx, a[1])?;
        wait_for_array(cx, (keys, Kind::List), timeout, move |access, keys| {
            cmd::lmpop(keys, end, count).apply(access)
        })
    }),
    spec("blmove", 6, GROWS | BLOCKS, TWO_KEYS, |cx, a| {
        blocking_move(cx, a, choice(a[3], ENDS)?, choice(a[4], ENDS)?)
    }),
    spec("brpoplpush", 4, GROWS | BLOCKS, TWO_KEYS, |cx, a| {
        blocking_move(cx, a, End::Right, End::Left)
    }),
];

/// Replies to a pop that has a count. As in Redis, a missing list gives a null, not an empty array.
fn answer_popped<K: Key + Copy, C: Command<Output = Vec<Value>>>(
    cx: &mut Context<'_, '_>,
    key: K,
    count: usize,
    pop: fn(K, usize) -> C,
) -> Outcome {
    let popped = cx.run(pop(key, count))?;
    // No list is empty, so any other count tells by itself. A second look could see a later push.
    let existed = if count == 0 { cx.run(cmd::exists(key))? } else { !popped.is_empty() };
    cx.reply(OrNullArray(existed.then_some(popped)))
}

fn lpos(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    const ZERO_RANK: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second ... \
                             or use negative to start from the end of the list";
    let unless_zero = |limit| if limit == 0 { usize::MAX } else { limit };
    let mut wanted = PosOptions::default();
    let mut count = None;
    let mut options = Options(&a[3..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"rank" => {
                let rank = within(options.value()?, -i64::MAX..=i64::MAX)?;
                wanted.skip = (rank.unsigned_abs() as usize).checked_sub(1).ok_or(ZERO_RANK)?;
                wanted.from = if rank < 0 { End::Right } else { End::Left };
            }
            b"count" => {
                count =
                    Some(unless_zero(at_least(options.value()?, 0, "ERR COUNT can't be negative")?))
            }
            b"maxlen" => {
                wanted.max_len =
                    unless_zero(at_least(options.value()?, 0, "ERR MAXLEN can't be negative")?)
            }
            _ => return Err(SYNTAX),
        }
    }
    let mut found = cx.run(cmd::lpos_many(a[1], a[2], wanted.count(count.unwrap_or(1))))?;
    if count.is_some() { cx.reply(found) } else { cx.reply(found.pop()) }
}

fn blocking_pop(cx: &mut Context<'_, '_>, a: Args<'_>, end: End) -> Outcome {
    let keys = &a[1..a.len() - 1];
    let timeout = timeout(cx, a[a.len() - 1])?;
    wait_for_array(cx, (keys, Kind::List), timeout, move |access, keys| {
        Ok(cmd::lmpop(keys, end, 1).apply(access)?.map(|(key, mut popped)| (key, popped.pop())))
    })
}

fn blocking_move(cx: &mut Context<'_, '_>, a: Args<'_>, from: End, to: End) -> Outcome {
    let destination = Value::new(a[2]);
    let timeout = timeout(cx, a[a.len() - 1])?;
    let attempt = move |access: &mut shardis_keyspace::Access<'_>, keys: &[Box<[u8]>]| {
        cmd::lmove(&keys[0], &destination, from, to).apply(access)
    };
    if wait(cx, (&a[1..2], Kind::List), timeout, attempt)? {
        Ok(())
    } else {
        cx.reply(None::<Value>)
    }
}
