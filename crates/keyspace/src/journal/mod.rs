//! A change, as commands for the log.

pub(crate) mod effects;
pub(crate) mod key_log;
