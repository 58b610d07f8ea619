//! One shard's part of one database.

use shardis_table::{Cursor, Handle, KeyHash, KeyHasher, Table};

use crate::Eviction;
use crate::eviction::policy::Policy;
use crate::expiry::page_deadlines::Due;
use crate::limit::budget::Rules;
use crate::record::entry::{HAS_DEADLINE, Outside, Stored};
use crate::shard::place::Place;
use crate::snapshot::pending::Cut;

/// Invariant: every record has the layout that `entry` describes, and owns what it points at.
/// Records are written only through [`Place`].
#[repr(C)]
pub(crate) struct Db {
    table: Table<true>,
    pub books: Books,
}

/// What is kept in step with a table's records.
#[derive(Default)]
pub(crate) struct Books {
    pub policy: Policy,
    pub outside_bytes: usize,
    pub with_deadline: usize,
    pub due: Due,
    pub cut: Option<Box<Cut>>,
}

impl Books {
    /// Follows a record that compaction has moved.
    ///
    /// # Safety
    /// `table` is that of a [`Db`].
    #[inline]
    pub unsafe fn moved(&mut self, table: &Table<true>, from: Handle, to: Handle) {
        self.due.moved(from, to);
        if let Some(cut) = &mut self.cut {
            // SAFETY: the caller's promise.
            cut.preserve(from, unsafe { Stored::new(table.record(to)) });
            cut.settle(to);
        }
    }
}

impl Db {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { table: Table::with_hasher(hasher), books: Books::default() }
    }

    #[inline(always)]
    pub fn table(&self) -> &Table<true> {
        &self.table
    }

    #[inline(always)]
    pub fn policy(&self) -> &Policy {
        &self.books.policy
    }

    #[inline(always)]
    fn other_bytes(&self) -> usize {
        self.books.outside_bytes + self.books.policy.heap_bytes() + self.books.due.heap_bytes()
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.other_bytes()
    }

    /// What the keys and values take, with the index but no slack.
    pub fn live_bytes(&self) -> usize {
        self.table.live_bytes() + self.books.outside_bytes
    }

    /// The table, and the values outside it.
    #[inline(always)]
    pub fn value_bytes(&self) -> usize {
        self.table.heap_bytes() + self.books.outside_bytes
    }

    /// Whether a key is likely to have its value outside the table.
    #[inline(always)]
    pub fn is_mostly_outside(&self) -> bool {
        self.books.outside_bytes > self.table.len() * 512
    }

    /// What the memory limit counts.
    #[inline(always)]
    pub fn charged_bytes(&self) -> usize {
        self.table.steady_bytes() + self.other_bytes()
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<Stored<'_>> {
        // SAFETY: the invariant.
        self.table.find(hash, key).map(|(_, record)| unsafe { Stored::new(record) })
    }

    #[inline(always)]
    pub fn stored(&self, handle: Handle) -> Stored<'_> {
        // SAFETY: the invariant.
        unsafe { Stored::new(self.table.record(handle)) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        // SAFETY: the invariant.
        self.table.iter().map(|(_, record)| unsafe { Stored::new(record) })
    }

    pub fn page(&self, page: usize) -> impl Iterator<Item = (Handle, Stored<'_>)> {
        // SAFETY: the invariant.
        self.table.page_records(page).map(|(at, record)| (at, unsafe { Stored::new(record) }))
    }

    #[inline(always)]
    pub fn place(&mut self, hash: KeyHash, key: &[u8]) -> Place<'_> {
        // SAFETY: the invariant.
        unsafe { Place::new(self.table.cursor(hash, key), &mut self.books) }
    }

    #[inline(always)]
    pub fn place_of(&mut self, (hash, handle): (KeyHash, Handle)) -> Place<'_> {
        // SAFETY: the invariant.
        unsafe { Place::new(Cursor::at(&mut self.table, hash, handle), &mut self.books) }
    }

    /// Brings every key's standing in line with new rules.
    pub fn reclassify(&mut self, rules: &Rules) {
        if rules.eviction == Eviction::Never && self.books.policy.evictable() == 0 {
            return;
        }
        for (_, record) in self.table.iter() {
            let may_evict = rules.may_evict(record.key(), record.flags() & HAS_DEADLINE != 0);
            self.books.policy.classify(
                &self.table,
                self.table.hash(record.key()),
                record,
                may_evict,
            );
        }
        if self.books.policy.evictable() == 0 {
            self.books.policy = Policy::default();
        }
    }

    /// The key to evict, if any may be. With `needs_deadline`, only one that has a deadline.
    #[inline(always)]
    pub fn victim(&mut self, needs_deadline: bool, spared: KeyHash) -> Option<(KeyHash, Handle)> {
        let (table, books) = (&self.table, &mut self.books);
        if !needs_deadline {
            return books.policy.victim(table, spared);
        }
        (books.with_deadline > 0).then_some(())?;
        books.policy.any_victim(table, |record| {
            record.flags() & HAS_DEADLINE != 0 && table.hash(record.key()) != spared
        })
    }

    /// Frees a page if much of the arena is holes. Records may move.
    pub fn compact(&mut self) {
        // SAFETY: the table is this database's.
        self.table.compact(|table, from, to| unsafe { self.books.moved(table, from, to) });
    }

    /// Frees a page if that lowers [`Self::charged_bytes`]. Records may move.
    #[inline(always)]
    pub fn tighten(&mut self) -> bool {
        // SAFETY: the table is this database's.
        self.table.tighten(|table, from, to| unsafe { self.books.moved(table, from, to) })
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if self.books.outside_bytes > 0 {
            for (shape, address) in self.iter().filter_map(Stored::raw_outside) {
                // SAFETY: the invariant, and the records are about to go.
                drop(unsafe { Outside::from_raw(shape, address) });
            }
        }
    }
}
