//! Why a stream refuses a change.

/// Why a stream refuses a change. A refused change leaves the stream unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("a stream id is a number, or two with a dash between them")]
    InvalidId,
    #[error("an entry's id must be greater than 0-0")]
    IdIsZero,
    #[error("an entry's id must be greater than the stream's last")]
    IdTooSmall,
    #[error("the stream has used the last possible id")]
    IdsExhausted,
    #[error("an entry needs at least one field")]
    NoFields,
    #[error("the stream has no such entry")]
    NoSuchEntry,
    #[error("the stream has no such consumer group")]
    NoSuchGroup,
    #[error("the stream already has a consumer group of that name")]
    GroupExists,
    #[error("the last id cannot be less than that of the last entry")]
    BelowLastEntry,
    #[error("the last id cannot be less than the greatest that has been deleted")]
    BelowDeleted,
    #[error("the count of entries ever added cannot be less than the stream's length")]
    TooFewAdded,
    #[error("the producer has used that name for another entry")]
    NameInUse,
    #[error("the names of a producer and of its entry cannot be empty")]
    EmptyName,
    #[error("a producer's names can be kept for 1 to 86,400 seconds, and 1 to 10,000 of them")]
    InvalidRetention,
}
