//! A script's result as a reply.

use mlua::{Lua, LuaString, Table, Value};
use shardis_resp::{Protocol, Writer};

use crate::library::{MaxBytes, Outcome, as_number, deeper, fail};
use crate::number;

/// A table that is nested deeper than this, as in a cycle, becomes an error reply.
const MAX_DEPTH: usize = 1000;

/// The fields that make a table stand for another kind of reply than an array, in order of precedence.
const SPECIAL_FIELDS: [&str; 7] =
    ["err", "ok", "double", "big_number", "verbatim_string", "map", "set"];

/// The names in `SPECIAL_FIELDS` as Lua strings, which are created once.
pub(crate) struct Fields(Vec<LuaString>);

impl Fields {
    pub fn new(lua: &Lua) -> mlua::Result<Self> {
        SPECIAL_FIELDS
            .iter()
            .map(|name| lua.create_string(name))
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Writes a script's result. It runs none of the script's metamethods.
pub(crate) struct Replier<'a> {
    pub out: &'a mut Writer,
    pub fields: &'a Fields,
    /// The protocol that the script asked for, which may not be its client's.
    pub protocol: Protocol,
    /// The length that `out` may reach.
    pub max_bytes: MaxBytes,
}

/// The string up to its first NUL byte, as C would read it, with line breaks turned into spaces.
fn line(text: &LuaString) -> Vec<u8> {
    let bytes = text.as_bytes();
    bytes
        .iter()
        .take_while(|&&it| it != 0)
        .map(|&it| if b"\r\n".contains(&it) { b' ' } else { it })
        .collect()
}

impl Replier<'_> {
    pub fn value(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        match value {
            Value::String(text) => self.out.bulk(&text.as_bytes()),
            Value::Boolean(flag) if self.protocol == Protocol::Resp3 => self.out.boolean(*flag),
            Value::Boolean(true) => self.out.int(1),
            Value::Table(_) if depth == MAX_DEPTH => self.out.error("ERR reached lua stack limit"),
            Value::Table(table) => deeper(|| self.table(table, depth + 1))?,
            _ if let Some(number) = as_number(value) => self.out.int(number::truncated(number)),
            _ => self.out.null(),
        }
        if self.out.overflowed() {
            fail("the reply is too large")
        } else {
            self.max_bytes.check(self.out.as_bytes().len())
        }
    }

    fn table(&mut self, table: &Table, depth: usize) -> Outcome<()> {
        for (name, key) in SPECIAL_FIELDS.into_iter().zip(&self.fields.0) {
            match (name, table.raw_get::<Value>(key)?) {
                ("err", Value::String(text)) => self.out.error(line(&text)),
                ("ok", Value::String(text)) => {
                    self.out.raw(&[b"+", &line(&text)[..], b"\r\n"].concat())
                }
                ("double", value) if let Some(number) = as_number(&value) => {
                    self.out.double(number)
                }
                ("big_number", Value::String(digits)) if !self.out.is_resp3() => {
                    self.out.bulk(&line(&digits))
                }
                ("big_number", Value::String(digits)) => {
                    self.out.raw(&[b"(", &line(&digits)[..], b"\r\n"].concat())
                }
                ("verbatim_string", Value::Table(parts))
                    if let (Value::String(format), Value::String(text)) =
                        (parts.raw_get("format")?, parts.raw_get("string")?) =>
                {
                    self.out.verbatim(&line(&format), &text.as_bytes());
                }
                ("map" | "set", Value::Table(items)) => self.keyed(&items, name == "map", depth)?,
                _ => continue,
            }
            return Ok(());
        }
        let (start, mut len) = (self.out.mark(), 0);
        for item in table.sequence_values() {
            self.value(&item?, depth)?;
            len += 1;
        }
        self.out.insert_at(start, |out| out.array(len));
        Ok(())
    }

    fn keyed(&mut self, items: &Table, is_map: bool, depth: usize) -> Outcome<()> {
        let (start, mut len) = (self.out.mark(), 0);
        for pair in items.pairs() {
            let (key, value) = pair?;
            self.value(&key, depth)?;
            if is_map {
                self.value(&value, depth)?;
            }
            len += 1;
        }
        self.out.insert_at(start, |out| if is_map { out.map(len) } else { out.set(len) });
        Ok(())
    }
}
