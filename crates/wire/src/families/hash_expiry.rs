//! The times to live of a hash's fields.

use shardis_commands::{ExpireIf, Expiry, FieldExpiry, FieldsIf, NewTtl, cmd};
use shardis_keyspace::Error;

use super::generic::{left_as, time_as};
use super::string::in_unit;
use crate::args::{Args, Options, at_least, int, is, pairs};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome};
use crate::spec::*;

const BAD_COUNT: &str = "ERR Number of fields must be a positive integer";

pub(super) static SPECS: &[DataCommand] = &[
    spec("hexpire", -6, WRITES, KEY, |cx, a| hexpire(cx, a, b"ex")),
    spec("hpexpire", -6, WRITES, KEY, |cx, a| hexpire(cx, a, b"px")),
    spec("hexpireat", -6, WRITES, KEY, |cx, a| hexpire(cx, a, b"exat")),
    spec("hpexpireat", -6, WRITES, KEY, |cx, a| hexpire(cx, a, b"pxat")),
    spec("httl", -5, READS, KEY, |cx, a| httl(cx, a, |ms| ms.div_ceil(1000))),
    spec("hpttl", -5, READS, KEY, |cx, a| httl(cx, a, |ms| ms)),
    spec("hexpiretime", -5, READS, KEY, |cx, a| hexpire_time(cx, a, |ms| ms.div_ceil(1000))),
    spec("hpexpiretime", -5, READS, KEY, |cx, a| hexpire_time(cx, a, |ms| ms)),
    spec("hpersist", -5, WRITES, KEY, |cx, a| {
        let fields = kind_first(cx, a, only_fields(a))?;
        let outcomes = cx.run(cmd::hpersist(a[1], fields))?;
        cx.reply(codes(outcomes, -1))
    }),
    spec("hgetdel", -5, WRITES, KEY, |cx, a| {
        let fields = kind_first(cx, a, only_fields(a))?;
        cx.answer(cmd::hgetdel(a[1], fields))
    }),
    spec("hgetex", -5, WRITES, KEY, |cx, a| {
        let given = parse_ex(cx, &a[2..], "persist");
        let (fields, ttl, _) = kind_first(cx, a, given)?;
        cx.answer(cmd::hgetex(a[1], ttl.unwrap_or(NewTtl::Keep), fields))
    }),
    spec("hsetex", -6, GROWS, KEY, |cx, a| {
        let (words, ttl, condition) = parse_ex(cx, &a[2..], "keepttl")?;
        cx.answer(cmd::hsetex(a[1], ttl.unwrap_or(NewTtl::Clear), condition, &pairs(words)?))
    }),
];

/// Returns `parsed`, but as in Redis a key of the wrong type is reported before a bad argument.
fn kind_first<T>(cx: &mut Context<'_, '_>, a: Args<'_>, parsed: Outcome<T>) -> Outcome<T> {
    parsed.or_else(|failure| cx.run(cmd::hlen(a[1])).and(Err(failure)))
}

fn codes(outcomes: Vec<FieldExpiry>, unchanged: i64) -> Vec<i64> {
    let code = |outcome| match outcome {
        FieldExpiry::Missing => -2,
        FieldExpiry::Unchanged => unchanged,
        FieldExpiry::Changed => 1,
        FieldExpiry::Deleted => 2,
    };
    outcomes.into_iter().map(code).collect()
}

fn only_fields(a: Args<'_>) -> Outcome<Args<'_>> {
    if !is(a[2], "fields") {
        Err("ERR Mandatory argument FIELDS is missing or not at the right position".into())
    } else if at_least(a[3], 1, BAD_COUNT)? != a.len() - 4 {
        Err("ERR The `numfields` parameter must match the number of arguments".into())
    } else {
        Ok(&a[4..])
    }
}

fn httl(cx: &mut Context<'_, '_>, a: Args<'_>, scale: fn(u64) -> u64) -> Outcome {
    let fields = kind_first(cx, a, only_fields(a))?;
    let ttls = cx.run(cmd::httl(a[1], fields))?;
    cx.reply(ttls.into_iter().map(|ttl| left_as(ttl, scale)).collect::<Vec<_>>())
}

fn hexpire_time(cx: &mut Context<'_, '_>, a: Args<'_>, scale: fn(u64) -> u64) -> Outcome {
    let fields = kind_first(cx, a, only_fields(a))?;
    let times = cx.run(cmd::hexpire_time(a[1], fields))?;
    cx.reply(times.into_iter().map(|time| time_as(time, scale)).collect::<Vec<_>>())
}

fn expiry(cx: &Context<'_, '_>, unit: &[u8], arg: &[u8]) -> Outcome<Expiry> {
    let number = u64::try_from(int(arg)?).map_err(|_| "ERR invalid expire time, must be >= 0")?;
    let expiry = in_unit(unit, number)?;
    if !expiry.suits_a_field(cx.access.now_ms()) {
        return Err(Error::InvalidExpiry.into());
    }
    Ok(expiry)
}

fn unknown(arg: &[u8]) -> Failure {
    Failure::about("ERR unknown argument: ", arg, "")
}

/// Reads what follows `FIELDS` into `fields`: a count, then that many groups of `width` arguments.
fn take_fields<'a>(
    options: &mut Options<'a>,
    fields: &mut Option<Args<'a>>,
    width: usize,
    bad_count: &'static str,
) -> Outcome {
    if fields.is_some() {
        return Err("ERR FIELDS keyword specified multiple times".into());
    }
    let count = options
        .value()
        .map_err(|_| "ERR FIELDS requires at least numfields and one field argument")?;
    let count = at_least(count, 1, bad_count)?;
    if count > i32::MAX as usize {
        return Err(bad_count.into());
    }
    *fields = Some(options.values(count * width).map_err(|_| "ERR wrong number of arguments")?);
    Ok(())
}

