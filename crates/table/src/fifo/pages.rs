//! Queues of pages, and the room within each page.
//!
//! ```text
//!          begin                                     end
//! | gone   | record | hole | record | record | hole  | unused |
//! ```
//! Records of any size are appended to the last page of their queue. The bytes before `end` that hold
//! no record are *dead*. A page goes when its last record does.

use shardis_bytes::prefetch;
use shardis_heap::{HeapVec, RawBytes, block_bytes};

use super::holes::{Holes, size_of_hole};
use super::location::{Location, MAX_PAGES, Starts, stride};
use crate::block::PAGE_BYTES;
use crate::{Full, Record};

/// How many queues a [`FifoTable`](super::FifoTable) has.
pub const QUEUES: usize = 5;

const NO_PAGE: u32 = u32::MAX;
const MIN_PAGE_BYTES: usize = 256;
/// A page is at most this share of the records, so that partly used pages waste little.
const PAGE_DIVISOR: usize = 32;
/// But it has room for this many, so that its end wastes little, if that is within the smaller share.
const RECORDS_PER_PAGE: usize = 16;
const LARGE_PAGE_DIVISOR: usize = 12;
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
    stats: QueueStats,
    first: u32,
    last: u32,
    holes: Holes,
}

impl Default for Queue {
    fn default() -> Self {
        let (stats, holes) = (QueueStats::default(), Holes::default());
        Self { stats, first: NO_PAGE, last: NO_PAGE, holes }
    }
}

/// Invariant: records and holes cover each page from `begin`, where a record starts, to `end`.
#[derive(Default)]
#[repr(C)]
pub(super) struct Pages {
    starts: Starts,
    /// The size of an average record, as of the last page added.
    typical_bytes: usize,
    pages: HeapVec<Page>,
    len: usize,
    live_bytes: usize,
    dead_bytes: usize,
    /// All the memory held.
    heap_bytes: usize,
    /// The part of it that no record can come to use: the ends of full pages, and the lists.
    overhead_bytes: usize,
    list_bytes: usize,
    /// The size of a new page, as of the last one added.
    page_bytes: usize,
    queues: [Queue; QUEUES],
    /// The last page to empty. A full cache turns it straight into the next one to fill.
    spare: Option<RawBytes>,
    unused_numbers: HeapVec<u32>,
    /// Where the search for a page to empty goes on from.
    hand: usize,
    /// Whether a page has been added since the dead bytes were last few.
    pub is_growing: bool,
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
        let slack = self.live_bytes / 32 + (2 * self.page_bytes).min(self.live_bytes / 4);
        self.live_bytes + self.overhead_bytes + slack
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
        self.queues[queue].stats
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

