#![doc = include_str!("../README.md")]

mod arena;
mod block;
mod bucket;
mod fifo;
mod handle;
mod hash;
mod index;
mod record;
mod size_class;
mod table;

pub use fifo::{Cursor, FifoTable, Front, Location, Placement, QUEUES, QueueStats};
pub use handle::Handle;
pub use hash::{KeyHash, KeyHasher};
pub use record::Record;
pub use table::Table;

/// The table has run out of handles, or a key or value is longer than 1 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the table cannot address another record of this size")]
pub struct Full;
