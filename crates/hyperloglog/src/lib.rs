#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod counter;
mod dense;
mod estimate;
mod register;
mod sparse;

pub use counter::{Counter, HEADER_BYTES, Union, add, add_to_dense, cache, empty};
pub use register::Register;

/// When a counter changes its form. The default is Redis's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The length past which a sparse counter becomes dense.
    pub max_sparse_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_sparse_bytes: 3000 }
    }
}

/// The length of a dense counter.
pub const DENSE_BYTES: usize = HEADER_BYTES + dense::BYTES;

/// Why some bytes cannot be used as a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its variant means")]
pub enum Error {
    #[error("the string is not a HyperLogLog")]
    NotACounter,
    #[error("the HyperLogLog is damaged")]
    Damaged,
}
