//! Who is watching, or waiting for, the keys of one shard.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use crate::handle::keyspace::Shared;
use crate::handle::wait::Waiter;
use crate::handle::watch::Flag;
use crate::lock::caller::Caller;
use crate::notify::events::Feed;
use crate::shard::call::Call;
use crate::{DATABASES, EventKind};

/// Empty in most stores, where it costs a write one branch.
#[derive(Default)]
pub(crate) struct Observers(Option<Box<Present>>);

#[derive(Default)]
struct Present {
    dbs: [HashMap<Box<[u8]>, Observed>; DATABASES],
    feed: Option<Arc<Feed>>,
}

#[derive(Default)]
pub(crate) struct Observed {
    pub watches: Vec<Arc<Flag>>,
    /// In order of arrival.
    pub waiters: VecDeque<Arc<dyn Waiter>>,
}

impl Observed {
    fn notify(&self, db: usize, key: &[u8], call: &mut Call) {
        self.watches.iter().for_each(|flag| flag.raise(call));
        if !self.waiters.is_empty() {
            call.later().ready.push((db, key.into()));
        }
    }
}

impl Observers {
    #[inline(always)]
    pub fn notify(&self, db: usize, key: &[u8], call: &mut Call) {
        if self.0.is_some() {
            self.notify_observed(db, key, call);
        }
    }

    #[cold]
    fn notify_observed(&self, db: usize, key: &[u8], call: &mut Call) {
        if let Some(observed) = self.get(db, key) {
            observed.notify(db, key, call);
        }
        self.announce((call.cause.unwrap_or(EventKind::Changed), db, key), call);
    }

    fn announce(&self, event: (EventKind, usize, &[u8]), call: &mut Call) {
        self.0.iter().flat_map(|it| &it.feed).for_each(|feed| feed.note(event, call));
    }

    /// Says that a whole database has changed. Any one shard does so for all.
    fn announce_replaced(&self, db: usize, call: &mut Call) {
        if call.later().replaced_dbs & 1 << db == 0 {
            call.later().replaced_dbs |= 1 << db;
            self.announce((EventKind::Replaced, db, b""), call);
        }
    }

    pub fn set_feed(&mut self, feed: Option<Arc<Feed>>) {
        self.0.get_or_insert_default().feed = feed;
        self.drop_if_empty();
    }

    fn drop_if_empty(&mut self) {
        self.0.take_if(|it| it.feed.is_none() && it.dbs.iter().all(HashMap::is_empty));
    }

    /// Notifies the observers of each key in `db` that `has_changed`.
    pub fn notify_all(&self, db: usize, call: &mut Call, has_changed: impl Fn(&[u8]) -> bool) {
        if self.0.is_some() {
            self.announce_replaced(db, call);
        }
        for (key, observed) in self.0.iter().flat_map(|it| &it.dbs[db]) {
            if has_changed(key) {
                observed.notify(db, key, call);
            }
        }
    }

    pub fn get(&self, db: usize, key: &[u8]) -> Option<&Observed> {
        self.0.as_ref()?.dbs[db].get(key)
    }

    /// Adds or removes observers of a key.
    pub fn change(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut Observed)) {
        let dbs = &mut self.0.get_or_insert_default().dbs;
        let observed = dbs[db].entry(key.into()).or_default();
        change(observed);
        if observed.watches.is_empty() && observed.waiters.is_empty() {
            dbs[db].remove(key);
            self.drop_if_empty();
        }
    }
}

impl Shared {
    /// No lock may be held.
    pub(crate) fn change_observers(
        &self,
        db: usize,
        key: &[u8],
        change: impl FnOnce(&mut Observed),
    ) {
        let caller = Caller::enter().expect("no lock is held");
        self.shards.write(caller, self.shard_of(key)).state.observers.change(db, key, change);
    }
}
