//! Limits on memory and keys, and how shards share them.
//!
//! *Room* is capacity, in bytes and keys. A shard leases room from the store's budget as it grows.
//! When the budget has none, a small write goes ahead, and its shard evicts before unlocking. A big
//! write, or a write whose shard has less than its share of the evictable keys, stops before
//! changing anything: it unlocks, makes room across all shards, and runs again.

mod budget;
mod lease;
mod room;
mod rules;

pub(crate) use budget::{Budget, Turn};
pub(crate) use lease::{Claim, Lease};
pub(crate) use room::Resource;
pub use room::Room;
pub use rules::{Bound, Eviction};
pub(crate) use rules::{Quota, Rules};
