//! Hashes.

use shardis_commands::{LongDouble, Sample, cmd};
use shardis_keyspace::Kind;
use shardis_resp::Writer;

use super::scan;
use crate::answer::write_pairs;
use crate::args::{Args, int, is, pairs, within};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("hset", -4, GROWS, member_at(2), |cx, a| match a {
        [_, key, field, value] => cx.answer(cmd::hset(key, field, value)),
        _ => cx.answer(cmd::hset_many(a[1], &pairs(&a[2..])?)),
    }),
    spec("hmset", -4, GROWS, KEY, |cx, a| {
        cx.run(cmd::hset_many(a[1], &pairs(&a[2..])?)).and_then(|_| cx.reply(()))
    }),
    spec("hsetnx", 4, GROWS, member_at(2), |cx, a| cx.answer(cmd::hset_nx(a[1], a[2], a[3]))),
    spec("hget", 3, READS, member_at(2), |cx, a| {
        let write = cmd::hget_with(a[1], a[2], |bytes| cx.out.bulk(bytes));
        let found = cx.declared.run(write, cx.access)?;
        match found {
            Some(()) => Ok(()),
            None => cx.reply_with(Writer::null),
        }
    }),
    spec("hmget", -3, READS, KEY, |cx, a| {
        cx.out.array(a.len() - 2);
        let write = cmd::hgetall_with(a[1], |hash| {
            a[2..].iter().for_each(|field| cx.out.bulk_or_null(hash.get(field)))
        });
        cx.declared.run(write, cx.access)
    }),
    spec("hgetall", 2, READS, KEY, |cx, a| write_all(cx, a[1], true, true)),
    spec("hkeys", 2, READS, KEY, |cx, a| write_all(cx, a[1], true, false)),
    spec("hvals", 2, READS, KEY, |cx, a| write_all(cx, a[1], false, true)),
    spec("hlen", 2, READS, KEY, |cx, a| cx.answer(cmd::hlen(a[1]))),
    spec("hexists", 3, READS, member_at(2), |cx, a| cx.answer(cmd::hexists(a[1], a[2]))),
    spec("hstrlen", 3, READS, member_at(2), |cx, a| cx.answer(cmd::hstrlen(a[1], a[2]))),
    spec("hdel", -3, WRITES, member_at(2), |cx, a| cx.answer(cmd::hdel_many(a[1], &a[2..]))),
    spec("hincrby", 4, GROWS, member_at(2), |cx, a| {
        cx.answer(cmd::hincr_by(a[1], a[2], int(a[3])?))
    }),
    spec("hincrbyfloat", 4, GROWS, member_at(2), |cx, a| {
        let by = LongDouble::parse(a[3]).ok_or("ERR value is not a valid float")?;
        if !by.is_finite() {
            return Err("ERR value is NaN or Infinity".into());
        }
        let sum = cx.run(cmd::hincr_by_long_double(a[1], a[2], by))?;
        cx.reply(sum.to_string())
    }),
    spec("hrandfield", -2, READS, KEY, |cx, a| {
        if a.len() == 2 {
            return cx.answer(cmd::hrandfield(a[1]));
        }
        let (sample, with_values) = sample(&a[2..], "withvalues")?;
        let drawn = cx.run(cmd::hrandfield_many(a[1], sample))?;
        cx.reply_with(|out| write_pairs(out, drawn.into_iter(), with_values))
    }),
    spec("hscan", -3, READS, KEY, |cx, a| scan::collection(cx, a, Kind::Hash)),
];

fn write_all(
    cx: &mut Context<'_, '_>,
    key: &[u8],
    with_fields: bool,
    with_values: bool,
) -> Outcome {
    let out = &mut *cx.out;
    let write = cmd::hgetall_with(key, |hash| {
        if with_fields && with_values {
            out.map(hash.len())
        } else {
            out.array(hash.len())
        }
        hash.iter().for_each(|entry| {
            if with_fields {
                out.bulk(entry.field);
            }
            if with_values {
                out.bulk(entry.value);
            }
        });
    });
    cx.declared.run(write, cx.access)
}

/// Reads the size of a random sample, where a negative size allows repeats. Also returns whether
/// the keyword `option` follows it.
pub(super) fn sample(args: Args<'_>, option: &str) -> Outcome<(Sample, bool)> {
    let count = within(args[0], -i64::MAX..=i64::MAX)?;
    let size = count.unsigned_abs() as usize;
    let sample = if count < 0 { Sample::Repeating(size) } else { Sample::Distinct(size) };
    match args[1..] {
        [] => Ok((sample, false)),
        [word] if is(word, option) && count.abs() > i64::MAX / 2 => {
            Err("ERR value is out of range".into())
        }
        [word] if is(word, option) => Ok((sample, true)),
        _ => Err(SYNTAX),
    }
}
