#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod area;
mod cell;
mod position;

pub use area::{Area, Shape};
pub use position::Position;
