//! Time, and which pages hold something that expires.

mod clock;
mod page_deadlines;

pub(crate) use clock::Now;
pub(crate) use clock::Standstill;
pub use clock::{Clock, ManualClock, coarse_ms, system_ms};
pub(crate) use page_deadlines::{NEVER, PageDeadlines};
