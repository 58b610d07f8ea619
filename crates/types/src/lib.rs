//! The types that every layer of shardis shares: [`Value`], [`Kind`], [`Error`] and glob patterns.

mod error;
mod glob;
mod kind;
mod value;

pub use error::{
    Error, FileError, FileProblem, IoError, KeyError, KeyProblem, RemoteError, Result,
};
pub use glob::Pattern;
pub use kind::Kind;
pub use value::Value;

/// How many logical databases a keyspace has.
pub const DATABASES: usize = 16;

/// The most shards that a keyspace can have.
pub const MAX_SHARDS: usize = 1024;

/// The longest key or string: 512 MiB, as in Redis.
pub const MAX_STRING_BYTES: usize = 512 << 20;

/// The lowest memory limit.
pub const MIN_MEMORY_LIMIT: usize = 64 << 10;
