//! Keys of any kind, and whole databases.

use std::time::UNIX_EPOCH;

use shardis_commands::{Command, ExpireIf, ExpireTime, Expiry, SortOptions, Ttl, cmd};
use shardis_keyspace::{Error, Kind};

use super::{needs_subcommand, scan};
use crate::args::{Args, Options, choice, db_index, int, is, keyword, within};
use crate::context::{Caller, Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("del", -2, WRITES, ALL_KEYS, |cx, a| cx.answer(cmd::del_many(&a[1..]))),
    spec("unlink", -2, WRITES, ALL_KEYS, |cx, a| cx.answer(cmd::unlink_many(&a[1..]))),
    spec("exists", -2, READS, ALL_KEYS, |cx, a| cx.answer(cmd::exists_many(&a[1..]))),
    spec("touch", -2, READS, ALL_KEYS, |cx, a| cx.answer(cmd::exists_many(&a[1..]))),
    spec("type", 2, READS, KEY, |cx, a| {
        cx.run(cmd::key_type(a[1])).map(|it| cx.out.simple(it.map_or("none", Kind::name)))
    }),
    spec("rename", 3, WRITES, TWO_KEYS, |cx, a| cx.answer(cmd::rename(a[1], a[2]))),
    spec("renamenx", 3, WRITES, TWO_KEYS, |cx, a| cx.answer(cmd::rename_nx(a[1], a[2]))),
    spec("copy", -3, GROWS, TWO_KEYS, copy),
    spec("move", 3, WRITES, KEY, |cx, a| cx.answer(cmd::move_key(a[1], db_index(a[2])?))),
    spec("expire", -3, WRITES, KEY, |cx, a| expire(cx, a, 1000, true)),
    spec("pexpire", -3, WRITES, KEY, |cx, a| expire(cx, a, 1, true)),
    spec("expireat", -3, WRITES, KEY, |cx, a| expire(cx, a, 1000, false)),
    spec("pexpireat", -3, WRITES, KEY, |cx, a| expire(cx, a, 1, false)),
    spec("persist", 2, WRITES, KEY, |cx, a| cx.answer(cmd::persist(a[1]))),
    spec("ttl", 2, READS, KEY, |cx, a| {
        cx.run(cmd::ttl(a[1])).and_then(|it| cx.reply(left_as(it, seconds)))
    }),
    spec("pttl", 2, READS, KEY, |cx, a| {
        cx.run(cmd::ttl(a[1])).and_then(|it| cx.reply(left_as(it, |ms| ms)))
    }),
    spec("expiretime", 2, READS, KEY, |cx, a| {
        cx.run(cmd::expire_time(a[1])).and_then(|it| cx.reply(time_as(it, seconds)))
    }),
    spec("pexpiretime", 2, READS, KEY, |cx, a| {
        cx.run(cmd::expire_time(a[1])).and_then(|it| cx.reply(time_as(it, |ms| ms)))
    }),
    spec("keys", 2, READS | ANY_KEY, NO_KEY, |cx, a| cx.answer(cmd::keys(a[1]))),
    spec("scan", -2, READS | ANY_KEY, NO_KEY, scan::keys),
    spec("randomkey", 1, READS | ANY_KEY, NO_KEY, |cx, _| cx.answer(cmd::randomkey())),
    spec("sort", -2, GROWS | ANY_KEY, KEY, |cx, a| sort(cx, a, true)),
    spec("sort_ro", -2, READS | ANY_KEY, KEY, |cx, a| sort(cx, a, false)),
    spec("object", -2, 0, NO_KEY, needs_subcommand),
    spec("object|encoding", 3, READS, keys(2, 2), |cx, a| cx.answer(cmd::object_encoding(a[2]))),
    spec("object|refcount", 3, READS, keys(2, 2), |cx, a| {
        cx.run(cmd::exists(a[2])).and_then(|it| cx.reply(it.then_some(true)))
    }),
];

pub(super) static DATABASE_SPECS: &[DataCommand] = &[
    spec("dbsize", 1, READS | ANY_KEY, NO_KEY, |cx, _| cx.answer(cmd::dbsize())),
    spec("flushdb", -1, WRITES | ANY_KEY, NO_KEY, |cx, a| flush(cx, a, cmd::flushdb)),
    spec("flushall", -1, WRITES | ANY_KEY, NO_KEY, |cx, a| flush(cx, a, cmd::flushall)),
    spec("swapdb", 3, WRITES | ANY_KEY, NO_KEY, |cx, a| {
        let index = |arg, text| {
            within(arg, i32::MIN.into()..=i32::MAX.into()).map_err(|_| Failure::Said(text))
        };
        let first = index(a[1], "ERR invalid first DB index")?;
        let second = index(a[2], "ERR invalid second DB index")?;
        cx.answer(cmd::swapdb(first as usize, second as usize))
    }),
];

