//! What a transaction needs of its connection to a server.

use shardis_keyspace::{Kind, Result};

use super::{Frame, Request};

/// A connection that is watching some keys.
pub trait Watching: Send {
    /// The server's time when the watch began.
    fn now_ms(&self) -> u64;

    /// The kind that a watched key had when the watch began.
    fn kind(&self, key: &[u8]) -> Result<Option<Kind>>;

    /// Runs a request that only reads.
    fn read(&mut self, request: Request) -> Frame;

    /// Runs requests as one atomic step, and returns their replies. If the watched keys may have
    /// changed, runs no request and returns `None`.
    fn commit(&mut self, requests: &[Request]) -> Result<Option<Vec<Frame>>>;
}
