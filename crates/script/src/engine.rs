//! The Luau virtual machine, and its cache of scripts.

use std::collections::BTreeMap;
use std::fmt;

use ahash::AHashMap;
use mlua::chunk::{ChunkMode, Compiler};
use mlua::{Function, Lua, LuaOptions, LuaString, StdLib, Table, Value};
use shardis_resp::Writer;

use crate::library::{MaxBytes, Problem, library};
use crate::reply::{Fields, Replier};
use crate::server::{SERVER, Server};
use crate::source::{Flags, split_shebang, translate};
use crate::stack::{Input, Runner};
use crate::{bit, json, msgpack, number, packing, redis};

/// Source is limited, since compiling cannot be interrupted and takes many times a script's size in
/// memory.
const MAX_SOURCE_BYTES: usize = 4 << 20;
/// The most scripts to cache that were only run by `EVAL`, and not loaded by `SCRIPT LOAD`.
const MAX_EVICTABLE_SCRIPTS: usize = 500;
/// About how much memory a cached script takes in addition to its bytecode.
const SCRIPT_BYTES: usize = 256;
/// The size of a new native stack. The compiler's parser allows a thousand levels of nesting, and
/// its frames are large in a debug build.
const STACK_BYTES: usize = 16 << 20;
/// The native stack that a script needs: enough for the 200 nested native calls that Luau allows.
const MIN_STACK_BYTES: usize = 768 << 10;

/// The SHA-1 of a script's text, which names it. It is displayed in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sha([u8; 40]);

impl Sha {
    /// The name of this script.
    pub fn of(script: &[u8]) -> Self {
        let digest = sha1_smol::Sha1::from(script).digest().bytes();
        Self(std::array::from_fn(|at| {
            b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)]
        }))
    }

    /// Reads a SHA-1 as a client sends it: 40 characters, in upper or lower case.
    pub fn parse(text: &[u8]) -> Option<Self> {
        text.try_into().ok().map(|digits: [u8; 40]| Self(digits.map(|it| it.to_ascii_lowercase())))
    }
}

impl fmt::Display for Sha {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.escape_ascii().fmt(f)
    }
}

/// The text of a script's error, and its line.
type Failure = (Vec<u8>, Option<u32>);

struct Script {
    flags: Flags,
    bytecode: Vec<u8>,
    /// Created from the bytecode when the script is first run.
    function: Option<Function>,
    /// The value of `Engine::uses` at the script's last use, or `None` if it is never evicted.
    last_use: Option<u64>,
}

/// New `KEYS` and `ARGV` tables would take a tenth of a short script's time, so they are emptied and
/// used again. An emptied table keeps its memory, so they are renewed after this many runs, or after
/// one that may have made them large.
const TABLE_USES: u32 = 64;
const MAX_TABLE_GROWTH_BYTES: usize = 64 << 10;

/// A Luau virtual machine with Redis's libraries, and a cache of scripts. Its methods' errors are
/// the text of an error reply, without the `ERR` prefix.
pub struct Engine {
    lua: Lua,
    globals: Table,
    fields: Fields,
    runner: Runner,
    scripts: AHashMap<Sha, Script>,
    /// The scripts that may be evicted, least recently used first.
    evictable: BTreeMap<u64, Sha>,
    uses: u64,
    script_bytes: usize,
    max_bytes: usize,
    /// How many more runs may use the present `KEYS` and `ARGV` tables.
    table_uses_left: u32,
}

fn compile(source: &[u8]) -> Result<Vec<u8>, String> {
    if source.len() > MAX_SOURCE_BYTES {
        return Err(format!("a script may have at most {MAX_SOURCE_BYTES} bytes"));
    }
    // The prelude replaces `tostring`, so calls to it must not compile to Luau's builtin.
    let compiler = Compiler::new().add_disabled_builtin("tostring");
    stacker::grow(STACK_BYTES, || compiler.compile(translate(source))).map_err(
        |error| match error {
            mlua::Error::SyntaxError { message, .. } => format!("user_script:{message}"),
            error => error.to_string(),
        },
    )
}

/// Loads bytecode as a function. The bytecode must come from [`compile`], never from a client.
fn instantiate(lua: &Lua, bytecode: &[u8]) -> mlua::Result<Function> {
    lua.load(bytecode).set_name("=user_script").set_mode(ChunkMode::Binary).into_function()
}

