//! When collections change their encoding.

/// The sizes at which collections leave their packed forms. The defaults are Redis's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Thresholds {
    /// For hashes.
    pub hash: shardis_hash::Limits,
    /// For sets.
    pub set: shardis_set::Limits,
    /// For sorted sets.
    pub zset: shardis_zset::Limits,
    /// For lists, where it decides only the encoding's name.
    pub list: shardis_list::Limits,
    /// For the blocks of streams.
    pub stream: shardis_stream::Limits,
    /// For HyperLogLogs.
    pub hyperloglog: shardis_hyperloglog::Limits,
}
