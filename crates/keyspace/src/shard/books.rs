//! The bookkeeping that must be updated whenever a table's records change.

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

    /// Changes the counted size, from `old` to `new`, of an outside value whose record is in
    /// `queue`.
    #[inline]
    pub fn recount_outside(&mut self, queue: usize, old: usize, new: usize) {
        self.outside_bytes = self.outside_bytes + new - old;
        self.outside_bytes_by_queue[queue] = self.outside_bytes_by_queue[queue] + new - old;
    }

    /// Resets the eviction policy and the page deadlines of a table that has just become empty.
    #[cold]
    pub fn forget_history(&mut self) {
        self.policy = Policy::default();
        self.deadlines = PageDeadlines::default();
    }

    /// Updates the books for a record written at a location that was vacant.
    #[inline(always)]
    pub fn placed(&mut self, at: Location) {
        if at.starts_page() {
            self.deadlines.forget(at.page());
        }
        if let Some(pending) = &mut self.pending {
            pending.settle(at);
        }
    }

    /// Updates the books for a record that has moved but is otherwise unchanged.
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
