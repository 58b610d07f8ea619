#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod algebra;
mod edit;
mod integers;
mod member;
mod view;

pub use algebra::{difference, intersection, union};
pub use edit::Set;
pub use member::Member;
pub use shardis_table::Full;
pub use view::SetRef;

/// The sizes past which a packed set becomes a hash table. It is never packed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most members kept as sorted integers: Redis's `set-max-intset-entries`.
    pub max_intset_entries: usize,
    /// The most members kept as packed strings: Redis's `set-max-listpack-entries`. Anything over
    /// 32,000 acts as 32,000.
    pub max_listpack_entries: usize,
    /// The longest packed string, in bytes: Redis's `set-max-listpack-value`.
    pub max_listpack_value: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_intset_entries: 512, max_listpack_entries: 128, max_listpack_value: 64 }
    }
}

impl Limits {
    #[inline]
    fn allow_listpack(&self, members: usize, longest: usize) -> bool {
        members <= self.max_listpack_entries.min(shardis_listpack::MAX_ROWS)
            && longest <= self.max_listpack_value.min(shardis_listpack::MAX_STRING_BYTES)
    }
}

/// How a set is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Integers, in ascending order.
    Intset,
    /// Packed strings, in the order they were added.
    Listpack,
    /// A hash table.
    Hashtable,
}

impl Encoding {
    /// The name that `OBJECT ENCODING` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Intset => "intset",
            Self::Listpack => "listpack",
            Self::Hashtable => "hashtable",
        }
    }
}
