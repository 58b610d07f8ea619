//! What batches and transactions need of a connection to a server.

use std::time::Instant;

use shardis_keyspace::{Kind, Result};

use crate::{Frame, Request};

/// A server, or a cluster of them.
pub trait Link {
    /// Whether it is Valkey, which spells a few commands differently.
    fn is_valkey(&self) -> bool;

    /// Runs requests in order, each atomic on its own, and returns the reply to each.
    fn exchange(&self, requests: &[Request]) -> Vec<Frame>;

    /// Starts a transaction on these keys.
    fn watch(&self, keys: &[&[u8]]) -> Result<Box<dyn Watching + '_>>;

    /// Pauses before another try at what began at `start`, or fails if it has taken too long.
    fn back_off(&self, start: Instant, tries: u32) -> Result<()>;
}

/// A connection that is watching some keys.
pub trait Watching {
    /// The server's time when the watch began.
    fn now_ms(&self) -> u64;

    /// What one of the keys held then.
    fn kind(&self, key: &[u8]) -> Result<Option<Kind>>;

    /// Runs a request that only reads.
    fn read(&mut self, request: &Request) -> Frame;

    /// Runs requests as one step, and returns their replies. If what was read may have changed, it
    /// runs none, and returns `None`.
    fn commit(&mut self, requests: &[Request]) -> Result<Option<Vec<Frame>>>;
}