fn natives(lua: &Lua) -> mlua::Result<Table> {
    let native = lua.create_table()?;
    redis::add_natives(lua, &native)?;
    native.raw_set("bit", library(lua, bit::FUNCTIONS)?)?;
    native.raw_set("cmsgpack", library(lua, msgpack::FUNCTIONS)?)?;
    native.raw_set("struct", library(lua, packing::FUNCTIONS)?)?;
    native.raw_set("new_json", lua.create_function(json::new)?)?;
    native.raw_set("null", Value::NULL)?;
    native.raw_set(
        "number_text",
        lua.create_function(|_, it: f64| Ok(number::text(it, number::DIGITS)))?,
    )?;
    let loadstring = |lua: &Lua, source: LuaString| match compile(&source.as_bytes()) {
        Ok(bytecode) => lua.pack_multi(instantiate(lua, &bytecode)?),
        Err(message) => lua.pack_multi((Value::Nil, message)),
    };
    native.raw_set("compile", lua.create_function(loadstring)?)?;
    Ok(native)
}

/// The cause of an error, without the trace that mlua adds.
fn first_line(error: &mlua::Error) -> String {
    match error {
        mlua::Error::CallbackError { cause, .. } => first_line(cause),
        mlua::Error::MemoryError(_) => "not enough memory".into(),
        error => error.to_string().lines().next().unwrap_or_default().into(),
    }
}

impl Engine {
    /// An engine whose virtual machine and script cache may each take up to `max_bytes`.
    pub fn new(max_bytes: usize) -> Result<Self, String> {
        Self::start(max_bytes).map_err(|error| first_line(&error))
    }

    fn start(max_bytes: usize) -> mlua::Result<Self> {
        let libraries = StdLib::COROUTINE
            | StdLib::TABLE
            | StdLib::OS
            | StdLib::STRING
            | StdLib::MATH
            | StdLib::DEBUG;
        let lua = Lua::new_with(libraries, LuaOptions::new().catch_rust_panics(false))?;
        lua.set_app_data(MaxBytes(max_bytes));
        let prelude = lua.load(include_str!("prelude.luau")).set_name("=prelude");
        let runner = Runner::new(&lua, prelude.call(natives(&lua)?)?)?;
        let globals = lua.globals();
        globals.set_readonly(true);
        // In a "safe" environment Luau would look `KEYS` and `ARGV` up once, when a script is loaded.
        globals.set_safeenv(false);
        let fields = Fields::new(&lua)?;
        lua.set_memory_limit(max_bytes.max(1))?;
        Ok(Self {
            lua,
            globals,
            fields,
            runner,
            scripts: AHashMap::default(),
            evictable: BTreeMap::new(),
            uses: 0,
            script_bytes: 0,
            max_bytes,
            table_uses_left: 0,
        })
    }

    /// How many scripts are cached.
    pub fn script_count(&self) -> usize {
        self.scripts.len()
    }

    /// The memory that the virtual machine has taken from the system.
    pub fn machine_bytes(&self) -> usize {
        self.lua.used_memory()
    }

    /// Collects garbage, and returns the bytes of the virtual machine's live values and scripts.
    pub fn live_bytes(&self) -> usize {
        let kib = self
            .lua
            .gc_collect()
            .and_then(|()| self.globals.raw_get::<Function>("gcinfo")?.call::<usize>(()));
        kib.map_or(self.machine_bytes(), |kib| kib << 10)
    }

    /// The flags of a script, if it is cached.
    pub fn flags(&self, sha: Sha) -> Option<Flags> {
        self.scripts.get(&sha).map(|script| script.flags)
    }

    /// Compiles and caches a script, unless it is cached already. Without `is_kept`, the script is
    /// evicted once 500 others have been run since its last use.
    pub fn load(&mut self, text: &[u8], is_kept: bool) -> Result<Sha, String> {
        let sha = Sha::of(text);
        if !self.scripts.contains_key(&sha) {
            let (flags, body) = split_shebang(text)?;
            let bytecode = compile(body)
                .map_err(|why| format!("Error compiling script (new function): {why}"))?;
            let bytes = bytecode.len() + SCRIPT_BYTES;
            let max_bytes = self.max_bytes;
            while (!is_kept && self.evictable.len() >= MAX_EVICTABLE_SCRIPTS
                || self.script_bytes + bytes > max_bytes)
                && let Some((_, oldest)) = self.evictable.pop_first()
            {
                self.script_bytes -=
                    self.scripts.remove(&oldest).map_or(0, |it| it.bytecode.len() + SCRIPT_BYTES);
            }
            if self.script_bytes + bytes > max_bytes {
                return Err("the cache of scripts is full: SCRIPT FLUSH empties it".into());
            }
            self.script_bytes += bytes;
            self.uses += 1;
            self.evictable.insert(self.uses, sha);
            self.scripts
                .insert(sha, Script { flags, bytecode, function: None, last_use: Some(self.uses) });
        }
        if is_kept
            && let Some(script) = self.scripts.get_mut(&sha)
            && let Some(last_use) = script.last_use.take()
        {
            self.evictable.remove(&last_use);
        }
        Ok(sha)
    }

