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
    /// Every record of the table behind `front` must be a valid [`Stored`].
    #[inline(always)]
    pub unsafe fn new(
        front: &'a mut Front<'f>,
        books: &'a mut Books,
        (tier, queue): (Tier, usize),
    ) -> Self {
        Self { front, books, tier, queue }
    }

    /// The keys to be evicted.
    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        // SAFETY: by the invariant of `Victims`, every record is a valid `Stored`.
        self.front.leaving().map(|(_, (_, record))| unsafe { Stored::new(record) })
    }

    /// Copies out the keys to be evicted, for a snapshot that still needs them.
    pub fn preserve(&mut self) {
        let Some(pending) = &mut self.books.pending else { return };
        for (_, (at, record)) in self.front.leaving() {
            // SAFETY: by the invariant of `Victims`, every record is a valid `Stored`.
            pending.preserve(at, unsafe { Stored::new(record) });
        }
    }

    /// Removes the evicted keys, and moves the kept keys to the back of main. `discard` gets the
    /// evicted values that lay outside their pages. Returns how many keys were evicted.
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
                // SAFETY: by the invariant of `Victims`, every record is a valid `Stored`.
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