fn seconds(ms: u64) -> u64 {
    (ms + 500) / 1000
}

/// A time to live as `TTL` replies with it. `scale` converts from milliseconds.
pub(super) fn left_as(ttl: Ttl, scale: fn(u64) -> u64) -> i64 {
    match ttl {
        Ttl::Missing => -2,
        Ttl::Never => -1,
        Ttl::In(left) => scale(left.as_millis() as u64) as i64,
    }
}

/// A deadline as `EXPIRETIME` replies with it. `scale` converts from milliseconds.
pub(super) fn time_as(time: ExpireTime, scale: fn(u64) -> u64) -> i64 {
    let since_epoch = match time {
        ExpireTime::Missing => Ttl::Missing,
        ExpireTime::Never => Ttl::Never,
        ExpireTime::At(time) => Ttl::In(time.duration_since(UNIX_EPOCH).unwrap_or_default()),
    };
    left_as(since_epoch, scale)
}

fn flush<C: Command<Output = ()>>(
    cx: &mut Context<'_, '_>,
    a: Args<'_>,
    command: fn() -> C,
) -> Outcome {
    let in_background = match a[1..] {
        [] => false,
        [mode] => choice(mode, &[("sync", false), ("async", true)])?,
        _ => return Err(SYNTAX),
    };
    cx.access.free_in_background(in_background);
    let outcome = cx.run(command());
    cx.access.free_in_background(false);
    outcome?;
    cx.reply(())
}

fn copy(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let mut db = cx.access.db();
    let mut replace = false;
    let mut options = Options(&a[3..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"replace" => replace = true,
            b"db" => db = db_index(options.value()?)?,
            _ => return Err(SYNTAX),
        }
    }
    cx.answer(cmd::copy_to_db(a[1], db, a[2], replace))
}

fn expire(cx: &mut Context<'_, '_>, a: Args<'_>, unit_ms: i64, is_relative: bool) -> Outcome {
    if let Some(arg) =
        a[3..].iter().find(|arg| !matches!(&*keyword(arg), b"nx" | b"xx" | b"gt" | b"lt"))
    {
        return Err(Failure::about("ERR Unsupported option ", arg, ""));
    }
    let condition =
        match ["nx", "xx", "gt", "lt"].map(|word| a[3..].iter().any(|arg| is(arg, word))) {
            [true, false, false, false] => ExpireIf::NoTtl,
            [true, ..] => {
                return Err(
                    "ERR NX and XX, GT or LT options at the same time are not compatible".into()
                );
            }
            [_, _, true, true] => {
                return Err("ERR GT and LT options at the same time are not compatible".into());
            }
            [_, _, true, _] => ExpireIf::Later,
            [_, true, _, true] => ExpireIf::HasTtlAndSooner,
            [_, _, _, true] => ExpireIf::Sooner,
            [_, true, ..] => ExpireIf::HasTtl,
            _ => ExpireIf::Always,
        };
    let expiry = match u64::try_from(int(a[2])?.checked_mul(unit_ms).ok_or(Error::InvalidExpiry)?) {
        Ok(ms) if is_relative => Expiry::InMs(ms),
        ms => Expiry::AtMs(ms.unwrap_or(0)),
    };
    cx.answer(cmd::expire_if(a[1], expiry, condition))
}

fn sort(cx: &mut Context<'_, '_>, a: Args<'_>, may_store: bool) -> Outcome {
    let mut wanted = SortOptions::default();
    let mut get = Vec::new();
    let mut destination = None;
    let mut options = Options(&a[2..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"asc" | b"desc" => wanted.descending = *word == *b"desc",
            b"alpha" => wanted.alpha = true,
            b"limit" => {
                let limit = options.values(2)?;
                wanted.limit = Some((int(limit[0])?.max(0) as usize, int(limit[1])? as usize));
            }
            b"store" if may_store => destination = Some(options.value()?),
            // A pattern with no `*` turns sorting off, and no later `BY` turns it back on.
            b"by" => {
                let pattern = options.value()?;
                if wanted.by.is_none_or(|by| by.contains(&b'*')) {
                    wanted.by = Some(pattern);
                }
            }
            b"get" => get.push(options.value()?),
            _ => return Err(SYNTAX),
        }
    }
    // What a script sees must not depend on the order of a set.
    let is_unordered = wanted.by.is_some_and(|by| !by.contains(&b'*'));
    if cx.caller == Caller::Script
        && is_unordered
        && cx.run(cmd::key_type(a[1]))? == Some(Kind::Set)
    {
        wanted.by = None;
        wanted.alpha = true;
    }
    let wanted = wanted.get(&get);
    match destination {
        Some(destination) => cx.answer(cmd::sort_store(a[1], wanted, destination)),
        None => cx.answer(cmd::sort(a[1], wanted)),
    }
}
