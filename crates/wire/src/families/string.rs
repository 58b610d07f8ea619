//! Strings.

use shardis_commands::{Condition, Expiry, NewTtl, SetOptions, Span, cmd};
use shardis_keyspace::{Error, Value};
use shardis_resp::Writer;

use crate::answer::Answer;
use crate::args::{Args, Options, at_least, int, keyword, pairs};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

const EVERY_OTHER: Keys = Keys::Span { first: 1, last: -1, step: 2 };
const BAD_DIGEST: &str = "ERR must be exactly 16 hexadecimal characters";

pub(super) static SPECS: &[DataCommand] = &[
    spec("get", 2, READS, KEY, |cx, a| {
        let found = cx.declared.run(cmd::get_with(a[1], |bytes| cx.out.bulk(bytes)), cx.access)?;
        match found {
            Some(()) => Ok(()),
            None => cx.reply_with(Writer::null),
        }
    }),
    spec("mget", -2, READS, ALL_KEYS, |cx, a| {
        cx.out.array(a.len() - 1);
        cx.declared.run(cmd::mget_with(&a[1..], |value| cx.out.bulk_or_null(value)), cx.access)
    }),
    spec("set", -3, GROWS, KEY, set),
    spec("setnx", 3, GROWS, KEY, |cx, a| cx.answer(cmd::set_nx(a[1], a[2]))),
    spec("setex", 4, GROWS, KEY, |cx, a| cx.answer(cmd::set_ex(a[1], a[3], expiry(b"ex", a[2])?))),
    spec("psetex", 4, GROWS, KEY, |cx, a| cx.answer(cmd::set_ex(a[1], a[3], expiry(b"px", a[2])?))),
    spec("getset", 3, GROWS, KEY, |cx, a| cx.answer(cmd::getset(a[1], a[2], SetOptions::new()))),
    spec("getex", -2, WRITES, KEY, getex),
    spec("getdel", 2, WRITES, KEY, |cx, a| cx.answer(cmd::getdel(a[1]))),
    spec("delex", -2, WRITES, KEY, delex),
    spec("digest", 2, READS, KEY, |cx, a| {
        let digest = cx.run(cmd::digest(a[1]))?;
        cx.reply(digest.map(|digest| format!("{digest:016x}")))
    }),
    spec("mset", -3, GROWS, EVERY_OTHER, |cx, a| cx.answer(cmd::mset(&pairs(&a[1..])?))),
    spec("msetnx", -3, GROWS, EVERY_OTHER, |cx, a| cx.answer(cmd::mset_nx(&pairs(&a[1..])?))),
    spec("msetex", -4, GROWS, Keys::Counted { at: 1, step: 2, stores: false }, msetex),
    spec("append", 3, GROWS, KEY, |cx, a| cx.answer(cmd::append(a[1], a[2])).map_err(too_long)),
    spec("setrange", 4, GROWS, KEY, |cx, a| {
        let offset = usize::try_from(int(a[2])?).map_err(|_| "ERR offset is out of range")?;
        cx.answer(cmd::setrange(a[1], offset, a[3])).map_err(too_long)
    }),
    spec("getrange", 4, READS, KEY, getrange),
    spec("substr", 4, READS, KEY, getrange),
    spec("strlen", 2, READS, KEY, |cx, a| cx.answer(cmd::strlen(a[1]))),
    spec("lcs", -3, READS, TWO_KEYS, lcs),
];

pub(super) fn too_long(failure: Failure) -> Failure {
    let text = "ERR string exceeds maximum allowed size (proto-max-bulk-len)";
    failure.reworded(|error| matches!(error, Error::TooLong { .. }), text)
}

pub(super) fn span(start: &[u8], stop: &[u8]) -> Outcome<Span> {
    Ok(Span { start: int(start)?, stop: int(stop)? })
}

fn getrange(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    cx.answer(cmd::getrange(a[1], span(a[2], a[3])?))
}

/// Turns `number` into an expiry. `unit` is `ex`, `px`, `exat` or `pxat`.
pub(super) fn in_unit(unit: &[u8], number: u64) -> Outcome<Expiry> {
    let ms = number
        .checked_mul(if unit[0] == b'e' { 1000 } else { 1 })
        .filter(|&ms| ms <= i64::MAX as u64);
    let ms = ms.ok_or(Error::InvalidExpiry)?;
    Ok(if unit.ends_with(b"at") { Expiry::AtMs(ms) } else { Expiry::InMs(ms) })
}

