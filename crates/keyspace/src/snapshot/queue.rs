//! The bounded queue between writers and a snapshot.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use crate::Records;
use crate::shard::db::Db;

/// What writers have handed over, and the snapshot has yet to take.
pub(crate) struct Outlet {
    queue: Mutex<Queue>,
    weight: AtomicUsize,
    max_weight: usize,
    has_room: Condvar,
}

#[derive(Default)]
struct Queue {
    records: VecDeque<Records>,
    /// Flushed while they still had pending records.
    orphans: Vec<Db>,
}

impl Outlet {
    pub fn new(max_weight: usize) -> Self {
        Self { queue: Mutex::default(), weight: 0.into(), max_weight, has_room: Condvar::new() }
    }

    pub fn push(&self, records: Records) {
        let mut queue = self.queue.lock();
        self.weight.fetch_add(records.weight(), Relaxed);
        queue.records.push_back(records);
    }

    pub fn adopt(&self, db: Db) {
        self.queue.lock().orphans.push(db);
    }

    pub fn pop(&self) -> Option<Records> {
        let mut queue = self.queue.lock();
        let records = queue.records.pop_front()?;
        self.weight.fetch_sub(records.weight(), Relaxed);
        if !self.is_full() {
            self.has_room.notify_all();
        }
        Some(records)
    }

    pub fn pop_orphan(&self) -> Option<Db> {
        self.queue.lock().orphans.pop()
    }

    pub fn is_full(&self) -> bool {
        self.weight.load(Relaxed) > self.max_weight
    }

    /// No shard may be locked.
    pub fn wait_for_room(&self) {
        self.has_room.wait_while(&mut self.queue.lock(), |_| self.is_full());
    }
}
