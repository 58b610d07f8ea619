//! The fields of a table that have a deadline, earliest first.
//!
//! They are kept as a sorted sequence that is split into pages. Clones share a page until one of
//! them writes to it, which a `BTreeSet` would not allow. Expired fields are counted a page at a
//! time.

use shardis_heap::{Defragment, HeapVec, Shared};

const PAGE_ITEMS: usize = 256;
/// What a page costs beyond its items.
const PAGE_HEADER_BYTES: usize = Shared::<HeapVec<Due>>::HEAP_BYTES;

/// A record and when it expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed(4))]
pub(crate) struct Due {
    pub deadline: u64,
    pub handle: u32,
}

#[derive(Clone)]
struct Page {
    /// An upper bound: no item in this page is above it, and every item in the next page is.
    bound: Due,
    /// Never empty.
    items: Shared<HeapVec<Due>>,
    /// The capacity of `items` when it was last added to [`Deadlines::room`]. It is stored because
    /// a copy on write changes the real capacity.
    room: usize,
}

#[derive(Clone, Default)]
pub(crate) struct Deadlines {
    pages: HeapVec<Page>,
    /// A copy of the earliest item. Every command on the hash asks for it, and reaching it through
    /// `pages` takes three loads.
    first: Option<Due>,
    len: usize,
    /// The total capacity of the pages, in items.
    room: usize,
}

impl Deadlines {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.pages.heap_bytes()
            + self.pages.len() * PAGE_HEADER_BYTES
            + self.room * size_of::<Due>()
    }

    #[inline]
    pub fn first(&self) -> Option<Due> {
        self.first
    }

    #[inline]
    pub fn last(&self) -> Option<Due> {
        self.pages.last()?.items.last().copied()
    }

    pub fn expired(&self, now: u64) -> usize {
        let mut count = 0;
        for page in self.pages.iter() {
            if page.bound.deadline > now {
                return count + page.items.partition_point(|due| due.deadline <= now);
            }
            count += page.items.len();
        }
        count
    }

    pub fn insert(&mut self, due: Due) {
        if self.pages.is_empty() {
            self.pages.push_frugally(Page {
                bound: due,
                items: Shared::new(HeapVec::new()),
                room: 0,
            });
        }
        let mut at = self.page_of(due).min(self.pages.len() - 1);
        if self.pages[at].items.len() == PAGE_ITEMS {
            self.split(at);
            at += usize::from(due > self.pages[at].bound);
        }
        self.pages[at].bound = self.pages[at].bound.max(due);
        self.edit(at, |items| {
            let index = items.partition_point(|other| *other < due);
            items.push_frugally(due);
            items[index..].rotate_right(1);
        });
        self.len += 1;
        self.first = Some(self.first.map_or(due, |first| first.min(due)));
    }

    pub fn remove(&mut self, due: Due) {
        let at = self.page_of(due);
        self.edit(at, |items| {
            let index = items.binary_search(&due).expect("every deadline is listed");
            items.remove(index);
            items.shrink_if_sparse();
        });
        self.len -= 1;
        if self.pages[at].items.is_empty() {
            self.room -= self.pages.remove(at).room;
            self.pages.shrink_if_sparse();
        }
        if self.first == Some(due) {
            self.first = self.pages.first().map(|page| page.items[0]);
        }
    }

    fn page_of(&self, due: Due) -> usize {
        self.pages.partition_point(|page| page.bound < due)
    }

    fn split(&mut self, at: usize) {
        let back = HeapVec::from(&self.pages[at].items[PAGE_ITEMS / 2..]);
        self.room += back.capacity();
        let page =
            Page { bound: self.pages[at].bound, room: back.capacity(), items: Shared::new(back) };
        self.pages.insert(at + 1, page);
        self.pages[at].bound = self.pages[at].items[PAGE_ITEMS / 2 - 1];
        self.edit(at, |items| {
            items.truncate(PAGE_ITEMS / 2);
            items.shrink_to_fit();
        });
    }

    fn edit(&mut self, at: usize, edit: impl FnOnce(&mut HeapVec<Due>)) {
        let page = &mut self.pages[at];
        let items = page.items.make_mut();
        edit(items);
        self.room = self.room + items.capacity() - page.room;
        page.room = items.capacity();
    }
}

impl Defragment for Page {
    fn defragment(&mut self) -> bool {
        self.items.defragment() | self.items.get_mut().is_some_and(HeapVec::defragment)
    }
}

impl Defragment for Deadlines {
    fn defragment(&mut self) -> bool {
        self.pages.defragment() | self.pages[..].defragment()
    }
}