pub(super) fn expiry(unit: &[u8], arg: &[u8]) -> Outcome<Expiry> {
    match int(arg)? {
        ..=0 => Err(Error::InvalidExpiry.into()),
        number => in_unit(unit, number as u64),
    }
}

/// The options of `SET`, `GETEX` and `MSETEX`, each as a keyword and its unparsed argument. An
/// option may be repeated, but not combined with another that fills the same field.
#[derive(Default)]
struct Given<'a> {
    presence: Option<(&'static [u8], &'a [u8])>,
    comparison: Option<(&'static [u8], &'a [u8])>,
    ttl: Option<(&'static [u8], &'a [u8])>,
    get: bool,
}

impl<'a> Given<'a> {
    fn parse(args: Args<'a>, allowed: &[&[&'static str]]) -> Outcome<Self> {
        let mut given = Self::default();
        let mut options = Options(args);
        while let Some(word) = options.next_keyword() {
            let mut words =
                allowed.iter().flat_map(|words| words.iter()).map(|word| word.as_bytes());
            let word = words.find(|allowed| *allowed == &*word).ok_or(SYNTAX)?;
            let (slot, value) = match word {
                b"get" => {
                    given.get = true;
                    continue;
                }
                b"nx" | b"xx" => (&mut given.presence, &[][..]),
                b"keepttl" | b"persist" => (&mut given.ttl, &[][..]),
                [b'i', b'f', ..] if given.presence.is_some() => return Err(SYNTAX),
                [b'i', b'f', ..] => (&mut given.comparison, options.value()?),
                _ => (&mut given.ttl, options.value()?),
            };
            if slot.replace((word, value)).is_some_and(|(earlier, _)| earlier != word) {
                return Err(SYNTAX);
            }
        }
        Ok(given)
    }

    fn ttl(&self, default: NewTtl) -> Outcome<NewTtl> {
        Ok(match self.ttl {
            None => default,
            Some((b"keepttl", _)) => NewTtl::Keep,
            Some((b"persist", _)) => NewTtl::Clear,
            Some((unit, arg)) => expiry(unit, arg)?.into(),
        })
    }

    fn presence(&self) -> Condition<'static> {
        self.presence.map_or(Condition::Always, |(word, _)| {
            if word == b"nx" { Condition::Absent } else { Condition::Present }
        })
    }
}

const UNITS: &[&str] = &["ex", "px", "exat", "pxat"];
const COMPARISONS: &[&str] = &["ifeq", "ifne", "ifdeq", "ifdne"];

/// Reads `IFEQ`, `IFNE`, `IFDEQ` or `IFDNE`. Returns the condition, and false if its argument is a
/// digest of the wrong length.
fn comparison<'a>(word: &[u8], arg: &'a [u8]) -> Option<(Condition<'a>, bool)> {
    let digits = str::from_utf8(arg).ok().filter(|text| !text.starts_with('+'));
    // An argument that is not hexadecimal becomes 0, a digest that no string is known to have.
    let digest = digits.and_then(|text| u64::from_str_radix(text, 16).ok()).unwrap_or(0);
    Some(match word {
        b"ifeq" => (Condition::Equal(arg), true),
        b"ifne" => (Condition::NotEqual(arg), true),
        b"ifdeq" => (Condition::Digest(digest), arg.len() == 16),
        b"ifdne" => (Condition::NotDigest(digest), arg.len() == 16),
        _ => return None,
    })
}

/// Fails for a key of another kind.
fn has_string(cx: &mut Context<'_, '_>, key: &[u8]) -> Outcome<bool> {
    Ok(cx.run(cmd::get_with(key, |_| ()))?.is_some())
}

