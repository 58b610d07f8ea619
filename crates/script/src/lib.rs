#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Each module uses only those before it.
mod number;

mod server;

mod source;

mod library;

mod bit;
mod json;
mod msgpack;
mod packing;
mod reply;

mod redis;

mod engine;

pub use engine::{Engine, Sha};
pub use server::Server;
pub use source::Flags;
