#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod error;
mod filter;
mod format;
mod hash;
mod options;
mod owned;
mod sizing;

pub use error::Error;
pub use filter::{Filter, Info};
pub use options::Options;
pub use owned::BloomFilter;
