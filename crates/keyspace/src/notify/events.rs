//! Tells a listener of expired, evicted and changed keys.
//!
//! Events are queued under the shard's lock, so those of one key keep their order. Whoever queued one
//! delivers the queue after unlocking, unless another thread is doing so.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use shardis_types::Value;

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

pub(crate) struct Feed {
    deliver: Box<dyn Fn(Event) + Send + Sync>,
    /// How many want each kind.
    interests: [AtomicUsize; EventKind::ALL.len()],
    queue: Mutex<Queue>,
}

#[derive(Default)]
struct Queue {
    events: Vec<Event>,
    is_being_delivered: bool,
}

impl Feed {
    pub fn new(deliver: impl Fn(Event) + Send + Sync + 'static) -> Self {
        Self { deliver: Box::new(deliver), interests: Default::default(), queue: Mutex::default() }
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

    /// Queues an event, and makes sure that the call has a `delivery` to see to.
    pub fn push(self: &Arc<Self>, event: Event, delivery: &mut Option<Delivery>) {
        let mut queue = self.queue.lock();
        let is_repeat = delivery.is_some() && queue.events.last() == Some(&event);
        if !is_repeat {
            queue.events.push(event);
        }
        delivery.get_or_insert_with(|| Delivery(Some(self.clone())));
    }
}

/// Delivers the queue when dropped.
pub(crate) struct Delivery(Option<Arc<Feed>>);

impl Delivery {
    pub fn cancel(mut self) {
        self.0 = None;
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let Some(feed) = &self.0 else { return };
        let mut queue = feed.queue.lock();
        if std::mem::replace(&mut queue.is_being_delivered, true) {
            return;
        }
        // A waker that panics must not leave the queue to nobody.
        let mut queue = scopeguard::guard(queue, |mut queue| queue.is_being_delivered = false);
        while !queue.events.is_empty() {
            let events = std::mem::take(&mut queue.events);
            MutexGuard::unlocked(&mut queue, || events.into_iter().for_each(&feed.deliver));
        }
    }
}
