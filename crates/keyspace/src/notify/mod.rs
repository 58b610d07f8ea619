//! Who hears of a change, and when.

pub(crate) mod events;
pub(crate) mod observers;
pub(crate) mod timers;
