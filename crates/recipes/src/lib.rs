#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod buckets;
mod cache;
mod codec;
mod flight;
mod limiter;
mod load;
mod lock;
mod namespace;
mod queue;
mod semaphore;
mod state;
mod stored;
mod waiting;

pub use buckets::BucketedHash;
pub use cache::Cache;
#[cfg(feature = "serde")]
pub use codec::Json;
pub use codec::{Codec, Plain};
pub use limiter::{Decision, RateLimiter};
pub use lock::{Lock, LockGuard};
pub use namespace::Namespace;
pub use queue::{Job, JobOptions, Queue};
pub use semaphore::{Permit, Semaphore};
