//! Queues of pages, and the room within each page.
//!
//! ```text
//!          begin                                     end
//! | gone   | record | hole | record | record | hole  | unused |
//! ```
//! Records of any size are appended to the last page of their queue. The bytes before `end` that hold
//! no record are *dead*. A page goes when its last record does.

use std::ptr::NonNull;

use shardis_bytes::{prefetch, prefetch_to_write};
use shardis_heap::{Defragment, HeapVec, RawBytes, block_bytes};

use super::holes::{Holes, size_of_hole};
use super::location::{Location, MAX_PAGES, Starts, stride};
use super::reach::Reach;
use crate::block::PAGE_BYTES;
use crate::{Full, Record};

/// How many queues a [`FifoTable`](super::FifoTable) has.
pub const QUEUES: usize = 5;

const NO_PAGE: u32 = u32::MAX;
const MIN_PAGE_BYTES: usize = 256;
/// The partly used pages are at most this share of the records, so that they waste little.
const OPEN_PAGES_DIVISOR: usize = 16;
/// But it has room for this many, so that its end wastes little, if that is within the smaller share.
const RECORDS_PER_PAGE: usize = 16;
const LARGE_PAGE_DIVISOR: usize = 12;
/// The recent pages of a queue hold this share of the bytes of all queues but the first.
const RECENT_DIVISOR: usize = 16;
/// How many pages are compared to choose one to empty.
const SAMPLED_PAGES: usize = 16;

struct Page {
    /// Empty while the page's number is unused.
    memory: RawBytes,
    begin: u32,
    end: u32,
    live_bytes: u32,
    /// How many bytes its queue had been given before it, wrapping.
    position: u32,
    previous: u32,
    next: u32,
    queue: u8,
}

/// What one queue holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueStats {
    /// Records.
    pub len: usize,
    /// Their bytes.
    pub bytes: usize,
}

struct Queue {
    bytes: usize,
    len: u32,
    first: u32,
    last: u32,
    /// It and the pages after it are recent.
    first_recent: u32,
    holes: Holes,
    /// The address after its last record, or near enough to prefetch.
    back: usize,
}

impl Default for Queue {
    fn default() -> Self {
        let (first, last, first_recent) = (NO_PAGE, NO_PAGE, NO_PAGE);
        Self { bytes: 0, len: 0, first, last, first_recent, holes: Holes::default(), back: 0 }
    }
}

