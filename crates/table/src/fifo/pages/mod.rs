//! Queues of pages, and the room within each page.
//!
//! ```text
//!          begin                                     end
//! | gone   | record | hole | record | record | hole  | unused |
//! ```
//! Records of any size are appended to the last page of their queue. The bytes before `end` that
//! hold no record are *dead*. A page is freed when its last record is removed.

mod chain;
mod room;

use std::ptr::NonNull;

use shardis_bytes::{prefetch, prefetch_to_write};
use shardis_heap::{HeapVec, RawBytes};

use super::holes::{Holes, size_of_hole};
use super::location::{Location, Starts, stride};
use super::reach::Reach;
use crate::Record;
use crate::record::Header;

/// How many queues a [`FifoTable`](super::FifoTable) has.
pub const QUEUES: usize = 5;

const NO_PAGE: u32 = u32::MAX;

struct Page {
    /// Empty while the page's number is unused.
    memory: RawBytes,
    begin: u32,
    end: u32,
    live_bytes: u32,
    /// The page's offset in its queue: the bytes appended to the queue before this page, wrapping.
    position: u32,
    previous: u32,
    next: u32,
    queue: u8,
}

/// What one queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueStats {
    /// The number of records.
    pub len: usize,
    /// The bytes that those records take.
    pub bytes: usize,
}

struct Queue {
    bytes: usize,
    len: u32,
    first: u32,
    last: u32,
    /// This page and the pages after it are recent.
    first_recent: u32,
    holes: Holes,
    /// The approximate address after the queue's last record, used only for prefetching.
    back: usize,
}

impl Default for Queue {
    fn default() -> Self {
        let (first, last, first_recent) = (NO_PAGE, NO_PAGE, NO_PAGE);
        Self { bytes: 0, len: 0, first, last, first_recent, holes: Holes::default(), back: 0 }
    }
}

/// Invariant: records and holes exactly cover each page from `begin` to `end`, and a record starts
/// at `begin`.
///
/// The fields that seldom change come first, so that writes do not invalidate the cache lines that
/// readers on other cores use.
#[derive(Default)]
#[repr(C)]
pub(super) struct Pages {
    starts: Starts,
    reach: Reach,
    /// The clock hand: the page after which `next_to_empty` resumes its search.
    hand: u32,
    pages: HeapVec<Page>,
    list_bytes: usize,
    /// The standard size of a new page, recomputed whenever a page is added.
    page_bytes: u32,
    /// The least size of the next page, for a record that is growing.
    headroom: u32,
    len: usize,
    live_bytes: usize,
    dead_bytes: usize,
    /// All the memory held.
    heap_bytes: usize,
    /// The part of `heap_bytes` that records can never use: the ends of full pages, and the
    /// bookkeeping lists.
    overhead_bytes: usize,
    /// The memory of the page that emptied most recently. A full cache reuses it at once for its
    /// next new page.
    spare: Option<RawBytes>,
    /// How many page numbers are unused.
    unused_count: u32,
    /// The head of the list of unused page numbers, which is linked through `Page::next`.
    first_unused: u32,
    queues: [Queue; QUEUES],
}

impl Pages {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    #[inline(always)]
    pub fn dead_bytes(&self) -> usize {
        self.dead_bytes
    }

    #[inline(always)]
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    /// What the pages would take with a usual amount of slack: a few dead bytes, and the pages at the
    /// ends of the queues.
    #[inline(always)]
    pub fn usual_bytes(&self) -> usize {
        let slack =
            self.live_bytes / 32 + (self.open_pages() * self.page_bytes()).min(self.live_bytes / 4);
        self.live_bytes + self.overhead_bytes + slack
    }

    /// An estimate of how many pages are partly used. A table that uses only its first queue has
    /// one.
    #[inline(always)]
    fn open_pages(&self) -> usize {
        1 + usize::from(self.stats(0).len < self.len)
    }

