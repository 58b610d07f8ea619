//! Errors that name a key.

use crate::{Error, Value};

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
    #[error(
        "job {id} is no longer in the queue: it has been acknowledged, cancelled or given up on"
    )]
    JobGone { id: u64 },
    #[error("the load that this call shared has failed: {0}")]
    LoadFailed(String),
    #[error("its load would wait for itself")]
    LoadCycle,
    #[error("it was made with {stored} buckets, and opened with {asked}")]
    OtherBucketCount { stored: u32, asked: u32 },
    #[error("the server may evict it, under its policy {0}")]
    Evictable(String),
    #[error("the destination evicted part of it while it was being copied")]
    Truncated,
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
