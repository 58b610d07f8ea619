#![doc = include_str!("../README.md")]

mod arena;
mod block;
mod bucket;
mod hash;
mod index;
#[cfg_attr(any(not(target_os = "linux"), shardis_portable), path = "no_pool.rs")]
mod pool;
mod record;
mod size_class;
mod table;

pub use arena::Handle;
pub use hash::{KeyHash, KeyHasher};
pub use pool::mapped_bytes;
pub use record::Record;
pub use table::Table;

/// The table has run out of handles, or a key or value is longer than 1 GiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the table cannot address another record of this size")]
pub struct Full;

/// Asks the processor to start loading the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(all(target_arch = "x86_64", not(shardis_portable)))]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}
