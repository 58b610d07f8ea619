#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod buckets;
mod cache;
mod limiter;
mod lock;
mod namespace;
mod queue;
mod semaphore;
mod state;
mod waiting;

pub use buckets::BucketedHash;
#[cfg(feature = "serde")]
pub use cache::Json;
pub use cache::{Cache, CacheStats, Codec, Plain};
pub use limiter::{Decision, RateLimiter};
pub use lock::{Lock, LockGuard};
pub use namespace::Namespace;
pub use queue::{Job, JobOptions, Queue};
pub use semaphore::{Permit, Semaphore};
