/// Why a filter could not be opened, made or added to. The call that fails changes nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes do not start as a filter does.
    #[error("the bytes are not a Bloom filter")]
    NotAFilter,
    /// The bytes start as a filter does, but are cut short or hold an impossible header.
    #[error("the Bloom filter is damaged")]
    Damaged,
    /// The capacity asked for was zero.
    #[error("a Bloom filter's capacity must be at least 1")]
    ZeroCapacity,
    /// The expansion asked for was zero.
    #[error("a Bloom filter's expansion must be at least 1")]
    ZeroExpansion,
    /// The error rate asked for was not strictly between 0 and 1.
    #[error("a Bloom filter's error rate must be above 0 and below 1")]
    BadErrorRate,
    /// A non-scaling filter already holds as many items as its capacity.
    #[error("the non-scaling Bloom filter is full")]
    Full,
    /// The filter would need more than 1,024 layers, or a layer too big to address or allocate.
    #[error("the Bloom filter would be too large")]
    TooLarge,
    /// The caller's buffer is too short. Extend it and call again.
    #[error("the Bloom filter needs a buffer of {total_bytes} bytes")]
    NeedsRoom {
        /// The length that the whole buffer must have.
        total_bytes: usize,
    },
}
