//! Random requests, with few keys so that they collide, and awkward arguments.

use crate::templates::{BLOOM_TEMPLATES, DISK_COMMANDS, TEMPLATES};

/// A command's name and its arguments.
pub type Request = Vec<Vec<u8>>;

const LONG: &str =
    "a value long enough to pass the limit of sixty-four bytes that packed collections have";
const MEMBERS: &[&str] =
    &["a", "b", "c", "ab", "", "0", "1", "2", "-1", "007", "1.5", "n\0l", "é", "x y", LONG];
const VALUES: &[&str] = &[
    "",
    "v",
    "0",
    "1",
    "10",
    "-5",
    "3.25",
    "inf",
    "1e3",
    "+1",
    " 1",
    "ohmytext",
    "mynewtext",
    "z\0\u{7f}é",
    "9223372036854775807",
    "-9223372036854775808",
    LONG,
];
const INDEXES: &[&str] = &["0", "0", "1", "2", "3", "7", "20", "-1", "-1", "-2", "-3", "-30"];
const INTEGERS: &[&str] = &[
    "0",
    "1",
    "-1",
    "5",
    "-7",
    "127",
    "255",
    "-300",
    "9223372036854775807",
    "-9223372036854775808",
];
const FLOATS: &[&str] =
    &["0", "0.1", "-0.7", "1.5", "3", "1e17", "-2.5e-7", "0x10", "1e400", "inf", ".5", "5."];
const SCORES: &[&str] = &["0", "1", "1", "2", "2.5", "-3", "0.25", "1024", "inf", "-inf", "+inf"];
const BOUNDS: &[&str] =
    &["-inf", "+inf", "-inf", "inf", "0", "1", "(1", "2.5", "(2.5", "(-inf", "(", "1e400"];
const LEX: &[&str] = &["-", "+", "-", "+", "[a", "(a", "[b", "(c", "[", "(", "[1", "[é"];
const GLOBS: &[&str] =
    &["*", "?", "a*", "*1", "[a-c]*", "[^s]?", "\\a", "[", "**", "?*?", "[b-a]", "s[0-9"];
const WIDTHS: &[&str] = &["u1", "u4", "u8", "u63", "i1", "i5", "i8", "i16", "i64", "u64"];
const IDS: &[&str] =
    &["0", "1", "1-1", "1-2", "2", "2-1", "3", "3-1", "5", "9", "9-1", "9-2", "9-3", "9-4", "9-5"];
/// Each name has one position, so that no two are as far from a centre.
const PLACES: &[&str] = &[
    "13.361389 38.115556 a",
    "15.087269 37.502669 b",
    "12.758489 38.788135 c",
    "17.24151 38.788135 d",
    "179.9 -0.1 e",
    "-179.95 0.2 f",
    "-45.5 85.05 g",
    "130 84.9 h",
    "13.3614 38.1156 i",
    "181 0 j",
];
const SCRIPTS: &[&str] = &[
    "return 1",
    "return {KEYS[1], ARGV[1], 1.9, true, false, {ok = 'fine'}, nil, 2}",
    "return redis.call('get', KEYS[1])",
    "redis.call('incr', 's0') return redis.call('append', KEYS[1], ARGV[1])",
    "return redis.pcall('lpush', KEYS[1], 0.1, 1e15, ARGV[1])",
    "redis.setresp(3) return {redis.call('zscore', 'z0', 'a'), redis.call('get', 'none')}",
    "redis.call('select', 1) return redis.call('exists', KEYS[1])",
    "return tostring(tonumber(ARGV[1] or '') or 1 / 3) .. 2 ^ 53",
    "return {cjson.encode(ARGV), cmsgpack.pack(ARGV), struct.pack('>Hs', 7, KEYS[1] or ''), bit.tohex(-2)}",
    "local t = 0 for i = 1, 17 do t = {[t] = 1} end t = cmsgpack.pack(t) return {t, (pcall(cmsgpack.unpack, t))}",
    "return redis.error_reply('MINE no')",
    "#!lua flags=no-writes\nreturn redis.call('del', KEYS[1])",
    "#!lua\nreturn redis.sha1hex(ARGV[1] or '')",
];
/// Put in place of any argument. None is a small positive number, which as an expiry would come due.
const AWKWARD: &[&str] = &[
    "",
    "x",
    "-1",
    "0",
    "-0",
    "1.5",
    "nan",
    "nx",
    "count",
    "limit",
    "fields",
    "99999999999999999999",
    "9223372036854775807",
    "-9223372036854775808",
];
/// In the year 2100.
const FUTURE_SECONDS: usize = 4_102_444_800;

