#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[macro_use]
mod command;

mod arguments;
#[cfg(feature = "client")]
mod client;
mod convert;
mod expiry;
mod families;
mod footprint;
mod long_double;
mod run;
mod sample;
mod span;

pub use command::{Command, Run};
pub use convert::{FromValue, Key, ToValue};
pub use expiry::{ExpireIf, ExpireTime, Expiry, NewTtl, Ttl};
pub use families::bitfield::{BitField, BitFieldCommands, BitFieldOp, Overflow};
pub use families::bitmap::{BitOp, BitUnit, BitmapCommands};
pub use families::blocking::BlockingCommands;
pub use families::bloom::BloomCommands;
pub use families::counter::{CounterCommands, IncrOptions, Incremented, Number};
pub use families::dump::DumpCommands;
pub use families::geo::{GeoCentre, GeoCommands, GeoMatch, GeoOrder, GeoSearch};
pub use families::hash::HashCommands;
pub use families::hash_expiry::{FieldExpiry, FieldsIf, HashExpiryCommands};
pub use families::hyperloglog::HyperLogLogCommands;
pub use families::key::KeyCommands;
pub use families::lcs::{Lcs, LcsCommands, LcsMatch};
pub use families::list::{ListCommands, PosOptions, Side};
pub use families::scan::{Page, ScanCommands, ScanOptions, Scans, pages};
pub use families::set::SetCommands;
pub use families::sort::{SortCommands, SortOptions};
pub use families::stream::{
    AutoClaimed, BlockingStreamCommands, ConsumerInfo, Dedup, Delivery, GroupInfo, GroupStart,
    PendingEntry, PendingRange, PendingSummary, ReadFrom, StreamCommands, StreamEntry,
    StreamGroupCommands, StreamInfo, StreamPendingCommands, XAddOptions, XIter, XRange,
    XSetIdOptions,
};
pub use families::string::{Condition, SetOptions, StringCommands};
pub use families::zset::{Extreme, ZAddIf, ZAdded, ZSetCommands};
pub use families::zset_algebra::{Aggregate, Combine, ZSetAlgebraCommands};
pub use families::zset_range::{ZIter, ZRange, ZSetRangeCommands};
pub use long_double::LongDouble;
pub use run::arena::Reply;
pub use run::asynchronous::Async;
pub use run::backend::{Backend, InProcess};
pub use run::batch::Batch;
pub use run::transaction::Transaction;
pub use sample::Sample;
pub use span::Span;

// These items are for the other crates of shardis. Applications need none of them.
#[cfg(feature = "client")]
#[doc(hidden)]
pub use client::{Frame, FromFrame, Request, Spread, Watching, run as run_on_server};
#[doc(hidden)]
pub use {
    families::geo::store as geo_store,
    families::stream::{claim_period, existing_group, stream_reader},
    footprint::{Effect, Footprint},
    run::asynchronous::run_async,
    run::backend::{Implementation, Internals, Private},
    run::link::{Job, Link, Pending, Place, offload},
    run::pop::Pop,
    run::transaction::{TransactionInternals, transact, transact_async, transact_unsynced},
};

/// Commands as values, for batches and transactions. Each function takes the arguments of the
/// method of the same name.
pub mod cmd {
    pub use crate::families::bitfield::cmd::*;
    pub use crate::families::bitmap::cmd::*;
    pub use crate::families::bloom::cmd::*;
    pub use crate::families::counter::cmd::*;
    pub use crate::families::dump::cmd::*;
    pub use crate::families::geo::cmd::*;
    pub use crate::families::hash::cmd::*;
    pub use crate::families::hash_expiry::cmd::*;
    pub use crate::families::hyperloglog::cmd::*;
    pub use crate::families::key::cmd::*;
    pub use crate::families::lcs::cmd::*;
    pub use crate::families::list::cmd::*;
    pub use crate::families::scan::cmd::*;
    pub use crate::families::set::cmd::*;
    pub use crate::families::sort::cmd::*;
    pub use crate::families::stream::{entries::cmd::*, groups::cmd::*, pending::cmd::*};
    pub use crate::families::string::cmd::*;
    pub use crate::families::zset::cmd::*;
    pub use crate::families::zset_algebra::cmd::*;
    pub use crate::families::zset_range::cmd::*;
}

/// The traits that give a store its methods.
pub mod prelude {
    pub use crate::{
        Backend, BitFieldCommands, BitmapCommands, BlockingCommands, BlockingStreamCommands,
        BloomCommands, CounterCommands, DumpCommands, GeoCommands, HashCommands,
        HashExpiryCommands, HyperLogLogCommands, KeyCommands, LcsCommands, ListCommands, Run,
        ScanCommands, Scans, SetCommands, SortCommands, StreamCommands, StreamGroupCommands,
        StreamPendingCommands, StringCommands, ZSetAlgebraCommands, ZSetCommands,
        ZSetRangeCommands,
    };
}
