#![doc = include_str!("../README.md")]

mod arena;
mod block;
mod bucket;
mod cursor;
mod handle;
mod hash;
mod index;
#[cfg_attr(any(not(target_os = "linux"), shardis_portable), path = "no_pool.rs")]
mod pool;
mod record;
mod size_class;
mod table;

pub use cursor::Cursor;
pub use handle::Handle;
pub use hash::{KeyHash, KeyHasher};
pub use pool::mapped_bytes;
pub use record::Record;
pub use table::Table;

/// The table has run out of handles, or a key or value is longer than 1 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the table cannot address another record of this size")]
pub struct Full;
