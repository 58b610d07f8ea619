//! Limits on memory and keys, and how shards share them.

pub(crate) mod budget;
