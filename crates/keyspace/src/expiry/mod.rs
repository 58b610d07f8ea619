//! Time, and which pages hold something that expires.

pub(crate) mod clock;
pub(crate) mod page_deadlines;
