//! `cmsgpack`: the part of MessagePack that has no binary or extension types.

use mlua::{Lua, MultiValue, Table, Value};

use crate::library::{Args, MaxBytes, Native, Outcome, as_number, deeper, fail, one};

/// A table that is nested deeper than this is packed as nil, which ends a cycle.
const MAX_PACKED_DEPTH: usize = 16;
const MAX_UNPACKED_DEPTH: usize = 4000;
/// The most values that a Lua function can return.
const MAX_RESULTS: usize = 7990;

pub(crate) const FUNCTIONS: &[(&str, Native)] = &[
    ("pack", |args| {
        if args.values.is_empty() {
            return args.bad(0, "MessagePack pack needs input.");
        }
        let mut packer = Packer { out: Vec::new(), max_bytes: MaxBytes::of(args.lua) };
        args.values.iter().try_for_each(|value| packer.value(value, 0))?;
        one(args.lua, args.lua.create_string(packer.out)?)
    }),
    ("unpack", |args| unpack(&args, 0, 0)),
    ("unpack_one", |args| unpack(&args, 1, args.integer_or(2, 0)?)),
    ("unpack_limit", |args| unpack(&args, args.number(2)? as i64, args.integer_or(3, 0)?)),
];

struct Packer {
    out: Vec<u8>,
    max_bytes: MaxBytes,
}

impl Packer {
    /// Writes a tag, and then the lowest `width` bytes of `bits` in big-endian order.
    fn tagged(&mut self, tag: u8, bits: u64, width: usize) {
        self.out.push(tag);
        self.out.extend_from_slice(&bits.to_be_bytes()[8 - width..]);
    }

    /// Writes the length of an array, a map or a long string. `small` is the tag that holds a
    /// length under 16 in its own bits, and `wide` is the tag for a 16-bit length.
    fn header(&mut self, len: usize, [small, wide]: [u8; 2]) {
        match len {
            ..16 => self.out.push(small | len as u8),
            16..0x1_0000 => self.tagged(wide, len as u64, 2),
            _ => self.tagged(wide + 1, len as u64, 4),
        }
    }

    fn integer(&mut self, number: i64) {
        let (tag, width) = match number {
            -32..128 => return self.out.push(number as u8),
            128..0x100 => (0xCC, 1),
            0x100..0x1_0000 => (0xCD, 2),
            0x1_0000..0x1_0000_0000 => (0xCE, 4),
            0x1_0000_0000.. => (0xCF, 8),
            -0x80..-32 => (0xD0, 1),
            -0x8000..-0x80 => (0xD1, 2),
            -0x8000_0000..-0x8000 => (0xD2, 4),
            _ => (0xD3, 8),
        };
        self.tagged(tag, number as u64, width);
    }

    fn value(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        match (value, as_number(value)) {
            (_, Some(number)) if crate::number::truncated(number) as f64 == number => {
                self.integer(number as i64)
            }
            (_, Some(number)) if f64::from(number as f32) == number => {
                self.tagged(0xCA, (number as f32).to_bits().into(), 4)
            }
            (_, Some(number)) => self.tagged(0xCB, number.to_bits(), 8),
            (Value::Boolean(flag), _) => self.out.push(0xC2 | u8::from(*flag)),
            (Value::String(text), _) => {
                let bytes = text.as_bytes();
                match bytes.len() {
                    len @ ..32 => self.out.push(0xA0 | len as u8),
                    len @ ..0x100 => self.tagged(0xD9, len as u64, 1),
                    len => self.header(len, [0, 0xDA]),
                }
                self.max_bytes.check(self.out.len() + bytes.len())?;
                self.out.extend_from_slice(&bytes);
            }
            (Value::Table(table), _) if depth < MAX_PACKED_DEPTH => self.table(table, depth + 1)?,
            _ => self.out.push(0xC0),
        }
        self.max_bytes.check(self.out.len())
    }

    fn table(&mut self, table: &Table, depth: usize) -> Outcome<()> {
        let mut len = 0;
        // The greatest key, or `None` once any key is not a positive integer.
        let mut last = Some(0);
        for pair in table.pairs::<Value, Value>() {
            let index = pair?.0.as_usize().filter(|&index| index > 0);
            len += 1;
            last = last.zip(index).map(|(last, index)| index.max(last));
        }
        if last == Some(len) {
            self.header(len, [0x90, 0xDC]);
            return (1..=len).try_for_each(|index| self.value(&table.raw_get(index)?, depth));
        }
        self.header(len, [0x80, 0xDE]);
        table.pairs().try_for_each(|pair| {
            let (key, value) = pair?;
            self.value(&key, depth).and_then(|()| self.value(&value, depth))
        })
    }
}

