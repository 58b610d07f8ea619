//! `cjson`. Its strings may hold any bytes, and it accepts numbers such as `0x10` and `nan`, so
//! serde_json cannot be used instead.

mod decode;
mod encode;

use std::ops::RangeInclusive;
use std::sync::Arc;

use mlua::{Lua, Table, Value};
use parking_lot::Mutex;

use crate::library::{Args, Outcome, function, one};
use crate::number;

/// The field of a metatable that marks its table as an array, even when it is empty.
const ARRAY_MARK: &str = "__is_cjson_array";
/// The limit on nesting, even if a script sets a greater depth.
const MAX_DEPTH: i64 = 10_000;

/// What becomes of NaN and the infinities.
#[derive(Clone, Copy, PartialEq)]
enum NonFinite {
    Refused,
    Written,
    Null,
}

#[derive(Clone, Copy)]
struct Settings {
    /// Whether an array that is too sparse becomes an object, rather than an error.
    converts_sparse: bool,
    /// An array is too sparse if its last index exceeds both `sparse_safe` and this many times its
    /// number of items.
    sparse_ratio: i64,
    sparse_safe: i64,
    encode_depth: i64,
    decode_depth: i64,
    digits: i64,
    keeps_buffer: bool,
    non_finite: NonFinite,
    decodes_any_number: bool,
    marks_arrays: bool,
}

const DEFAULTS: Settings = Settings {
    converts_sparse: false,
    sparse_ratio: 2,
    sparse_safe: 10,
    encode_depth: 1000,
    decode_depth: 1000,
    digits: number::DIGITS as i64,
    keeps_buffer: true,
    non_finite: NonFinite::Refused,
    decodes_any_number: true,
    marks_arrays: false,
};

const COUNTS: RangeInclusive<i64> = 0..=i32::MAX as i64;
const DEPTHS: RangeInclusive<i64> = 1..=i32::MAX as i64;

type Method = fn(&mut Settings, &Args<'_>) -> Outcome;

/// cjson's functions. A setting's function changes the setting if it is given an argument, and
/// returns the setting's value.
const METHODS: &[(&str, Method)] = &[
    ("encode", |settings, args| one(args.lua, encode::encode(args.lua, only(args)?, settings)?)),
    ("decode", |settings, args| {
        only(args)?;
        one(args.lua, decode::decode(args.lua, &args.string(1)?.as_bytes(), settings)?)
    }),
    ("encode_max_depth", |it, args| one(args.lua, integer(args, 1, &mut it.encode_depth, DEPTHS)?)),
    ("decode_max_depth", |it, args| one(args.lua, integer(args, 1, &mut it.decode_depth, DEPTHS)?)),
    ("encode_number_precision", |it, args| {
        one(args.lua, integer(args, 1, &mut it.digits, 1..=DEFAULTS.digits)?)
    }),
    ("encode_keep_buffer", |it, args| one(args.lua, switch(args, &mut it.keeps_buffer)?)),
    ("decode_invalid_numbers", |it, args| one(args.lua, switch(args, &mut it.decodes_any_number)?)),
    ("decode_array_with_array_mt", |it, args| one(args.lua, switch(args, &mut it.marks_arrays)?)),
    ("encode_sparse_array", |it, args| {
        let converts = switch(args, &mut it.converts_sparse)?;
        let ratio = integer(args, 2, &mut it.sparse_ratio, COUNTS)?;
        let safe = integer(args, 3, &mut it.sparse_safe, COUNTS)?;
        Ok(args.lua.pack_multi((converts, ratio, safe))?)
    }),
    ("encode_invalid_numbers", |it, args| {
        let mut is_on = it.non_finite == NonFinite::Written;
        it.non_finite = match args.get(1) {
            None => it.non_finite,
            Some(Value::String(word)) if word == "null" => NonFinite::Null,
            _ if switch(args, &mut is_on)? => NonFinite::Written,
            _ => NonFinite::Refused,
        };
        if it.non_finite == NonFinite::Null { one(args.lua, "null") } else { one(args.lua, is_on) }
    }),
];

fn only<'a>(args: &'a Args<'_>) -> Outcome<&'a Value> {
    if args.values.len() == 1 { Ok(&args.values[0]) } else { args.bad(1, "expected 1 argument") }
}

fn integer(
    args: &Args<'_>,
    at: usize,
    setting: &mut i64,
    range: RangeInclusive<i64>,
) -> Outcome<i64> {
    match args.integer_or(at, *setting)? {
        new if range.contains(&new) => *setting = new,
        _ => args
            .bad(at, &format!("expected integer between {} and {}", range.start(), range.end()))?,
    }
    Ok(*setting)
}

fn switch(args: &Args<'_>, setting: &mut bool) -> Outcome<bool> {
    *setting = match args.get(1) {
        None => *setting,
        Some(Value::Boolean(is_on)) => *is_on,
        Some(Value::String(word)) if word == "on" || word == "off" => word == "on",
        _ => args.bad(1, "invalid option")?,
    };
    Ok(*setting)
}

/// The functions of one instance of the library, which has settings of its own.
pub(crate) fn new(lua: &Lua, (): ()) -> mlua::Result<Table> {
    let table = lua.create_table()?;
    let settings = Arc::new(Mutex::new(DEFAULTS));
    for &(name, method) in METHODS {
        let settings = settings.clone();
        table
            .raw_set(name, function(lua, name, move |args| method(&mut settings.lock(), &args))?)?;
    }
    Ok(table)
}