fn hexpire(cx: &mut Context<'_, '_>, a: Args<'_>, unit: &[u8]) -> Outcome {
    let parse = || {
        let expiry = expiry(cx, unit, a[2])?;
        let mut options = Options(&a[3..]);
        let mut fields = None;
        let mut conditions = Vec::new();
        while let (Some(arg), Some(word)) = (options.0.first(), options.next_keyword()) {
            match &*word {
                b"fields" if fields.is_none() && options.0.len() < 2 => {
                    return Err(
                        "ERR FIELDS requires at least numfields and one field argument".into()
                    );
                }
                b"fields" => take_fields(
                    &mut options,
                    &mut fields,
                    1,
                    "ERR Parameter `numFields` should be greater than 0",
                )?,
                b"nx" => conditions.push(ExpireIf::NoTtl),
                b"xx" => conditions.push(ExpireIf::HasTtl),
                b"gt" => conditions.push(ExpireIf::Later),
                b"lt" => conditions.push(ExpireIf::Sooner),
                _ => return Err(unknown(arg)),
            }
        }
        let fields = fields.ok_or("ERR missing FIELDS argument")?;
        conditions.dedup();
        if conditions.len() > 1 {
            return Err("ERR Multiple condition flags specified".into());
        }
        Ok((expiry, conditions.pop().unwrap_or_default(), fields))
    };
    let parsed = parse();
    let (expiry, condition, fields) = kind_first(cx, a, parsed)?;
    let outcomes = cx.run(cmd::hexpire(a[1], expiry, condition, fields))?;
    cx.reply(codes(outcomes, 0))
}

/// Reads the options of `HGETEX` or `HSETEX`. `timeless` is the expiry option that takes no time
/// argument: `persist` for `HGETEX`, and `keepttl` for `HSETEX`.
fn parse_ex<'a>(
    cx: &Context<'_, '_>,
    args: Args<'a>,
    timeless: &str,
) -> Outcome<(Args<'a>, Option<NewTtl>, FieldsIf)> {
    let sets = timeless == "keepttl";
    let mut options = Options(args);
    let mut fields = None;
    let mut ttl = None;
    let mut condition = FieldsIf::Always;
    while let (Some(arg), Some(word)) = (options.0.first(), options.next_keyword()) {
        let is_timed = matches!(&*word, b"ex" | b"px" | b"exat" | b"pxat");
        match &*word {
            b"fields" => take_fields(
                &mut options,
                &mut fields,
                1 + usize::from(sets),
                "ERR invalid number of fields",
            )?,
            _ if ttl.is_some() && (is_timed || is(arg, timeless)) => {
                let last = timeless.to_uppercase();
                return Err(format!(
                    "ERR Only one of EX, PX, EXAT, PXAT or {last} arguments can be specified"
                )
                .into());
            }
            unit if is_timed => {
                let time = options.value().map_err(|_| "ERR missing expire time")?;
                ttl = Some(expiry(cx, unit, time)?.into());
            }
            _ if is(arg, timeless) => ttl = Some(if sets { NewTtl::Keep } else { NewTtl::Clear }),
            b"fnx" | b"fxx" if sets && condition != FieldsIf::Always => {
                return Err("ERR Only one of FXX or FNX arguments can be specified".into());
            }
            b"fnx" if sets => condition = FieldsIf::NoneExist,
            b"fxx" if sets => condition = FieldsIf::AllExist,
            _ => return Err(unknown(arg)),
        }
    }
    Ok((fields.ok_or("ERR missing FIELDS argument")?, ttl, condition))
}
