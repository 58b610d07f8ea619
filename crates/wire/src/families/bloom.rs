//! Bloom filters.

use shardis_bloom::Options as FilterOptions;
use shardis_commands::cmd;
use shardis_keyspace::Result;
use shardis_resp::parse_f64;

use crate::answer::Answer;
use crate::args::{Args, Options, at_least, choice};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

const NOT_FOUND: &str = "ERR not found";

pub(super) static SPECS: &[DataCommand] = &[
    spec("bf.reserve", -4, GROWS, KEY, |cx, a| {
        let error_rate = error_rate(a[2])?;
        let base = FilterOptions::new(capacity(a[3])?, error_rate);
        let (options, _) = parse(&a[4..], base, false)?;
        cx.answer(cmd::bf_reserve(a[1], options.unwrap_or(base)))
    }),
    spec("bf.add", 3, GROWS, KEY, |cx, a| {
        cx.run(cmd::bf_add(a[1], a[2])).map(|it| cx.out.boolean(it))
    }),
    spec("bf.madd", -3, GROWS, KEY, |cx, a| {
        cx.run(cmd::bf_madd(a[1], &a[2..])).map(|it| write_each(cx, it))
    }),
    spec("bf.insert", -4, GROWS, KEY, |cx, a| {
        match parse(&a[2..], FilterOptions::default(), true)? {
            (_, []) => Err(Failure::Arity),
            (options, items) => {
                cx.run(cmd::bf_insert(a[1], items, options)).map(|it| write_each(cx, it))
            }
        }
    }),
    spec("bf.exists", 3, READS, KEY, |cx, a| {
        cx.run(cmd::bf_exists(a[1], a[2])).map(|it| cx.out.boolean(it))
    }),
    spec("bf.mexists", -3, READS, KEY, |cx, a| {
        cx.run(cmd::bf_mexists(a[1], &a[2..]))
            .map(|it| write_each(cx, it.into_iter().map(Ok).collect()))
    }),
    spec("bf.card", 2, READS, KEY, |cx, a| {
        cx.run(cmd::bf_info(a[1])).and_then(|it| cx.reply(it.map_or(0, |it| it.items)))
    }),
    spec("bf.info", -2, READS, KEY, info),
];

fn write_each(cx: &mut Context<'_, '_>, answers: Vec<Result<bool>>) {
    cx.out.array(answers.len());
    for answer in answers {
        match answer {
            Ok(flag) => cx.out.boolean(flag),
            Err(error) => Failure::from(error).write("", cx.out),
        }
    }
}

fn error_rate(arg: &[u8]) -> Outcome<f64> {
    let rate = parse_f64(arg).ok_or("ERR bad error rate")?;
    if 0.0 < rate && rate < 1.0 {
        Ok(rate)
    } else {
        Err("ERR error rate must be in the range (0.000000, 1.000000)".into())
    }
}

fn capacity(arg: &[u8]) -> Outcome<u64> {
    Ok(at_least(arg, 1, "ERR bad capacity")? as u64)
}

/// Reads the options of `BF.RESERVE`, or of `BF.INSERT` if `inserts` is set. Returns the options
/// for a new filter (`None` with `NOCREATE`), and the items that follow.
fn parse(
    args: Args<'_>,
    mut wanted: FilterOptions,
    inserts: bool,
) -> Outcome<(Option<FilterOptions>, Args<'_>)> {
    let mut options = Options(args);
    let mut may_create = true;
    let mut is_sized = false;
    let mut is_fixed = false;
    let mut expansion = None;
    while let Some(word) = options.next_keyword() {
        is_sized |= matches!(&*word, b"capacity" | b"error");
        match &*word {
            b"expansion" => expansion = Some(at_least(options.value()?, 0, "ERR bad expansion")?),
            b"nonscaling" => is_fixed = true,
            b"capacity" if inserts => wanted.capacity = capacity(options.value()?)?,
            b"error" if inserts => wanted.error_rate = error_rate(options.value()?)?,
            b"nocreate" if inserts => may_create = false,
            b"items" if inserts => break,
            _ => return Err(SYNTAX),
        }
    }
    wanted.expansion = match expansion {
        Some(1..) if is_fixed => return Err("ERR Nonscaling filters cannot expand".into()),
        Some(factor @ 1..) => Some(factor.try_into().map_err(|_| "ERR bad expansion")?),
        None if !is_fixed => wanted.expansion,
        _ => None,
    };
    if is_sized && !may_create {
        return Err("ERR NOCREATE cannot be used with CAPACITY or ERROR".into());
    }
    Ok((may_create.then_some(wanted), options.0))
}

fn info(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let info = cx.run(cmd::bf_info(a[1]))?.ok_or(NOT_FOUND)?;
    let facts = [
        ("capacity", ("Capacity", Some(info.capacity))),
        ("size", ("Size", Some(info.bytes as u64))),
        ("filters", ("Number of filters", Some(info.layers.into()))),
        ("items", ("Number of items inserted", Some(info.items))),
        ("expansion", ("Expansion rate", info.expansion.map(u64::from))),
    ];
    let chosen = match a[2..] {
        [] => facts.map(|(_, fact)| fact).to_vec(),
        [word] => vec![choice(word, &facts).map_err(|_| "ERR Invalid information value")?],
        _ => return Err(Failure::Arity),
    };
    if chosen.len() == 1 && !cx.out.is_resp3() {
        return cx.reply(vec![chosen[0].1]);
    }
    cx.out.map(chosen.len());
    for (name, value) in chosen {
        cx.out.simple(name);
        value.write(cx.out);
    }
    Ok(())
}
