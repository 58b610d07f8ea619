#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod deadlines;
mod edit;
mod hashed;
mod timed;
mod view;

pub use edit::Hash;
pub use shardis_table::Full;
pub use view::HashRef;

/// The latest deadline that Redis lets a field have, in milliseconds: in the year 4199.
pub const MAX_DEADLINE_MS: u64 = (1 << 46) - 1;

/// The sizes past which a packed hash becomes a hash table. It is never packed again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most fields: Redis's `hash-max-listpack-entries`. Anything over 32,000 acts as 32,000.
    pub max_listpack_entries: usize,
    /// The longest field or value, in bytes: Redis's `hash-max-listpack-value`.
    pub max_listpack_value: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_listpack_entries: 512, max_listpack_value: 64 }
    }
}

impl Limits {
    #[inline]
    fn allow(&self, fields: usize, longest: usize) -> bool {
        fields <= self.max_listpack_entries.min(shardis_listpack::MAX_ROWS)
            && longest <= self.max_listpack_value.min(shardis_listpack::MAX_STRING_BYTES)
    }
}

/// How a hash is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Packed, in the order the fields were added.
    Listpack,
    /// Packed with deadlines: the earliest first, and fields that have none last.
    ListpackEx,
    /// A hash table.
    Hashtable,
}

impl Encoding {
    /// The name that `OBJECT ENCODING` gives it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Listpack => "listpack",
            Self::ListpackEx => "listpackex",
            Self::Hashtable => "hashtable",
        }
    }
}

/// A field with its value and deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The name.
    pub field: &'a [u8],
    /// The value.
    pub value: &'a [u8],
    /// The first instant at which the field is expired, if there is one.
    pub deadline: Option<u64>,
}

impl<'a> Entry<'a> {
    /// An entry with no deadline.
    #[inline]
    fn lasting([field, value]: [&'a [u8]; 2]) -> Self {
        Self { field, value, deadline: None }
    }

    /// Whether the field has expired at `now`.
    #[inline]
    pub fn is_expired(&self, now: u64) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// What writing a value does to the field's deadline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// Removes the deadline.
    Clear,
    /// Leaves the deadline as it is.
    Keep,
    /// Sets the deadline to this instant.
    At(u64),
}

impl Deadline {
    /// The deadline that a field has after a write, given the entry that it had before.
    #[inline]
    fn replacing(self, old: Option<Entry<'_>>) -> Option<u64> {
        match self {
            Self::Clear => None,
            Self::Keep => old?.deadline,
            Self::At(deadline) => Some(deadline),
        }
    }
}
