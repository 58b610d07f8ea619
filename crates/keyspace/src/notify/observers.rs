//! Who is watching, or waiting for, the keys of one shard.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use ahash::HashMap;
use parking_lot::Mutex;
use shardis_types::{Kind, Value};

use super::events::{Event, EventKind, Feed};
use super::notices::{Outbox, Ready};
use crate::record::AnyValue;

/// A shard with no observers keeps capacity for this many keys, so that a cache's loads do not
/// allocate it again each time.
const KEPT_KEYS: usize = 3;

/// How many futures to wake at once, after earlier futures in a queue have missed their turns.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hurry {
    /// How many more futures to wake without waiting for them to take their turn.
    pub left: usize,
    /// What `left` starts from after the next missed turn.
    pub total: usize,
}

/// A blocked caller, in the queue of a key.
pub(crate) trait Waiter: Send + Sync {
    /// The kind of value that it waits for.
    fn kind(&self) -> Kind;

    /// A number that is higher for each later waiter.
    fn arrival(&self) -> u64;

    /// Gives the waiter its turn. Returns whether to look at the queue again.
    fn offer(self: Arc<Self>, hurry: &mut Hurry, ready: &mut Ready) -> bool;
}

/// Raised by any change to the keys of a watch.
#[derive(Debug, Default)]
pub(crate) struct Flag {
    is_raised: AtomicBool,
    waker: Mutex<Option<Waker>>,
}

impl Flag {
    fn raise(&self, outbox: &mut impl Outbox) {
        self.is_raised.store(true, Relaxed);
        if let Some(waker) = self.waker.lock().take() {
            outbox.notices().wakes.0.push(waker);
        }
    }

    pub fn is_raised(&self) -> bool {
        self.is_raised.load(Relaxed)
    }

    /// Registers `waker` to be woken by the next change.
    pub fn set_waker(&self, waker: &Waker) {
        let waker = waker.clone();
        let old = self.waker.lock().replace(waker);
        drop(old);
    }
}

/// What the holders of one [`Ticket`](crate::Ticket) share.
#[derive(Debug)]
pub(crate) struct TicketState {
    pub id: u64,
    is_void: AtomicBool,
    /// Whether the ticket has been used and removed from its shard, so that no new caller can share
    /// it.
    pub is_redeemed: AtomicBool,
    pub companion: OnceLock<AnyValue>,
}

impl TicketState {
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            is_void: false.into(),
            is_redeemed: false.into(),
            companion: OnceLock::new(),
        }
    }

    pub fn void(&self) {
        self.is_void.store(true, Relaxed);
    }

    pub fn is_void(&self) -> bool {
        self.is_void.load(Relaxed)
    }
}

/// A shard's watches, waiters, tickets and event feed. Most stores have none, and a write then pays
/// one branch.
#[derive(Default)]
pub(crate) struct Observers {
    present: Option<Box<Present>>,
}

#[derive(Default)]
struct Present {
    /// The observed keys by database, up to the highest database that has been observed.
    dbs: Vec<HashMap<Value, Observed>>,
    feed: Option<Arc<Feed>>,
    /// Whether there is a feed or an observed key. If not, this struct is kept only to reuse its
    /// allocations.
    is_in_use: bool,
}

#[derive(Default)]
pub(crate) struct Observed {
    pub watches: Vec<Arc<Flag>>,
    pub ticket: Option<Arc<TicketState>>,
    /// Sorted by the kind of value awaited, and then by order of arrival.
    waiters: BTreeMap<(u8, u64), Arc<dyn Waiter>>,
}

impl Observed {
    pub fn add_waiter(&mut self, waiter: Arc<dyn Waiter>) {
        self.waiters.insert((waiter.kind() as u8, waiter.arrival()), waiter);
    }

    pub fn remove_waiter(&mut self, waiter: &dyn Waiter) {
        self.waiters.remove(&(waiter.kind() as u8, waiter.arrival()));
    }

    /// The waiters for this kind of value, in order of arrival.
    pub fn waiters(&self, kind: Kind) -> impl Iterator<Item = &Arc<dyn Waiter>> {
        self.waiters.range((kind as u8, 0)..=(kind as u8, u64::MAX)).map(|(_, it)| it)
    }

    fn notify(&self, db: usize, key: &[u8], outbox: &mut impl Outbox) {
        if !std::mem::take(&mut outbox.notices().spares_watches) {
            self.watches.iter().for_each(|flag| flag.raise(outbox));
        }
        if !self.waiters.is_empty() {
            outbox.notices().ready.push_back((db, key.into()));
        }
    }
}