/// Makes requests from a source of choices: `draw(n)` gives a number below `n`.
pub struct Generator<D> {
    draw: D,
    /// Relative expiries differ by minutes, so that no comparison of two depends on timing.
    expiries: usize,
}

/// The commands and subcommands that requests are made for.
pub fn covers(name: &str) -> bool {
    let name = name.replace('|', " ");
    let starts_with_name = |it: &&str| {
        it.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '))
    };
    TEMPLATES.iter().chain(BLOOM_TEMPLATES).chain(DISK_COMMANDS).any(starts_with_name)
}

/// Splits at each `separator` that is not inside brackets.
fn split(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let text = text.split(|c| {
        depth += i32::from("[<{".contains(c)) - i32::from("]>}".contains(c));
        c == separator && depth == 0
    });
    text.collect()
}

impl<D: FnMut(usize) -> usize> Generator<D> {
    /// A generator that takes its choices from `draw`.
    pub fn new(draw: D) -> Self {
        Self { draw, expiries: 0 }
    }

    /// A request for any command that Redis has. One in eight is then damaged.
    pub fn request(&mut self) -> Request {
        self.of_any(TEMPLATES)
    }

    /// The same for the Bloom filter commands.
    pub fn bloom_request(&mut self) -> Request {
        self.of_any(BLOOM_TEMPLATES)
    }

    fn of_any(&mut self, templates: &[&str]) -> Request {
        let (mut words, template) = (Vec::new(), self.pick(templates));
        // The arrow of a SORT pattern is no bracket.
        self.expand(&template.replace("->", "→"), &mut words);
        let at = 1 + (self.draw)(words.len());
        match (self.draw)(32) {
            // Ranges by member are specified only while all scores are equal.
            _ if template.starts_with("zadd tied") => {}
            // Most other texts are no Lua, and the interpreter's words for that are its own.
            _ if template.contains("SCRIPT") && at <= 2 => {}
            0 if at < words.len() => _ = words.remove(at),
            1 => words.insert(at, self.pick(AWKWARD).into()),
            2 | 3 if at < words.len() => words[at] = self.pick(AWKWARD).into(),
            4 => words[0] = words[0].to_uppercase(),
            _ => {}
        }
        words.into_iter().map(|word| word.replace('→', "->").into()).collect()
    }

