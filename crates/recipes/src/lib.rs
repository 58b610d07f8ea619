#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

#[macro_use]
mod io;

mod buckets;
mod cache;
mod counters;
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
pub use cache::{Cache, CacheStats, Codec, InMemory, Plain, Shared};
pub use limiter::{Decision, LimiterStats, RateLimiter};
pub use lock::{Lock, LockGuard};
pub use namespace::Namespace;
pub use queue::{Failed, Job, JobCounts, JobOptions, Queue};
pub use semaphore::{Permit, Semaphore};
