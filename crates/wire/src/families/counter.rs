//! Strings as numbers.

use shardis_commands::{IncrOptions, LongDouble, NewTtl, Number, cmd};
use shardis_keyspace::Error;
use shardis_resp::{Writer, parse_i64};

use super::string::expiry;
use crate::answer::Answer;
use crate::args::{Args, Options, int};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("incr", 2, GROWS, KEY, |cx, a| cx.answer(cmd::incr(a[1]))),
    spec("decr", 2, GROWS, KEY, |cx, a| cx.answer(cmd::decr(a[1]))),
    spec("incrby", 3, GROWS, KEY, |cx, a| cx.answer(cmd::incr_by(a[1], int(a[2])?))),
    spec("decrby", 3, GROWS, KEY, |cx, a| {
        let by = int(a[2])?.checked_neg().ok_or("ERR decrement would overflow")?;
        cx.answer(cmd::incr_by(a[1], by))
    }),
    spec("incrbyfloat", 3, GROWS, KEY, |cx, a| {
        let Some(by) = LongDouble::parse(a[2]) else {
            // A key of the wrong type is reported before a bad increment.
            cx.run(cmd::strlen(a[1]))?;
            return Err(Error::NotAFloat.into());
        };
        let sum = cx.run(cmd::incr_by_long_double(a[1], by))?;
        cx.reply(sum.to_string())
    }),
    spec("increx", -2, GROWS, KEY, increx),
];

impl Answer for LongDouble {
    fn write(&self, out: &mut Writer) {
        if out.is_resp3() {
            out.raw(format!(",{self}\r\n").as_bytes())
        } else {
            self.to_string().write(out)
        }
    }
}

/// The parts of `INCREX`'s errors that depend on the type of number: what a bound must be, and the
/// error for when the increment that reaches a bound is too large.
const INTEGER_WORDS: (&str, &str) =
    ("an integer or out of range", "ERR applied increment would overflow");
const FLOAT_WORDS: (&str, &str) = ("a valid float", "ERR applied increment would be Infinity");

/// The options of INCREX. Each may be given once.
#[derive(Default)]
struct Given<'a> {
    /// Whether the increment is a float, and its text.
    by: Option<(bool, &'a [u8])>,
    /// The lower and the upper bound.
    bounds: [Option<&'a [u8]>; 2],
    /// The keyword of the unit, and its argument. Both are empty for `PERSIST`.
    ttl: Option<(Vec<u8>, &'a [u8])>,
    saturate: bool,
    only_new_ttl: bool,
}

fn increx(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let mut given = Given::default();
    let mut options = Options(&a[2..]);
    while let Some(word) = options.next_keyword() {
        let is_repeated = match &*word {
            b"byint" | b"byfloat" => {
                given.by.replace((*word == *b"byfloat", options.value()?)).is_some()
            }
            b"lbound" | b"ubound" => {
                given.bounds[usize::from(word[0] == b'u')].replace(options.value()?).is_some()
            }
            b"ex" | b"px" | b"exat" | b"pxat" => {
                given.ttl.replace((word.to_vec(), options.value()?)).is_some()
            }
            b"persist" => given.ttl.replace((Vec::new(), b"")).is_some(),
            b"saturate" => std::mem::replace(&mut given.saturate, true),
            b"enx" => std::mem::replace(&mut given.only_new_ttl, true),
            _ => true,
        };
        if is_repeated
            || given.only_new_ttl && given.ttl.as_ref().is_some_and(|(unit, _)| unit.is_empty())
        {
            return Err(SYNTAX);
        }
        match (&*word, given.by) {
            (b"byint", Some((_, by))) => {
                _ = parse_i64(by).ok_or("ERR Increment is not an integer or out of range")?
            }
            (b"byfloat", Some((_, by))) => {
                let by = LongDouble::parse(by).ok_or("ERR Increment is not a valid float")?;
                if !by.is_finite() {
                    return Err("ERR BYFLOAT increment cannot be Infinity".into());
                }
            }
            _ => {}
        }
    }
    match given.by {
        Some((true, by)) => add::<LongDouble>(cx, (a[1], by), &given, FLOAT_WORDS),
        by => add::<i64>(cx, (a[1], by.map_or(b"1", |(_, by)| by)), &given, INTEGER_WORDS),
    }
}

fn add<N: Number + Answer>(
    cx: &mut Context<'_, '_>,
    (key, by): (&[u8], &[u8]),
    given: &Given<'_>,
    (wanted, too_far): (&str, &'static str),
) -> Outcome {
    let bound = |at: usize, name: &str| {
        let parse =
            |text| N::parse(text).map_err(|_| Failure::from(format!("ERR {name} is not {wanted}")));
        given.bounds[at].map(parse).transpose()
    };
    let min = bound(0, "LBOUND")?;
    let max = bound(1, "UBOUND")?;
    let (least, greatest) = N::extremes();
    if min.unwrap_or(least) > max.unwrap_or(greatest) {
        return Err("ERR LBOUND can't be greater than UBOUND".into());
    }
    let ttl = match &given.ttl {
        Some((unit, _)) if unit.is_empty() => Some(NewTtl::Clear),
        Some((unit, arg)) => Some(expiry(unit, arg)?.into()),
        None if given.only_new_ttl => return Err("ERR ENX flag requires an expiration".into()),
        None => None,
    };
    let mut options = IncrOptions::new();
    options.min = min;
    options.max = max;
    options.saturate = given.saturate;
    options.ttl = ttl;
    options.only_new_ttl = given.only_new_ttl;
    let done = cx.run(cmd::increx(key, N::parse(by)?, options)).map_err(|failure| {
        failure
            .reworded(|error| *error == Error::Overflow, too_far)
            .reworded(|error| *error == Error::NotFinite, "ERR value cannot be Infinity")
    })?;
    cx.reply((done.value, done.applied))
}
