//! Streams.

mod blocking;
mod edit;
pub(crate) mod entries;
pub(crate) mod groups;
mod options;
pub(crate) mod pending;
mod replies;

pub use blocking::{BlockingStreamCommands, claim_period, stream_reader};
#[cfg(feature = "client")]
pub(crate) use edit::check_count;
pub use edit::existing_group;
pub use entries::StreamCommands;
pub use groups::StreamGroupCommands;
pub use options::{
    Dedup, GroupStart, PendingRange, ReadFrom, XAddOptions, XIter, XRange, XSetIdOptions,
};
pub use pending::StreamPendingCommands;
pub use replies::{
    AutoClaimed, ConsumerInfo, Delivery, GroupInfo, PendingEntry, PendingSummary, StreamEntry,
    StreamInfo,
};
