#![doc = include_str!("../README.md")]

mod edit;
mod indexed;
mod layout;
mod rows;
mod vector;
mod view;

pub use edit::Listpack;
pub use indexed::IndexedPairs;
pub use layout::{MAX_ROWS, MAX_STRING_BYTES, read_length, width, write_length};
pub use rows::Rows;
pub use view::{ListpackRef, Position};

/// Strings reached by index.
pub type Sequence = Listpack<1, false>;
/// A borrowed [`Sequence`].
pub type SequenceRef<'a> = ListpackRef<'a, 1, false>;
/// Strings reached by index or by content.
pub type Members = Listpack<1, true>;
/// A borrowed [`Members`].
pub type MembersRef<'a> = ListpackRef<'a, 1, true>;
/// Keys with values, reached by index or by key.
pub type Pairs = Listpack<2, true>;
/// A borrowed [`Pairs`].
pub type PairsRef<'a> = ListpackRef<'a, 2, true>;
