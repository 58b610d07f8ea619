//! Events for expired, evicted and changed keys, carried by pub/sub.

use std::time::Duration;

use shardis_keyspace::{DATABASES, Event, EventKind, Interest, Result};
use shardis_pubsub::{Lagged, Message, Subscriber};

use crate::Store;

/// A receiver of events about a store's keys. Writers never wait for it. Once it has 32 MiB of
/// unread events, it misses further ones and gets [`Lagged`] in their place.
#[derive(Debug)]
pub struct Events {
    subscriber: Subscriber,
    _interest: Interest,
}

fn channel(db: usize, kind: EventKind) -> String {
    format!("__keyevent@{db}__:{}", kind.name())
}

impl Store {
    /// Listens for these kinds of event in all databases, from now on. While the returned
    /// [`Events`] lives, the events are also published on `__keyevent@<db>__:<kind>`.
    pub fn events(&self, kinds: &[EventKind]) -> Result<Events> {
        let mut subscriber = self.subscriber();
        for db in 0..DATABASES {
            kinds.iter().for_each(|&kind| subscriber.subscribe(channel(db, kind)));
        }
        let publish = self.services.broker.publisher();
        Ok(Events { subscriber, _interest: self.keyspace.want_events(kinds, publish)? })
    }

    /// Publishes Redis's keyspace notifications from now on. `classes` has the letters of Redis's
    /// `notify-keyspace-events`: `"KEA"` selects nearly all notifications, and `""` none.
    pub fn notify_keyspace_events(&self, classes: &str) -> Result<()> {
        self.keyspace.access().set_notifications(classes.parse()?, self.services.broker.publisher())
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

    /// Waits for the next event, on any async runtime. Dropping the future loses no event.
    pub async fn recv_async(&mut self) -> Result<Event, Lagged> {
        self.subscriber.recv_async().await.map(decode)
    }
}
