//! Chooses which keys to evict when a store is full.

mod class;
mod ghost;
mod policy;

pub(crate) use class::{Class, Tier};
pub(crate) use policy::{Policy, has_credit, spend_credit, touch};