    fn pick<'a>(&mut self, pool: &[&'a str]) -> &'a str {
        pool[(self.draw)(pool.len())]
    }

    fn expand(&mut self, template: &str, words: &mut Vec<String>) {
        for word in split(template, ' ') {
            let inner = word
                .trim_start_matches('N')
                .get(1..)
                .and_then(|it| it.get(..it.len().checked_sub(1)?));
            match (word.as_bytes(), inner) {
                ([b'[', ..], Some(inner)) if (self.draw)(5) < 2 => self.expand(inner, words),
                ([b'[', ..], _) => {}
                ([b'<', ..], Some(inner)) => {
                    let chosen = self.pick(&split(inner, '|'));
                    self.expand(chosen, words);
                }
                ([b'{', ..] | [b'N', b'{', ..], Some(inner)) => {
                    let times = 1 + (self.draw)(3);
                    words.extend(word.starts_with('N').then(|| times.to_string()));
                    (0..times).for_each(|_| self.expand(inner, words));
                }
                _ => self.word(word, words),
            }
        }
    }

    fn word(&mut self, word: &str, words: &mut Vec<String>) {
        let pool: &[&str] = match word {
            "EXPIRY" => return self.expand("<ex SECONDS|px MS|exat AT|pxat ATMS>", words),
            "AGGREGATE" => return self.expand("aggregate <sum|min|max|count>", words),
            "TRIM" => {
                return self.expand(
                    "<maxlen <3|8|20>|minid ID|maxlen = 9|maxlen ~ <1|4> [limit I]|minid ~ ID>",
                    words,
                );
            }
            "AREA" => return self.expand("<byradius LENGTH UNIT|bybox LENGTH LENGTH UNIT>", words),
            "ORDER" => return self.expand("[<asc|desc>] [count I [any]]", words),
            "SPOT" => return self.expand("<15 37|13.36 38.11|180 0|0 85|200 0>", words),
            "PLACE" => return words.extend(self.pick(PLACES).split(' ').map(String::from)),
            "SECONDS" | "MS" | "AT" | "ATMS" => {
                self.expiries += 1;
                let relative = 100_000 + self.expiries * 7919 % 1_000_003 * 200;
                let absolute =
                    if (self.draw)(12) == 0 { 1 } else { FUTURE_SECONDS + (self.draw)(3) * 1000 };
                let seconds = if word.starts_with("AT") { absolute } else { relative };
                return words
                    .push((seconds * if word.ends_with("MS") { 1000 } else { 1 }).to_string());
            }
            // A key mostly holds the kind that its name says.
            _ if word.starts_with('K') && (word == "K" || (self.draw)(15) == 0) => {
                return self.expand("<s0|s1|s2|h0|h1|l0|l1|t0|t1|z0|z1|x0>", words);
            }
            "KS" => &["s0", "s1", "s2"],
            "KH" => &["h0", "h1"],
            "KL" => &["l0", "l1"],
            "KT" => &["t0", "t1"],
            "KZ" => &["z0", "z1"],
            "KZT" => &["z0", "z1", "z0", "z1", "t0"],
            "KX" => &["x0", "x1"],
            "KP" => &["p0", "p1", "p2"],
            "ID" => IDS,
            "NEWID" => &["1", "1-1", "1-*", "2", "2-*", "3-*", "5", "9-*", "9-*", "0"],
            "EDGE" => &["-", "+", "-", "+", "1", "(1-1", "2", "(3", "9", "9-2", "(-"],
            "NEW" => &[">"],
            "G" => &["g", "g", "g", "h"],
            "C" => &["c", "d"],
            // No test lasts the longer one.
            "IDLE" => &["0", "0", "100000000"],
            "REFS" => &["keepref", "delref", "acked"],
            "TOWN" => &["a", "b", "e", "g", "z"],
            "UNIT" => &["m", "km", "km", "km", "mi", "ft"],
            "LENGTH" => &["0", "10", "100", "300.5", "5000", "30000"],
            "SCRIPT" => SCRIPTS,
            // The first is that of `return 1`.
            "SHA" => &[
                "e0e1f9fabfc9d4800c877a703b823ac0578ff8db",
                "ffffffffffffffffffffffffffffffffffffffff",
                "short",
            ],
            "M" => MEMBERS,
            "V" => VALUES,
            "I" => INDEXES,
            "INT" => INTEGERS,
            "FLOAT" => FLOATS,
            "SCORE" => SCORES,
            "WEIGHT" => &["1", "2", "-1", "0.5"],
            "BOUND" => BOUNDS,
            "LEX" => LEX,
            "GLOB" => GLOBS,
            "WIDTH" => WIDTHS,
            "BIT" => &["0", "1", "7", "13", "64", "200", "#1", "#3", "4294967296"],
            "COUNT" => &["0", "1", "2", "3", "100", "-1", "-4"],
            "TIMEOUT" => &["0", "0.001", "1", "-1"],
            "DB" => &["0", "0", "0", "1", "16"],
            "END" => &["left", "right"],
            "IF" => &["nx", "xx", "gt", "lt"],
            // The first is the digest of an empty string.
            "DIGEST" => &["2d06800538d394c2", "2D06800538D394C2", "0123456789abcdef", "short"],
            // A string, a list, a set, a hash and an empty set, each with no checksum.
            "PAYLOAD" => &[
                "\0\x0212\x0b\0\0\0\0\0\0\0\0\0",
                "\x01\x02\x01a\x01b\x0b\0\0\0\0\0\0\0\0\0",
                "\x02\x02\x011\x01a\x09\0\0\0\0\0\0\0\0\0",
                "\x04\x01\x01a\x011\x0e\0\0\0\0\0\0\0\0\0",
                "\x02\0\x0b\0\0\0\0\0\0\0\0\0",
            ],
            literal => &[literal],
        };
        words.push(self.pick(pool).into());
    }
}
