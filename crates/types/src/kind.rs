//! The kinds of value that a key can hold.

use std::fmt;

/// What a key holds. Bitmaps and Bloom filters are strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 5] = [Self::String, Self::Hash, Self::Set, Self::ZSet, Self::List];

    /// The name that `TYPE` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::String => "string",
            Self::Hash => "hash",
            Self::Set => "set",
            Self::ZSet => "zset",
            Self::List => "list",
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
