//! Who is watching, or waiting for, the keys of one shard.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::DATABASES;
use crate::call::Call;
use crate::wait::Waiter;

/// Empty in most stores, where it costs a write one branch.
#[derive(Default)]
pub(crate) struct Observers(Option<Box<[ByKey; DATABASES]>>);

type ByKey = HashMap<Box<[u8]>, Observed>;

#[derive(Default)]
pub(crate) struct Observed {
    pub watches: Vec<Arc<AtomicBool>>,
    /// In order of arrival.
    pub waiters: VecDeque<Arc<dyn Waiter>>,
}

impl Observed {
    fn notify(&self, db: usize, key: &[u8], call: &mut Call) {
        self.watches.iter().for_each(|is_dirty| is_dirty.store(true, Ordering::Relaxed));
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
    }

    /// Notifies the observers of each key in `db` that `has_changed`.
    pub fn notify_all(&self, db: usize, call: &mut Call, has_changed: impl Fn(&[u8]) -> bool) {
        for (key, observed) in self.0.iter().flat_map(|dbs| &dbs[db]) {
            if has_changed(key) {
                observed.notify(db, key, call);
            }
        }
    }

    pub fn get(&self, db: usize, key: &[u8]) -> Option<&Observed> {
        self.0.as_ref()?[db].get(key)
    }

    /// Adds or removes observers of a key.
    pub fn change(&mut self, db: usize, key: &[u8], change: impl FnOnce(&mut Observed)) {
        let dbs = self.0.get_or_insert_default();
        let observed = dbs[db].entry(key.into()).or_default();
        change(observed);
        if observed.watches.is_empty() && observed.waiters.is_empty() {
            dbs[db].remove(key);
            if dbs.iter().all(HashMap::is_empty) {
                self.0 = None;
            }
        }
    }
}
