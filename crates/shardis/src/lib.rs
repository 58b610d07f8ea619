#![doc = include_str!("front_page.md")]
// The chart is inline, since rustdoc does not publish images.
#![cfg_attr(doc, doc = include_str!("../docs/leads.svg"))]
#![cfg_attr(docsrs, feature(doc_cfg))]
#![forbid(unsafe_code)]

// First, so that the page of `Store` starts with its constructors.
mod store;

mod builder;
#[cfg(feature = "connection")]
mod connection;
mod events;
mod families;
mod files;
pub mod inspect;
#[cfg(any(doc, doctest))]
pub mod manual;
mod metrics;
#[cfg(feature = "redis")]
pub mod migration;
#[cfg(feature = "server")]
mod server;

pub use builder::Builder;
#[cfg(feature = "connection")]
pub use connection::Connection;
pub use events::Events;
pub use families::*;
pub use metrics::Metrics;
#[cfg(feature = "server")]
pub use server::{Server, ServerOptions};
pub use shardis_aof::Fsync;
pub use shardis_bloom::Options as BloomOptions;
pub use shardis_commands::{
    Async, Backend, Batch, Command, Expiry, FromValue, Key, Reply, Run, Sample, SetOptions, Span,
    ToValue, Transaction, Ttl, ZRange, cmd,
};
pub use shardis_keyspace::{
    Clock, Error, Event, EventKind, Eviction, Kind, ManualClock, RemoteError, Result, Stats, Value,
};
pub use shardis_pubsub::Lagged;
#[cfg(feature = "redis")]
pub use shardis_remote::{MigrateOptions, Remote, migrate};
pub use store::Store;

/// The traits that give a store its commands: `use shardis::prelude::*`.
pub mod prelude {
    #[doc(no_inline)]
    pub use crate::{
        Backend, Run,
        bitmap::{BitFieldCommands, BitmapCommands},
        blocking::BlockingCommands,
        bloom::BloomCommands,
        geo::GeoCommands,
        hash::{HashCommands, HashExpiryCommands},
        hyperloglog::HyperLogLogCommands,
        key::{DumpCommands, KeyCommands, ScanCommands, Scans, SortCommands},
        list::ListCommands,
        set::SetCommands,
        stream::{
            BlockingStreamCommands, StreamCommands, StreamGroupCommands, StreamPendingCommands,
        },
        string::{CounterCommands, LcsCommands, StringCommands},
        zset::{ZSetAlgebraCommands, ZSetCommands, ZSetRangeCommands},
    };
}

/// The details that an [`Error`] carries.
pub mod error {
    pub use shardis_keyspace::{FileError, FileProblem, IoError, KeyError, KeyProblem};
}

/// Limits on a store, and the sizes at which collections change their encoding.
pub mod limits {
    pub use shardis_keyspace::{Bound, MAX_STRING_BYTES, Thresholds};
}

/// The status of a store's files. [The manual](manual::persistence) explains persistence.
pub mod persistence {
    pub use shardis_aof::{LogStatus, Skipped, TornTail};
}

/// Subscribers and their messages. [`Store::subscriber`] makes one.
pub mod pubsub {
    pub use shardis_pubsub::{Message, Subscriber, Topic};
    #[cfg(feature = "redis")]
    pub use shardis_remote::RemoteSubscriber;
}

/// A loading cache, locks, semaphores, rate limiters, queues, bucketed hashes and namespaces, on
/// any [`Backend`]. [The manual](manual::recipes) has an example of each.
pub mod recipes {
    pub use shardis_recipes::*;
}

/// The resident memory that this process's stores have mapped. A global allocator does not see it.
pub fn mapped_bytes() -> usize {
    shardis_heap::usage().resident_bytes
}
