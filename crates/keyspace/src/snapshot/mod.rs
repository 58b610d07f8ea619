//! The state that shards keep for a snapshot in progress, and the records that they hand to it.

mod pending;
mod queue;
mod records;

pub(crate) use pending::Pending;
pub(crate) use queue::{Orphan, SnapshotQueue};
pub(crate) use records::Flat;
pub use records::{Item, Records};
