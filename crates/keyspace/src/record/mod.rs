//! What a key holds.

mod attached;
mod data;
mod entry;
mod outside;
mod shape;
mod stored;
mod thresholds;

pub(crate) use attached::Attached;
pub use attached::{AnyValue, Attachment};
pub use data::{Collection, Data, DataRef};
pub use entry::Entry;
pub(crate) use outside::{Object, Outside, RawOutside};
pub(crate) use shape::{DEADLINE_BYTES, Shape};
pub(crate) use stored::{INDEX_BYTES, Stored};
pub use thresholds::Thresholds;
