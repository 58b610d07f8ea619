//! Who is subscribed to what.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::task::Waker;

use parking_lot::Mutex;
use shardis_types::{Pattern, Value};

use crate::inbox::Inbox;
use crate::{Message, Subscriber};

/// A kind of subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    /// To one channel.
    Channel,
    /// To the channels that match a glob pattern.
    Pattern,
    /// To one shard channel. Shard channels have their own namespace, which no pattern matches.
    Shard,
}

/// Passes messages from publishers to subscribers. All subscribers see them in one order.
#[derive(Default)]
pub struct Broker(Mutex<[HashMap<Value, Vec<Arc<Inbox>>>; 3]>);

impl Broker {
    /// A subscriber with no subscriptions yet.
    pub fn subscriber(self: &Arc<Self>) -> Subscriber {
        Subscriber::new(self.clone())
    }

    /// Publishes to a shard channel if `topic` is [`Topic::Shard`], and otherwise to a channel and
    /// the patterns that match it. Returns how many subscriptions the message reached.
    pub fn publish(&self, topic: Topic, channel: &[u8], payload: &[u8]) -> usize {
        let mut wakers = Vec::new();
        let reached = self.deliver(topic, (channel, payload), &mut wakers);
        wakers.into_iter().for_each(|waker| shardis_host::shielded(|| waker.wake()));
        reached
    }

    /// A function that publishes a message on a channel without running any subscriber's code. It
    /// appends the subscribers' wakers to a vector, and its caller must wake them.
    pub fn publisher(self: &Arc<Self>) -> impl Fn(&[u8], &[u8], &mut Vec<Waker>) + use<> {
        let broker = self.clone();
        move |channel, payload, wakers| {
            _ = broker.deliver(Topic::Channel, (channel, payload), wakers)
        }
    }

    fn deliver(
        &self,
        topic: Topic,
        (channel, payload): (&[u8], &[u8]),
        wakers: &mut Vec<Waker>,
    ) -> usize {
        let (channel, payload) = (Value::new(channel), Value::new(payload));
        let topic = if topic == Topic::Shard { topic } else { Topic::Channel };
        let topics = self.0.lock();
        let direct = topics[topic as usize].get(&*channel).map(|inboxes| (topic, None, inboxes));
        let patterns = topics[Topic::Pattern as usize].iter().filter(|(pattern, _)| {
            topic != Topic::Shard && Pattern(pattern).matches(&channel) == Ok(true)
        });
        let patterns = patterns.map(|(pattern, inboxes)| (Topic::Pattern, Some(pattern), inboxes));
        let mut reached = 0;
        for (topic, pattern, inboxes) in direct.into_iter().chain(patterns) {
            let (pattern, channel, payload) = (pattern.cloned(), channel.clone(), payload.clone());
            let message = Message { topic, pattern, channel, payload };
            wakers.extend(inboxes.iter().filter_map(|inbox| inbox.deliver(message.clone())));
            reached += inboxes.len();
        }
        reached
    }

    /// The channels, or patterns, that have a subscriber.
    pub fn names(&self, topic: Topic) -> Vec<Value> {
        self.0.lock()[topic as usize].keys().cloned().collect()
    }

    /// How many subscribers a channel, or a pattern, has.
    pub fn subscribers(&self, topic: Topic, name: &[u8]) -> usize {
        self.0.lock()[topic as usize].get(name).map_or(0, Vec::len)
    }

    pub(crate) fn add(&self, topic: Topic, name: Value, inbox: &Arc<Inbox>) {
        self.0.lock()[topic as usize].entry(name).or_default().push(inbox.clone());
    }

    pub(crate) fn remove(&self, topic: Topic, name: &[u8], inbox: &Arc<Inbox>) {
        let names = &mut self.0.lock()[topic as usize];
        let Some(inboxes) = names.get_mut(name) else { return };
        inboxes.retain(|other| !Arc::ptr_eq(other, inbox));
        if inboxes.is_empty() {
            names.remove(name);
        }
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broker").finish_non_exhaustive()
    }
}
