#![doc = include_str!("../README.md")]

mod arena;
mod block;
mod bucket;
mod cursor;
mod hash;
mod index;
#[cfg_attr(any(not(target_os = "linux"), shardis_portable), path = "no_pool.rs")]
mod pool;
mod record;
mod size_class;
mod table;

pub use arena::Handle;
pub use cursor::Cursor;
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

/// As `copy_from_slice`, without a call to `memcpy`, which costs more than copying a short string.
#[inline(always)]
pub fn copy_bytes(target: &mut [u8], source: &[u8]) {
    #[inline(always)]
    fn copy_ends<const N: usize>(target: &mut [u8], source: &[u8]) {
        if let (Some(&first), Some(&last)) = (source.first_chunk::<N>(), source.last_chunk::<N>()) {
            target[..N].copy_from_slice(&first);
            target[source.len() - N..].copy_from_slice(&last);
        }
    }
    assert!(target.len() == source.len());
    match source.len() {
        16..=32 => copy_ends::<16>(target, source),
        33..=64 => copy_ends::<32>(target, source),
        8..16 => copy_ends::<8>(target, source),
        4..8 => copy_ends::<4>(target, source),
        _ => target.copy_from_slice(source),
    }
}
