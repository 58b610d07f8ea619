//! `struct`: numbers and strings in the layouts of C, with the sizes of a 64-bit little-endian machine.

use mlua::{MultiValue, Value};

use crate::library::{Args, MaxBytes, Native, Outcome, as_number, fail, one};

const MAX_INTEGER_BYTES: usize = 32;
const NATIVE_ALIGNMENT: usize = 8;
/// The most values that a Lua function can return.
const MAX_RESULTS: usize = 7990;

pub(crate) const FUNCTIONS: &[(&str, Native)] =
    &[("pack", pack), ("unpack", unpack), ("size", size)];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Padding,
    /// A string of fixed size. With a size of zero, `pack` uses the argument's length, and `unpack`
    /// uses the number that it has just unpacked.
    Chars,
    ZeroEnded,
}

#[derive(Clone, Copy)]
struct Field {
    kind: Kind,
    size: usize,
    alignment: usize,
    is_big_endian: bool,
}

impl Field {
    /// Converts between little-endian order and the field's byte order.
    fn reorder(self, bytes: &mut [u8]) {
        if self.is_big_endian {
            bytes.reverse();
        }
    }
}

/// Gives `visit` each field of the format in the first argument.
fn for_each_field(args: &Args<'_>, mut visit: impl FnMut(Field) -> Outcome<()>) -> Outcome<()> {
    let format = args.string(1)?.as_bytes();
    let mut rest = &format[..];
    let mut is_big_endian = false;
    let mut max_alignment = 1;
    while let Some(&option) = rest.split_off_first().filter(|&&it| it != 0) {
        let mut number = |default| {
            let digits = rest
                .split_off(..rest.iter().take_while(|it| it.is_ascii_digit()).count())
                .unwrap_or_default();
            let number = String::from_utf8_lossy(digits).parse::<i32>().map(|it| it as usize);
            if digits.is_empty() {
                Ok(default)
            } else {
                number.or_else(|_| fail("integral size overflow"))
            }
        };
        let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        let (kind, size) = match option {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match number(4)? {
                size @ ..=MAX_INTEGER_BYTES => (integer, size),
                size => {
                    return fail(format!(
                        "integral size {size} is larger than limit of {MAX_INTEGER_BYTES}"
                    ));
                }
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Float, 8),
            b'x' => (Kind::Padding, 1),
            b'c' => (Kind::Chars, number(1)?),
            b's' => (Kind::ZeroEnded, 0),
            _ => {
                match option {
                    b' ' => {}
                    b'<' | b'>' => is_big_endian = option == b'>',
                    b'!' => match number(NATIVE_ALIGNMENT)? {
                        alignment if alignment.is_power_of_two() => max_alignment = alignment,
                        alignment => {
                            return fail(format!("alignment {alignment} is not a power of 2"));
                        }
                    },
                    _ => {
                        return args
                            .bad(1, &format!("invalid format option '{}'", char::from(option)));
                    }
                }
                continue;
            }
        };
        let alignment = if kind == Kind::Chars { 1 } else { size.clamp(1, max_alignment) };
        visit(Field { kind, size, alignment, is_big_endian })?;
    }
    Ok(())
}

fn pack(args: Args<'_>) -> Outcome {
    let mut out = Vec::new();
    let mut at = 1;
    let max_bytes = MaxBytes::of(args.lua);
    for_each_field(&args, |field| {
        out.resize(out.len().next_multiple_of(field.alignment), 0);
        let start = out.len();
        at += usize::from(field.kind != Kind::Padding);
        match field.kind {
            Kind::Padding => out.push(0),
            Kind::Float if field.size == 4 => out.extend((args.number(at)? as f32).to_le_bytes()),
            Kind::Float => out.extend(args.number(at)?.to_le_bytes()),
            Kind::Signed | Kind::Unsigned => {
                let number = args.number(at)?;
                out.extend(
                    if number < 0.0 { number as i64 as u64 } else { number as u64 }.to_le_bytes(),
                );
                out.resize(start + field.size, 0);
            }
            Kind::Chars | Kind::ZeroEnded => {
                let bytes = args.string(at)?.as_bytes();
                let len = if field.size == 0 { bytes.len() } else { field.size };
                out.extend(
                    bytes.get(..len).map_or_else(|| args.bad(at + 1, "string too short"), Ok)?,
                );
                if field.kind == Kind::ZeroEnded {
                    out.push(0);
                }
                return max_bytes.check(out.len());
            }
        }
        field.reorder(&mut out[start..]);
        max_bytes.check(out.len())
    })?;
    one(args.lua, args.lua.create_string(out)?)
}

fn read_number(field: Field, bytes: &[u8]) -> f64 {
    let mut wide = [0; MAX_INTEGER_BYTES];
    wide[..bytes.len()].copy_from_slice(bytes);
    field.reorder(&mut wide[..bytes.len()]);
    let bits = u64::from_le_bytes(*wide.first_chunk().expect("it is longer"));
    match (field.kind, field.size as u32) {
        (Kind::Float, 4) => f32::from_bits(bits as u32).into(),
        (Kind::Float, _) => f64::from_bits(bits),
        (Kind::Signed, size @ 1..) => {
            let unused = 64 - 8 * size.min(8);
            ((bits << unused) as i64 >> unused) as f64
        }
        _ => bits as f64,
    }
}

/// The last result is the position of the first unread byte, counted from 1.
fn unpack(args: Args<'_>) -> Outcome {
    let data = args.string(2)?.as_bytes();
    let mut results = MultiValue::new();
    let Some(mut at) =
        usize::try_from(args.integer_or(3, 1)?).ok().and_then(|it| it.checked_sub(1))
    else {
        return args.bad(3, "offset must be 1 or greater");
    };
    for_each_field(&args, |field| {
        at = at.next_multiple_of(field.alignment);
        let Some(rest) = data.get(at..) else { return args.bad(2, "data string too short") };
        let len = match (field.kind, field.size) {
            (Kind::ZeroEnded, _) => match rest.iter().position(|&it| it == 0) {
                Some(len) => len,
                None => return fail("unfinished string in data"),
            },
            (Kind::Chars, 0) => match results.pop_back().as_ref().and_then(as_number) {
                Some(len) => crate::number::truncated(len) as usize,
                None => return fail("format 'c0' needs a previous size"),
            },
            (_, size) => size,
        };
        let Some(bytes) = rest.get(..len) else { return args.bad(2, "data string too short") };
        at += len + usize::from(field.kind == Kind::ZeroEnded);
        match field.kind {
            Kind::Padding => {}
            Kind::Chars | Kind::ZeroEnded => {
                results.push_back(Value::String(args.lua.create_string(bytes)?))
            }
            _ => results.push_back(Value::Number(read_number(field, bytes))),
        }
        if results.len() > MAX_RESULTS { fail("stack overflow (too many results)") } else { Ok(()) }
    })?;
    results.push_back(Value::Number(at as f64 + 1.0));
    Ok(results)
}

fn size(args: Args<'_>) -> Outcome {
    let mut total = 0_usize;
    for_each_field(&args, |field| match (field.kind, field.size) {
        (Kind::ZeroEnded, _) => args.bad(1, "option 's' has no fixed size"),
        (Kind::Chars, 0) => args.bad(1, "option 'c0' has no fixed size"),
        (_, size) => {
            total = total.next_multiple_of(field.alignment).saturating_add(size);
            Ok(())
        }
    })?;
    one(args.lua, total as f64)
}
