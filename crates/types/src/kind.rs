//! The kinds of value that a key can hold.

use std::fmt;

/// What a key holds. Bitmaps, Bloom filters and HyperLogLogs are strings, and a geo index is a sorted set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Bytes.
    String,
    /// Fields with values.
    Hash,
    /// Distinct members.
    Set,
    /// Distinct members, ordered by score.
    ZSet,
    /// A sequence.
    List,
    /// A log of entries, with consumer groups.
    Stream,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 6] =
        [Self::String, Self::Hash, Self::Set, Self::ZSet, Self::List, Self::Stream];

    /// The name that `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Hash => "hash",
            Self::Set => "set",
            Self::ZSet => "zset",
            Self::List => "list",
            Self::Stream => "stream",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
