//! Acknowledging, releasing, claiming and listing pending entries.

use std::time::Duration;

use shardis_commands::{PendingRange, cmd};
use shardis_resp::parse_i64;
use shardis_stream::{AutoClaim, ClaimOptions, Deletion, Release};

use super::parse::{self, Ids, check_group, peek};
use super::replies::{write_auto_claimed, write_claimed};
use crate::args::{Args, Options, at_least, choice, int, is, keyword, not_negative};
use crate::context::Context;
use crate::failure::{Failure, Outcome, SYNTAX};

fn has_group(cx: &Context<'_, '_>, a: Args<'_>) -> Outcome<bool> {
    peek(cx, a[1], |stream| Ok(stream.is_some_and(|it| it.group(a[2]).is_some())))
}

fn idle(ms: i64) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

pub(super) fn acknowledge(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match parse::ids(&a[3..]) {
        Ok(ids) => cx.answer(cmd::xack_many(a[1], a[2], &ids)),
        Err(failure) if has_group(cx, a)? => Err(failure),
        Err(_) => cx.reply(0usize),
    }
}

pub(super) fn acknowledge_and_delete(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let exists = has_group(cx, a)?;
    let (ids, references) = parse::deletion(&a[3..])?;
    if !exists {
        return cx.reply(vec![Deletion::Missing; ids.len()]);
    }
    cx.answer(cmd::xackdel(a[1], a[2], &parse::ids(ids)?, references))
}

pub(super) fn release(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    check_group(cx, a[1], a[2])?;
    let modes = [("silent", Release::Silent), ("fail", Release::Fail), ("fatal", Release::Fatal)];
    let mut release = choice(a[3], &modes).or(Err("ERR mode must be SILENT, FAIL, or FATAL"))?;
    let mut ids = None;
    let mut force = false;
    let mut options = Options(&a[4..]);
    while let Ok(word) = options.value() {
        match (&*keyword(word), options.0) {
            (b"force", _) => force = true,
            (b"ids", [_, ..]) => {
                let count = at_least(options.value()?, 1, "ERR numids must be a positive integer")?;
                ids =
                    Some(options.values(count).or(Err("ERR number of IDs doesn't match numids"))?);
            }
            (b"retrycount", [_, ..]) => {
                release = Release::Count(not_negative(
                    options.value()?,
                    "ERR Invalid RETRYCOUNT value, must be >= 0",
                )?)
            }
            _ => return Err(Failure::about("ERR Unrecognized XNACK option '", word, "'")),
        }
    }
    let ids = parse::ids(ids.ok_or("ERR syntax error, expected IDS keyword")?)?;
    cx.answer(cmd::xnack(a[1], a[2], &ids, release, force))
}

pub(super) fn claim(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    check_group(cx, a[1], a[2])?;
    let number = |arg, what: &str| {
        parse_i64(arg).ok_or_else(|| format!("ERR Invalid {what} argument for XCLAIM"))
    };
    let mut wanted = ClaimOptions::idle_for(idle(number(a[4], "min-idle-time")?));
    let ids: Ids = a[5..].iter().map_while(|arg| parse::id(arg).ok()).collect();
    let mut options = Options(&a[5 + ids.len()..]);
    while let Ok(word) = options.value() {
        match (&*keyword(word), options.0) {
            (b"force", _) => wanted.force = true,
            (b"justid", _) => wanted.just_id = true,
            (b"idle", [_, ..]) => {
                let idle_ms = number(options.value()?, "IDLE option")?;
                wanted.delivered_ms =
                    idle_ms.try_into().ok().and_then(|ms| cx.access.now_ms().checked_sub(ms));
            }
            (b"time", [_, ..]) => {
                wanted.delivered_ms = number(options.value()?, "TIME option")?.try_into().ok()
            }
            (b"retrycount", [_, ..]) => {
                wanted.deliveries = number(options.value()?, "RETRYCOUNT option")?.try_into().ok()
            }
            (b"lastid", [_, ..]) => wanted.last_id = parse::id(options.value()?)?,
            _ => return Err(Failure::about("ERR Unrecognized XCLAIM option '", word, "'")),
        }
    }
    let entries = cx.run(cmd::xclaim(a[1], a[2], a[3], &ids, wanted))?;
    cx.reply_with(|out| write_claimed(out, &entries, wanted.just_id))
}

pub(super) fn auto_claim(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    const BAD_COUNT: &str = "ERR COUNT must be > 0";
    let min_idle = parse_i64(a[4]).ok_or("ERR Invalid min-idle-time argument for XAUTOCLAIM")?;
    let mut scan = AutoClaim::idle_for(idle(min_idle));
    let mut options = Options(&a[6..]);
    scan.start = parse::start(a[5])?;
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"justid" => scan.just_id = true,
            b"count" => match at_least(options.value()?, 1, BAD_COUNT)? {
                count if count as u64 > i64::MAX as u64 / 16 => return Err(BAD_COUNT.into()),
                count => scan.count = count,
            },
            _ => return Err(SYNTAX),
        }
    }
    let claimed = cx.run(cmd::xautoclaim(a[1], a[2], a[3], scan))?;
    cx.reply_with(|out| write_auto_claimed(out, &claimed, scan.just_id))
}

pub(super) fn list(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let (min_idle, rest) = match &a[3..] {
        [] => return cx.answer(cmd::xpending(a[1], a[2])),
        rest if !(3..=6).contains(&rest.len()) => return Err(SYNTAX),
        [word, ms, rest @ ..] if is(word, "idle") => (idle(int(ms)?), rest),
        rest => (Duration::ZERO, rest),
    };
    let [first, last, count, consumer @ ..] = rest else { return Err(SYNTAX) };
    let count = int(count)?.max(0) as usize;
    let mut range = PendingRange::new(.., count);
    range.ids = parse::interval(first, last)?;
    range.min_idle = min_idle;
    range.consumer = consumer.first().copied();
    cx.answer(cmd::xpending_range(a[1], a[2], range))
}
