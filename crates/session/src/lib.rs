#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod busy;
mod context;
mod dispatch;
mod families;
mod host;
mod multi;
mod peer;
#[cfg(feature = "scripts")]
mod scripts;
mod session;
mod settings;
mod table;
mod timing;

pub use families::config::{parse_memory, parse_policy};
pub use host::Host;
pub use peer::Peer;
#[cfg(feature = "scripts")]
pub use scripts::ScriptLimits;
pub use session::Session;
pub use table::commands_markdown;
