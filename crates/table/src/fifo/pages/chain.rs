//! Adding pages to queues, removing them, and choosing one to empty.

use shardis_heap::{Defragment, RawBytes, block_bytes};

use super::{NO_PAGE, Page, Pages, Queue};
use crate::Full;
use crate::block::PAGE_BYTES;
use crate::fifo::location::{MAX_PAGES, stride};

const MIN_PAGE_BYTES: usize = 256;
const MAX_GROWING_BYTES: usize = 640;
/// A page's size is normally at most the live bytes divided by this, so that partly used pages
/// waste little.
const PAGE_DIVISOR: usize = 32;
/// A page may be larger in order to fit this many average records, so that little is wasted at its
/// end. It is then at most the live bytes divided by `LARGE_PAGE_DIVISOR`.
const RECORDS_PER_PAGE: usize = 16;
const LARGE_PAGE_DIVISOR: usize = 12;
/// A queue's recent pages span the bytes in all queues except queue 0, divided by this.
const RECENT_DIVISOR: usize = 16;
/// How many pages are compared to choose one to empty.
const SAMPLED_PAGES: usize = 16;

impl Pages {
    /// Whether page numbers could run out while the records of one page are moved.
    #[inline]
    pub fn is_nearly_full(&self) -> bool {
        self.pages.len() - self.unused_count as usize + PAGE_BYTES / MIN_PAGE_BYTES * 2 > MAX_PAGES
    }

    /// Notes that a record is moving because it has grown to `bytes`, so that the next page leaves
    /// it room to grow. In a small table it would otherwise need a new page each time it grew.
    #[inline(always)]
    pub fn expect_growth(&mut self, bytes: usize) {
        self.headroom = if bytes <= MAX_GROWING_BYTES { bytes as u32 * 2 } else { 0 };
    }

    /// How many bytes to trim from a new page because records of the average size would leave them
    /// unused, or 0 if trimming is not worthwhile. A table that evicts trims nothing, so that its
    /// pages have one size and each can be reused for another.
    fn unused_end(&self, average_bytes: usize) -> usize {
        let rest = self.page_bytes() % stride(average_bytes);
        if self.open_pages() == 1 && rest * 4 < self.page_bytes() && rest * 512 > self.page_bytes()
        {
            rest
        } else {
            0
        }
    }

    /// Starts a page at the back of a queue. The caller puts a record of `bytes` in it at once.
    #[inline(never)]
    pub fn add_page(&mut self, queue: usize, bytes: usize) -> Result<usize, Full> {
        if self.unused_count == 0 && self.pages.len() == MAX_PAGES {
            return Err(Full);
        }
        let average = (self.live_bytes + bytes) / (self.len + 1);
        let roomy = (average * RECORDS_PER_PAGE).min(self.live_bytes / LARGE_PAGE_DIVISOR);
        let share = self.live_bytes / PAGE_DIVISOR;
        let wanted = share.max(roomy).clamp(MIN_PAGE_BYTES, PAGE_BYTES);
        self.reach.follow(average);
        if self.page_bytes.checked_ilog2() != Some(wanted.ilog2()) {
            self.page_bytes = 1 << wanted.ilog2();
        }
        // A long record is likely to be followed by more of the same size, so the page is sized to
        // a whole number of them.
        let size = match self.page_bytes() / bytes {
            fitting @ ..4 => fitting.max(1) * bytes,
            _ => self.page_bytes() - self.unused_end(average),
        };
        let size = size.max(std::mem::take(&mut self.headroom) as usize);
        // The spare may be up to twice the size wanted. Otherwise a table on the boundary between
        // two page sizes would keep freeing one size to allocate the other.
        let is_fit = |spare: &mut RawBytes| (size..=2 * size).contains(&spare.size());
        let memory = self.spare.take_if(is_fit).unwrap_or_else(|| {
            self.drop_spare();
            self.heap_bytes += block_bytes(size);
            RawBytes::new(size)
        });
        let number =
            if self.unused_count > 0 { self.first_unused as usize } else { self.pages.len() };
        self.starts.set(number, &memory);
        let (previous, next) = (NO_PAGE, NO_PAGE);
        let page =
            Page { memory, begin: 0, end: 0, live_bytes: 0, position: 0, previous, next, queue: 0 };
        if let Some(unused) = self.pages.get_mut(number) {
            self.unused_count -= 1;
            self.first_unused = std::mem::replace(unused, page).next;
        } else {
            self.pages.push_frugally(page);
            self.count_lists();
        }
        self.link(number, queue);
        Ok(number)
    }

