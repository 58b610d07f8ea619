//! What a key holds.

pub(crate) mod data;
pub(crate) mod entry;
