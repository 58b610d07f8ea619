//! Lua values as JSON.

use std::io::Write;

use mlua::{Lua, LuaString, Table, Value};

use super::{ARRAY_MARK, MAX_DEPTH, NonFinite, Settings};
use crate::library::{MaxBytes, Outcome, as_number, deeper, fail, type_name};
use crate::number;

struct Encoder<'a> {
    settings: &'a Settings,
    max_bytes: MaxBytes,
    out: Vec<u8>,
}

pub(super) fn encode(lua: &Lua, value: &Value, settings: &Settings) -> Outcome<LuaString> {
    let mut encoder = Encoder { settings, max_bytes: MaxBytes::of(lua), out: Vec::new() };
    encoder.value(value, 1)?;
    Ok(lua.create_string(encoder.out)?)
}

fn refuse<T>(value: &Value, why: &str) -> Outcome<T> {
    fail(format!("Cannot serialise {}: {why}", type_name(value)))
}

impl Encoder<'_> {
    fn value(&mut self, value: &Value, depth: i64) -> Outcome<()> {
        match value {
            Value::String(text) => self.string(&text.as_bytes())?,
            Value::Boolean(flag) => _ = write!(self.out, "{flag}"),
            Value::Table(_) if depth > self.settings.encode_depth.min(MAX_DEPTH) => {
                return fail(format!("Cannot serialise, excessive nesting ({depth})"));
            }
            Value::Table(table) => deeper(|| self.table(table, depth + 1))?,
            _ if value.is_nil() || value.is_null() => self.out.extend(b"null"),
            _ => self.number(value, "type not supported")?,
        }
        self.max_bytes.check(self.out.len())
    }

    /// Writes a number. `otherwise` is the error's reason if `value` is not a number.
    fn number(&mut self, value: &Value, otherwise: &str) -> Outcome<()> {
        let Some(number) = as_number(value) else { return refuse(value, otherwise) };
        match self.settings.non_finite {
            NonFinite::Refused if !number.is_finite() => {
                return refuse(value, "must not be NaN or Inf");
            }
            NonFinite::Null if !number.is_finite() => self.out.extend(b"null"),
            _ if number.is_nan() => self.out.extend(b"nan"),
            _ => self.out.extend(number::text(number, self.settings.digits as usize).bytes()),
        }
        Ok(())
    }

    fn string(&mut self, bytes: &[u8]) -> Outcome<()> {
        self.out.push(b'"');
        for part in bytes.chunks(4096) {
            for &byte in part {
                match byte {
                    b'"' | b'\\' | b'/' => self.out.extend([b'\\', byte]),
                    8..=10 | 12 | 13 => self.out.extend([b'\\', b"btn.fr"[usize::from(byte - 8)]]),
                    ..0x20 | 0x7F => _ = write!(self.out, "\\u{byte:04x}"),
                    _ => self.out.push(byte),
                }
            }
            self.max_bytes.check(self.out.len())?;
        }
        self.out.push(b'"');
        Ok(())
    }

    /// The table's length, if it is to be encoded as an array. An empty table is an object, unless
    /// it is marked as an array.
    fn array_len(&self, table: &Table) -> Outcome<Option<i64>> {
        if table.metatable().map(|it| it.raw_get::<bool>(ARRAY_MARK)).transpose()? == Some(true) {
            return Ok(Some(table.raw_len() as i64));
        }
        let (mut last, mut items) = (0, 0_i64);
        for pair in table.pairs::<Value, Value>() {
            let Value::Integer(index @ 1..) = pair?.0 else { return Ok(None) };
            last = index.max(last);
            items += 1;
        }
        let Settings { sparse_ratio, sparse_safe, converts_sparse, .. } = *self.settings;
        match sparse_ratio > 0 && last > items.saturating_mul(sparse_ratio).max(sparse_safe) {
            true if converts_sparse => Ok(None),
            true => fail("Cannot serialise table: excessively sparse array"),
            false => Ok(Some(last).filter(|&last| last > 0)),
        }
    }

    fn table(&mut self, table: &Table, depth: i64) -> Outcome<()> {
        if let Some(len) = self.array_len(table)? {
            self.out.push(b'[');
            for index in 1..=len {
                if index > 1 {
                    self.out.push(b',');
                }
                self.value(&table.raw_get(index)?, depth)?;
            }
            self.out.push(b']');
            return Ok(());
        }
        self.out.push(b'{');
        for (at, pair) in table.pairs::<Value, Value>().enumerate() {
            let (key, value) = pair?;
            if at > 0 {
                self.out.push(b',');
            }
            if let Value::String(text) = &key {
                self.string(&text.as_bytes())?;
            } else {
                self.out.push(b'"');
                self.number(&key, "table key must be a number or string")?;
                self.out.push(b'"');
            }
            self.out.push(b':');
            self.value(&value, depth)?;
        }
        self.out.push(b'}');
        Ok(())
    }
}
