#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Each module uses only those before it.
mod error;

mod id;

mod name;

mod sorted;

mod text;

mod block;

mod blocks;

mod group;

mod idempotence;

mod change;

mod stream;

mod claim;
mod delivery;
mod rebuild;
mod trim;

pub use block::{Entry, Fields};
pub use blocks::{Entries, Limits};
pub use change::{Change, Marks, Observer, References};
pub use claim::{AutoClaim, ClaimOptions, Release};
pub use delivery::{ReadOptions, Reader};
pub use error::Error;
pub use group::{Consumer, Group, GroupPosition, Pending};
pub use id::{Id, NewId};
pub use idempotence::{Idempotence, Retention};
pub use stream::Stream;
pub use text::Text;
pub use trim::{Deletion, Threshold, Trim};
