#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[macro_use]
mod command;

mod arena;
mod arguments;
mod asynchronous;
mod backend;
mod batch;
mod bitfield;
mod bitmap;
mod blocking;
mod bloom;
mod convert;
mod counter;
mod dump;
mod expiry;
mod footprint;
mod frame;
mod geo;
mod hash;
mod hash_expiry;
mod hyperloglog;
mod key;
mod lcs;
mod link;
mod list;
mod long_double;
mod pop;
mod queued;
mod request;
mod sample;
mod scan;
mod set;
mod sort;
mod span;
mod spelling;
mod stream;
mod string;
mod transaction;
mod zset;
mod zset_algebra;
mod zset_range;
mod zset_range_request;

pub use arena::Reply;
pub use asynchronous::Async;
pub use backend::Backend;
pub use batch::Batch;
pub use bitfield::{BitField, BitFieldCommands, BitFieldOp, Overflow};
pub use bitmap::{BitOp, BitUnit, BitmapCommands};
pub use blocking::BlockingCommands;
pub use bloom::BloomCommands;
pub use command::{Command, Run};
pub use convert::{FromValue, Key, ToValue};
pub use counter::{CounterCommands, IncrOptions, Incremented, Number};
pub use dump::DumpCommands;
pub use expiry::{ExpireIf, ExpireTime, Expiry, NewTtl, Ttl};
pub use geo::{GeoCentre, GeoCommands, GeoMatch, GeoOrder, GeoSearch};
pub use hash::HashCommands;
pub use hash_expiry::{FieldExpiry, FieldsIf, HashExpiryCommands};
pub use hyperloglog::HyperLogLogCommands;
pub use key::KeyCommands;
pub use lcs::{Lcs, LcsCommands, LcsMatch};
pub use list::{ListCommands, PosOptions, Side};
pub use long_double::LongDouble;
pub use sample::Sample;
pub use scan::{Page, ScanCommands, ScanOptions, Scans, pages};
pub use set::SetCommands;
pub use sort::{SortCommands, SortOptions};
pub use span::Span;
pub use stream::{
    AutoClaimed, BlockingStreamCommands, ConsumerInfo, Dedup, Delivery, GroupInfo, GroupStart,
    PendingEntry, PendingRange, PendingSummary, ReadFrom, StreamCommands, StreamEntry,
    StreamGroupCommands, StreamInfo, StreamPendingCommands, XAddOptions, XIter, XRange,
    XSetIdOptions,
};
pub use string::{Condition, SetOptions, StringCommands};
pub use transaction::Transaction;
pub use zset::{Extreme, ZAddOptions, ZAdded, ZSetCommands};
pub use zset_algebra::{Aggregate, Combine, ZSetAlgebraCommands};
pub use zset_range::{ZIter, ZRange, ZSetRangeCommands};

// What a backend is made of. Applications need none of it.
#[doc(hidden)]
pub use {
    asynchronous::run_async,
    blocking::InProcess,
    footprint::{Effect, Footprint},
    frame::{Frame, FromFrame},
    geo::store as geo_store,
    link::{Job, Link, Pending, Place, Watching, offload},
    pop::Pop,
    request::{Request, Spread},
    stream::{claim_period, existing_group, stream_reader},
    transaction::{transact, transact_async, transact_unsynced},
};

/// Commands as values, for batches and transactions. Each function takes the arguments of the
/// method of the same name.
pub mod cmd {
    pub use crate::bitfield::cmd::*;
    pub use crate::bitmap::cmd::*;
    pub use crate::bloom::cmd::*;
    pub use crate::counter::cmd::*;
    pub use crate::dump::cmd::*;
    pub use crate::geo::cmd::*;
    pub use crate::hash::cmd::*;
    pub use crate::hash_expiry::cmd::*;
    pub use crate::hyperloglog::cmd::*;
    pub use crate::key::cmd::*;
    pub use crate::lcs::cmd::*;
    pub use crate::list::cmd::*;
    pub use crate::scan::cmd::*;
    pub use crate::set::cmd::*;
    pub use crate::sort::cmd::*;
    pub use crate::stream::{entries::cmd::*, groups::cmd::*, pending::cmd::*};
    pub use crate::string::cmd::*;
    pub use crate::zset::cmd::*;
    pub use crate::zset_algebra::cmd::*;
    pub use crate::zset_range::cmd::*;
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
