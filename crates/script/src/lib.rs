#![doc = include_str!("../README.md")]
#![deny(unsafe_code)]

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

#[expect(unsafe_code, reason = "its header gives the reason")]
mod stack;

mod redis;

mod engine;

pub use engine::{Engine, Sha};
pub use server::Server;
pub use source::Flags;
