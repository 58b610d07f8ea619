//! Strings as rows of integers of any width.

use shardis_keyspace::{Access, Error, Kind, Result};

use crate::Key;
use crate::families::bitmap::byte_of;
use crate::families::string::with_string;

/// An integer within a string.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BitField {
    /// Whether the integer is signed, in two's complement.
    pub is_signed: bool,
    /// The width in bits: 1 to 64 if the integer is signed, and 1 to 63 if not.
    pub bits: u32,
    /// The offset of the integer's first bit.
    pub offset: u64,
}

/// What a write does with a value that its field cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Overflow {
    /// Keeps the low bits.
    #[default]
    Wrap,
    /// Stops at the least or the greatest value.
    Saturate,
    /// Writes nothing, and returns `None`.
    Fail,
}

/// One step of `BITFIELD`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BitFieldOp {
    /// Returns the field's value.
    Get(BitField),
    /// Sets the field's value, and returns the old value.
    Set(BitField, i64, Overflow),
    /// Adds to the field's value, and returns the result.
    IncrBy(BitField, i64, Overflow),
}

commands! {
    /// Commands that treat a string as an array of integers of any width.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// use shardis::bitmap::{BitField, BitFieldOp, Overflow};
    ///
    /// let level = BitField { is_signed: false, bits: 4, offset: 0 };
    /// assert_eq!(store.bitfield("player", &[BitFieldOp::IncrBy(level, 20, Overflow::Saturate)])?, [Some(15)]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// `bitfield` returns `WrongType` if the key is not a string, `InvalidArgument` if Redis does
    /// not support a field's width, and `IndexOutOfRange` if a field lies past 512 MiB.
    pub trait BitFieldCommands {}

    /// `BITFIELD` or `BITFIELD_RO`: runs the steps in order, and returns the result of each.
    #[doc(alias("BITFIELD", "BITFIELD_RO"))]
    BitFieldOps: fn bitfield<'a, K: Key>(key: K, ops: &'a [BitFieldOp]) -> Vec<Option<i64>>,
        uses |f| match written_len(ops) {
            Ok(Some(len)) => f.grows(key, Kind::String, len),
            _ => f.reads(key, Kind::String),
        },
        notifies &"",
        sends |r| {
            r.check(written_len(ops));
            r.on("BITFIELD", &key).each(ops, |r, op| r.bit_field(*op)).ask()
        },
        runs |a| bitfield(a, key.as_ref(), ops);
}

impl BitFieldOp {
    fn field(self) -> BitField {
        let (Self::Get(field) | Self::Set(field, ..) | Self::IncrBy(field, ..)) = self;
        field
    }

    /// The range of bytes that this step may change, or `None` for a read.
    fn written(&self) -> Option<std::ops::Range<usize>> {
        let BitField { bits, offset, .. } = self.field();
        let range = (offset / 8) as usize..(offset + u64::from(bits)).div_ceil(8) as usize;
        (!matches!(self, Self::Get(_))).then_some(range)
    }

    fn apply(self, bytes: &mut [u8]) -> Option<i64> {
        let old = self.field().get(bytes);
        let (field, wanted, overflow) = match self {
            Self::Get(_) => return Some(old),
            // Redis reads the value for an unsigned field as unsigned, so -1 is too high.
            Self::Set(field, value, overflow) if !field.is_signed => {
                (field, (value as u64).into(), overflow)
            }
            Self::Set(field, value, overflow) => (field, value.into(), overflow),
            Self::IncrBy(field, by, overflow) => {
                (field, i128::from(old) + i128::from(by), overflow)
            }
        };
        let least = if field.is_signed { -1 << (field.bits - 1) } else { 0 };
        let held = wanted.clamp(least, least + (1 << field.bits) - 1);
        match overflow {
            Overflow::Fail if held != wanted => return None,
            Overflow::Wrap => field.set(bytes, wanted as u128),
            _ => field.set(bytes, held as u128),
        }
        Some(if matches!(self, Self::Set(..)) { old } else { field.get(bytes) })
    }
}

impl BitField {
    /// Returns the 16 bytes that start at the field's first byte, as a big-endian integer, and how
    /// many bits of that integer lie below the field.
    fn window(self, bytes: &[u8]) -> (u128, u32) {
        let tail = bytes.get((self.offset / 8) as usize..).unwrap_or_default();
        let mut window = [0; 16];
        let len = tail.len().min(16);
        window[..len].copy_from_slice(&tail[..len]);
        (u128::from_be_bytes(window), 128 - self.bits - (self.offset % 8) as u32)
    }

    fn get(self, bytes: &[u8]) -> i64 {
        let at_top = self.window(bytes).0 << (self.offset % 8);
        let unused = 128 - self.bits;
        if self.is_signed { (at_top as i128 >> unused) as i64 } else { (at_top >> unused) as i64 }
    }

    fn set(self, bytes: &mut [u8], value: u128) {
        let (window, shift) = self.window(bytes);
        let mask = ((1 << self.bits) - 1) << shift;
        let window = (window & !mask | value << shift & mask).to_be_bytes();
        bytes[(self.offset / 8) as usize..]
            .iter_mut()
            .zip(window)
            .for_each(|(byte, new)| *byte = new);
    }
}

/// Checks the fields, and returns the length that the writes among `ops` need, if there are any.
fn written_len(ops: &[BitFieldOp]) -> Result<Option<usize>> {
    ops.iter().try_fold(None, |len: Option<usize>, op| {
        let BitField { is_signed, bits, offset } = op.field();
        if !(1..=63 + u32::from(is_signed)).contains(&bits) {
            return Err(Error::InvalidArgument("a bit field has 1 to 63 bits, or 64 if signed"));
        }
        byte_of(offset)?;
        Ok(len.max(op.written().map(|range| range.end)))
    })
}

fn bitfield(access: &mut Access<'_>, key: &[u8], ops: &[BitFieldOp]) -> Result<Vec<Option<i64>>> {
    let Some(len) = written_len(ops)? else {
        let read = |bytes: &[u8]| ops.iter().map(|op| Some(op.field().get(bytes))).collect();
        return Ok(with_string(access, key, read)?.unwrap_or_else(|| read(&[])));
    };
    access.write(key, |slot| {
        let mut has_changed = slot.string()?.is_none_or(|old| old.len() < len);
        let replies = slot.edit_string(len, |bytes, log| {
            let apply = |op: &BitFieldOp| {
                let old = op.field().get(bytes);
                let reply = op.apply(bytes);
                has_changed |= op.field().get(bytes) != old;
                reply
            };
            let replies = ops.iter().map(apply).collect();
            ops.iter().filter_map(BitFieldOp::written).for_each(|range| log.range(bytes, range));
            replies
        })?;
        slot.add_events(has_changed.then_some("setbit"));
        Ok(replies)
    })
}
