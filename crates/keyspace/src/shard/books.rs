//! What is kept in step with a table's records.

use shardis_table::{Location, QUEUES};

use shardis_heap::Defragment;

use crate::eviction::Policy;
use crate::expiry::PageDeadlines;
use crate::record::Stored;
use crate::snapshot::Pending;

#[derive(Default)]
pub(crate) struct Books {
    /// The memory of the values that records point at.
    outside_bytes: usize,
    pub pending: Option<Box<Pending>>,
    pub with_deadline: usize,
    pub deadlines: PageDeadlines,
    pub policy: Policy,
    outside_bytes_by_queue: [usize; QUEUES],
}

impl Books {
    #[inline(always)]
    pub fn outside_bytes(&self) -> usize {
        self.outside_bytes
    }

    #[inline(always)]
    pub fn outside_bytes_in(&self, queue: usize) -> usize {
        self.outside_bytes_by_queue[queue]
    }

    /// Counts a value of a record in `queue` at `new` bytes rather than `old`.
    #[inline]
    pub fn recount_outside(&mut self, queue: usize, old: usize, new: usize) {
        self.outside_bytes = self.outside_bytes + new - old;
        self.outside_bytes_by_queue[queue] = self.outside_bytes_by_queue[queue] + new - old;
    }

    /// For a table that has just become empty.
    #[cold]
    pub fn forget_history(&mut self) {
        (self.policy, self.deadlines) = Default::default();
    }

    /// Follows a record to a location where none was.
    #[inline(always)]
    pub fn placed(&mut self, at: Location) {
        if at.starts_page() {
            self.deadlines.forget(at.page());
        }
        if let Some(pending) = &mut self.pending {
            pending.settle(at);
        }
    }

    /// Follows a record that has moved and is otherwise as it was.
    #[inline(always)]
    pub fn moved(&mut self, from: Location, to: Location, stored: Stored<'_>) {
        if let Some(pending) = &mut self.pending {
            pending.preserve(from, stored);
        }
        self.placed(to);
        if self.deadlines.is_in_use()
            && let Some(due) = stored.due()
        {
            self.deadlines.note(to.page(), due);
        }
    }
}

impl Defragment for Books {
    fn defragment(&mut self) -> bool {
        self.policy.defragment() | self.deadlines.defragment()
    }
}
