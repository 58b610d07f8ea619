//! The bounded queue between writers and a snapshot.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};

use super::records::Records;

/// A database that was flushed while it still had pending records.
pub(crate) trait Orphan: Send {
    /// The next batch of pending records, or `None` once there are no more.
    fn next_pending(&mut self) -> Option<Records>;
}

/// What writers have handed over, and the snapshot has yet to take.
pub(crate) struct SnapshotQueue {
    queue: Mutex<Waiting>,
    weight: AtomicUsize,
    max_weight: usize,
    has_room: Condvar,
}

#[derive(Default)]
struct Waiting {
    records: VecDeque<Records>,
    orphans: Vec<Box<dyn Orphan>>,
}

impl SnapshotQueue {
    pub fn new(max_weight: usize) -> Self {
        Self { queue: Mutex::default(), weight: 0.into(), max_weight, has_room: Condvar::new() }
    }

    pub fn push(&self, records: Records) {
        let mut queue = self.queue.lock();
        self.weight.fetch_add(records.weight(), Relaxed);
        queue.records.push_back(records);
    }

    pub fn adopt(&self, db: Box<dyn Orphan>) {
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

    pub fn pop_orphan(&self) -> Option<Box<dyn Orphan>> {
        self.queue.lock().orphans.pop()
    }

    pub fn is_full(&self) -> bool {
        self.weight.load(Relaxed) > self.max_weight
    }

    /// Blocks while the queue is full. The caller must hold no shard lock.
    pub fn wait_for_room(&self) {
        self.has_room.wait_while(&mut self.queue.lock(), |_| self.is_full());
    }
}
