#![doc = include_str!("../README.md")]

mod containers;
mod defragment;
mod deque;
mod raw;
mod shared;
mod shared_bytes;
#[cfg_attr(all(target_os = "linux", not(shardis_portable)), path = "mapped/mod.rs")]
#[cfg_attr(any(not(target_os = "linux"), shardis_portable), path = "global.rs")]
mod source;
mod strictness;

pub use containers::{HeapBox, HeapVec};
pub use defragment::{Defragment, is_fragmented, relocate};
pub use deque::Deque;
pub use raw::{Heap, RawBytes, Usage, block_bytes, usage};
pub use shared::Shared;
pub use shared_bytes::SharedBytes;
pub use strictness::Strictness;
