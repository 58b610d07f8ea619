//! Bitmaps and bit fields.

use shardis_commands::{BitField, BitFieldOp, BitOp, BitUnit, Overflow, cmd};
use shardis_keyspace::MAX_STRING_BYTES;
use shardis_resp::parse_i64;

use super::string::{span, too_long};
use crate::args::{Args, Options, choice, int};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("getbit", 3, READS, KEY, |cx, a| cx.answer(cmd::getbit(a[1], offset(a[2], None)?))),
    spec("setbit", 4, GROWS, KEY, |cx, a| {
        let offset = offset(a[2], None)?;
        let bit = choice(a[3], &[("0", false), ("1", true)]);
        cx.answer(cmd::setbit(
            a[1],
            offset,
            bit.map_err(|_| "ERR bit is not an integer or out of range")?,
        ))
    }),
    spec("bitcount", -2, READS, KEY, |cx, a| match a[2..] {
        [] => cx.answer(cmd::bitcount(a[1], .., BitUnit::Byte)),
        [start, stop] => cx.answer(cmd::bitcount(a[1], span(start, stop)?, BitUnit::Byte)),
        [start, stop, word] => cx.answer(cmd::bitcount(a[1], span(start, stop)?, unit(word)?)),
        _ => Err(SYNTAX),
    }),
    spec("bitpos", -3, READS, KEY, bitpos),
    spec("bitop", -4, GROWS, keys(2, -1), bitop),
    spec("bitfield", -2, GROWS, KEY, |cx, a| {
        cx.answer(cmd::bitfield(a[1], &steps(a)?)).map_err(too_long)
    }),
    spec("bitfield_ro", -2, READS, KEY, |cx, a| match steps(a)? {
        steps if steps.iter().all(|it| matches!(it, BitFieldOp::Get(_))) => {
            cx.answer(cmd::bitfield(a[1], &steps))
        }
        _ => Err("ERR BITFIELD_RO only supports the GET subcommand".into()),
    }),
];

/// Reads a bit offset. If `width` is given, `#3` means the offset of the fourth field of that
/// width.
fn offset(arg: &[u8], width: Option<u32>) -> Outcome<u64> {
    let (digits, scale) = arg.strip_prefix(b"#").zip(width).unwrap_or((arg, 1));
    let offset = parse_i64(digits).and_then(|it| u64::try_from(it).ok()?.checked_mul(scale.into()));
    let offset = offset.filter(|offset| offset / 8 < MAX_STRING_BYTES as u64);
    offset.ok_or("ERR bit offset is not an integer or out of range".into())
}

fn unit(arg: &[u8]) -> Outcome<BitUnit> {
    choice(arg, &[("byte", BitUnit::Byte), ("bit", BitUnit::Bit)])
}

fn bitpos(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let bit @ (0 | 1) = int(a[2])? else {
        return Err("ERR The bit argument must be 1 or 0.".into());
    };
    if a.len() > 6 {
        return Err(SYNTAX);
    }
    let start = a.get(3).map_or(Ok(0), |arg| int(arg))?;
    let unit = a.get(5).map_or(Ok(BitUnit::Byte), |arg| unit(arg))?;
    let stop = a.get(4).map(|arg| int(arg)).transpose()?;
    let found = cx.run(cmd::bitpos(a[1], bit == 1, start, stop, unit))?;
    cx.reply(found.map_or(-1, |at| at as i64))
}

fn bitop(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    use BitOp::*;
    let plain = [("and", And), ("or", Or), ("xor", Xor), ("not", Not), ("one", One)];
    let of_two = [("DIFF", Diff), ("DIFF1", Diff1), ("ANDOR", AndOr)];
    let op = choice(a[1], &plain).or_else(|_| choice(a[1], &of_two))?;
    if op == Not && a.len() != 4 {
        return Err("ERR BITOP NOT must be called with a single source key.".into());
    }
    if let Some((name, _)) = of_two.iter().find(|it| it.1 == op && a.len() < 5) {
        return Err(
            format!("ERR BITOP {name} must be called with at least two source keys.").into()
        );
    }
    cx.answer(cmd::bitop(op, a[2], &a[3..]))
}

fn field(kind: &[u8], at: &[u8]) -> Outcome<BitField> {
    let (is_signed, digits) = match kind {
        [b'i', digits @ ..] => (true, digits),
        [b'u', digits @ ..] => (false, digits),
        _ => (false, &[][..]),
    };
    let bits = parse_i64(digits).filter(|bits| (1..=63 + i64::from(is_signed)).contains(bits)).ok_or(
        "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
    )? as u32;
    Ok(BitField { is_signed, bits, offset: offset(at, Some(bits))? })
}

fn steps(a: Args<'_>) -> Outcome<Vec<BitFieldOp>> {
    let mut steps = Vec::new();
    let mut overflow = Overflow::Wrap;
    let mut options = Options(&a[2..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"get" => {
                let it = options.values(2)?;
                steps.push(BitFieldOp::Get(field(it[0], it[1])?));
            }
            b"set" | b"incrby" => {
                let it = options.values(3)?;
                let step = if *word == *b"set" { BitFieldOp::Set } else { BitFieldOp::IncrBy };
                steps.push(step(field(it[0], it[1])?, int(it[2])?, overflow));
            }
            b"overflow" => {
                let kinds = [
                    ("wrap", Overflow::Wrap),
                    ("sat", Overflow::Saturate),
                    ("fail", Overflow::Fail),
                ];
                overflow = choice(options.value()?, &kinds)
                    .map_err(|_| "ERR Invalid OVERFLOW type specified")?;
            }
            _ => return Err(SYNTAX),
        }
    }
    Ok(steps)
}
