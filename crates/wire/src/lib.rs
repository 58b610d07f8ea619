#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod args;
mod busy;
mod context;
mod dispatch;
mod failure;
mod families;
mod host;
mod multi;
mod replay;
#[cfg(feature = "scripts")]
mod scripts;
mod session;
mod table;
mod timing;

pub use args::parse_memory;
pub use families::config::parse_policy;
pub use host::Host;
pub use replay::replayer;
#[cfg(feature = "scripts")]
pub use scripts::ScriptLimits;
pub use session::{Peer, Session};
pub use table::commands_markdown;
