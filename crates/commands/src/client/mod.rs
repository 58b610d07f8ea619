//! Commands as requests to a server, and its replies.

pub(crate) mod frame;
pub(crate) mod request;
pub(crate) mod spelling;
pub(crate) mod zset_range_request;
