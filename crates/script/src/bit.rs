//! `bit`: operations on signed 32-bit integers.

use crate::library::{Args, Native, Outcome, one};

pub(crate) const FUNCTIONS: &[(&str, Native)] = &[
    ("tobit", |args| one(args.lua, bits(&args, 1)?)),
    ("bnot", |args| one(args.lua, !bits(&args, 1)?)),
    ("bswap", |args| one(args.lua, bits(&args, 1)?.swap_bytes())),
    ("band", |args| fold(&args, |a, b| a & b)),
    ("bor", |args| fold(&args, |a, b| a | b)),
    ("bxor", |args| fold(&args, |a, b| a ^ b)),
    ("lshift", |args| shift(&args, |bits, by| bits << by)),
    ("rshift", |args| shift(&args, |bits, by| (bits as u32 >> by) as i32)),
    ("arshift", |args| shift(&args, |bits, by| bits >> by)),
    ("rol", |args| shift(&args, i32::rotate_left)),
    ("ror", |args| shift(&args, i32::rotate_right)),
    ("tohex", |args| {
        let width = if args.values.len() > 1 { bits(&args, 2)? } else { 8 };
        let digits =
            format!("{:08x}", bits(&args, 1)?).split_off(8 - width.unsigned_abs().min(8) as usize);
        one(args.lua, if width < 0 { digits.to_uppercase() } else { digits })
    }),
];

/// An argument, rounded to the nearest integer and cut to 32 bits. Adding 2^52 + 2^51 leaves that
/// integer in the lowest bits of the sum's mantissa.
fn bits(args: &Args<'_>, at: usize) -> Outcome<i32> {
    Ok((args.number(at)? + (3_u64 << 51) as f64).to_bits() as i32)
}

fn fold(args: &Args<'_>, join: fn(i32, i32) -> i32) -> Outcome {
    let joined = (2..=args.values.len())
        .try_fold(bits(args, 1)?, |all, at| bits(args, at).map(|it| join(all, it)));
    one(args.lua, joined?)
}

fn shift(args: &Args<'_>, shift: fn(i32, u32) -> i32) -> Outcome {
    one(args.lua, shift(bits(args, 1)?, bits(args, 2)? as u32 % 32))
}
