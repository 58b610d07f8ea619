//! Why a call failed.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use crate::{DATABASES, Kind, MAX_SHARDS, MIN_MEMORY_LIMIT, Value};

/// The result of a call on a store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Except for [`Error::PartlyApplied`], [`Error::NotLogged`] and
/// [`RemoteError::OutcomeUnknown`], a call that fails changes nothing.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("the key holds a {found}, and the command needs a {expected}")]
    WrongType { expected: Kind, found: Kind },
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
    #[error("the key already exists")]
    KeyExists,
    #[error("there is no database {index}: they are numbered from 0 to {}", DATABASES - 1)]
    NoSuchDatabase { index: usize },
    #[error("a store was called from a closure that runs under a store's lock")]
    Reentrant,
    #[error("the command uses a key that the transaction did not name")]
    UndeclaredKey,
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
    NotLogged(Box<FileError>),
    #[error("writes are refused until the log recovers: {0}")]
    LogFailed(Box<FileError>),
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

impl Error {
    /// Whether a limit on memory or keys refused the write.
    pub fn is_full(&self) -> bool {
        matches!(
            self,
            Self::LargerThanLimit { .. } | Self::OutOfMemory { .. } | Self::TooManyKeys { .. }
        )
    }
}

/// What can go wrong only with a server. No message has a password in it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum RemoteError {
    #[error("the URL is not valid: {0}")]
    BadUrl(&'static str),
    #[error("cannot reach {address}: {cause}")]
    Unreachable { address: String, cause: String },
    #[error("the write may or may not have been applied, since {address} did not answer: {cause}")]
    OutcomeUnknown { address: String, cause: String },
    #[error("keys {first:?} and {second:?} are in different Cluster slots: give them one {{tag}}")]
    CrossSlot { first: Value, second: Value },
    #[error("the server lacks {0}")]
    Unsupported(String),
    #[error("the key holds a {0}, which shardis does not have")]
    ForeignType(String),
    #[error("the server refused: {0}")]
    Refused(String),
    #[error(
        "the transaction's keys kept changing, or their server kept failing, and nothing was applied"
    )]
    Contended,
    #[error("the keys moved to other servers during the scan: start it again")]
    ScanDisturbed,
    #[error("the server's reply has an unexpected form")]
    Unexpected,
}

impl From<RemoteError> for Error {
    fn from(error: RemoteError) -> Self {
        Self::Remote(error.into())
    }
}

/// What is wrong with one key, such as that of a lock or a cached value.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("key {key:?}: {problem}")]
#[non_exhaustive]
pub struct KeyError {
    /// The key.
    pub key: Value,
    /// What is wrong.
    pub problem: KeyProblem,
}

/// What can be wrong with one key.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum KeyProblem {
    #[error("{0}")]
    InvalidSetting(&'static str),
    #[error("the value cannot be decoded: {0}")]
    Undecodable(String),
    #[error("the value cannot be encoded: {0}")]
    Unencodable(String),
    #[error("the lease has expired, and another may hold it now")]
    LeaseExpired,
    #[error("it was made with {stored} buckets, and opened with {asked}")]
    OtherBucketCount { stored: u32, asked: u32 },
    #[error("the server may evict it, under its policy {0}")]
    Evictable(String),
    #[error(transparent)]
    Failed(Error),
}

impl KeyProblem {
    /// The error that names the key.
    #[doc(hidden)]
    pub fn at(self, key: impl AsRef<[u8]>) -> Error {
        Error::Key(KeyError { key: key.as_ref().into(), problem: self }.into())
    }
}

/// What is wrong with a file or a folder, and where.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub struct FileError {
    /// The file or folder.
    pub path: PathBuf,
    /// How many bytes in, if the problem has a place.
    pub offset: Option<u64>,
    /// What is wrong.
    pub problem: FileProblem,
}

/// What can be wrong with a file or a folder.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum FileProblem {
    #[error("{message}")]
    Io { kind: io::ErrorKind, message: String },
    #[error("damaged: {0}")]
    Damaged(String),
    #[error("it has {0}, which shardis does not support")]
    Unsupported(String),
    #[error("its data does not fit: {0}")]
    DoesNotFit(Error),
    #[error("another store has it open")]
    InUse,
}

impl FileError {
    /// A problem with no particular place in the file.
    #[doc(hidden)]
    pub fn new(path: &Path, problem: impl Into<FileProblem>) -> Self {
        Self { path: path.into(), offset: None, problem: problem.into() }
    }

    /// The same problem, at an offset.
    #[doc(hidden)]
    pub fn at(self, offset: u64) -> Self {
        Self { offset: Some(offset), ..self }
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path.display())?;
        self.offset.map_or(Ok(()), |offset| write!(f, ", at offset {offset}"))?;
        write!(f, ": {}", self.problem)
    }
}

impl From<io::Error> for FileProblem {
    fn from(error: io::Error) -> Self {
        Self::Io { kind: error.kind(), message: error.to_string() }
    }
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::File(error.into())
    }
}

impl From<shardis_table::Full> for Error {
    fn from(_: shardis_table::Full) -> Self {
        Self::TableFull
    }
}

impl From<shardis_zset::Error> for Error {
    fn from(error: shardis_zset::Error) -> Self {
        match error {
            shardis_zset::Error::NotANumber => Self::ScoreIsNan,
            shardis_zset::Error::Full => Self::TableFull,
        }
    }
}
