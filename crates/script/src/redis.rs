//! What the prelude builds the `redis` table on.

use std::ops::Deref;

use mlua::{BorrowedBytes, Lua, LuaString, MultiValue, Table, Value};
use shardis_resp::{DoubleText, Protocol};
use smallvec::SmallVec;

use crate::library::{MaxBytes, as_number};
use crate::reply;
use crate::server::SERVER;

/// An argument of a command. A number has all the digits that it takes to read back the same.
enum Word {
    Text(BorrowedBytes),
    Number(DoubleText),
}

impl Deref for Word {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Text(bytes) => bytes,
            Self::Number(text) => text.as_bytes(),
        }
    }
}

/// Lends a command's words to `run`, or gives the error reply for them.
fn with_words<T>(
    lua: &Lua,
    values: &MultiValue,
    run: impl FnOnce(&[&[u8]]) -> T,
) -> Result<T, &'static [u8]> {
    let word = |value: &Value| match value {
        Value::String(text) => Some(Word::Text(text.as_bytes())),
        _ => as_number(value).map(|number| Word::Number(DoubleText::new(number))),
    };
    match values.iter().map(word).collect::<Option<SmallVec<_, 8>>>() {
        None => Err(b"-ERR Lua redis lib command arguments must be strings or integers\r\n"),
        Some(words) if words.is_empty() => {
            Err(b"-ERR Please specify at least one argument for this redis lib call\r\n")
        }
        Some(words) if words.iter().map(|word| word.len()).sum::<usize>() > MaxBytes::of(lua).0 => {
            Err(b"-ERR the command is larger than a script's memory\r\n")
        }
        Some(words) => Ok(run(&words.iter().map(|word| &**word).collect::<SmallVec<_, 8>>())),
    }
}

/// Returns a command's reply, and whether that is an error.
fn command(lua: &Lua, values: MultiValue) -> mlua::Result<(Value, bool)> {
    let convert = |mut reply: &[u8]| {
        Ok((reply[0] == b'-', reply::to_lua(lua, &mut reply)?))
            .map(|(failed, value)| (value, failed))
    };
    with_words(lua, &values, |args| SERVER.with(|server| convert(server.call(args))))
        .unwrap_or_else(convert)
}

pub(crate) fn add_natives(lua: &Lua, native: &Table) -> mlua::Result<()> {
    native.raw_set("command", lua.create_function(command)?)?;
    let knows = |lua: &Lua, values: MultiValue| {
        Ok(with_words(lua, &values, |args| SERVER.with(|server| server.knows(args))) == Ok(true))
    };
    native.raw_set("knows", lua.create_function(knows)?)?;
    let use_resp3 = |_: &Lua, is_resp3: bool| {
        SERVER.with(|server| {
            *server.protocol() = if is_resp3 { Protocol::Resp3 } else { Protocol::Resp2 }
        });
        Ok(())
    };
    native.raw_set("use_resp3", lua.create_function(use_resp3)?)?;
    let sha1 = |lua: &Lua, text: LuaString| {
        lua.create_string(sha1_smol::Sha1::from(text.as_bytes()).digest().to_string())
    };
    native.raw_set("sha1", lua.create_function(sha1)?)?;
    let log = |_: &Lua, (level, text): (u8, LuaString)| {
        let text = text.to_string_lossy();
        match level {
            0 => tracing::trace!(text, "a script logs"),
            1 => tracing::debug!(text, "a script logs"),
            2 => tracing::info!(text, "a script logs"),
            _ => tracing::warn!(text, "a script logs"),
        }
        Ok(())
    };
    native.raw_set("log", lua.create_function(log)?)
}
