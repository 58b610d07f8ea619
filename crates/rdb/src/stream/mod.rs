//! Streams, in the five versions that Redis has had. A mark such as `2:` gives the version that
//! added a part.
//!
//! ```text
//! stream:   | blocks | length | last id | 2: first id, greatest deleted id, entries added | groups | 4: producers |
//! block:    | id: 16 bytes BE, as a string | listpack |
//! listpack: | live | deleted | count, names | 0 | entry | entry | ..
//! entry:    | flags | ms - the block's | seq - the block's | values, or count, names and values | how many elements that was |
//! group:    | name | last id | 2: entries read | pending: (id, time, count) | consumers | 5: released ids |
//! consumer: | name | seen time | 3: active time | ids |
//! ```
//! Each list starts with its length. An id is stored as two RDB lengths, except that the id of a
//! pending entry is 16 bytes BE. A time is 8 bytes LE.

mod read;
mod write;

pub(crate) use read::read;
pub(crate) use write::{type_of, write};

const DELETED: i64 = 1;
const SAME_NAMES: i64 = 2;
/// Stored in place of a count or a time that is not known.
const UNKNOWN: u64 = u64::MAX;
