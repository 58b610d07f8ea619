//! Where commands run, and what they need of a connection to a server.

use std::pin::Pin;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use shardis_keyspace::{Alarm, Keyspace, Result};

#[cfg(feature = "client")]
use crate::{Frame, Pop, Request, Watching};

/// Where a backend's keys are.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// In this process.
    Local(&'a Keyspace),
    /// On a server.
    Server(&'a dyn Link),
}

impl Place<'_> {
    /// Whether every call finishes without waiting for a server or a disk sync.
    #[inline(always)]
    pub fn is_quick(self) -> bool {
        matches!(self, Self::Local(keyspace) if !keyspace.commits_slowly())
    }
}

/// A future that a [`Link`] returns.
pub type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

/// Blocking work that uses a link, for [`Link::offload`].
pub type Job = Box<dyn FnOnce(&dyn Link) + Send>;

/// A server, or a cluster of them. The methods that carry requests exist only with the feature
/// `client`.
#[doc(hidden)]
pub trait Link: Sync {
    /// Whether the server is Valkey, which spells a few commands differently.
    #[cfg(feature = "client")]
    fn is_valkey(&self) -> bool;

    /// Runs requests in order, each atomic on its own, and returns the reply to each.
    #[cfg(feature = "client")]
    fn exchange(&self, requests: &[Request]) -> Vec<Frame>;

    /// As [`Self::exchange`], as a future. `pop` is given when the only request is a pop, and
    /// dropping the future then puts the popped elements back.
    #[cfg(feature = "client")]
    fn exchange_async(&self, requests: Vec<Request>, pop: Option<Pop>) -> Pending<'_, Vec<Frame>>;

    /// Starts a transaction on these keys.
    #[cfg(feature = "client")]
    fn watch(&self, keys: &[&[u8]]) -> Result<Box<dyn Watching>>;

    /// Runs `job` on another thread. Once polled, the job goes on even if the future is dropped.
    fn offload(&self, job: Job) -> Pending<'_, ()>;

    /// The server's time, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> Result<u64>;

    /// As [`Self::now_ms`], as a future.
    fn now_ms_async(&self) -> Pending<'_, Result<u64>>;

    /// Pauses before a retry of work that began at `start`, or fails if the work has taken too
    /// long.
    fn back_off(&self, start: Instant, tries: u32) -> Result<()>;

    /// The longest timeout that a blocking request may be sent with.
    fn max_wait(&self) -> Duration;

    /// Returns an alarm that goes off when `key` is [announced](Self::announce), and may also go
    /// off spuriously. The alarm uses the server's clock. The first call may block.
    fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm>;

    /// Whether [`Self::alarm`] has been called.
    fn has_alarms(&self) -> bool;

    /// Tells the clients that wait for `key` that it has changed. A failure is ignored, since
    /// alarms also go off on a timer.
    fn announce(&self, key: &[u8]);

    /// As [`Self::announce`], as a future.
    fn announce_async(&self, key: &[u8]) -> Pending<'_, ()>;

    /// Returns a number whose hash slot is that of `key`. A key with this number as its hash tag
    /// can share a transaction with `key`.
    fn tag_beside(&self, key: &[u8]) -> u32;

    /// Fails if the server could evict a key whose name starts with `shardis:`. The error names
    /// `key`.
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