    /// How many bytes have been appended to a record's queue from that record on.
    #[inline(always)]
    pub fn age(&self, at: Location) -> usize {
        let page = &self.pages[at.page()];
        let last = &self.pages[self.queues[usize::from(page.queue)].last as usize];
        let end = last.position.wrapping_add(last.end);
        end.wrapping_sub(page.position).wrapping_sub(at.offset() as u32) as usize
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
            self.prefetch_rest(start.as_ptr());
            Record::read_if_short(start, key)
        }
    }

    /// Where a record ends is known only from its header, which would make the later misses wait.
    #[inline(always)]
    fn prefetch_rest(&self, start: *const u8) {
        prefetch(start.wrapping_add(self.typical_bytes.min(64)));
        prefetch(start.wrapping_add(self.typical_bytes.min(128)));
    }

    #[inline(always)]
    pub fn prefetch(&self, at: Location) {
        if let Some(page) = self.starts.0.get(at.page()) {
            let start = page.as_ptr().wrapping_add(at.offset());
            prefetch(start);
            self.prefetch_rest(start);
        }
    }

    /// The records of a page, oldest first. A number that no page has gives none.
    #[inline(always)]
    pub fn records(&self, number: usize) -> impl Iterator<Item = (Location, Record<'_, true>)> {
        let (mut offset, end) =
            self.pages.get(number).map_or((0, 0), |page| (page.begin as usize, page.end as usize));
        std::iter::from_fn(
            #[inline(always)]
            move || {
                while offset < end {
                    let at = Location::new(number, offset);
                    // SAFETY: the invariant, and as in `record`.
                    unsafe {
                        // Each step needs the header before it, so the walk would wait at every record.
                        prefetch(self.starts.address(at).as_ptr().wrapping_add(512));
                        if let Some(record) = Record::read(self.starts.address(at)) {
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
    pub unsafe fn address(&self, at: Location) -> std::ptr::NonNull<u8> {
        // SAFETY: the caller's promise.
        unsafe { self.starts.address(at) }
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
        self.queues[queue].stats.len += 1;
        self.count_bytes(page, queue, bytes as isize);
    }

    #[inline(always)]
    fn count_bytes(&mut self, page: usize, queue: usize, change: isize) {
        let (page, stats) = (&mut self.pages[page], &mut self.queues[queue].stats);
        page.live_bytes = page.live_bytes.wrapping_add(change as u32);
        stats.bytes = stats.bytes.wrapping_add_signed(change);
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
        self.len -= 1;
        self.queues[queue].stats.len -= 1;
        self.count_bytes(number, queue, -(bytes as isize));
        self.dead_bytes += bytes;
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

    /// Whether pages could run out while the records of one are moved.
    pub fn is_nearly_full(&self) -> bool {
        self.pages.len() - self.unused_numbers.len() + PAGE_BYTES / MIN_PAGE_BYTES * 2 > MAX_PAGES
    }

    /// Starts a page at the back of a queue. The caller puts a record of `bytes` in it at once.
    #[inline(never)]
    pub fn add_page(&mut self, queue: usize, bytes: usize) -> Result<usize, Full> {
        if self.unused_numbers.is_empty() && self.pages.len() == MAX_PAGES {
            return Err(Full);
        }
        self.typical_bytes = (self.live_bytes + bytes) / (self.len + 1) - 1;
        let roomy =
            (self.typical_bytes * RECORDS_PER_PAGE).min(self.live_bytes / LARGE_PAGE_DIVISOR);
        let wanted = (self.live_bytes / PAGE_DIVISOR).max(roomy).clamp(MIN_PAGE_BYTES, PAGE_BYTES);
        self.page_bytes = 1 << wanted.ilog2();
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
        let start = memory.start();
        let (previous, next) = (NO_PAGE, NO_PAGE);
        let page =
            Page { memory, begin: 0, end: 0, live_bytes: 0, position: 0, previous, next, queue: 0 };
        let number = self.unused_numbers.pop().map_or(self.pages.len(), |number| number as usize);
        if number < self.pages.len() {
            (self.pages[number], self.starts.0[number]) = (page, start);
        } else {
            self.pages.push_frugally(page);
            self.starts.0.push_frugally(start);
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
        (page.begin, page.end) = (0, 0);
        let memory = std::mem::replace(&mut page.memory, RawBytes::new(0));
        self.drop_spare();
        let is_usual = memory.size() <= self.page_bytes * 2 && memory.size() <= PAGE_BYTES;
        self.spare = Some(memory);
        if !is_usual || self.live_bytes < self.page_bytes {
            self.drop_spare();
        }
        self.unused_numbers.push_frugally(number as u32);
        self.count_lists();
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
    }

    fn unlink(&mut self, number: usize) {
        let Page { previous, next, queue, .. } = self.pages[number];
        let queue = &mut self.queues[usize::from(queue)];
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
        self.queues[from].stats.len -= gaps.len();
        self.queues[from].stats.bytes -= bytes;
        self.queues[to].stats.len += gaps.len();
        self.queues[to].stats.bytes += bytes;
        self.unlink(number);
        self.link(number, to);
        // SAFETY: as above.
        gaps.into_iter().for_each(|(start, end)| unsafe { self.leave_gap(number, start, end) });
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
            self.hand = if self.hand + 1 < self.pages.len() { self.hand + 1 } else { 0 };
            let Page { end, live_bytes, .. } = self.pages[self.hand];
            let share = dead_share((end - live_bytes) as usize, live_bytes as usize);
            if share > best_share {
                (best, best_share) = (Some(self.hand), share);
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
        let lists = self.starts.0.heap_bytes() + self.pages.heap_bytes();
        let list_bytes = holes + lists + self.unused_numbers.heap_bytes();
        let added = list_bytes - std::mem::replace(&mut self.list_bytes, list_bytes);
        self.heap_bytes += added;
        self.overhead_bytes += added;
    }
}
