//! What a shard keeps for a snapshot under way.

pub(crate) mod pending;
pub(crate) mod queue;
pub(crate) mod records;
