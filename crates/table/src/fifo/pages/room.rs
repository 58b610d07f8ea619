//! Allocating, resizing and freeing the space of records within pages.

use super::{NO_PAGE, Pages};
use crate::block::PAGE_BYTES;
use crate::fifo::location::{Location, stride};
use crate::{Full, Record};

impl Pages {
    /// Allocates space for a record of `bytes` at the back of a queue.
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
        // SAFETY: the caller guarantees to write the record at once. The hole is this queue's, and
        // the record takes only its front, so the rest can become a hole again.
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

    /// Unlists the consecutive holes that start at `offset`, and returns where they end.
    ///
    /// # Safety
    /// A record ends at `offset`. The caller uses the unlisted bytes, or passes them to
    /// [`Self::leave_gap`].
    #[inline(always)]
    pub(super) unsafe fn take_holes_from(&mut self, number: usize, mut offset: usize) -> usize {
        let page = &self.pages[number];
        while offset < page.end as usize {
            let at = Location::new(number, offset);
            // SAFETY: the caller guarantees that a record ends at the first `offset`. Records and
            // holes cover the page, so one of them starts at `at`.
            unsafe {
                if Record::<true>::read(self.starts.address(at)).is_some() {
                    break;
                }
                offset += self.queues[usize::from(page.queue)].holes.remove(&self.starts, at);
            }
        }
        offset
    }

    /// Turns the dead bytes `start..end` into a hole. If they are at the very back of the queue, it
    /// moves the page's `end` back instead.
    ///
    /// # Safety
    /// The bytes are after the page's first record, and are neither in a record nor in a hole.
    #[inline(always)]
    pub(super) unsafe fn leave_gap(&mut self, number: usize, start: usize, end: usize) {
        let page = &mut self.pages[number];
        if start == end {
        } else if end == page.end as usize && page.next == NO_PAGE {
            page.end = start as u32;
            self.dead_bytes -= end - start;
        } else {
            let (holes, at) =
                (&mut self.queues[usize::from(page.queue)].holes, Location::new(number, start));
            // SAFETY: the caller guarantees that these bytes are in neither a record nor a hole.
            if unsafe { holes.add(&self.starts, at, end - start) } {
                self.count_lists();
            }
        }
    }

    /// Resizes a record's space in place, if the bytes after it allow that. Returns whether it did.
    ///
    /// # Safety
    /// A record of stride `old` is at `at`. On success, the caller gives it the new stride at once.
    #[inline(always)]
    pub unsafe fn resize(&mut self, at: Location, old: usize, new: usize) -> bool {
        let (number, old_end, new_end) = (at.page(), at.offset() + old, at.offset() + new);
        // Shrinking large spaces in place would leave none for large records.
        if new * 2 < old || old > PAGE_BYTES {
            return false;
        }
        // SAFETY: the caller guarantees a record of stride `old` at `at`. Unlisted bytes that the
        // record does not take go to `leave_gap`.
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

    /// Frees a record's space.
    ///
    /// # Safety
    /// A record of stride `bytes` is at `at`, and is not used again.
    #[inline(always)]
    pub unsafe fn free(&mut self, at: Location, bytes: usize) {
        let (number, queue) = (at.page(), self.queue_of(at.page()));
        self.uncount_records(number, queue, (1, bytes));
        // SAFETY: the caller guarantees a record of stride `bytes` at `at`, so a record ends at
        // this offset.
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

    /// Frees a page's records from its front up to offset `end`.
    ///
    /// # Safety
    /// There are `len` such records, and they take `bytes` in all. A record ends at `end`, and none
    /// of them is used again.
    #[inline(always)]
    pub unsafe fn free_front(&mut self, number: usize, end: usize, (len, bytes): (usize, usize)) {
        let (queue, mut offset) = (self.queue_of(number), self.pages[number].begin as usize);
        // SAFETY: the caller guarantees that a record ends at `end`. A record starts at `begin`,
        // and after each run of holes before `end`.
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
}
