#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod broker;
mod inbox;
mod subscriber;

pub use broker::{Broker, Topic};
#[doc(hidden)]
pub use inbox::Feeder;
pub use inbox::{Lagged, Message};
pub use subscriber::Subscriber;
