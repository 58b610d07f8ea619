#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod args;
mod context;
mod failure;
mod families;
mod host;
mod multi;
mod replay;
mod session;
mod table;

pub use args::parse_memory;
pub use families::config::parse_policy;
pub use host::Host;
pub use replay::replayer;
pub use session::{Peer, Session};
pub use table::commands_markdown;
