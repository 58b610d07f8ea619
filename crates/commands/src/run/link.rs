//! Where commands run, and what they need of a connection to a server.

use std::pin::Pin;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use shardis_keyspace::{Alarm, Keyspace, Kind, Result};

use crate::{Frame, Pop, Request};

/// Where a backend's keys are.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In this process.
    Local(&'a Keyspace),
    /// On a server.
    Server(&'a dyn Link),
}

impl Place<'_> {
    /// Whether no call waits for a server or a sync.
    #[inline(always)]
    pub fn is_quick(self) -> bool {
        matches!(self, Self::Local(keyspace) if !keyspace.commits_slowly())
    }
}

/// A future of a [`Link`]'s.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Work that blocks on a link.
pub type Job = Box<dyn FnOnce(&dyn Link) + Send>;

/// A server, or a cluster of them.
pub trait Link: Sync {
    /// Whether it is Valkey, which spells a few commands differently.
    fn is_valkey(&self) -> bool;

    /// Runs requests in order, each atomic on its own, and returns the reply to each.
    fn exchange(&self, requests: &[Request]) -> Vec<Frame>;

    /// As [`Self::exchange`]. If its one request is a `pop`, dropping the future puts back what that took.
    fn exchange_async(&self, requests: Vec<Request>, pop: Option<Pop>) -> Pending<'_, Vec<Frame>>;

    /// Runs `job` on another thread. Once polled, it goes on even if the future is dropped.
    fn offload(&self, job: Job) -> Pending<'_, ()>;

    /// Starts a transaction on these keys.
    fn watch(&self, keys: &[&[u8]]) -> Result<Box<dyn Watching>>;

    /// Pauses before another try at what began at `start`, or fails if it has taken too long.
    fn back_off(&self, start: Instant, tries: u32) -> Result<()>;

    /// The longest that the server may be asked to hold back a reply.
    fn max_wait(&self) -> Duration;

    /// An alarm that goes off when `key` is [announced](Self::announcement), and perhaps at other times.
    /// Its times are by the server's clock. The first call may block.
    fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm>;

    /// Whether [`Self::alarm`] has been called.
    fn has_alarms(&self) -> bool;

    /// The request that tells those who wait for `key` that it has changed.
    fn announcement(&self, key: &[u8]) -> Request;

    /// A number that, as a hash tag, lets another key be in one transaction with `key`.
    fn tag_beside(&self, key: &[u8]) -> u32;

    /// Fails if a key under `shardis:` could be evicted.
    fn check_never_evicts(&self, key: &[u8]) -> Result<()>;
}

/// As [`Link::offload`], for a job with a result.
pub async fn offload<T: Send + 'static>(
    link: &dyn Link,
    job: impl FnOnce(&dyn Link) -> T + Send + 'static,
) -> T {
    let (sender, result) = mpsc::sync_channel(1);
    link.offload(Box::new(move |link| _ = sender.send(job(link)))).await;
    result.try_recv().expect("the job has run")
}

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