    #[inline(never)]
    pub(super) fn remove_page(&mut self, number: usize) {
        self.unlink(number);
        let page = &mut self.pages[number];
        self.dead_bytes -= page.end as usize;
        (page.begin, page.end) = (0, 0);
        page.next = self.first_unused;
        self.first_unused = number as u32;
        self.unused_count += 1;
        let memory = std::mem::replace(&mut page.memory, RawBytes::new(0));
        self.drop_spare();
        let is_usual = memory.size() <= self.page_bytes() * 2 && memory.size() <= PAGE_BYTES;
        self.spare = Some(memory);
        if !is_usual || self.live_bytes < self.page_bytes() {
            self.drop_spare();
        }
    }

    /// Frees the spare page, and returns whether there was one.
    pub fn drop_spare(&mut self) -> bool {
        let Some(spare) = self.spare.take() else { return false };
        self.heap_bytes -= block_bytes(spare.size());
        true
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
        page.previous = previous;
        page.next = NO_PAGE;
        page.position = position;
        page.queue = queue as u8;
        self.starts.set_recent(number, true);
        self.age_pages(queue);
    }

    /// Clears the recent flag of the pages that are now too far from the back of the queue.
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
        // A page's unused end counts as overhead only while another page follows it.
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
        // SAFETY: a record ends at each offset in `ends`, and `leave_gap` below turns the unlisted
        // bytes back into holes.
        let take = |start| (start, unsafe { self.take_holes_from(number, start) });
        let gaps: Vec<_> = ends.into_iter().map(take).collect();
        let bytes = self.pages[number].live_bytes as usize;
        self.queues[from].len -= gaps.len() as u32;
        self.queues[from].bytes -= bytes;
        self.queues[to].len += gaps.len() as u32;
        self.queues[to].bytes += bytes;
        self.unlink(number);
        self.link(number, to);
        // SAFETY: each gap follows a record, and its holes were unlisted above.
        gaps.into_iter().for_each(|(start, end)| unsafe { self.leave_gap(number, start, end) });
    }

    /// As [`Defragment`], for one page. Page 0 also defragments the bookkeeping lists and the
    /// spare.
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
            for queue in &mut self.queues {
                has_moved |= queue.holes.defragment();
            }
        }
        has_moved
    }

    pub fn is_last(&self, number: usize) -> bool {
        self.pages[number].next == NO_PAGE
    }

    /// Picks a page to compact: the one with the largest share of dead bytes among the next few. A
    /// page with no more than half the table's share of dead bytes is never picked.
    pub fn next_to_empty(&mut self) -> Option<usize> {
        let dead_share =
            |dead: usize, live: usize| dead as u64 * 1024 / (dead + live).max(1) as u64;
        let mut best = None;
        let mut sampled = 0;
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

    pub(super) fn count_lists(&mut self) {
        let holes: usize = self.queues.iter().map(|queue| queue.holes.heap_bytes()).sum();
        let list_bytes = holes + self.starts.heap_bytes() + self.pages.heap_bytes();
        let added = list_bytes - std::mem::replace(&mut self.list_bytes, list_bytes);
        self.heap_bytes += added;
        self.overhead_bytes += added;
    }
}
