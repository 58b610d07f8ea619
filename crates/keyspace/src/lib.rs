#![doc = include_str!("../README.md")]

mod access;
mod eviction;
mod expiry;
mod handle;
mod journal;
mod limit;
mod lock;
mod notify;
mod options;
mod record;
mod shard;
mod snapshot;

pub use access::databases::{DbStats, Stats};
pub use access::prefetch::Target;
pub use access::{Access, Reader};
pub use expiry::clock::{Clock, ManualClock, system_ms};
pub use handle::alarm::Alarm;
pub use handle::keyspace::Keyspace;
pub use handle::load::Loader;
pub use handle::snapshot::{Snapshot, SnapshotTurn};
pub use handle::wait::{Wait, WaitFuture};
pub use handle::watch::Watch;
pub use journal::effects::{Effects, Journal};
pub use journal::key_log::{Arg, Log};
pub use limit::budget::Room;
pub use notify::events::{Event, EventKind, Interest};
pub use options::{Bound, Eviction, Options, Thresholds};
pub use record::data::{Collection, Data, DataRef};
pub use record::entry::Entry;
pub use shard::slot::{Origin, Slot, check_len};
pub use shardis_types::{
    DATABASES, Error, FileError, FileProblem, KeyError, KeyProblem, Kind, MAX_SHARDS,
    MAX_STRING_BYTES, MIN_MEMORY_LIMIT, Pattern, RemoteError, Result, Value,
};
pub use snapshot::records::{Item, Records};