fn set(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    if let [_, key, value] = a {
        return cx.answer(cmd::set(key, value));
    }
    let given = Given::parse(&a[3..], &[UNITS, &["nx", "xx", "get", "keepttl"], COMPARISONS])?;
    let mut condition = given.presence();
    let ttl = given.ttl(NewTtl::Clear)?;
    if let Some((compared, is_valid)) =
        given.comparison.and_then(|(word, arg)| comparison(word, arg))
    {
        if !is_valid && condition != Condition::Absent && has_string(cx, a[1])? {
            return Err(BAD_DIGEST.into());
        }
        // Redis takes NX or XX after a comparison, and then needs both to hold.
        let holds_if_absent = matches!(compared, Condition::NotEqual(_) | Condition::NotDigest(_));
        condition = match condition {
            Condition::Always => compared,
            Condition::Absent if holds_if_absent || cx.run(cmd::exists(a[1]))? => Condition::Absent,
            Condition::Present if has_string(cx, a[1])? => compared,
            // The two cannot both hold, so use a digest that no string is known to have.
            _ => Condition::Digest(0),
        };
    }
    let options = SetOptions::new().condition(condition).ttl(ttl);
    if given.get {
        return cx.answer(cmd::getset(a[1], a[2], options));
    }
    let is_set = cx.run(cmd::set_opts(a[1], a[2], options))?;
    cx.reply(is_set.then_some(()))
}

fn getex(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match Given::parse(&a[2..], &[UNITS, &["persist"]])?.ttl(NewTtl::Keep) {
        Ok(ttl) => cx.answer(cmd::getex(a[1], ttl)),
        Err(failure) if has_string(cx, a[1])? => Err(failure),
        Err(_) => cx.reply(None::<Value>),
    }
}

fn delex(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let not_a_string = |failure: Failure| {
        let text = "ERR Key should be of string type if conditions are specified";
        failure.reworded(|error| matches!(error, Error::WrongType { .. }), text)
    };
    let problem = match a {
        [_, key] => return cx.answer(cmd::del(key)),
        [_, key, word, arg] => match comparison(&keyword(word), arg) {
            Some((condition, true)) => {
                return cx.answer(cmd::delex(key, condition)).map_err(not_a_string);
            }
            Some(_) => BAD_DIGEST,
            None => "ERR Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE",
        },
        _ => return Err(Failure::Arity),
    };
    if has_string(cx, a[1]).map_err(not_a_string)? { Err(problem.into()) } else { cx.reply(false) }
}

fn msetex(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    const BAD_COUNT: &str = "ERR invalid numkeys value";
    let count = at_least(a[1], 1, BAD_COUNT)?;
    if count > i32::MAX as usize {
        return Err(BAD_COUNT.into());
    }
    let (words, rest) =
        a[2..].split_at_checked(count * 2).ok_or("ERR wrong number of key-value pairs")?;
    let given = Given::parse(rest, &[UNITS, &["nx", "xx", "keepttl"]])?;
    let options = SetOptions::new().condition(given.presence()).ttl(given.ttl(NewTtl::Clear)?);
    cx.answer(cmd::msetex(&pairs(words)?, options))
}

fn lcs(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let reworded = |failure: Failure| {
        let costly = "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len";
        failure
            .reworded(
                |it| matches!(it, Error::WrongType { .. }),
                "ERR The specified keys must contain string values",
            )
            .reworded(|it| matches!(it, Error::TooLong { .. }), costly)
    };
    // A key of the wrong type is reported before a bad option.
    for key in &a[1..3] {
        cx.run(cmd::strlen(key)).map_err(reworded)?;
    }
    let [mut only_len, mut with_indexes, mut with_lens] = [false; 3];
    let mut least = 0;
    let mut options = Options(&a[3..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"len" => only_len = true,
            b"idx" => with_indexes = true,
            b"withmatchlen" => with_lens = true,
            b"minmatchlen" => least = int(options.value()?)?.max(0) as usize,
            _ => return Err(SYNTAX),
        }
    }
    if only_len && with_indexes {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    let mut found = cx.run(cmd::lcs(a[1], a[2])).map_err(reworded)?;
    if !with_indexes {
        return if only_len { cx.reply(found.bytes.len()) } else { cx.reply(&found.bytes[..]) };
    }
    found.matches.retain(|it| it.first.clone().count() >= least);
    cx.out.map(2);
    cx.out.bulk(b"matches");
    cx.out.array(found.matches.len());
    for run in found.matches {
        cx.out.array(2 + usize::from(with_lens));
        [&run.first, &run.second].iter().for_each(|it| (*it.start(), *it.end()).write(cx.out));
        if with_lens {
            cx.out.count(run.first.count());
        }
    }
    cx.out.bulk(b"len");
    cx.reply(found.bytes.len())
}
