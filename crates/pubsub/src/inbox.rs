//! The messages that wait for one subscriber.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::{Condvar, Mutex};
use shardis_types::Value;

use crate::Topic;

/// Redis's limit on what a subscriber may leave unread.
const MAX_BYTES: usize = 32 << 20;

/// Something that was published.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    /// The kind of subscription that delivered the message.
    pub topic: Topic,
    /// The pattern that matched, for a pattern subscription.
    pub pattern: Option<Value>,
    /// Where it was published.
    pub channel: Value,
    /// What was published.
    pub payload: Value,
}

/// The subscriber fell behind, and missed messages at this point. Later ones follow as usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the subscriber fell behind, and missed {missed} messages")]
pub struct Lagged {
    /// How many messages were missed.
    pub missed: u64,
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub queue: Mutex<Queue>,
    pub arrival: Condvar,
}

#[derive(Default)]
pub(crate) struct Queue {
    items: VecDeque<Result<Message, Lagged>>,
    pub bytes: usize,
    pub waker: Option<Waker>,
}

impl Message {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.channel.len() + self.payload.len()
    }
}

impl Inbox {
    /// Queues a message, and returns the waker that the caller must wake once it holds no lock.
    pub fn deliver(&self, message: Message) -> Option<Waker> {
        self.add(Some(message))
    }

    /// Queues a message. If `message` is `None` or the inbox is full, counts a missed message
    /// instead.
    fn add(&self, message: Option<Message>) -> Option<Waker> {
        let mut queue = self.queue.lock();
        if let Some(message) = message.filter(|_| queue.bytes < MAX_BYTES) {
            queue.bytes += message.bytes();
            queue.items.push_back(Ok(message));
        } else if let Some(Err(lagged)) = queue.items.back_mut() {
            lagged.missed += 1;
        } else {
            queue.items.push_back(Err(Lagged { missed: 1 }));
        }
        self.arrival.notify_one();
        queue.waker.take()
    }
}

/// Fills a subscriber's inbox from somewhere other than its broker.
pub struct Feeder(pub(crate) Arc<Inbox>);

impl Feeder {
    /// Queues a message for the subscriber.
    pub fn deliver(&self, message: Message) {
        self.add(Some(message));
    }

    /// Tells the subscriber that it may have missed messages at this point.
    pub fn note_gap(&self) {
        self.add(None);
    }

    fn add(&self, message: Option<Message>) {
        if let Some(waker) = self.0.add(message) {
            shardis_host::shielded(|| waker.wake());
        }
    }
}

impl Queue {
    pub fn pop(&mut self) -> Result<Option<Message>, Lagged> {
        if self.items.len() < 4 {
            self.items.shrink_to(16);
        }
        let message = self.items.pop_front().transpose()?;
        self.bytes -= message.as_ref().map_or(0, Message::bytes);
        Ok(message)
    }
}
