//! Strings as rows of bits. Bit 0 is the high bit of the first byte.

use std::ops::Range;

use shardis_keyspace::{Access, Data, Entry, Error, Kind, MAX_STRING_BYTES, Result};
use smallvec::SmallVec;

use crate::families::key::put;
use crate::families::string::with_string;
use crate::{Key, Span};

/// The unit of the indexes in a range.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BitUnit {
    /// The indexes count bytes.
    #[default]
    Byte,
    /// The indexes count bits.
    Bit,
}

/// How `BITOP` combines strings. Shorter strings are padded with zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BitOp {
    /// Sets the bits that are set in every string.
    And,
    /// Sets the bits that are set in any string.
    Or,
    /// Sets the bits that are set in an odd number of the strings.
    Xor,
    /// Inverts the bits of a single string.
    Not,
    /// Sets the bits that are set in the first string and in none of the others.
    Diff,
    /// Sets the bits that are clear in the first string and set in any of the others.
    Diff1,
    /// Sets the bits that are set in the first string and in any of the others.
    AndOr,
    /// Sets the bits that are set in exactly one string.
    One,
}

commands! {
    /// Commands that treat a string as an array of bits. Bit 0 is the high bit of the first byte,
    /// and bits past the end read as clear.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.setbit("active", 7, true)?;
    /// assert_eq!(store.bitcount("active", .., shardis::bitmap::BitUnit::Byte)?, 1);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a string, and `IndexOutOfRange` if a bit
    /// lies past 512 MiB.
    pub trait BitmapCommands {}

    /// `GETBIT`: returns the bit at `offset`.
    #[doc(alias = "GETBIT")]
    GetBit: fn getbit<K: Key>(key: K, offset: u64) -> bool,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("GETBIT", &key).arg(offset).ask(),
        runs |a| {
            let at = byte_of(offset)?;
            Ok(with_string(a, key.as_ref(), |bytes| is_set(bytes.get(at), offset))?.unwrap_or(false))
        };

    /// `SETBIT`: sets or clears the bit at `offset`, extending the string, and returns the old bit.
    #[doc(alias = "SETBIT")]
    SetBit: fn setbit<K: Key>(key: K, offset: u64, bit: bool) -> bool,
        uses |f| f.grows(key, Kind::String, byte_of(*offset).map_or(0, |at| at + 1)),
        notifies &"setbit",
        sends |r| r.on("SETBIT", &key).arg(offset).arg(bit).ask(),
        runs |a| setbit(a, key.as_ref(), offset, bit);

    /// `BITCOUNT`: returns how many bits are set in a range, such as `..`.
    #[doc(alias = "BITCOUNT")]
    BitCount: fn bitcount<K: Key, R: Into<Span>>(key: K, range: R, unit: BitUnit) -> u64,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("BITCOUNT", &key).span(range).unit(unit).ask(),
        runs |a| Ok(with_string(a, key.as_ref(), |bytes| count(bytes, range.into(), unit))?.unwrap_or(0));

    /// `BITPOS`: returns the offset of the first bit equal to `bit`, from index `start` up to and
    /// including `stop`. With no `stop`, the search for a clear bit goes on past the end of the
    /// string.
    #[doc(alias = "BITPOS")]
    BitPos: fn bitpos<K: Key>(key: K, bit: bool, start: i64, stop: Option<i64>, unit: BitUnit) -> Option<u64>,
        uses |f| f.reads(key, Kind::String),
        sends |r| {
            r.on("BITPOS", &key).arg(bit).arg(start).arg(stop.unwrap_or(-1)).unit(unit).on("STRLEN", &key);
            r.then(move |(found, len): (i64, usize)| {
                found.try_into().ok().or_else(|| past_end(len, bit, (start, stop), unit))
            })
        },
        runs |a| {
            let found = with_string(a, key.as_ref(), |bytes| find(bytes, bit, (start, stop), unit))?;
            Ok(found.unwrap_or((!bit).then_some(0)))
        };

    /// `BITOP`: stores a bitwise combination of strings, and returns its length.
    #[doc(alias = "BITOP")]
    BitOpStore: fn bitop<'a, D: Key, K: Key>(op: BitOp, destination: D, keys: &'a [K]) -> usize,
        uses |f| f.derives((destination, Kind::String), keys, Some(Kind::String)),
        notifies &"set",
        sends |r| {
            r.check(check_operands(op, keys.len()));
            r.name("BITOP").bit_op(op).key(&destination).keys(keys).or("DEL", 0).ask()
        },
        runs |a| bitop(a, op, destination.as_ref(), keys);
}

/// Returns the index of the byte that holds bit `offset`. Fails if no string can be that long.
pub(crate) fn byte_of(offset: u64) -> Result<usize> {
    usize::try_from(offset / 8)
        .ok()
        .filter(|&at| at < MAX_STRING_BYTES)
        .ok_or(Error::IndexOutOfRange)
}

#[inline]
fn is_set(byte: Option<&u8>, offset: u64) -> bool {
    byte.is_some_and(|byte| byte & 0x80 >> (offset % 8) != 0)
}

fn setbit(access: &mut Access<'_>, key: &[u8], offset: u64, bit: bool) -> Result<bool> {
    let at = byte_of(offset)?;
    access.write(key, |slot| {
        let byte = slot.string()?.and_then(|bytes| bytes.get(at));
        let old = is_set(byte, offset);
        if byte.is_none() || old != bit {
            slot.edit_string(at + 1, |bytes, log| {
                bytes[at] ^= u8::from(old != bit) << (7 - offset % 8);
                log.range(bytes, at..at + 1);
            })?;
        }
        Ok(old)
    })
}

