//! The steps that every script takes, on Luau's own stack: starting it, running its commands, and asking whether it must stop.
//!
//! Through mlua's safe API, these steps took twice as long as all of Redis's work for a short
//! script, since with a memory limit mlua wraps each push in its own protected call. Here one
//! protected call covers them all.
//!
//! A Lua error is a C++ exception, which unwinds through these functions. A Rust panic must not reach Luau, so `guarded` stops it.

use std::ffi::{CStr, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use mlua::ffi::{self, lua_State};
use mlua::{Function, LightUserData, Lua, Table, Value};
use shardis_resp::{DoubleText, parse_f64, parse_i64};
use smallvec::SmallVec;

use crate::server::{SERVER, Server};

const PANICKED: &str = "the server panicked";

/// The stack of the Luau thread that is calling Rust. Invariant: the pointer is valid, and the
/// thread is in a protected call. Each method reserves a slot for what it pushes, and pops only
/// what was pushed through this type.
#[derive(Clone, Copy)]
struct Stack(*mut lua_State);

impl Stack {
    /// Reserves a stack slot for one more value, and returns the state to push it on.
    #[inline]
    fn with_room(self) -> *mut lua_State {
        // SAFETY: by `Stack`'s invariant, the state is valid and in a protected call.
        unsafe { ffi::lua_rawcheckstack(self.0, 1) };
        self.0
    }

    fn push_bytes(self, bytes: &[u8]) {
        // SAFETY: `with_room` reserves a slot, and Luau copies the bytes.
        unsafe { ffi::lua_pushlstring_(self.with_room(), bytes.as_ptr().cast(), bytes.len()) }
    }

    fn push_number(self, number: f64) {
        // SAFETY: `with_room` reserves a slot.
        unsafe { ffi::lua_pushnumber(self.with_room(), number) }
    }

    /// Pushes a boolean, or `nil` for `None`.
    fn push_flag(self, flag: Option<bool>) {
        // SAFETY: `with_room` reserves a slot.
        unsafe {
            match flag {
                Some(flag) => ffi::lua_pushboolean(self.with_room(), flag.into()),
                None => ffi::lua_pushnil(self.with_room()),
            }
        }
    }

    /// Pushes an array. `push_item` must push one value.
    fn push_array(self, len: usize, mut push_item: impl FnMut(usize)) {
        // Saturating is harmless, since Luau raises an error for a table of `c_int::MAX` items.
        let len = c_int::try_from(len).unwrap_or(c_int::MAX);
        // SAFETY: `with_room` reserves a slot, and each item is pushed just above the new table.
        unsafe {
            ffi::lua_createtable(self.with_room(), len, 0);
            for index in 0..len {
                push_item(index as usize);
                ffi::lua_rawseti_(self.0, -2, index + 1);
            }
        }
    }

    /// Pushes a table of `len` pairs. `push_pair` must push a key and then its value.
    fn push_map(self, len: usize, mut push_pair: impl FnMut(usize)) {
        // SAFETY: `with_room` reserves a slot, and each pair is pushed just above the new table.
        unsafe {
            ffi::lua_createtable(self.with_room(), 0, 0);
            for index in 0..len {
                push_pair(index);
                ffi::lua_rawset(self.0, -3);
            }
        }
    }

    /// Pushes a table with one field. `push_value` must push one value.
    fn push_named(self, name: &str, mut push_value: impl FnMut()) {
        self.push_map(1, |_| {
            self.push_bytes(name.as_bytes());
            push_value();
        });
    }

    /// Takes one reply, which is whole and well formed, from the front of `reply`, and pushes it as Redis gives it to a script.
    fn push_reply(self, reply: &mut &[u8]) {
        let line = take(reply, reply.iter().take_while(|&&byte| byte != b'\r').count());
        let (text, number) = (&line[1..], parse_i64(&line[1..]).unwrap_or_default());
        match (line[0], number as usize) {
            (b'+', _) => self.push_named("ok", || self.push_bytes(text)),
            (b'-', _) => self.push_named("err", || self.push_bytes(text)),
            (b':', _) => self.push_number(number as f64),
            (b',', _) => {
                self.push_named("double", || self.push_number(parse_f64(text).unwrap_or(f64::NAN)))
            }
            (b'#', _) => self.push_flag(Some(text == b"t")),
            (b'_', _) => self.push_flag(None),
            (b'$' | b'*', usize::MAX) => self.push_flag(Some(false)),
            (b'$', len) => self.push_bytes(take(reply, len)),
            (b'=', len) => {
                let bytes = take(reply, len);
                let parts = [[&b"format"[..], &bytes[..3]], [b"string", &bytes[4..]]];
                let push_part =
                    |at: usize| parts[at].into_iter().for_each(|it| self.push_bytes(it));
                self.push_named("verbatim_string", || self.push_map(2, push_part));
            }
            (kind @ (b'%' | b'~'), len) => {
                self.push_named(if kind == b'%' { "map" } else { "set" }, || {
                    self.push_map(len, |_| {
                        self.push_reply(reply);
                        if kind == b'%' {
                            self.push_reply(reply)
                        } else {
                            self.push_flag(Some(true))
                        }
                    })
                })
            }
            (_, len) => self.push_array(len, |_| self.push_reply(reply)),
        }
    }

    /// Calls `run` with the running function's arguments as a command's words, or returns an error
    /// reply if they are invalid. A number is written with enough digits to read back the same.
    fn with_words<T>(self, run: impl FnOnce(&[&[u8]]) -> T) -> Result<T, &'static [u8]> {
        // SAFETY: each index is that of an argument. A string stays on the stack, and so alive, until the function returns.
        unsafe {
            let is_of = |index, kind| ffi::lua_type(self.0, index) == kind;
            let indexes = 1..ffi::lua_gettop(self.0) + 1;
            let numbers = indexes.clone().filter(|&at| is_of(at, ffi::LUA_TNUMBER));
            let numbers: Vec<_> =
                numbers.map(|at| DoubleText::new(ffi::lua_tonumber(self.0, at))).collect();
            let (mut numbers, mut words) = (numbers.iter(), SmallVec::<&[u8], 8>::new());
            for index in indexes {
                let mut len = 0;
                words.push(if is_of(index, ffi::LUA_TSTRING) {
                    std::slice::from_raw_parts(ffi::lua_tolstring(self.0, index, &mut len).cast(), len)
                } else {
                    let number = numbers.next().filter(|_| is_of(index, ffi::LUA_TNUMBER));
                    number.ok_or(&b"-ERR Lua redis lib command arguments must be strings or integers\r\n"[..])?.as_bytes()
                });
            }
            match words.len() {
                0 => Err(b"-ERR Please specify at least one argument for this redis lib call\r\n"),
                _ => Ok(run(&words)),
            }
        }
    }

    /// Runs the command in the arguments, and pushes its reply. Returns whether the reply is an
    /// error.
    fn run_command(self) -> bool {
        let call = |words: &[&[u8]]| guarded(|server| std::ptr::from_ref(server.call(words)));
        let mut reply = match self.with_words(call) {
            // SAFETY: the server keeps its reply until it is next used, and pushing runs no script.
            Ok(Some(reply)) => unsafe { &*reply },
            Ok(None) => self.raise(PANICKED),
            Err(reply) => reply,
        };
        let has_failed = reply[0] == b'-';
        self.push_reply(&mut reply);
        has_failed
    }

    fn raise(self, message: &str) -> ! {
        self.push_bytes(message.as_bytes());
        // SAFETY: the error is on the stack, in a protected call.
        unsafe { ffi::lua_error(self.0) }
    }
}

