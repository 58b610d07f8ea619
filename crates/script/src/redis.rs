//! The native functions from which `prelude.luau` builds the `redis` table.

use mlua::{Lua, LuaString, Table};
use shardis_resp::Protocol;

use crate::server::SERVER;
use crate::stack;

pub(crate) fn add_natives(lua: &Lua, native: &Table) -> mlua::Result<()> {
    stack::install(lua, native)?;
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
