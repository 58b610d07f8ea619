#![doc = include_str!("front_page.md")]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

mod builder;
#[cfg(feature = "connection")]
mod connection;
mod events;
mod files;
mod inspect;
#[cfg(any(doc, doctest))]
pub mod manual;
mod metrics;
#[cfg(feature = "redis")]
mod migration;
#[cfg(feature = "server")]
mod server;
mod store;

pub use builder::Builder;
#[cfg(feature = "connection")]
pub use connection::Connection;
pub use events::Events;
pub use inspect::{Group, InspectOptions, KeySize, Report, Warning};
pub use metrics::Metrics;
#[cfg(feature = "server")]
pub use server::{Server, ServerOptions};
pub use shardis_aof::{Fsync, LogStatus, Skipped, TornTail};
pub use shardis_bloom::{Error as BloomError, Info as BloomInfo, Options as BloomOptions};
pub use shardis_commands::{
    Aggregate, Async, Backend, Batch, BitField, BitFieldOp, BitOp, BitUnit, Combine, Command,
    Condition, ExpireIf, ExpireTime, Expiry, Extreme, FieldExpiry, FieldsIf, FromValue,
    IncrOptions, Incremented, Key, Lcs, LcsMatch, LongDouble, NewTtl, Number, Overflow, Page,
    PosOptions, Reply, Sample, ScanOptions, SetOptions, Side, SortOptions, Span, ToValue,
    Transaction, Ttl, ZAddOptions, ZAdded, ZIter, ZRange, cmd, prelude,
};
pub use shardis_hash::{Entry as HashEntry, HashRef, Limits as HashLimits};
pub use shardis_keyspace::{
    Bound, Clock, Error, Event, EventKind, Eviction, FileError, FileProblem, IoError, KeyError,
    KeyProblem, Kind, MAX_STRING_BYTES, ManualClock, RemoteError, Result, Stats, Thresholds, Value,
    WaitFuture,
};
pub use shardis_list::{End, Iter as ListIter, Limits as ListLimits};
pub use shardis_pubsub::{Lagged, Message, Subscriber, Topic};
#[cfg(feature = "redis")]
pub use shardis_remote::{
    MigrateError, MigrateOptions, Migration, Phase, Progress, Remote, RemoteSubscriber,
    Side as MigrationSide, Warning as MigrationWarning, migrate,
};
pub use shardis_set::{Limits as SetLimits, Member as SetMember, SetRef};
pub use shardis_zset::Limits as ZSetLimits;
pub use store::Store;

/// A loading cache, locks, semaphores, rate limiters, queues, bucketed hashes and namespaces, on any [`Backend`].
/// [The manual](manual::recipes) has an example of each.
pub mod recipes {
    pub use shardis_recipes::*;
}

/// What the [stream commands](prelude::StreamCommands) take and return.
pub mod stream {
    pub use shardis_commands::{
        AutoClaimed, ConsumerInfo, Dedup, Delivery, GroupInfo, GroupStart, PendingEntry,
        PendingRange, PendingSummary, ReadFrom, StreamEntry, StreamInfo, XAddOptions, XIter,
        XRange, XSetIdOptions,
    };
    pub use shardis_stream::{
        AutoClaim, ClaimOptions, Deletion, Entry, Error, Fields, GroupPosition, Id, Limits, Marks,
        NewId, ReadOptions, References, Release, Retention, Text, Threshold, Trim,
    };
}

/// What the [geo commands](prelude::GeoCommands) take and return.
pub mod geo {
    pub use shardis_commands::{GeoCentre, GeoMatch, GeoOrder, GeoSearch};
    pub use shardis_geo::{Position, Shape};
}

/// The errors and the settings of the [HyperLogLog commands](prelude::HyperLogLogCommands).
pub mod hyperloglog {
    pub use shardis_hyperloglog::{Error, Limits};
}

/// The resident memory that the process's stores have mapped, which a global allocator does not see.
pub fn mapped_bytes() -> usize {
    shardis_heap::usage().resident_bytes
}
