//! The oldest keys of a queue, once it has been decided which of them are evicted.

use shardis_table::Front;

use super::books::Books;
use crate::eviction::{self, Tier};
use crate::record::{Outside, RawOutside, Stored};

/// Invariant: every record of the table is a [`Stored`].
pub(crate) struct Victims<'a, 'f> {
    front: &'a mut Front<'f>,
    books: &'a mut Books,
    tier: Tier,
    queue: usize,
}

impl<'a, 'f> Victims<'a, 'f> {
    /// # Safety
    /// The invariant holds.
    #[inline(always)]
    pub unsafe fn new(
        front: &'a mut Front<'f>,
        books: &'a mut Books,
        (tier, queue): (Tier, usize),
    ) -> Self {
        Self { front, books, tier, queue }
    }

    /// The keys that go.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        // SAFETY: the invariant.
        self.front.leaving().map(|(_, (_, record))| unsafe { Stored::new(record) })
    }

    /// Hands them to a snapshot that still needs them.
    pub fn preserve(&mut self) {
        let Some(pending) = &mut self.books.pending else { return };
        for (_, (at, record)) in self.front.leaving() {
            // SAFETY: the invariant.
            pending.preserve(at, unsafe { Stored::new(record) });
        }
    }

    /// Removes them, and moves the others to the back of main. `discard` gets the values that lay
    /// outside their pages. Returns how many keys went.
    #[inline(always)]
    pub fn remove(self, mut discard: impl FnMut(Outside)) -> usize {
        let mut outside = Vec::<RawOutside>::new();
        if self.books.outside_bytes() > 0 {
            outside.extend(self.iter().filter_map(Stored::raw_outside));
        }
        if self.books.with_deadline > 0 {
            self.books.with_deadline -= self.iter().filter(|it| it.has_deadline()).count();
        }
        let Self { front, books, tier, queue } = self;
        let (main, len) = (tier.main(), front.table().len());
        books.policy.pass(front, queue == main);
        front.clear(
            main,
            #[inline(always)]
            |from, to, record| {
                eviction::spend_credit(record, queue == main);
                // SAFETY: the invariant.
                let stored = unsafe { Stored::new(record) };
                books.moved(from, to, stored);
                if let bytes @ 1.. = stored.outside_bytes() {
                    books.recount_outside(queue, bytes, 0);
                    books.recount_outside(main, 0, bytes);
                }
            },
        );
        for raw in outside {
            // SAFETY: the record that owned it has just been removed.
            let value = unsafe { Outside::from_raw(raw) };
            books.recount_outside(queue, value.bytes(), 0);
            discard(value);
        }
        if front.table().is_empty() {
            books.forget_history();
        }
        len - front.table().len()
    }
}
