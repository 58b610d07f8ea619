#![doc = include_str!("../README.md")]

mod access;
mod alarm;
mod budget;
mod call;
mod caller;
mod clock;
mod cut;
mod data;
mod db;
mod due;
mod entry;
mod error;
mod events;
mod ghost;
mod glob;
mod journal;
mod keyspace;
mod load;
mod lock;
mod log;
mod maintenance;
mod observers;
mod options;
mod outlet;
mod place;
mod policy;
mod prefetch;
mod records;
mod recount;
mod room;
mod shard;
mod slot;
mod snapshot;
mod staging;
mod sweep;
mod timers;
mod value;
mod wait;
mod watch;
mod whole;

pub use access::{Access, Reader};
pub use alarm::Alarm;
pub use budget::Room;
pub use clock::{Clock, ManualClock, system_ms};
pub use data::{Collection, Data, DataRef, Kind};
pub use entry::Entry;
pub use error::{Error, FileError, FileProblem, KeyError, KeyProblem, RemoteError, Result};
pub use events::{Event, EventKind, Interest};
pub use glob::Pattern;
pub use journal::{Effects, Journal};
pub use keyspace::Keyspace;
pub use load::Loader;
pub use log::{Arg, Log};
pub use options::{Bound, Eviction, Options, Thresholds};
pub use prefetch::Target;
pub use records::{Item, Records};
pub use slot::{Origin, Slot, check_len};
pub use snapshot::{Snapshot, SnapshotTurn};
pub use value::Value;
pub use wait::{Wait, WaitFuture};
pub use watch::Watch;
pub use whole::{DbStats, Stats};

/// How many logical databases a keyspace has.
pub const DATABASES: usize = 16;

/// The most shards that a keyspace can have.
pub const MAX_SHARDS: usize = 1024;

/// The longest key or string: 512 MiB, as in Redis.
pub const MAX_STRING_BYTES: usize = 512 << 20;

/// The lowest memory limit.
pub const MIN_MEMORY_LIMIT: usize = 64 << 10;
