//! A blocking command on a server.

use std::time::{Duration, Instant};

use shardis_keyspace::Result;

use super::{Frame, FromFrame, Request};
use crate::Link;
use crate::run::pop::Popping;

/// A wait on a server. It is sent as a series of requests with short timeouts, so that a dead
/// connection is noticed.
pub(crate) struct ServerWait<'a, F> {
    link: &'a dyn Link,
    deadline: Option<Instant>,
    has_asked: bool,
    /// Builds the request, given its timeout in seconds.
    request: F,
}

impl<'a, F: Fn(f64) -> Result<Request>> ServerWait<'a, F> {
    pub fn new(link: &'a dyn Link, timeout: Option<Duration>, request: F) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { link, deadline, has_asked: false, request }
    }

    fn next_request(&mut self) -> Option<Result<Request>> {
        let left =
            self.deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        // One millisecond is added because a server takes a timeout of zero to mean for ever.
        let ms = left.min(self.link.max_wait()).as_millis() + 1;
        if self.has_asked && left.is_zero() {
            return None;
        }
        self.has_asked = true;
        Some((self.request)(ms as f64 / 1000.0))
    }

    pub fn block<T: FromFrame>(mut self) -> Result<Option<T>> {
        while let Some(request) = self.next_request() {
            if let popped @ Some(_) = read_popped(self.link.exchange(&[request?]).remove(0))? {
                return Ok(popped);
            }
        }
        Ok(None)
    }

    pub async fn wait<T: FromFrame>(
        mut self,
        popping: Option<Popping<Option<T>>>,
    ) -> Result<Option<T>> {
        while let Some(request) = self.next_request() {
            let pop = popping.as_ref().map(|popping| popping.pop.clone());
            let reply = self.link.exchange_async(vec![request?], pop).await.remove(0);
            if let popped @ Some(_) = read_popped(reply)? {
                return Ok(popped);
            }
        }
        Ok(None)
    }
}

fn read_popped<T: FromFrame>(mut reply: Frame) -> Result<Option<T>> {
    // `BZPOPMIN` and `BZPOPMAX` reply with a flat `[key, member, score]`, which is regrouped as
    // `[key, [member, score]]`.
    if let Frame::List(parts) = &mut reply
        && let [Frame::Text(_), _, _] = parts[..]
    {
        let scored = parts.split_off(1);
        parts.push(Frame::List(scored));
    }
    reply.read()
}