fn bits_in(len: usize, span: Span, unit: BitUnit) -> Range<usize> {
    match (unit, span.of_string(len)) {
        (BitUnit::Byte, range) => range.start * 8..range.end * 8,
        (BitUnit::Bit, _) => span.of_string(len * 8),
    }
}

/// Splits bits into those before the first whole byte, the whole bytes, and those after.
fn split(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let first = bits.start.next_multiple_of(8).min(bits.end);
    let last = (bits.end / 8 * 8).max(first);
    (bits.start..first, first / 8..last / 8, last..bits.end)
}

fn count(bytes: &[u8], span: Span, unit: BitUnit) -> u64 {
    if span.is_reversed_from_end() {
        return 0;
    }
    let (head, whole, tail) = split(bits_in(bytes.len(), span, unit));
    let loose = head.chain(tail).filter(|&at| is_set(bytes.get(at / 8), at as u64)).count() as u64;
    loose + shardis_bytes::count_ones(&bytes[whole])
}

fn find(bytes: &[u8], bit: bool, (start, stop): (i64, Option<i64>), unit: BitUnit) -> Option<u64> {
    let bits = bits_in(bytes.len(), Span { start, stop: stop.unwrap_or(-1) }, unit);
    let (head, whole, _) = split(bits.clone());
    let other = [if bit { 0 } else { 0xFF }; 32];
    let skipped = bytes[whole].as_chunks().0.iter().take_while(|&&chunk| chunk == other).count();
    let mut candidates = head.clone().chain(head.end + skipped * other.len() * 8..bits.end);
    let found = candidates.find(|&at| is_set(bytes.get(at / 8), at as u64) == bit);
    found.map(|at| at as u64).or_else(|| past_end(bytes.len(), bit, (start, stop), unit))
}

/// The result of a search that found nothing in a string of `len` bytes: the first bit past the
/// end, if the search is for a clear bit and has no `stop`.
fn past_end(
    len: usize,
    bit: bool,
    (start, stop): (i64, Option<i64>),
    unit: BitUnit,
) -> Option<u64> {
    let bits = bits_in(len, Span { start, stop: -1 }, unit);
    (!bit && stop.is_none() && !bits.is_empty()).then_some(bits.end as u64)
}

fn check_operands(op: BitOp, keys: usize) -> Result<()> {
    match (op, keys) {
        (BitOp::Not, 0 | 2..) => Err(Error::InvalidArgument("NOT takes exactly one key")),
        (BitOp::Diff | BitOp::Diff1 | BitOp::AndOr, ..2) => {
            Err(Error::InvalidArgument("DIFF, DIFF1 and ANDOR take at least two keys"))
        }
        _ => Ok(()),
    }
}

fn bitop(
    access: &mut Access<'_>,
    op: BitOp,
    destination: &[u8],
    keys: &[impl Key],
) -> Result<usize> {
    check_operands(op, keys.len())?;
    access.lock(keys.iter().map(AsRef::as_ref).chain([destination]), |access| {
        let result = access.read_many(keys, |reader| {
            let mut sources = SmallVec::<_, 4>::new();
            reader.try_for_each(|entry| {
                sources.push(entry.map_or(Ok(&[][..]), Entry::string)?);
                Ok(())
            })?;
            Ok(combine(op, &sources))
        })?;
        match result.len() {
            0 => access.write(destination, |slot| Ok(slot.remove())).map(|_| 0),
            len @ ..=1024 => {
                access.write(destination, |slot| slot.put_string(&result, None)).map(|()| len)
            }
            // A long result is moved into the store, to avoid another copy.
            len => put(access, destination, Data::String(result.into()), None).map(|()| len),
        }
    })
}

fn combine(op: BitOp, sources: &[&[u8]]) -> Vec<u8> {
    /// Merges `source`, padded with zeros, into `target`.
    fn merge(target: &mut [u8], source: &[u8], op: impl Fn(u8, u8) -> u8) {
        let (covered, rest) = target.split_at_mut(source.len());
        covered.iter_mut().zip(source).for_each(|(byte, other)| *byte = op(*byte, *other));
        rest.iter_mut().for_each(|byte| *byte = op(*byte, 0));
    }
    let Some((first, others)) = sources.split_first() else { return Vec::new() };
    let len = sources.iter().map(|source| source.len()).max().unwrap_or(0);
    let mut result = vec![if matches!(op, BitOp::And | BitOp::Not) { 0xFF } else { 0 }; len];
    let mut repeated = vec![0; if op == BitOp::One { len } else { 0 }];
    for source in others {
        for ((repeated, seen), byte) in repeated.iter_mut().zip(&result).zip(*source) {
            *repeated |= seen & byte;
        }
        match op {
            BitOp::And => merge(&mut result, source, |all, byte| all & byte),
            BitOp::Xor => merge(&mut result, source, |odd, byte| odd ^ byte),
            _ => merge(&mut result, source, |any, byte| any | byte),
        }
    }
    match op {
        BitOp::And | BitOp::AndOr => merge(&mut result, first, |others, first| others & first),
        BitOp::Or => merge(&mut result, first, |others, first| others | first),
        BitOp::Xor | BitOp::Not | BitOp::One => {
            merge(&mut result, first, |others, first| others ^ first)
        }
        BitOp::Diff => merge(&mut result, first, |others, first| !others & first),
        BitOp::Diff1 => merge(&mut result, first, |others, first| others & !first),
    }
    result.iter_mut().zip(repeated).for_each(|(byte, repeated)| *byte &= !repeated);
    result
}
