#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

pub mod answer;
pub mod args;
mod context;
pub mod failure;
mod families;
mod replay;
pub mod spec;
mod table;

pub use context::{Attempt, Blocking, Caller, Context, Handler, execute};
pub use families::data_commands;
pub use replay::replayer;
pub use table::{Entry, Table};
