//! What one lock guards, and the gate that every change passes.
//!
//! [`Place`](place::Place) and [`Victims`](victims::Victims) are the only code that writes records.
//! [`Gate`](gate::Gate) is the only code that reports those changes to the log, snapshots and
//! observers. Commands reach the gate through a [`Slot`].

mod admission;
mod books;
mod call;
mod db;
mod dbs;
mod defragment;
mod evict;
mod gate;
mod place;
mod settle;
mod slot;
mod state;
mod sweep;
mod victims;

pub(crate) use call::{Call, Later, Phase};
pub(crate) use db::Db;
pub(crate) use evict::Spared;
pub(crate) use gate::{Scope, Services, Step};
pub(crate) use slot::MAX_INLINE_STRING_BYTES;
pub use slot::{Origin, Slot, check_len};
pub(crate) use state::{Shard, ShardState};