/// Invariant: records and holes cover each page from `begin`, where a record starts, to `end`.
///
/// The fields that seldom change come first, so that readers on other cores keep their lines.
#[derive(Default)]
#[repr(C)]
pub(super) struct Pages {
    starts: Starts,
    reach: Reach,
    /// Whether a page has been added since the dead bytes were last few.
    pub is_growing: bool,
    /// Where the search for a page to empty goes on from.
    hand: u32,
    pages: HeapVec<Page>,
    list_bytes: usize,
    /// The size of a new page, as of the last one added.
    page_bytes: usize,
    len: usize,
    live_bytes: usize,
    dead_bytes: usize,
    /// All the memory held.
    heap_bytes: usize,
    /// The part of it that no record can come to use: the ends of full pages, and the lists.
    overhead_bytes: usize,
    /// The last page to empty. A full cache turns it straight into the next one to fill.
    spare: Option<RawBytes>,
    /// How many page numbers are unused, and the first of them. Each has the next in its `next`.
    unused: (u32, u32),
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
            self.live_bytes / 32 + (self.open_pages() * self.page_bytes).min(self.live_bytes / 4);
        self.live_bytes + self.overhead_bytes + slack
    }

    /// How many pages are partly used, near enough. A table that uses only its first queue has one.
    #[inline(always)]
    fn open_pages(&self) -> usize {
        1 + usize::from(self.stats(0).len < self.len)
    }

    #[inline(always)]
    pub fn page_bytes(&self) -> usize {
        self.page_bytes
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
        // SAFETY: the caller's promise, and `&self` keeps the page alive and unchanged.
        unsafe { Record::read(self.starts.address(at)).unwrap_unchecked() }
    }

    /// As [`Record::read_if_short`].
    ///
    /// # Safety
    /// A record is at `at`.
    #[inline(always)]
    pub unsafe fn record_if_short(&self, at: Location, key: &[u8]) -> Option<Record<'_, true>> {
        // SAFETY: as above.
        unsafe {
            let start = self.starts.address(at);
            self.reach.prefetch_all(start.as_ptr());
            Record::read_if_short(start, key)
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, at: Location) {
        if let Some(start) = self.starts.guess(at) {
            prefetch(start);
            self.reach.prefetch_near(start);
        }
    }

    /// The records of a page, oldest first. A number that no page has gives none.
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
                    // SAFETY: the invariant, and as in `record`.
                    unsafe {
                        // Each step needs the header before it, so the walk would wait at every record.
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
        // SAFETY: the caller's promise. A writer has the page's line already, and may not have its start's.
        unsafe { self.pages[at.page()].memory.start().add(at.offset()) }
    }

    /// Starts loading what appending to a queue will write.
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
        let (mut offset, end) = (*begin as usize, (*end as usize).min(*begin as usize + bytes));
        while offset < end {
            prefetch(memory.start().as_ptr().wrapping_add(offset));
            prefetch(memory.start().as_ptr().wrapping_add(offset + 64));
            offset += 128;
        }
    }

    /// Takes room for a record of `bytes` at the back of a queue.
    ///
    /// # Safety
    /// The caller writes a record of that stride there at once.
    #[inline(always)]
    pub unsafe fn append(&mut self, queue: usize, bytes: usize) -> Result<Location, Full> {
        let mut number = self.queues[queue].last as usize;
        if self.pages.get(number).is_none_or(|page| page.end as usize + bytes > page.memory.size())
        {
            number = self.add_page(queue, bytes)?;
        }
        let page = &mut self.pages[number];
        let at = Location::new(number, page.end as usize);
        page.end += bytes as u32;
        self.queues[queue].back = page.memory.start().addr().get() + page.end as usize;
        self.count_record(number, queue, bytes);
        Ok(at)
    }

    /// As [`Self::append`], but in a hole if the queue has one that fits.
    ///
    /// # Safety
    /// As for [`Self::append`].
    #[inline(always)]
    pub unsafe fn place_anywhere(&mut self, queue: usize, bytes: usize) -> Result<Location, Full> {
        let holes = &mut self.queues[queue].holes;
        // SAFETY: the caller's promise. The hole is this queue's, and the record takes only its front.
        unsafe {
            let Some(at) = holes.find(&self.starts, bytes) else {
                return self.append(queue, bytes);
            };
            let end = at.offset() + holes.remove(&self.starts, at);
            self.dead_bytes -= bytes;
            self.count_record(at.page(), queue, bytes);
            self.leave_gap(at.page(), at.offset() + bytes, end);
            Ok(at)
        }
    }

    #[inline(always)]
    fn count_record(&mut self, page: usize, queue: usize, bytes: usize) {
        self.len += 1;
        self.queues[queue].len += 1;
        self.count_bytes(page, queue, bytes as isize);
    }

    #[inline(always)]
    fn count_bytes(&mut self, page: usize, queue: usize, change: isize) {
        let (page, queue) = (&mut self.pages[page], &mut self.queues[queue]);
        page.live_bytes = page.live_bytes.wrapping_add(change as u32);
        queue.bytes = queue.bytes.wrapping_add_signed(change);
        self.live_bytes = self.live_bytes.wrapping_add_signed(change);
    }

    /// Unlists the holes that follow `offset`, and returns where they end.
    ///
    /// # Safety
    /// A record ends at `offset`. The caller uses those holes, or makes a gap of them.
    #[inline(always)]
    unsafe fn take_holes_from(&mut self, number: usize, mut offset: usize) -> usize {
        let page = &self.pages[number];
        while offset < page.end as usize {
            let at = Location::new(number, offset);
            // SAFETY: the invariant, and the caller's promise.
            unsafe {
                if Record::<true>::read(self.starts.address(at)).is_some() {
                    break;
                }
                offset += self.queues[usize::from(page.queue)].holes.remove(&self.starts, at);
            }
        }
        offset
    }

    /// Makes a hole of some dead bytes, or gives them back to the end of the queue.
    ///
    /// # Safety
    /// They are after the page's first record, and are neither in a record nor in a hole.
    #[inline(always)]
    unsafe fn leave_gap(&mut self, number: usize, start: usize, end: usize) {
        let page = &mut self.pages[number];
        if start == end {
        } else if end == page.end as usize && page.next == NO_PAGE {
            page.end = start as u32;
            self.dead_bytes -= end - start;
        } else {
            let (holes, at) =
                (&mut self.queues[usize::from(page.queue)].holes, Location::new(number, start));
            // SAFETY: the caller's promise.
            if unsafe { holes.add(&self.starts, at, end - start) } {
                self.count_lists();
            }
        }
    }

    /// Changes the room of a record where it is, if what follows it allows, and returns whether it did.
    ///
    /// # Safety
    /// A record of stride `old` is at `at`. On success, the caller gives it the new stride at once.
    #[inline(always)]
    pub unsafe fn resize(&mut self, at: Location, old: usize, new: usize) -> bool {
        let (number, old_end, new_end) = (at.page(), at.offset() + old, at.offset() + new);
        // Cutting big places down to size would leave none for big records.
        if new * 2 < old || old > PAGE_BYTES {
            return false;
        }
        // SAFETY: the caller's promise. Whatever is taken and not used becomes a gap again.
        unsafe {
            let mut room_end = self.take_holes_from(number, old_end);
            let page = &mut self.pages[number];
            if new_end > room_end {
                let is_last = room_end == page.end as usize && page.next == NO_PAGE;
                if !is_last || new_end > page.memory.size() {
                    self.leave_gap(number, old_end, room_end);
                    return false;
                }
                self.dead_bytes += new_end - room_end;
                (page.end, room_end) = (new_end as u32, new_end);
            }
            self.dead_bytes = self.dead_bytes + old - new;
            self.count_bytes(number, self.queue_of(number), new as isize - old as isize);
            self.leave_gap(number, new_end, room_end);
        }
        true
    }

    /// Frees a record's room.
    ///
    /// # Safety
    /// A record of stride `bytes` is at `at`, and is not used again.
    #[inline(always)]
    pub unsafe fn free(&mut self, at: Location, bytes: usize) {
        let (number, queue) = (at.page(), self.queue_of(at.page()));
        self.uncount_records(number, queue, (1, bytes));
        // SAFETY: the caller's promise.
        let end = unsafe { self.take_holes_from(number, at.offset() + bytes) };
        let page = &mut self.pages[number];
        if page.live_bytes == 0 {
            self.remove_page(number);
        } else if at.offset() == page.begin as usize {
            page.begin = end as u32;
        } else {
            // SAFETY: these bytes were the record, and the holes that have just been taken.
            unsafe { self.leave_gap(number, at.offset(), end) };
        }
    }

    /// Frees a page's records up to `end`, of which there are `len`, of `bytes` in all.
    ///
    /// # Safety
    /// That is so, a record ends at `end`, and none of them is used again.
    #[inline(always)]
    pub unsafe fn free_front(&mut self, number: usize, end: usize, (len, bytes): (usize, usize)) {
        let (queue, mut offset) = (self.queue_of(number), self.pages[number].begin as usize);
        // SAFETY: the caller's promise, and the invariant.
        let begin = unsafe {
            if end - offset > bytes {
                while offset < end {
                    offset += stride(self.record(Location::new(number, offset)).layout().len());
                    offset = self.take_holes_from(number, offset);
                }
                offset
            } else {
                self.take_holes_from(number, end)
            }
        };
        self.uncount_records(number, queue, (len, bytes));
        match self.pages[number].live_bytes {
            0 => self.remove_page(number),
            _ => self.pages[number].begin = begin as u32,
        }
    }

    #[inline(always)]
    fn uncount_records(&mut self, page: usize, queue: usize, (len, bytes): (usize, usize)) {
        self.len -= len;
        self.queues[queue].len -= len as u32;
        self.count_bytes(page, queue, -(bytes as isize));
        self.dead_bytes += bytes;
    }

    /// Whether pages could run out while the records of one are moved.
    #[inline]
    pub fn is_nearly_full(&self) -> bool {
        self.pages.len() - self.unused.0 as usize + PAGE_BYTES / MIN_PAGE_BYTES * 2 > MAX_PAGES
    }

    /// Starts a page at the back of a queue. The caller puts a record of `bytes` in it at once.
    #[inline(never)]
    pub fn add_page(&mut self, queue: usize, bytes: usize) -> Result<usize, Full> {
        if self.unused.0 == 0 && self.pages.len() == MAX_PAGES {
            return Err(Full);
        }
        let average = (self.live_bytes + bytes) / (self.len + 1);
        let roomy = (average * RECORDS_PER_PAGE).min(self.live_bytes / LARGE_PAGE_DIVISOR);
        let share = self.live_bytes / OPEN_PAGES_DIVISOR / self.open_pages();
        let wanted = share.max(roomy).clamp(MIN_PAGE_BYTES, PAGE_BYTES);
        self.reach.follow(average);
        if self.page_bytes.checked_ilog2() != Some(wanted.ilog2()) {
            self.page_bytes = 1 << wanted.ilog2();
        }
        // A long record is likely to be followed by its like, so the page is cut to fit them.
        let size = match self.page_bytes / bytes {
            fitting @ ..4 => fitting.max(1) * bytes,
            _ => self.page_bytes,
        };
        // A table at the boundary of two sizes would otherwise keep trading one for the other.
        let is_fit = |spare: &mut RawBytes| (size..=2 * size).contains(&spare.size());
        let memory = self.spare.take_if(is_fit).unwrap_or_else(|| {
            self.drop_spare();
            self.heap_bytes += block_bytes(size);
            self.is_growing = true;
            RawBytes::new(size)
        });
        let number = if self.unused.0 > 0 { self.unused.1 as usize } else { self.pages.len() };
        self.starts.set(number, &memory);
        let (previous, next) = (NO_PAGE, NO_PAGE);
        let page =
            Page { memory, begin: 0, end: 0, live_bytes: 0, position: 0, previous, next, queue: 0 };
        if let Some(unused) = self.pages.get_mut(number) {
            self.unused = (self.unused.0 - 1, std::mem::replace(unused, page).next);
        } else {
            self.pages.push_frugally(page);
            self.count_lists();
        }
        self.link(number, queue);
        Ok(number)
    }

    #[inline(never)]
    fn remove_page(&mut self, number: usize) {
        self.unlink(number);
        let page = &mut self.pages[number];
        self.dead_bytes -= page.end as usize;
        (page.begin, page.end, page.next) = (0, 0, self.unused.1);
        self.unused = (self.unused.0 + 1, number as u32);
        let memory = std::mem::replace(&mut page.memory, RawBytes::new(0));
        self.drop_spare();
        let is_usual = memory.size() <= self.page_bytes * 2 && memory.size() <= PAGE_BYTES;
        self.spare = Some(memory);
        if !is_usual || self.live_bytes < self.page_bytes {
            self.drop_spare();
        }
    }

    /// Returns whether there was one.
    pub fn drop_spare(&mut self) -> bool {
        self.spare.take().map(|spare| self.heap_bytes -= block_bytes(spare.size())).is_some()
    }

    /// Makes a page the last of a queue.
    fn link(&mut self, number: usize, queue: usize) {
        let previous = std::mem::replace(&mut self.queues[queue].last, number as u32);
        let mut position = 0;
        match self.pages.get_mut(previous as usize) {
            Some(before) => {
                before.next = number as u32;
                position = before.position.wrapping_add(before.end);
                self.overhead_bytes += before.memory.size() - before.end as usize;
            }
            None => self.queues[queue].first = number as u32,
        }
        let page = &mut self.pages[number];
        (page.previous, page.next, page.position) = (previous, NO_PAGE, position);
        page.queue = queue as u8;
        self.starts.set_recent(number, true);
        self.age_pages(queue);
    }

    /// Ends the recency of the pages that a queue's new last page leaves too far behind.
    fn age_pages(&mut self, queue: usize) {
        let window = (self.live_bytes - self.queues[0].bytes) / RECENT_DIVISOR;
        let Queue { last, first_recent, .. } = &mut self.queues[queue];
        let middle = |page: &Page| page.position.wrapping_add(page.memory.size() as u32 / 2);
        let back = middle(&self.pages[*last as usize]);
        while let Some(page) = self.pages.get(*first_recent as usize)
            && back.wrapping_sub(middle(page)) as usize > window
        {
            self.starts.set_recent(*first_recent as usize, false);
            *first_recent = page.next;
        }
        if *first_recent == NO_PAGE {
            *first_recent = *last;
        }
    }

    fn unlink(&mut self, number: usize) {
        let Page { previous, next, queue, .. } = self.pages[number];
        let queue = &mut self.queues[usize::from(queue)];
        if queue.first_recent == number as u32 {
            queue.first_recent = next;
        }
        match self.pages.get_mut(previous as usize) {
            Some(before) => before.next = next,
            None => queue.first = next,
        }
        match self.pages.get_mut(next as usize) {
            Some(after) => after.previous = previous,
            None => queue.last = previous,
        }
        // Only pages that another follows have an end that cannot be used.
        let no_longer_followed = if next == NO_PAGE { previous as usize } else { number };
        if let Some(page) = self.pages.get(no_longer_followed) {
            self.overhead_bytes -= page.memory.size() - page.end as usize;
        }
    }

    /// Moves a page that has records to the back of another queue.
    pub fn transfer(&mut self, number: usize, to: usize) {
        let from = self.queue_of(number);
        let ends = self.records(number).map(|(at, it)| at.offset() + stride(it.layout().len()));
        let ends: Vec<_> = ends.collect();
        // SAFETY: a record ends at each of these, and the holes become gaps again below.
        let take = |start| (start, unsafe { self.take_holes_from(number, start) });
        let gaps: Vec<_> = ends.into_iter().map(take).collect();
        let bytes = self.pages[number].live_bytes as usize;
        self.queues[from].len -= gaps.len() as u32;
        self.queues[from].bytes -= bytes;
        self.queues[to].len += gaps.len() as u32;
        self.queues[to].bytes += bytes;
        self.unlink(number);
        self.link(number, to);
        // SAFETY: as above.
        gaps.into_iter().for_each(|(start, end)| unsafe { self.leave_gap(number, start, end) });
    }

    /// As [`Defragment`], for one page, or with the first for the lists too.
    pub fn defragment(&mut self, number: usize) -> bool {
        let mut has_moved = self.pages[number].memory.defragment();
        if has_moved {
            let is_recent = self.is_recent(number);
            self.starts.set(number, &self.pages[number].memory);
            self.starts.set_recent(number, is_recent);
        }
        if number == 0 {
            has_moved |=
                self.starts.defragment() | self.pages.defragment() | self.spare.defragment();
            self.queues.iter_mut().for_each(|queue| has_moved |= queue.holes.defragment());
        }
        has_moved
    }

    pub fn is_last(&self, number: usize) -> bool {
        self.pages[number].next == NO_PAGE
    }

    /// The emptiest of the next few pages, unless it is far fuller than the average.
    pub fn next_to_empty(&mut self) -> Option<usize> {
        let dead_share =
            |dead: usize, live: usize| dead as u64 * 1024 / (dead + live).max(1) as u64;
        let (mut best, mut sampled) = (None, 0);
        let mut best_share = dead_share(self.dead_bytes, self.live_bytes) / 2;
        for _ in 0..self.pages.len() {
            self.hand = if self.hand + 1 < self.pages.len() as u32 { self.hand + 1 } else { 0 };
            let Page { end, live_bytes, .. } = self.pages[self.hand as usize];
            let share = dead_share((end - live_bytes) as usize, live_bytes as usize);
            if share > best_share {
                (best, best_share) = (Some(self.hand as usize), share);
            }
            sampled += usize::from(live_bytes > 0);
            if sampled >= SAMPLED_PAGES && best.is_some() {
                break;
            }
        }
        best
    }

    fn count_lists(&mut self) {
        let holes: usize = self.queues.iter().map(|queue| queue.holes.heap_bytes()).sum();
        let list_bytes = holes + self.starts.heap_bytes() + self.pages.heap_bytes();
        let added = list_bytes - std::mem::replace(&mut self.list_bytes, list_bytes);
        self.heap_bytes += added;
        self.overhead_bytes += added;
    }
}
