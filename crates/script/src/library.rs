//! What the libraries that are written in Rust share.
//!
//! An error from Rust would reach a script as userdata, where it expects a string. So each function returns `true` and its
//! results, or `false` and a message, which the prelude raises.

use mlua::{Function, IntoLua, Lua, LuaString, MultiValue, Value};

use crate::number;

pub(crate) enum Problem {
    Message(String),
    Lua(mlua::Error),
}

pub(crate) type Outcome<T = MultiValue> = Result<T, Problem>;

impl From<mlua::Error> for Problem {
    fn from(error: mlua::Error) -> Self {
        Self::Lua(error)
    }
}

pub(crate) fn fail<T>(message: impl Into<String>) -> Outcome<T> {
    Err(Problem::Message(message.into()))
}

pub(crate) fn one(lua: &Lua, value: impl IntoLua) -> Outcome {
    Ok(lua.pack_multi(value)?)
}

/// A script's memory limit. It also bounds the buffers that Rust builds for the script.
#[derive(Clone, Copy)]
pub(crate) struct MaxBytes(pub usize);

impl MaxBytes {
    pub fn of(lua: &Lua) -> Self {
        *lua.app_data_ref().expect("the engine has set it")
    }

    pub fn check(self, bytes: usize) -> Outcome<()> {
        if bytes > self.0 { fail("not enough memory") } else { Ok(()) }
    }
}

/// Runs a step of a recursion whose depth a script chooses, on more stack if need be.
#[inline]
pub(crate) fn deeper<T>(step: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(64 << 10, 1 << 20, step)
}

/// The value as a number, if it is a number. A string is not converted.
pub(crate) fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(integer) => Some(integer as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// The name that Lua's `type` gives.
pub(crate) fn type_name(value: &Value) -> &'static str {
    match value.type_name() {
        "integer" => "number",
        "lightuserdata" | "error" => "userdata",
        name => name,
    }
}

/// The arguments of a call, numbered from 1.
pub(crate) struct Args<'a> {
    pub lua: &'a Lua,
    pub values: MultiValue,
    name: &'static str,
}

impl Args<'_> {
    pub fn bad<T>(&self, at: usize, why: &str) -> Outcome<T> {
        fail(format!("bad argument #{at} to '{}' ({why})", self.name))
    }

    /// The argument at position `at`. Nil counts as absent.
    pub fn get(&self, at: usize) -> Option<&Value> {
        self.values.get(at - 1).filter(|value| !value.is_nil())
    }

    fn expected<T>(&self, at: usize, wanted: &str) -> Outcome<T> {
        let found = self.values.get(at - 1).map_or("no value", type_name);
        self.bad(at, &format!("{wanted} expected, got {found}"))
    }

    pub fn number(&self, at: usize) -> Outcome<f64> {
        let number = self.get(at).map(|value| self.lua.coerce_number(value.clone())).transpose()?;
        number.flatten().map_or_else(|| self.expected(at, "number"), Ok)
    }

    pub fn integer_or(&self, at: usize, default: i64) -> Outcome<i64> {
        self.get(at).map_or(Ok(default), |_| self.number(at).map(number::truncated))
    }

    pub fn string(&self, at: usize) -> Outcome<LuaString> {
        match self.get(at) {
            Some(Value::String(text)) => Ok(text.clone()),
            Some(value) if let Some(it) = as_number(value) => {
                Ok(self.lua.create_string(number::text(it, number::DIGITS))?)
            }
            _ => self.expected(at, "string"),
        }
    }
}

/// Makes a Lua function that returns `true` and its results, or `false` and a message, for the
/// prelude to wrap.
pub(crate) fn function(
    lua: &Lua,
    name: &'static str,
    run: impl Fn(Args<'_>) -> Outcome + Send + 'static,
) -> mlua::Result<Function> {
    lua.create_function(move |lua, values| match run(Args { lua, values, name }) {
        Ok(results) => lua.pack_multi((true, results)),
        Err(Problem::Message(message)) => lua.pack_multi((false, message)),
        Err(Problem::Lua(error)) => Err(error),
    })
}

pub(crate) type Native = fn(Args<'_>) -> Outcome;

/// A table of functions, each made by [`function`].
pub(crate) fn library(
    lua: &Lua,
    functions: &[(&'static str, Native)],
) -> mlua::Result<mlua::Table> {
    let table = lua.create_table()?;
    functions.iter().try_for_each(|&(name, run)| table.raw_set(name, function(lua, name, run)?))?;
    Ok(table)
}
