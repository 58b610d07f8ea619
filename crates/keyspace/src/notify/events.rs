//! Tells a listener of expired, evicted and changed keys.
//!
//! Each writer puts its own events in the listeners' inboxes, under the shard's lock, so those of one key
//! keep their order. The inboxes are bounded. Their tasks are woken after unlocking.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::Waker;

use shardis_types::Value;

use super::notices::Notices;

/// What happened to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// What.
    pub kind: EventKind,
    /// In which database.
    pub db: usize,
    /// To which key.
    pub key: Value,
}

/// Takes an event, and adds any wakers that the caller is to wake once it holds no lock.
pub(crate) type Deliver = dyn Fn(&Event, &mut Vec<Waker>) + Send + Sync;

pub(crate) struct Feed {
    deliver: Box<Deliver>,
    /// How many want each kind.
    interests: [AtomicUsize; EventKind::ALL.len()],
}

impl Feed {
    pub fn new(deliver: Box<Deliver>) -> Self {
        Self { deliver, interests: Default::default() }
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

    /// Delivers an event, unless the call has just delivered the same.
    pub fn push(&self, event: Event, notices: &mut Notices) {
        if notices.last_event.as_ref() != Some(&event) {
            (self.deliver)(&event, &mut notices.wakes.0);
            notices.last_event = Some(event);
        }
    }
}
