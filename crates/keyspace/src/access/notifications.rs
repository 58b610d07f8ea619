//! Turning events and Redis's keyspace notifications on and off.

use std::task::Waker;

use shardis_types::Result;

use super::Access;
use crate::notify::{EventKind, Feed, Notices, Notifications, Publish};

impl Access<'_> {
    /// Sets the event name, as Redis spells it, for the keyspace notifications of the following
    /// writes. An empty name sends no such event.
    #[inline(always)]
    pub fn name_event(&mut self, event: &'static &'static str) {
        self.call.event = Some(event);
    }

    /// Which keyspace notifications are sent.
    #[inline]
    pub fn notifications(&self) -> Notifications {
        self.core.feed.get().map_or_else(Notifications::default, |feed| feed.notifications())
    }

    /// Sets which keyspace notifications are sent. `publish` is as for
    /// [`Keyspace::want_events`](crate::Keyspace::want_events).
    pub fn set_notifications(
        &mut self,
        notifications: Notifications,
        publish: impl Fn(&[u8], &[u8], &mut Vec<Waker>) + Send + Sync + 'static,
    ) -> Result<()> {
        self.feed(Box::new(publish)).set_notifications(notifications);
        self.review_feed()
    }

    /// Sends the notification that a command has found nothing at `key`.
    pub fn notify_miss(&mut self, key: &[u8]) {
        let mut own = Notices::default();
        // Wakers must wait for any locks to be released.
        let notices = if self.held.is_some() { &mut self.call.later().notices } else { &mut own };
        if let Some(feed) = self.core.feed.get() {
            feed.notify("keymiss", (self.db, key, None), notices);
        }
    }

    pub(crate) fn feed(&self, publish: Box<Publish>) -> &Feed {
        self.core.feed.get_or_init(|| Feed::new(publish).into())
    }

    /// Installs the feed in the shards while any event or notification is wanted. Otherwise removes
    /// it, so that it costs writes nothing.
    pub(crate) fn review_feed(&mut self) -> Result<()> {
        self.lock_all(|access| {
            let is_notifying = access.notifications().sends_any();
            let feed = access
                .core
                .feed
                .get()
                .filter(|feed| is_notifying || EventKind::ALL.iter().any(|&it| feed.wants(it)));
            access.configure_shards(|shard| {
                shard.observers.set_feed(feed.cloned());
                shard.is_notifying = is_notifying;
            })
        })
    }
}