impl Observers {
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        self.present.as_ref().is_some_and(|it| it.is_in_use)
    }

    #[inline(always)]
    pub fn notify(&self, kind: EventKind, db: usize, key: &[u8], outbox: &mut impl Outbox) {
        if self.is_in_use() {
            self.notify_observed(kind, db, key, outbox);
        }
    }

    #[cold]
    fn notify_observed(&self, kind: EventKind, db: usize, key: &[u8], outbox: &mut impl Outbox) {
        if let Some(observed) = self.get(db, key) {
            observed.notify(db, key, outbox);
            if kind == EventKind::Changed
                && let Some(ticket) = &observed.ticket
            {
                ticket.void();
            }
        }
        if kind == EventKind::Changed
            && self.feed().is_some_and(|it| it.notifications().0 != 0)
            && let Some(account) = &mut outbox.notices().account
        {
            account.has_changed = true;
        }
        self.announce(kind, db, key, outbox);
    }

    pub fn feed(&self) -> Option<&Feed> {
        self.present.as_ref()?.feed.as_deref()
    }

    fn announce(&self, kind: EventKind, db: usize, key: &[u8], outbox: &mut impl Outbox) {
        if let Some(feed) = self.feed().filter(|feed| feed.wants(kind)) {
            feed.push(Event { kind, db, key: key.into() }, outbox.notices());
        }
    }

    /// Announces that a whole database has changed. Only the first shard to get here in a call
    /// sends the event.
    fn announce_replaced(&self, db: usize, outbox: &mut impl Outbox) {
        if outbox.notices().replaced_dbs & 1 << db == 0 {
            outbox.notices().replaced_dbs |= 1 << db;
            self.announce(EventKind::Replaced, db, b"", outbox);
        }
    }

    pub fn set_feed(&mut self, feed: Option<Arc<Feed>>) {
        self.present.get_or_insert_default().feed = feed;
        self.review_use();
    }

    fn review_use(&mut self) {
        let Some(Present { dbs, feed, is_in_use }) = self.present.as_deref_mut() else { return };
        *is_in_use = feed.is_some() || !dbs.iter().all(HashMap::is_empty);
        if !*is_in_use {
            dbs.iter_mut().for_each(|observed| observed.shrink_to(KEPT_KEYS));
        }
    }

    /// Voids the key's ticket after a delete that found no key. No other observer counts that as a
    /// change.
    #[inline(always)]
    pub fn void_ticket(&self, db: usize, key: &[u8]) {
        if self.is_in_use()
            && let Some(observed) = self.get(db, key)
            && let Some(ticket) = &observed.ticket
        {
            ticket.void();
        }
    }

    pub fn void_tickets(&self, db: usize, prefix: &[u8]) {
        for (key, observed) in self.present.iter().flat_map(|it| it.dbs.get(db)).flatten() {
            if key.starts_with(prefix)
                && let Some(ticket) = &observed.ticket
            {
                ticket.void();
            }
        }
    }

    /// Notifies the observers of each key in `db` for which `has_changed` returns true.
    pub fn notify_all(
        &self,
        db: usize,
        outbox: &mut impl Outbox,
        has_changed: impl Fn(&[u8]) -> bool,
    ) {
        if self.is_in_use() {
            self.announce_replaced(db, outbox);
        }
        for (key, observed) in self.present.iter().flat_map(|it| it.dbs.get(db)).flatten() {
            if has_changed(key) {
                observed.notify(db, key, outbox);
            }
        }
    }

    pub fn get(&self, db: usize, key: &[u8]) -> Option<&Observed> {
        self.present.as_ref()?.dbs.get(db)?.get(key)
    }

    /// Adds or removes observers of a key.
    pub fn change(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut Observed)) {
        let Present { dbs, is_in_use, .. } = &mut **self.present.get_or_insert_default();
        *is_in_use = true;
        dbs.resize_with(dbs.len().max(db + 1), HashMap::default);
        let mut entry = match dbs[db].entry(key.into()) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => entry.insert_entry(Observed::default()),
        };
        let observed = entry.get_mut();
        change(observed);
        if observed.watches.is_empty() && observed.waiters.is_empty() && observed.ticket.is_none() {
            entry.remove();
            self.review_use();
        }
    }
}