    #[inline(always)]
    pub fn page_bytes(&self) -> usize {
        self.page_bytes as usize
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub fn stats(&self, queue: usize) -> QueueStats {
        let Queue { len, bytes, .. } = self.queues[queue];
        QueueStats { len: len as usize, bytes }
    }

    #[inline(always)]
    pub fn queue_of(&self, page: usize) -> usize {
        self.pages[page].queue.into()
    }

    #[inline(always)]
    pub fn first_page(&self, queue: usize) -> Option<usize> {
        let first = self.queues[queue].first;
        (first != NO_PAGE).then_some(first as usize)
    }

    #[inline(always)]
    pub fn is_recent(&self, page: usize) -> bool {
        self.starts.is_recent(page)
    }

    /// # Safety
    /// A record is at `at`.
    #[inline(always)]
    pub unsafe fn record(&self, at: Location) -> Record<'_, true> {
        // SAFETY: the caller guarantees a record at `at`, and `&self` keeps the page alive and
        // unchanged.
        unsafe { Record::read(self.starts.address(at)).unwrap_unchecked() }
    }

    /// As [`Record::read_if_short`].
    ///
    /// # Safety
    /// A record is at `at`.
    #[inline(always)]
    pub unsafe fn record_if_short(&self, at: Location, key: &[u8]) -> Option<Record<'_, true>> {
        // SAFETY: the caller guarantees a record at `at`, and `&self` keeps the page alive and
        // unchanged.
        unsafe {
            let start = self.starts.address(at);
            self.reach.prefetch_all(start.as_ptr());
            Record::read_if_short(Header::Short, start, key)
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, at: Location) {
        if let Some(start) = self.starts.guess(at) {
            prefetch(start);
            self.reach.prefetch_near(start);
        }
    }

    /// The records of a page, oldest first. An unused or out-of-range page number gives no records.
    #[inline(always)]
    pub fn records(&self, number: usize) -> impl Iterator<Item = (Location, Record<'_, true>)> {
        let bounds = |page: &Page| (page.memory.start(), page.begin as usize, page.end as usize);
        let (start, mut offset, end) =
            self.pages.get(number).map_or((NonNull::dangling(), 0, 0), bounds);
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while offset < end {
                    let at = Location::new(number, offset);
                    // SAFETY: records and holes cover the page up to `end`, so one starts at
                    // `offset`. `&self` keeps the page alive and unchanged.
                    unsafe {
                        // A record's offset depends on the previous header, so without a prefetch
                        // the walk would stall at every record.
                        prefetch(start.as_ptr().wrapping_add(offset + 512));
                        if let Some(record) = Record::read(start.add(offset)) {
                            offset += stride(record.layout().len());
                            return Some((at, record));
                        }
                        offset += size_of_hole(&self.starts, at);
                    }
                }
                None
            },
        )
    }

    /// # Safety
    /// The location is within a page.
    #[inline(always)]
    pub unsafe fn address(&self, at: Location) -> NonNull<u8> {
        // This reads `pages` rather than `starts`, because a writer already has the page's entry in
        // cache and may not have the entry in `starts`.
        //
        // SAFETY: the caller guarantees that the location is within a page.
        unsafe { self.pages[at.page()].memory.start().add(at.offset()) }
    }

    /// Prefetches the memory that appending to `queue` will write.
    #[inline(always)]
    pub fn prefetch_back(&self, queue: usize) {
        let Queue { last, back, .. } = self.queues[queue];
        prefetch_to_write(self.pages.as_ptr().wrapping_add(last as usize));
        self.reach.prefetch_to_write(std::ptr::without_provenance(back));
    }

    /// Starts loading about `bytes` from the front of a page.
    #[inline(always)]
    pub fn prefetch_front(&self, number: usize, bytes: usize) {
        let Some(Page { memory, begin, end, .. }) = self.pages.get(number) else { return };
        let mut offset = *begin as usize;
        let end = (*end as usize).min(offset + bytes);
        while offset < end {
            prefetch(memory.start().as_ptr().wrapping_add(offset));
            prefetch(memory.start().as_ptr().wrapping_add(offset + 64));
            offset += 128;
        }
    }
}
