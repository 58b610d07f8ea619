//! What shards keep, and hand over, for a snapshot under way.

mod pending;
mod queue;
mod records;

pub(crate) use pending::Pending;
pub(crate) use queue::{Orphan, SnapshotQueue};
pub(crate) use records::Flat;
pub use records::{Item, Records};
