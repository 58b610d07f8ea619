#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod alarms;
mod asynchronous;
mod errors;
mod exchange;
mod migrate;
mod node;
mod remote;
mod replies;
mod sentinel;
mod slot;
mod spread;
mod tls;
mod topology;
mod url;
mod watch;

pub use asynchronous::RemoteSubscriber;
#[doc(hidden)]
pub use migrate::{Held, page_of_keyspace};
pub use migrate::{
    MigrateError, MigrateOptions, Migration, Phase, Progress, Side, Warning, migrate,
};
pub use remote::Remote;
