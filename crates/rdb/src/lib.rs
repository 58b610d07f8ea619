#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod builder;
mod containers;
mod format;
mod input;
mod listpack;
mod lists;
mod load;
mod lzf;
mod payload;
mod save;
mod skip;
mod stream;
mod strings;
mod unpack;
mod values;

pub use input::{Fault, Input};
pub use load::{Loaded, is_snapshot, load};
pub use payload::{dump, kind_of, restore};
pub use save::save;
pub use skip::Skipped;
