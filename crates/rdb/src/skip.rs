//! Passing over what shardis lacks.

use std::fmt;

use shardis_keyspace::Value;

use crate::format::{opcode, types};
use crate::{Fault, Input};

/// Something in a file that shardis lacks, and has left out.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Skipped {
    /// Its database and key, if it has them.
    pub key: Option<(u64, Value)>,
    /// What it is.
    pub what: String,
    /// Whether its end could not be found, so that the rest of the snapshot is left out too.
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
    /// Passes over what follows an opcode, or a type and its key. Returns what that was, if its layout is known.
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

    /// An id, and tagged items up to a tag of zero. Returns the name that the id spells.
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

    /// A length, perhaps a position to insert at, and each element's index, tag and value.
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