/// With a limit or an offset, the first result is the offset of the first unread byte, or -1 if all
/// were read.
fn unpack(args: &Args<'_>, limit: i64, offset: i64) -> Outcome {
    let bytes = args.string(1)?.as_bytes();
    let is_whole = limit == 0 && offset == 0;
    if limit < 0 || offset < 0 {
        return fail(format!(
            "Invalid request to unpack with offset of {offset} and limit of {}.",
            bytes.len()
        ));
    }
    let Some(mut rest) = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)) else {
        return fail(format!("Start offset {offset} greater than input length {}.", bytes.len()));
    };
    let mut results = MultiValue::new();
    while !rest.is_empty() && (is_whole || (results.len() as i64) < limit) {
        if results.len() == MAX_RESULTS {
            return fail("too many return values at once; use unpack_one or unpack_limit instead.");
        }
        results.push_back(take_value(args.lua, &mut rest, 0)?);
    }
    if !is_whole {
        results.push_front(Value::Number(if rest.is_empty() {
            -1.0
        } else {
            (bytes.len() - rest.len()) as f64
        }));
    }
    Ok(results)
}

fn take<'a>(rest: &mut &'a [u8], len: u64) -> Outcome<&'a [u8]> {
    usize::try_from(len)
        .ok()
        .and_then(|len| rest.split_off(..len))
        .map_or_else(|| fail("Missing bytes in input."), Ok)
}

fn take_bits(rest: &mut &[u8], width: u8) -> Outcome<u64> {
    Ok(take(rest, width.into())?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
}

fn take_value(lua: &Lua, rest: &mut &[u8], depth: usize) -> Outcome<Value> {
    let tag = take_bits(rest, 1)? as u8;
    // The length in the tag's own bits, or in the two or four bytes that follow it.
    let len = |rest: &mut &[u8]| {
        if tag < 0xC0 { Ok(u64::from(tag & 15)) } else { take_bits(rest, 2 << (tag & 1)) }
    };
    let string = |rest: &mut &[u8], len| Ok(Value::String(lua.create_string(take(rest, len)?)?));
    Ok(Value::Number(match tag {
        ..0x80 | 0xE0.. => (tag as i8).into(),
        0xC0 => return Ok(Value::Nil),
        0xC2 | 0xC3 => return Ok(Value::Boolean(tag == 0xC3)),
        0xCA => f32::from_bits(take_bits(rest, 4)? as u32).into(),
        0xCB => f64::from_bits(take_bits(rest, 8)?),
        0xCC..=0xCF => take_bits(rest, 1 << (tag & 3))? as f64,
        0xD0..=0xD3 => {
            let unused = 64 - (8 << (tag & 3));
            ((take_bits(rest, 1 << (tag & 3))? << unused) as i64 >> unused) as f64
        }
        0xA0..0xC0 => return string(rest, (tag & 31).into()),
        0xD9 => return take_bits(rest, 1).and_then(|len| string(rest, len)),
        0xDA | 0xDB => return len(rest).and_then(|len| string(rest, len)),
        0x80..0xA0 | 0xDC..=0xDF if depth == MAX_UNPACKED_DEPTH => return fail("stack overflow"),
        0x90..0xA0 | 0xDC | 0xDD => {
            return deeper(|| {
                len(rest).and_then(|len| take_table(lua, rest, (len, true), depth + 1))
            });
        }
        0x80..0x90 | 0xDE | 0xDF => {
            return deeper(|| {
                len(rest).and_then(|len| take_table(lua, rest, (len, false), depth + 1))
            });
        }
        _ => return fail("Bad data format in input."),
    }))
}

fn take_table(
    lua: &Lua,
    rest: &mut &[u8],
    (len, is_array): (u64, bool),
    depth: usize,
) -> Outcome<Value> {
    let table = lua.create_table()?;
    for index in 1..=len {
        let key =
            if is_array { Value::Number(index as f64) } else { take_value(lua, rest, depth)? };
        match (key, take_value(lua, rest, depth)?) {
            (Value::Nil, _) => return fail("table index is nil"),
            (Value::Number(key), _) if key.is_nan() => return fail("table index is NaN"),
            (key, value) => table.raw_set(key, value)?,
        }
    }
    Ok(Value::Table(table))
}