/// Takes `len` bytes, and drops the line break after them.
fn take<'a>(reply: &mut &'a [u8], len: usize) -> &'a [u8] {
    let bytes = &reply[..len];
    *reply = &reply[len + 2..];
    bytes
}

/// Calls `work` with the running script's server. Gives `None` after a panic, which the panic hook
/// has already reported.
fn guarded<T>(work: impl FnOnce(&mut dyn Server) -> T) -> Option<T> {
    catch_unwind(AssertUnwindSafe(|| SERVER.with(|server| work(server)))).ok()
}

unsafe extern "C-unwind" fn call(state: *mut lua_State) -> c_int {
    if Stack(state).run_command() {
        // SAFETY: the error is on the stack, and Luau runs a function only in a protected call.
        unsafe { ffi::lua_error(state) }
    }
    1
}

unsafe extern "C-unwind" fn pcall(state: *mut lua_State) -> c_int {
    Stack(state).run_command();
    1
}

unsafe extern "C-unwind" fn knows(state: *mut lua_State) -> c_int {
    let is_known = Stack(state).with_words(|words| guarded(|server| server.knows(words)));
    Stack(state).push_flag(Some(is_known == Ok(Some(true))));
    1
}

/// Raises an error if the server says that the script must stop. The garbage collector calls this
/// too, with a phase of zero or more, and no error may be raised then.
unsafe extern "C-unwind" fn interrupt(state: *mut lua_State, collector_phase: c_int) {
    if collector_phase < 0
        && SERVER.is_set()
        && let Some(reason) = guarded(|server| server.interruption()).unwrap_or(Some(PANICKED))
    {
        Stack(state).raise(reason)
    }
}

