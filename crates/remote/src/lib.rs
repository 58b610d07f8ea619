#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

// Each module uses only those before it.
mod connection;

mod routing;

mod asynchronous;

mod sentinel;

mod watch;

mod alarms;

mod remote;

mod subscriber;

mod migrate;

#[doc(hidden)]
pub use migrate::{Held, page_of_keyspace};
pub use migrate::{
    MigrateError, MigrateOptions, Migration, Phase, Progress, Side, Warning, migrate,
};
pub use remote::Remote;
pub use subscriber::RemoteSubscriber;
