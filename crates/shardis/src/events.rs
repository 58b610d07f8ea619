//! Events for expired, evicted and changed keys, carried by pub/sub.

use std::time::Duration;

use shardis_keyspace::{DATABASES, Event, EventKind, Interest, Result};
use shardis_pubsub::{Lagged, Message, Subscriber, Topic};

use crate::Store;

/// A listener to a store's keys. Writers never wait for it: with 32 MiB unread it misses events, and
/// gets [`Lagged`] in their place.
#[derive(Debug)]
pub struct Events {
    subscriber: Subscriber,
    _interest: Interest,
}

fn channel(db: usize, kind: EventKind) -> String {
    format!("__keyevent@{db}__:{}", kind.name())
}

impl Store {
    /// Listens for these kinds of event in all databases, from now on. Meanwhile they are also
    /// published on `__keyevent@<db>__:<kind>`.
    pub fn events(&self, kinds: &[EventKind]) -> Result<Events> {
        let (mut subscriber, broker) = (self.subscriber(), self.services.broker.clone());
        for db in 0..DATABASES {
            kinds.iter().for_each(|&kind| subscriber.subscribe(channel(db, kind)));
        }
        let channels: Vec<_> =
            (0..DATABASES).map(|db| EventKind::ALL.map(|kind| channel(db, kind))).collect();
        let publish = move |Event { kind, db, key }: &Event, wakers: &mut _| {
            broker.deliver(Topic::Channel, (channels[*db][*kind as usize].as_bytes(), key), wakers);
        };
        Ok(Events { subscriber, _interest: self.keyspace.want_events(kinds, publish)? })
    }
}

fn decode(message: Message) -> Event {
    let parse = || {
        let (db, name) =
            message.channel.as_str()?.strip_prefix("__keyevent@")?.split_once("__:")?;
        Some((db.parse().ok()?, EventKind::ALL.into_iter().find(|kind| kind.name() == name)?))
    };
    let (db, kind) = parse().expect("it has no other subscriptions");
    Event { kind, db, key: message.payload }
}

impl Events {
    /// The next event, if one has come.
    pub fn try_recv(&mut self) -> Result<Option<Event>, Lagged> {
        Ok(self.subscriber.try_recv()?.map(decode))
    }

    /// Waits for the next event, for as long as `timeout`: a `Duration`, or `None` for ever.
    pub fn recv(&mut self, timeout: impl Into<Option<Duration>>) -> Result<Option<Event>, Lagged> {
        Ok(self.subscriber.recv(timeout)?.map(decode))
    }

    /// Waits for the next event, on any runtime. Dropping the future loses nothing.
    pub async fn recv_async(&mut self) -> Result<Event, Lagged> {
        self.subscriber.recv_async().await.map(decode)
    }
}