/// Adds `call`, `pcall` and `knows` to `native` for the prelude. Also makes Luau ask the server, at
/// each loop iteration and function call, whether to stop.
pub(crate) fn install(lua: &Lua, native: &Table) -> mlua::Result<()> {
    let functions: [(_, ffi::lua_CFunction); 3] =
        [("call", call), ("pcall", pcall), ("knows", knows)];
    // SAFETY: each function pushes one result and returns 1, and none lets a panic escape.
    unsafe {
        functions
            .into_iter()
            .try_for_each(|(name, it)| native.raw_set(name, lua.create_c_function(it)?))?;
        lua.exec_raw((), |state| (*ffi::lua_callbacks(state)).interrupt = Some(interrupt))
    }
}

/// What a run needs besides its script.
pub(crate) struct Input<'a> {
    /// `KEYS` and `ARGV`.
    pub arguments: [&'a [&'a [u8]]; 2],
    /// Whether to make new tables for them. Otherwise the last run's are used again, whatever it
    /// did to them.
    pub renews_tables: bool,
}

/// Runs scripts. mlua's `exec_raw` and `xpcall` allocate closures on each call, which this does not.
pub(crate) struct Runner {
    start: Function,
    error_handler: Function,
}

impl Runner {
    pub fn new(lua: &Lua, error_handler: Function) -> mlua::Result<Self> {
        // SAFETY: no script can reach `start`, so only `run` calls it, with the arguments it needs.
        Ok(Self { start: unsafe { lua.create_c_function(start)? }, error_handler })
    }

    /// Returns `true` and the script's result, or `false` and what the error handler returned.
    pub fn run(&self, script: &Function, input: &Input<'_>) -> mlua::Result<(bool, Value)> {
        let input = LightUserData(std::ptr::from_ref(input).cast_mut().cast());
        self.start.call((&self.error_handler, script, input))
    }
}

/// Fills `KEYS` and `ARGV`, and calls a script. Its arguments are an error handler, the script, and
/// a pointer to an [`Input`].
unsafe extern "C-unwind" fn start(state: *mut lua_State) -> c_int {
    const NAMES: [&CStr; 2] = [c"KEYS", c"ARGV"];
    const ERROR_HANDLER: c_int = 1;
    let stack = Stack(state);
    // SAFETY: `Runner::run` passes those arguments, in a protected call that the input outlives.
    // Both globals are tables, which no script can replace. They exist, so setting them cannot fail
    // while the globals are writable.
    unsafe {
        let input = &*ffi::lua_tolightuserdata(state, -1).cast::<Input<'_>>();
        ffi::lua_pop(state, 1);
        for (name, words) in NAMES.into_iter().zip(input.arguments) {
            if input.renews_tables {
                ffi::lua_createtable(stack.with_room(), 0, 0);
                ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 0);
                ffi::lua_rawsetfield(state, ffi::LUA_GLOBALSINDEX, name.as_ptr());
                ffi::lua_setreadonly(state, ffi::LUA_GLOBALSINDEX, 1);
            }
            ffi::lua_rawgetfield(stack.with_room(), ffi::LUA_GLOBALSINDEX, name.as_ptr());
            ffi::lua_setreadonly(state, -1, 0);
            ffi::lua_cleartable(state, -1);
            stack.push_flag(None);
            ffi::lua_setmetatable(state, -2);
            for (index, word) in (1..).zip(words) {
                stack.push_bytes(word);
                ffi::lua_rawseti_(state, -2, index);
            }
            ffi::lua_pop(state, 1);
        }
        let status = ffi::lua_pcall(state, 0, 1, ERROR_HANDLER);
        stack.push_flag(Some(status == ffi::LUA_OK));
        ffi::lua_replace(state, ERROR_HANDLER);
    }
    2
}
