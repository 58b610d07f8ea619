//! What a transaction needs of its connection to a server.

use shardis_keyspace::{Kind, Result};

use super::{Frame, Request};

/// A connection that is watching some keys.
pub trait Watching: Send {
    /// The server's time when the watch began.
    fn now_ms(&self) -> u64;

    /// What one of the keys held then.
    fn kind(&self, key: &[u8]) -> Result<Option<Kind>>;

    /// Runs a request that only reads.
    fn read(&mut self, request: Request) -> Frame;

    /// Runs requests as one step, and returns their replies. If what was read may have changed, it
    /// runs none, and returns `None`.
    fn commit(&mut self, requests: &[Request]) -> Result<Option<Vec<Frame>>>;
}
