//! Tells listeners of expired, evicted and changed keys, and sends Redis's keyspace notifications.
//!
//! Each writer puts its own events in the listeners' inboxes under the shard's lock, so the events
//! of one key keep their order. The inboxes are bounded. The listeners' tasks are woken after
//! unlocking.

use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use shardis_types::{Kind, Value};
use smallvec::SmallVec;

use super::classes::{Notifications, class_of};
use super::notices::Notices;

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Its deadline passed, or that of its last field.
    Expired,
    /// It was removed to stay within a limit.
    Evicted,
    /// It was written to or deleted, or some of its fields expired.
    Changed,
    /// Its whole database was flushed, swapped or loaded. The event's key is empty.
    Replaced,
}

impl EventKind {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Expired, Self::Evicted, Self::Changed, Self::Replaced];

    /// Its name, in lower case.
    pub fn name(self) -> &'static str {
        ["expired", "evicted", "changed", "replaced"][self as usize]
    }
}

/// Something that happened to a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The key's database.
    pub db: usize,
    /// The key.
    pub key: Value,
}

/// Publishes a message (the second argument) on a channel (the first). It adds to the vector any
/// wakers that the caller must wake once it holds no lock.
pub(crate) type Publish = dyn Fn(&[u8], &[u8], &mut Vec<Waker>) + Send + Sync;

/// Publishes a store's events and keyspace notifications.
pub(crate) struct Feed {
    publish: Box<Publish>,
    /// The number of listeners for each kind of event.
    interests: [AtomicUsize; EventKind::ALL.len()],
    notifications: AtomicU32,
}

impl Feed {
    pub fn new(publish: Box<Publish>) -> Self {
        Self { publish, interests: Default::default(), notifications: 0.into() }
    }

    pub fn add_interest(&self, kind: EventKind) {
        self.interests[kind as usize].fetch_add(1, Relaxed);
    }

    pub fn remove_interest(&self, kind: EventKind) {
        self.interests[kind as usize].fetch_sub(1, Relaxed);
    }

    pub fn wants(&self, kind: EventKind) -> bool {
        self.interests[kind as usize].load(Relaxed) > 0
    }

    pub fn notifications(&self) -> Notifications {
        Notifications(self.notifications.load(Relaxed))
    }

    pub fn set_notifications(&self, notifications: Notifications) {
        self.notifications.store(notifications.0, Relaxed);
    }

    /// Delivers an event, unless it equals the last event that this call delivered.
    pub fn push(&self, event: Event, notices: &mut Notices) {
        if notices.last_event.as_ref() != Some(&event) {
            self.send(("__keyevent@", event.db, event.kind.name().as_bytes()), &event.key, notices);
            notices.last_event = Some(event);
        }
    }

    /// Sends the notification that Redis calls `event`, if its class is on.
    pub fn notify(
        &self,
        event: &str,
        (db, key, kind): (usize, &[u8], Option<Kind>),
        notices: &mut Notices,
    ) {
        let wanted = self.notifications();
        if !wanted.has(class_of(event, kind)) {
            return;
        }
        if wanted.has('K') {
            self.send(("__keyspace@", db, key), event.as_bytes(), notices);
        }
        // If the event has a listener, `push` has already sent it on the `__keyevent@` channel.
        let is_sent =
            || EventKind::ALL.iter().any(|&kind| kind.name() == event && self.wants(kind));
        if wanted.has('E') && !is_sent() {
            self.send(("__keyevent@", db, event.as_bytes()), key, notices);
        }
    }

    fn send(
        &self,
        (prefix, db, subject): (&str, usize, &[u8]),
        message: &[u8],
        notices: &mut Notices,
    ) {
        let mut channel = SmallVec::<u8, 96>::new();
        for part in [prefix.as_bytes(), itoa::Buffer::new().format(db).as_bytes(), b"__:", subject]
        {
            channel.extend_from_slice_copy(part);
        }
        (self.publish)(&channel, message, &mut notices.wakes.0);
    }
}
