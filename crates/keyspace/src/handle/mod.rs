//! The keyspace as other crates hold it.

pub(crate) mod alarm;
pub(crate) mod keyspace;
pub(crate) mod load;
pub(crate) mod maintenance;
pub(crate) mod snapshot;
pub(crate) mod staging;
pub(crate) mod wait;
pub(crate) mod watch;
