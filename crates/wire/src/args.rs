//! Reading arguments, with Redis's words for what is wrong with them.

use std::ops::{Deref, RangeInclusive};

use shardis_keyspace::DATABASES;
use shardis_resp::parse_i64;
use smallvec::SmallVec;

use crate::failure::{Failure, Outcome, SYNTAX};

/// A request: the command's name, then its arguments.
pub(crate) type Args<'a> = &'a [&'a [u8]];

type Pair<'a> = (&'a [u8], &'a [u8]);

const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// An argument in lower case, to match on. One too long for any keyword reads as empty.
pub(crate) struct Keyword {
    bytes: [u8; 24],
    len: usize,
}

#[inline]
pub(crate) fn keyword(arg: &[u8]) -> Keyword {
    let mut word = Keyword { bytes: [0; 24], len: 0 };
    if let Some(bytes) = word.bytes.get_mut(..arg.len()) {
        bytes.copy_from_slice(arg);
        word.bytes.make_ascii_lowercase();
        word.len = arg.len();
    }
    word
}

impl Deref for Keyword {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

#[inline]
pub(crate) fn is(arg: &[u8], word: &str) -> bool {
    arg.eq_ignore_ascii_case(word.as_bytes())
}

/// What the keyword in `arg` stands for.
pub(crate) fn choice<T: Copy>(arg: &[u8], choices: &[(&str, T)]) -> Outcome<T> {
    choices.iter().find(|(word, _)| is(arg, word)).map(|&(_, value)| value).ok_or(SYNTAX)
}

#[inline]
pub(crate) fn int(arg: &[u8]) -> Outcome<i64> {
    parse_i64(arg).ok_or(Failure::Said(NOT_AN_INTEGER))
}

/// An integer of at least `least`, with one message for every way that it is not.
pub(crate) fn at_least(arg: &[u8], least: usize, message: &'static str) -> Outcome<usize> {
    let number = parse_i64(arg).and_then(|number| usize::try_from(number).ok());
    number.filter(|&number| number >= least).ok_or(Failure::Said(message))
}

/// An integer, with `message` for one that is negative.
pub(crate) fn not_negative(arg: &[u8], message: &'static str) -> Outcome<u64> {
    int(arg)?.try_into().or(Err(Failure::Said(message)))
}

pub(crate) fn count(arg: &[u8]) -> Outcome<usize> {
    at_least(arg, 0, "ERR value is out of range, must be positive")
}

pub(crate) fn within(arg: &[u8], range: RangeInclusive<i64>) -> Outcome<i64> {
    let (least, most) = (range.start(), range.end());
    let outside =
        || format!("ERR value is out of range, value must between {least} and {most}").into();
    Some(int(arg)?).filter(|number| range.contains(number)).ok_or_else(outside)
}

pub(crate) fn db_index(arg: &[u8]) -> Outcome<usize> {
    let index = within(arg, i32::MIN.into()..=i32::MAX.into())?;
    usize::try_from(index)
        .ok()
        .filter(|&index| index < DATABASES)
        .ok_or("ERR DB index is out of range".into())
}

#[inline]
pub(crate) fn float(arg: &[u8]) -> Outcome<f64> {
    shardis_resp::parse_f64(arg).ok_or("ERR value is not a valid float".into())
}

/// Takes the arguments two at a time. An odd number of them is a wrong number.
#[inline]
pub(crate) fn pairs<'a>(args: Args<'a>) -> Outcome<SmallVec<Pair<'a>, 8>> {
    match args.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|&[first, second]| (first, second)).collect()),
        _ => Err(Failure::Arity),
    }
}

/// The options at the end of a command, to take one at a time.
pub(crate) struct Options<'a>(pub Args<'a>);

impl<'a> Options<'a> {
    #[inline]
    pub fn next_keyword(&mut self) -> Option<Keyword> {
        self.0.split_off_first().map(|arg| keyword(arg))
    }

    /// The argument that an option must have.
    pub fn value(&mut self) -> Outcome<&'a [u8]> {
        self.0.split_off_first().copied().ok_or(SYNTAX)
    }

    pub fn values(&mut self, count: usize) -> Outcome<Args<'a>> {
        self.0.split_off(..count).ok_or(SYNTAX)
    }
}

/// Reads a size as Redis's settings do: `64mb` is 64 × 2²⁰ bytes, and `64m` is 64 million.
pub fn parse_memory(text: &[u8]) -> Option<usize> {
    let (digits, unit) =
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let units = [("", 1), ("b", 1), ("k", 1000), ("m", 1_000_000), ("g", 1_000_000_000)];
    let binary = [("kb", 1 << 10), ("mb", 1 << 20), ("gb", 1 << 30)];
    let unit = choice(unit, &units).or_else(|_| choice(unit, &binary)).ok()?;
    str::from_utf8(digits).ok()?.parse::<usize>().ok()?.checked_mul(unit)
}
