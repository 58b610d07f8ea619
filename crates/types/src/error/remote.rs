//! Errors from a server.

use crate::{Error, Value};

/// What can go wrong only with a server. No message has a password in it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum RemoteError {
    #[error("the URL is not valid: {0}")]
    BadUrl(&'static str),
    #[error("a certificate or key cannot be used: {0}")]
    BadCertificate(String),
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
