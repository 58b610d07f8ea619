//! Tells a listener of expired, evicted and changed keys.
//!
//! Events are queued under the shard's lock, so those of one key keep their order. Whoever queued one
//! delivers the queue after unlocking, unless another thread is doing so.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use crate::handle::keyspace::Shared;
use crate::shard::call::Call;
use crate::{Access, Keyspace, Result, Value};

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

/// Keeps some kinds of event coming until it is dropped.
#[derive(Debug)]
pub struct Interest {
    keyspace: Keyspace,
    kinds: Vec<EventKind>,
}

impl Keyspace {
    /// Has events of these kinds passed to the `deliver` of the first such call, with no lock held.
    pub fn want_events(
        &self,
        kinds: &[EventKind],
        deliver: impl Fn(Event) + Send + Sync + 'static,
    ) -> Result<Interest> {
        self.check_unlocked()?;
        let (deliver, interests, queue) = (Box::new(deliver), Default::default(), Mutex::default());
        let feed = self.shared.feed.get_or_init(|| Feed { deliver, interests, queue }.into());
        kinds.iter().for_each(|&kind| _ = feed.interests[kind as usize].fetch_add(1, Relaxed));
        let interest = Interest { keyspace: self.clone(), kinds: kinds.into() };
        self.shared.review_feed().map(|()| interest)
    }
}

impl Shared {
    fn review_feed(&self) -> Result<()> {
        Access::new(self, 0).lock_all(|access| {
            let is_wanted =
                |feed: &&Arc<Feed>| feed.interests.iter().any(|it| it.load(Relaxed) > 0);
            let feed = self.feed.get().filter(is_wanted);
            access.change_every_shard(|shard, _| shard.state.observers.set_feed(feed.cloned()))
        })
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let shared = &self.keyspace.shared;
        let feed = shared.feed.get().expect("it was set with this interest");
        self.kinds.iter().for_each(|&kind| _ = feed.interests[kind as usize].fetch_sub(1, Relaxed));
        shared.when_unlocked(|shared| _ = shared.review_feed());
    }
}

impl Feed {
    pub fn note(self: &Arc<Self>, (kind, db, key): (EventKind, usize, &[u8]), call: &mut Call) {
        if self.interests[kind as usize].load(Relaxed) == 0 {
            return;
        }
        let (event, mut queue) = (Event { kind, db, key: key.into() }, self.queue.lock());
        let is_repeat =
            call.later().notices.delivery.is_some() && queue.events.last() == Some(&event);
        if !is_repeat {
            queue.events.push(event);
        }
        call.later().notices.delivery.get_or_insert_with(|| Delivery(Some(self.clone())));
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