    /// Runs a script, which must be cached, and writes one reply to `out`: its result or its error.
    /// `arguments` is `[KEYS, ARGV]`.
    pub fn run(
        &mut self,
        sha: Sha,
        arguments: [&[&[u8]]; 2],
        server: &mut dyn Server,
        out: &mut Writer,
    ) {
        let start = out.mark();
        let outcome = stacker::maybe_grow(MIN_STACK_BYTES, STACK_BYTES, || {
            SERVER.set(&mut *server, || self.call(sha, arguments))
        });
        let (text, line) = match (outcome, server.interruption()) {
            (Ok(Ok(result)), _) => {
                let max_bytes = MaxBytes(out.as_bytes().len().saturating_add(self.max_bytes));
                let protocol = *server.protocol();
                let mut replier = Replier { out, fields: &self.fields, protocol, max_bytes };
                match replier.value(&result, 0) {
                    Ok(()) => return,
                    Err(Problem::Message(why)) => (format!("ERR {why}").into(), None),
                    Err(Problem::Lua(error)) => {
                        (format!("ERR {}", first_line(&error)).into(), None)
                    }
                }
            }
            (_, Some(reason)) => (format!("ERR {reason}").into(), None),
            (Ok(Err(failure)), _) => failure,
            (Err(error), _) => (format!("ERR {}", first_line(&error)).into(), None),
        };
        out.rewind(start);
        let place = line.map_or(String::new(), |line| format!(", on @user_script:{line}"));
        out.error([text, format!(" script: {sha}{place}.").into()].concat());
        // Luau does not collect garbage when an allocation fails, so collect after a failed script.
        if self.lua.used_memory() > self.max_bytes / 4 {
            let _ = self.lua.gc_collect();
        }
    }

    /// The script's result, or its error.
    fn call(&mut self, sha: Sha, arguments: [&[&[u8]]; 2]) -> mlua::Result<Result<Value, Failure>> {
        let script = self.scripts.get_mut(&sha).expect("the caller has checked");
        if let Some(last_use) = script.last_use.as_mut().filter(|it| **it != self.uses) {
            self.uses += 1;
            self.evictable.remove(&std::mem::replace(last_use, self.uses));
            self.evictable.insert(self.uses, sha);
        }
        let function = match &mut script.function {
            Some(function) => function,
            none => none.insert(instantiate(&self.lua, &script.bytecode)?),
        };
        let renews_tables = self.table_uses_left == 0;
        self.table_uses_left = if renews_tables { TABLE_USES } else { self.table_uses_left - 1 };
        let bytes_before = self.lua.used_memory();
        let outcome = self.runner.run(function, &Input { arguments, renews_tables });
        if self.lua.used_memory() > bytes_before + MAX_TABLE_GROWTH_BYTES {
            self.table_uses_left = 0;
        }
        Ok(match outcome? {
            (true, result) => Ok(result),
            (_, Value::Table(failure)) => {
                let text = failure.raw_get::<LuaString>(1)?.as_bytes().to_vec();
                Err((in_redis_words(text), failure.raw_get(2)?))
            }
            // The prelude's error handler, which builds that table, is not called when memory runs
            // out.
            _ => Err((b"ERR not enough memory".into(), None)),
        })
    }
}

/// Capitalises the error about a read-only table, as Redis's patched Lua does.
fn in_redis_words(mut text: Vec<u8>) -> Vec<u8> {
    const READ_ONLY: &[u8] = b"attempt to modify a readonly table";
    if text.ends_with(READ_ONLY) {
        let at = text.len() - READ_ONLY.len();
        text[at] = b'A';
    }
    text
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("scripts", &self.scripts.len()).finish_non_exhaustive()
    }
}
