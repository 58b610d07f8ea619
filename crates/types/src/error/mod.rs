//! Why a call failed.

mod file;
mod key;
mod remote;
mod wording;

pub use file::{FileError, FileProblem, IoError};
pub use key::{KeyError, KeyProblem};
pub use remote::RemoteError;

use crate::{DATABASES, Kind, MAX_SHARDS, MIN_MEMORY_LIMIT, Value};

/// The result of a call on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Except for [`Error::PartlyApplied`], [`Error::NotLogged`] and
/// [`RemoteError::OutcomeUnknown`], a call that fails changes nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
// With a one-byte tag, the compiler would move the `Ok` value of a `Result` in small pieces.
#[repr(usize)]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("key {key:?} holds a {found}, and the command needs a {expected}")]
    WrongType { key: Box<Value>, expected: Kind, found: Kind },
    #[error("the value is not a 64-bit integer")]
    NotAnInteger,
    #[error("the value is not a number")]
    NotAFloat,
    #[error("the value cannot be decoded as {target}")]
    Undecodable { target: &'static str },
    #[error("the result would overflow")]
    Overflow,
    #[error("the result would be NaN or infinite")]
    NotFinite,
    #[error("the score would be NaN")]
    ScoreIsNan,
    #[error("the key does not exist")]
    NoSuchKey,
    #[error("the index is out of range")]
    IndexOutOfRange,
    #[error("the source and the destination are the same key")]
    SameKey,
    #[error("the expiry is zero or out of range")]
    InvalidExpiry,
    #[error("invalid argument: {0}")]
    InvalidArgument(&'static str),
    #[error("the pattern takes too long to match")]
    PatternTooCostly,
    #[error("{bytes} bytes is more than the {max_bytes} that a key, a string or a reply may take")]
    TooLong { bytes: usize, max_bytes: usize },
    #[error("a value of {bytes} bytes cannot fit under the memory limit of {limit_bytes}")]
    LargerThanLimit { bytes: usize, limit_bytes: usize },
    #[error("the store is at its memory limit of {limit_bytes} bytes, with nothing to evict")]
    OutOfMemory { limit_bytes: usize },
    #[error("the store is at its limit of {limit_keys} keys, with nothing to evict")]
    TooManyKeys { limit_keys: usize },
    #[error("the shard or the collection cannot address another record")]
    TableFull,
    #[error(transparent)]
    Bloom(#[from] shardis_bloom::Error),
    #[error(transparent)]
    Stream(#[from] shardis_stream::Error),
    #[error("key {key:?} has no consumer group {group:?}")]
    NoSuchGroup { key: Box<Value>, group: Box<Value> },
    #[error(transparent)]
    HyperLogLog(#[from] shardis_hyperloglog::Error),
    #[error("a longitude must be within 180 degrees of zero, and a latitude within 85.05112878")]
    InvalidPosition,
    #[error("the sorted set has no such member")]
    NoSuchMember,
    #[error("the key already exists")]
    KeyExists,
    #[error("there is no database {index}: they are numbered from 0 to {}", DATABASES - 1)]
    NoSuchDatabase { index: usize },
    #[error("a store was called from a closure that runs under a store's lock")]
    Reentrant,
    #[error(
        "the store belongs to the process that this one was forked from: drop it, and open one here"
    )]
    Forked,
    /// `key` is `None` if the command uses a whole database.
    #[error("the command uses {} that the transaction did not name", some_key(key.as_deref()))]
    UndeclaredKey { key: Option<Box<Value>> },
    #[error("the transaction read a key after queuing a write to it")]
    ReadAfterWrite,
    #[error("a command that writes was passed to `read`: queue it instead")]
    WriteInRead,
    #[error("the command has not run")]
    NotRun,
    #[error("queued command {index} failed, and the transaction's others were applied: {cause}")]
    PartlyApplied { index: usize, cause: Box<Error> },
    #[error("a store needs from 1 to {MAX_SHARDS} shards, not {shards}")]
    InvalidShardCount { shards: usize },
    #[error("a limit must allow at least one key and {MIN_MEMORY_LIMIT} bytes")]
    LimitTooLow,
    #[error(transparent)]
    File(Box<FileError>),
    #[error("the write is in memory only, since the log failed: {0}")]
    NotLogged(#[source] Box<FileError>),
    #[error("writes are refused until the log recovers: {0}")]
    LogFailed(#[source] Box<FileError>),
    #[error("the store has no folder: open it with `persist`")]
    NotPersistent,
    #[error("the payload's version or checksum is wrong")]
    BadPayload,
    #[error("the payload cannot be restored: {0}")]
    Unrestorable(Box<FileProblem>),
    #[error(transparent)]
    Key(Box<KeyError>),
    #[error(transparent)]
    Remote(Box<RemoteError>),
}

fn some_key(key: Option<&Value>) -> String {
    key.map_or("keys".into(), |key| format!("a key, {key:?},"))
}

impl Error {
    /// A key for an error. It is boxed, so that every result stays small.
    #[doc(hidden)]
    #[cold]
    #[inline(never)]
    pub fn boxed_key(key: &[u8]) -> Box<Value> {
        Value::new(key).into()
    }

    /// Whether a limit on memory or keys refused the write.
    pub fn is_full(&self) -> bool {
        matches!(
            self,
            Self::LargerThanLimit { .. } | Self::OutOfMemory { .. } | Self::TooManyKeys { .. }
        )
    }
}

#[doc(hidden)]
impl From<shardis_table::Full> for Error {
    fn from(_: shardis_table::Full) -> Self {
        Self::TableFull
    }
}

#[doc(hidden)]
impl From<shardis_zset::Error> for Error {
    fn from(error: shardis_zset::Error) -> Self {
        match error {
            shardis_zset::Error::NotANumber => Self::ScoreIsNan,
            shardis_zset::Error::Full => Self::TableFull,
        }
    }
}
