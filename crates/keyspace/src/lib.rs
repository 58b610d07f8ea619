#![doc = include_str!("../README.md")]

// Each module uses only those before it.
mod lock;

mod expiry;

mod eviction;

mod record;

mod limit;

mod journal;

mod snapshot;

mod notify;

mod shard;

mod access;

mod handle;

pub use access::{Access, DbStats, Reader, Stats, Target};
pub use expiry::{Clock, ManualClock, coarse_ms, system_ms};
pub use handle::{
    Alarm, Interest, Keyspace, Loader, Options, Snapshot, SnapshotTurn, Ticket, Wait, WaitFuture,
    Watch,
};
pub use journal::{Arg, Effects, Insertion, Journal, Log, references_word, stream_command};
pub use limit::{Bound, Eviction, Room};
pub use notify::{Event, EventKind, Notifications};
pub use record::{AnyValue, Attachment, Collection, Data, DataRef, Entry, Thresholds};
pub use shard::{Origin, Slot, check_len};
pub use shardis_types::{
    DATABASES, Error, FileError, FileProblem, IoError, KeyError, KeyProblem, Kind, MAX_SHARDS,
    MAX_STRING_BYTES, MIN_MEMORY_LIMIT, Pattern, RemoteError, Result, Value,
};
pub use snapshot::{Item, Records};
