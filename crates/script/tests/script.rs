//! The codecs on any bytes, Lua 5.1's ways, and scripts that would never end or would take all memory.

mod model;

use model::{ENGINE, eval};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_script::Engine;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn the_codecs_survive_any_bytes(bytes in vec(any::<u8>(), 0..40), text in r#"[\[\]{}",:0-9e.\\u-]{0,12}"#) {
        model::run(&bytes);
        model::run(text.as_bytes());
    }
}

#[test]
fn numbers_become_text_as_in_lua_5_1() {
    let script = "local n = 0.1 + 0.2
        return table.concat({n, tostring(2^53), 1 .. n .. 1e15, string.format('%s %.17g', n, n), redis.call('echo', n)}, '|')";
    let expected = "0.3|9.007199254741e+15|10.31e+15|0.3 0.30000000000000004|0.30000000000000004";
    assert_eq!(eval(script.as_bytes(), &[]).lines().nth(1), Some(expected));
}

#[test]
fn an_endless_or_greedy_script_is_stopped_and_the_next_one_runs() {
    let wide = "local t = {('x'):rep(999)} for i = 1, 15 do t = {t, t, t, t} end";
    for (script, expected) in [
        ("while true do pcall(function() while true do end end) end", "stopped"),
        (
            "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
            "stopped",
        ),
        ("return ('a'):rep(99):find(('a*'):rep(20) .. 'b')", "stopped"),
        ("local s = 'x' while true do s = s .. s end", "not enough memory"),
        ("local t = {} for i = 1, 1e9 do t[i] = ('x'):rep(9999) .. i end", "not enough memory"),
        (&format!("{wide} return t"), "not enough memory"),
        (&format!("{wide} return cjson.encode(t)"), "not enough memory"),
        (&format!("{wide} return cmsgpack.pack(t)"), "not enough memory"),
        ("local function f() return 1 + f() end f()", "stack overflow"),
        ("local function f() return ('x'):gsub('x', f) end f()", "stack overflow"),
        ("cjson.new().decode(('['):rep(1e6))", "too many nested"),
        ("cmsgpack.unpack(('\\145'):rep(1e6))", "stack overflow"),
        (&format!("return {}", "(".repeat(100_000)), "Error compiling"),
    ] {
        let reply = eval(script.as_bytes(), &[]);
        assert!(reply.starts_with('-') && reply.contains(expected), "{script:.99}: {reply:.300}");
        assert_eq!(eval(b"return #('x'):rep(4e6)", &[]), ":4000000\r\n", "after {script:.99}");
    }
}

#[test]
fn a_script_reaches_no_file_or_loader_and_leaves_nothing_behind() {
    for name in
        ["require", "io", "dofile", "print", "debug", "getfenv", "setfenv", "newproxy", "buffer"]
    {
        assert!(
            eval(format!("return {name}").as_bytes(), &[]).contains("nonexistent global"),
            "{name}"
        );
    }
    assert_eq!(
        eval(b"return loadstring('\\6\\3\\0\\0') or string.dump or os.execute or 0", &[]),
        ":0\r\n"
    );
    for script in [
        "x = 1",
        "rawset(_G, 'x', 1)",
        "string.rep = nil",
        "getmetatable('').__index = nil",
        "getmetatable(__joint).x = 1",
    ] {
        assert!(
            eval(script.as_bytes(), &[]).contains("Attempt to modify a readonly table"),
            "{script}"
        );
    }
}

#[test]
fn a_script_gets_its_own_arguments_whatever_the_last_did_to_them() {
    let spoilers = [
        "table.remove(ARGV, 1) ARGV.more, KEYS[1] = 1, 'stale'",
        "setmetatable(ARGV, {__index = function() return 'stale' end, __metatable = 1})",
        "pcall(function() table.freeze(ARGV) end)",
        "for at = 1, 1e5 do ARGV[at] = at end",
        "for at = 1, 1e9 do ARGV[at] = at .. 'to run out of memory' end",
    ];
    let count = b"local n = 0 for _ in pairs(ARGV) do n = n + 1 end ARGV[9] = 1 \
        return n .. #KEYS .. ARGV[1] .. tostring(ARGV[2])";
    for spoiler in spoilers {
        eval(spoiler.as_bytes(), &[b"a", b"b", b"c"]);
        assert_eq!(eval(count, &[b"x"]), "$6\r\n10xnil\r\n", "{spoiler}");
    }
}

#[test]
fn a_large_table_of_arguments_is_freed_even_just_after_a_collection() {
    let live_bytes = || ENGINE.with_borrow(Engine::live_bytes);
    eval(b"return #('x'):rep(4e6)", &[]);
    let before = live_bytes();
    eval(b"for at = 1, 1e5 do ARGV[at] = at end", &[]);
    eval(b"return 1", &[]);
    assert!(live_bytes() < before + 100_000, "{} bytes after {before}", live_bytes());
}
