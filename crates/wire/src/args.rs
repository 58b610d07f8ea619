//! Parsing arguments, with the same error messages as Redis.

use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use shardis_keyspace::DATABASES;
use shardis_resp::parse_i64;
use smallvec::SmallVec;

use crate::failure::{Failure, Outcome, SYNTAX};

/// A request: the command's name, then its arguments.
pub type Args<'a> = &'a [&'a [u8]];

type Pair<'a> = (&'a [u8], &'a [u8]);

const NOT_AN_INTEGER: &str = "ERR value is not an integer or out of range";

/// An argument in lower case, to match on. An argument too long to be a keyword reads as empty.
pub struct Keyword {
    bytes: [u8; 24],
    len: usize,
}

/// Makes a [`Keyword`] of an argument.
#[inline]
pub fn keyword(arg: &[u8]) -> Keyword {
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

/// Whether an argument is `word`, in any case.
#[inline]
pub fn is(arg: &[u8], word: &str) -> bool {
    arg.eq_ignore_ascii_case(word.as_bytes())
}

/// Looks `arg` up in `choices`, ignoring case. Any other word is a syntax error.
pub fn choice<T: Copy>(arg: &[u8], choices: &[(&str, T)]) -> Outcome<T> {
    choices.iter().find(|(word, _)| is(arg, word)).map(|&(_, value)| value).ok_or(SYNTAX)
}

/// Reads an integer.
#[inline]
pub fn int(arg: &[u8]) -> Outcome<i64> {
    parse_i64(arg).ok_or(Failure::Said(NOT_AN_INTEGER))
}

/// Reads an integer of at least `least`. Anything else, even a non-integer, fails with `message`.
pub fn at_least(arg: &[u8], least: usize, message: &'static str) -> Outcome<usize> {
    let number = parse_i64(arg).and_then(|number| usize::try_from(number).ok());
    number.filter(|&number| number >= least).ok_or(Failure::Said(message))
}

/// Reads an integer, and fails with `message` if it is negative.
pub(crate) fn not_negative(arg: &[u8], message: &'static str) -> Outcome<u64> {
    int(arg)?.try_into().or(Err(Failure::Said(message)))
}

/// Reads an integer that is not negative.
pub fn count(arg: &[u8]) -> Outcome<usize> {
    at_least(arg, 0, "ERR value is out of range, must be positive")
}

/// Reads an integer in a range.
pub fn within(arg: &[u8], range: RangeInclusive<i64>) -> Outcome<i64> {
    let number = int(arg)?;
    if !range.contains(&number) {
        let (least, most) = range.into_inner();
        return Err(
            format!("ERR value is out of range, value must between {least} and {most}").into()
        );
    }
    Ok(number)
}

/// Reads the number of a database.
pub fn db_index(arg: &[u8]) -> Outcome<usize> {
    let index = within(arg, i32::MIN.into()..=i32::MAX.into())?;
    match usize::try_from(index) {
        Ok(index) if index < DATABASES => Ok(index),
        _ => Err("ERR DB index is out of range".into()),
    }
}

#[inline]
pub(crate) fn float(arg: &[u8]) -> Outcome<f64> {
    shardis_resp::parse_f64(arg).ok_or("ERR value is not a valid float".into())
}

/// Reads a timeout in milliseconds, where zero means for ever.
pub fn timeout_ms(arg: &[u8], now_ms: u64) -> Outcome<Option<Duration>> {
    match parse_i64(arg).ok_or("ERR timeout is not an integer or out of range")? {
        ..0 => Err("ERR timeout is negative".into()),
        ms if ms.checked_add_unsigned(now_ms).is_none() => {
            Err("ERR timeout is out of range".into())
        }
        ms => Ok((ms > 0).then(|| Duration::from_millis(ms as u64))),
    }
}

/// Groups the arguments into pairs. An odd number of arguments is an arity error.
#[inline]
pub(crate) fn pairs<'a>(args: Args<'a>) -> Outcome<SmallVec<Pair<'a>, 8>> {
    match args.as_chunks() {
        (pairs, []) => Ok(pairs.iter().map(|&[first, second]| (first, second)).collect()),
        _ => Err(Failure::Arity),
    }
}

/// The options at the end of a command, to take one at a time.
pub struct Options<'a>(pub Args<'a>);

impl<'a> Options<'a> {
    /// Takes the name of the next option, if there is one.
    #[inline]
    pub fn next_keyword(&mut self) -> Option<Keyword> {
        self.0.split_off_first().map(|arg| keyword(arg))
    }

    /// Takes the next argument. It is a syntax error if there is none.
    pub fn value(&mut self) -> Outcome<&'a [u8]> {
        self.0.split_off_first().copied().ok_or(SYNTAX)
    }

    /// Takes the next `count` arguments. It is a syntax error if there are fewer.
    pub fn values(&mut self, count: usize) -> Outcome<Args<'a>> {
        self.0.split_off(..count).ok_or(SYNTAX)
    }
}
