//! Which key goes when a store is full.

pub(crate) mod ghost;
pub(crate) mod policy;
