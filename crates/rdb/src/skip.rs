//! Skipping data that shardis does not support.

use std::fmt;

use shardis_keyspace::Value;

use crate::format::{opcode, types};
use crate::{Fault, Input};

/// An item in a file that was left out because shardis does not support it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Skipped {
    /// The item's database and key, if it has them.
    pub key: Option<(u64, Value)>,
    /// A description of the item.
    pub what: String,
    /// Whether the item's end could not be found, so that the rest of the snapshot is left out too.
    pub ends_reading: bool,
}

impl Skipped {
    #[doc(hidden)]
    pub fn new(key: Option<(u64, Value)>, what: impl Into<String>) -> Self {
        Self { key, what: what.into(), ends_reading: false }
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((db, key)) = &self.key {
            write!(f, "key {key:?} in database {db}: ")?;
        }
        write!(
            f,
            "{}{}",
            self.what,
            if self.ends_reading { ", and all that follows it" } else { "" }
        )
    }
}

impl Input<'_> {
    /// Skips the data that follows an opcode, or that follows a type and its key. Returns a
    /// description of the data, or `None` if its layout is unknown and it cannot be skipped.
    pub(crate) fn skip(&mut self, number: u8) -> Result<Option<String>, Fault> {
        Ok(Some(match number {
            opcode::FUNCTION => self.skip_strings(1).map(|()| "a library of functions".into())?,
            opcode::MODULE_DATA => format!("the data of the module {}", self.skip_module()?),
            types::MODULE => format!("a value of the module type {}", self.skip_module()?),
            types::ARRAY => self.skip_array().map(|()| types::describe(number))?,
            _ => return Ok(None),
        }))
    }

    fn skip_lengths(&mut self, count: usize) -> Result<(), Fault> {
        (0..count).try_for_each(|_| self.length().map(drop))
    }

    fn skip_strings(&mut self, count: usize) -> Result<(), Fault> {
        (0..count).try_for_each(|_| self.string(&mut Vec::new()).map(drop))
    }

    /// Skips a module's data: an id, then tagged items up to a tag of zero. Returns the name that
    /// is encoded in the id.
    fn skip_module(&mut self) -> Result<String, Fault> {
        const LETTERS: &[u8; 64] =
            b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
        let id = self.length()?;
        loop {
            match self.length()? {
                0 => {
                    return Ok((1..=9)
                        .map(|at| char::from(LETTERS[(id >> (64 - 6 * at)) as usize % 64]))
                        .collect());
                }
                1 | 2 => self.skip_lengths(1)?,
                3 => _ = self.take(4)?,
                4 => _ = self.take(8)?,
                5 => self.skip_strings(1)?,
                _ => return Err(Fault::damaged(self.offset(), "a module's data is malformed")),
            }
        }
    }

    /// Skips an array: a length, an optional insert position, and each element's index, tag and
    /// value.
    fn skip_array(&mut self) -> Result<(), Fault> {
        let (len, has_position) = (self.length()?, self.length()? != 0);
        self.skip_lengths(has_position.into())?;
        (0..len).try_for_each(|_| match (self.length()?, self.length()?) {
            (_, 0 | 3) => self.skip_strings(1),
            (_, 1 | 2) => self.take(8).map(drop),
            _ => Err(Fault::damaged(self.offset(), "an array is malformed")),
        })
    }
}
