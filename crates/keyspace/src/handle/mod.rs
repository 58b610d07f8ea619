//! The keyspace as other crates hold it.

mod alarm;
mod interest;
mod keyspace;
mod load;
mod options;
mod snapshot;
mod staging;
mod ticket;
mod wait;
mod watch;

pub use alarm::Alarm;
pub use interest::Interest;
pub use keyspace::Keyspace;
pub use load::Loader;
pub use options::Options;
pub use snapshot::{Snapshot, SnapshotTurn};
pub use ticket::Ticket;
pub use wait::{Wait, WaitFuture};
pub use watch::Watch;
