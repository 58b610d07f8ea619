#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod indexed;
mod iter;
mod order;
mod packed;
mod set;
mod skiplist;
mod view;

pub use iter::Iter;
pub use set::{Error, Limits, ZSet};
pub use view::{Encoding, ZSetRef};

// The model also runs as a unit test, where blocks are narrow and so skiplists are tall.
#[cfg(test)]
extern crate self as shardis_zset;
#[cfg(test)]
#[path = "../tests/model/mod.rs"]
mod model;
