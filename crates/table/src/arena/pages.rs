//! Adding pages, choosing which to fill, and giving them up.

use shardis_heap::Defragment;

use super::{Arena, Class, NO_PAGE, NO_SLOT, Page};
use crate::Full;
use crate::block::{Block, PAGE_BYTES};
use crate::record::MARK_BYTES;
use crate::size_class::{self, NO_CLASS, SLOT_BITS};

/// One less than the bits allow, so that callers can keep `u32::MAX` for "none".
const MAX_PAGES: usize = (1 << (32 - SLOT_BITS)) - 1;

impl Arena {
    /// The slot count and byte size of the next page, for a class that has `live` records.
    fn next_page(&self, slot_bytes: usize, live: u32) -> (usize, usize) {
        size_class::next_page(
            slot_bytes,
            live as usize,
            self.live_bytes(),
            self.counts.classes_in_use,
        )
    }

    #[inline(never)]
    pub(super) fn add_page(&mut self, class: u8, len: usize) -> Result<usize, Full> {
        if self.unused_pages.is_empty() && self.pages.len() == MAX_PAGES {
            return Err(Full);
        }
        let slot_bytes = size_class::slot_bytes(class, len);
        let (mut slots, mut bytes) = (1, slot_bytes + MARK_BYTES);
        if class != NO_CLASS {
            let number = usize::from(class);
            if let Some(missing @ 1..) = (number + 1).checked_sub(self.classes.len()) {
                self.classes.reserve_exact(missing);
                self.classes.resize(number + 1, Class { open: NO_PAGE, live: 0, free: 0 });
            }
            (slots, bytes) = self.next_page(slot_bytes, self.classes[number].live);
            self.classes[number].free += slots as u32;
        }
        let block = Block::new(bytes);
        let page = Page {
            start: block.start(),
            slot_bytes: slot_bytes as u32,
            formatted: 0,
            slots: slots as u16,
            live: 0,
            first_free: NO_SLOT,
            class,
            previous: NO_PAGE,
            next: NO_PAGE,
        };
        self.counts.block_bytes += block.bytes();
        self.counts.free_bytes += slots * slot_bytes;
        let number = self.unused_pages.pop().map_or(self.pages.len(), |number| number as usize);
        if number < self.pages.len() {
            (self.pages[number], self.blocks[number]) = (page, block);
        } else {
            self.pages.push_frugally(page);
            self.blocks.push_frugally(block);
        }
        if class != NO_CLASS {
            self.open(number);
        }
        self.count_lists();
        Ok(number)
    }

    /// Makes a page the first of its class to be filled.
    #[inline(always)]
    pub(super) fn open(&mut self, number: usize) {
        let this = number as u32;
        let class = &mut self.classes[usize::from(self.pages[number].class)];
        let (previous, next) = match std::mem::replace(&mut class.open, this) {
            NO_PAGE => (this, this),
            first => {
                let last = std::mem::replace(&mut self.pages[first as usize].previous, this);
                self.pages[last as usize].next = this;
                (last, first)
            }
        };
        (self.pages[number].previous, self.pages[number].next) = (previous, next);
    }

    /// Stops new records from going to a page.
    #[inline(always)]
    pub(super) fn close(&mut self, number: usize) {
        let Page { previous, next, class, .. } = self.pages[number];
        if next == NO_PAGE {
            return;
        }
        self.pages[previous as usize].next = next;
        self.pages[next as usize].previous = previous;
        self.pages[number].next = NO_PAGE;
        let class = &mut self.classes[usize::from(class)];
        if class.open as usize == number {
            class.open = if next as usize == number { NO_PAGE } else { next };
        }
    }

    /// Gives up a page that holds no record.
    #[inline(never)]
    pub(super) fn release(&mut self, number: usize) {
        self.close(number);
        let page = &mut self.pages[number];
        if let Some(class) = self.classes.get_mut(usize::from(page.class)) {
            class.free -= u32::from(page.slots);
        }
        self.counts.free_bytes -= usize::from(page.slots) * page.slot_bytes as usize;
        (page.formatted, page.slots) = (0, 0);
        self.counts.block_bytes -= self.blocks[number].bytes();
        self.blocks[number] = Block::new(0);
        self.unused_pages.push_frugally(number as u32);
        // Trim the list of classes. Otherwise one record that grew through many sizes would leave a
        // tiny table with a long list for ever, even after its removal.
        if self.live_bytes() < PAGE_BYTES / 8 {
            let kept = self
                .classes
                .iter()
                .rposition(|it| it.live + it.free > 0)
                .map_or(0, |last| last + 1);
            if kept * 2 < self.classes.len() {
                self.counts.loose_classes &= (1 << kept) - 1;
                self.classes = self.classes[..kept].into();
            }
        }
        self.count_lists();
    }

    fn count_lists(&mut self) {
        self.counts.list_bytes = self.pages.heap_bytes()
            + self.blocks.heap_bytes()
            + self.classes.heap_bytes()
            + self.unused_pages.heap_bytes();
    }

    /// Picks a page that is worth emptying and closes it. Follow with [`Self::finish_evacuation`].
    pub fn start_evacuation(&mut self) -> Option<usize> {
        const SAMPLES: usize = 8;
        // Keep some page numbers in reserve: an evacuation may add a few small pages before it
        // frees one.
        while self.may_be_loose() && self.pages.len() - self.unused_pages.len() + 64 < MAX_PAGES {
            let class_number = self.counts.loose_classes.trailing_zeros() as usize;
            let class = self.classes[class_number];
            let is_spare = |&number: &usize| {
                let Page { slots, slot_bytes, .. } = self.pages[number];
                let (slots, live) = (usize::from(slots), class.live as usize);
                let (fitting_slots, _) = self.next_page(slot_bytes as usize, class.live);
                slots <= class.free as usize || slots >= 4 * live.max(fitting_slots)
            };
            // The pages that were opened longest ago have had the most time to empty.
            let older = |&number: &usize| self.pages.get(number).map(|it| it.previous as usize);
            let sample = std::iter::successors(older(&(class.open as usize)), older).take(SAMPLES);
            let fill = |&number: &usize| {
                u32::from(self.pages[number].live) * 1024 / u32::from(self.pages[number].slots)
            };
            if let Some(number) = sample.filter(is_spare).min_by_key(fill) {
                self.close(number);
                return Some(number);
            }
            self.counts.loose_classes &= !(1 << class_number);
        }
        None
    }

    /// Frees a page whose records have all been copied to other pages.
    pub fn finish_evacuation(&mut self, number: usize) {
        let Page { slot_bytes, live, class, .. } = self.pages[number];
        let class = &mut self.classes[usize::from(class)];
        class.live -= u32::from(live);
        class.free += u32::from(live);
        self.counts.classes_in_use -= usize::from(class.live == 0 && live > 0);
        self.counts.live_bytes -= usize::from(live) * slot_bytes as usize;
        self.counts.free_bytes += usize::from(live) * slot_bytes as usize;
        self.release(number);
    }
}

impl Defragment for Arena {
    fn defragment(&mut self) -> bool {
        let has_moved = self.blocks[..].defragment();
        for (page, block) in self.pages.iter_mut().zip(self.blocks.iter()) {
            page.start = block.start();
        }
        has_moved
            | self.pages.defragment()
            | self.blocks.defragment()
            | self.classes.defragment()
            | self.unused_pages.defragment()
    }
}
