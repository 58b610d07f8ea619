#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod client;
mod groups;
mod reply;
mod server;

pub use client::Client;
pub use groups::{Cluster, SentinelGroup};
pub use reply::Reply;
pub use server::{Program, Server};
