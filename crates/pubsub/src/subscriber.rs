//! The receiving end.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use shardis_types::Value;

use crate::inbox::{Feeder, Inbox};
use crate::{Broker, Lagged, Message, Topic};

/// A set of subscriptions, and the messages that they have received. Dropping it unsubscribes from
/// all of them.
pub struct Subscriber {
    broker: Arc<Broker>,
    inbox: Arc<Inbox>,
    names: [BTreeSet<Value>; 3],
}

impl Subscriber {
    pub(crate) fn new(broker: Arc<Broker>) -> Self {
        Self { broker, inbox: Arc::default(), names: Default::default() }
    }

    /// `SUBSCRIBE`: adds a channel.
    pub fn subscribe(&mut self, channel: impl AsRef<[u8]>) {
        self.add(Topic::Channel, channel.as_ref());
    }

    /// `PSUBSCRIBE`: adds every channel that matches a glob pattern.
    pub fn psubscribe(&mut self, pattern: impl AsRef<[u8]>) {
        self.add(Topic::Pattern, pattern.as_ref());
    }

    /// `UNSUBSCRIBE`: removes a channel.
    pub fn unsubscribe(&mut self, channel: impl AsRef<[u8]>) {
        self.remove(Topic::Channel, channel.as_ref());
    }

    /// `PUNSUBSCRIBE`: removes a pattern.
    pub fn punsubscribe(&mut self, pattern: impl AsRef<[u8]>) {
        self.remove(Topic::Pattern, pattern.as_ref());
    }

    /// Adds a subscription of any kind, and returns whether it is new.
    pub fn add(&mut self, topic: Topic, name: &[u8]) -> bool {
        let is_new = self.names[topic as usize].insert(name.into());
        if is_new {
            self.broker.add(topic, name.into(), &self.inbox);
        }
        is_new
    }

    /// Removes a subscription of any kind, and returns whether there was one.
    pub fn remove(&mut self, topic: Topic, name: &[u8]) -> bool {
        self.broker.remove(topic, name, &self.inbox);
        self.names[topic as usize].remove(name)
    }

    /// The subscriptions of one kind.
    pub fn names(&self, topic: Topic) -> impl ExactSizeIterator<Item = &Value> {
        self.names[topic as usize].iter()
    }

    /// The bytes of the messages that wait to be received.
    #[doc(hidden)]
    pub fn unread_bytes(&self) -> usize {
        self.inbox.queue.lock().bytes
    }

    /// A handle that gives this subscriber messages from a source other than its broker.
    #[doc(hidden)]
    pub fn feeder(&self) -> Feeder {
        Feeder(self.inbox.clone())
    }

    /// The next message, if one has come.
    pub fn try_recv(&mut self) -> Result<Option<Message>, Lagged> {
        self.inbox.queue.lock().pop()
    }

    /// Waits for the next message, for as long as `timeout`: a `Duration`, or `None` for ever.
    pub fn recv(
        &mut self,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<Message>, Lagged> {
        let deadline = timeout.into().and_then(|timeout| Instant::now().checked_add(timeout));
        let mut queue = self.inbox.queue.lock();
        loop {
            match (queue.pop()?, deadline) {
                (None, None) => self.inbox.arrival.wait(&mut queue),
                (None, Some(at)) if Instant::now() < at => {
                    _ = self.inbox.arrival.wait_until(&mut queue, at)
                }
                (message, _) => return Ok(message),
            }
        }
    }

    /// Waits for the next message, on any runtime. Dropping the future loses nothing.
    pub async fn recv_async(&mut self) -> Result<Message, Lagged> {
        std::future::poll_fn(|context| self.poll_recv(context.waker())).await
    }

    /// The next message, if one has come. Otherwise `waker` is woken when one does.
    #[doc(hidden)]
    pub fn poll_recv(&mut self, waker: &Waker) -> Poll<Result<Message, Lagged>> {
        // A store's writers take this lock while they hold a shard's lock. Cloning or dropping a
        // waker runs arbitrary code, so both happen outside this lock.
        let mut waker = Some(waker.clone());
        let mut queue = self.inbox.queue.lock();
        let next = queue.pop().transpose();
        if next.is_none() {
            std::mem::swap(&mut queue.waker, &mut waker);
        }
        drop(queue);
        next.map_or(Poll::Pending, Poll::Ready)
    }

    /// Registers `waker` to be woken by the next message, even if unread messages are queued.
    #[doc(hidden)]
    pub fn wake_on_arrival(&mut self, waker: &Waker) {
        let waker = waker.clone();
        let old = self.inbox.queue.lock().waker.replace(waker);
        drop(old);
    }
}

impl Drop for Subscriber {
    fn drop(&mut self) {
        for topic in [Topic::Channel, Topic::Pattern, Topic::Shard] {
            self.names(topic).for_each(|name| self.broker.remove(topic, name, &self.inbox));
        }
    }
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Subscriber").field(&self.names).finish()
    }
}
