//! A public module for each family of commands, with its traits and the types that they take and
//! return.

/// Commands on keys of any kind: expiry, renaming, scanning, sorting and `DUMP`.
pub mod key {
    pub use shardis_commands::{
        DumpCommands, ExpireIf, ExpireTime, KeyCommands, NewTtl, Page, ScanCommands, ScanOptions,
        Scans, SortCommands, SortOptions,
    };
}

/// Strings, and counters in them.
pub mod string {
    pub use shardis_commands::{
        Condition, CounterCommands, IncrOptions, Incremented, Lcs, LcsCommands, LcsMatch,
        LongDouble, Number, StringCommands,
    };
}

/// Strings as rows of bits or of small integers.
pub mod bitmap {
    pub use shardis_commands::{
        BitField, BitFieldCommands, BitFieldOp, BitOp, BitUnit, BitmapCommands, Overflow,
    };
}

/// Hashes, and the expiry of their fields.
pub mod hash {
    pub use shardis_commands::{FieldExpiry, FieldsIf, HashCommands, HashExpiryCommands};
    pub use shardis_hash::{Entry, HashRef, Limits};
}

/// Lists.
pub mod list {
    pub use shardis_commands::{ListCommands, PosOptions, Side};
    pub use shardis_list::{End, Iter, Limits};
}

/// Sets.
pub mod set {
    pub use shardis_commands::SetCommands;
    pub use shardis_set::{Limits, Member, SetRef};
}

/// Sorted sets.
pub mod zset {
    pub use shardis_commands::{
        Aggregate, Combine, Extreme, ZAddIf, ZAdded, ZIter, ZSetAlgebraCommands, ZSetCommands,
        ZSetRangeCommands,
    };
    pub use shardis_zset::Limits;
}

/// Pops that wait for an element of a list or a sorted set.
pub mod blocking {
    pub use shardis_commands::{BlockingCommands, InProcess};
    pub use shardis_keyspace::WaitFuture;
}

/// Streams and their consumer groups.
pub mod stream {
    pub use shardis_commands::{
        AutoClaimed, BlockingStreamCommands, ConsumerInfo, Dedup, Delivery, GroupInfo, GroupStart,
        PendingEntry, PendingRange, PendingSummary, ReadFrom, StreamCommands, StreamEntry,
        StreamGroupCommands, StreamInfo, StreamPendingCommands, XAddOptions, XIter, XRange,
        XSetIdOptions,
    };
    pub use shardis_stream::{
        AutoClaim, ClaimOptions, Deletion, Entry, Error, Fields, GroupPosition, Id, Limits, Marks,
        NewId, ReadOptions, References, Release, Retention, Text, Threshold, Trim,
    };
}

/// Bloom filters.
pub mod bloom {
    pub use shardis_bloom::{Error, Info};
    pub use shardis_commands::BloomCommands;
}

/// HyperLogLog counters of distinct items.
pub mod hyperloglog {
    pub use shardis_commands::HyperLogLogCommands;
    pub use shardis_hyperloglog::{Error, Limits};
}

/// Positions on the Earth.
pub mod geo {
    pub use shardis_commands::{GeoCentre, GeoCommands, GeoMatch, GeoOrder, GeoSearch};
    pub use shardis_geo::{Position, Shape};
}
