//! Remembers which pages hold something that expires, and when.
//!
//! Each page has a time no later than its earliest deadline. That costs 8 bytes a page rather than
//! a timer for each key, and a sweep reads only the pages that are due.

use shardis_heap::{Defragment, HeapVec};

pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct PageDeadlines {
    pages: HeapVec<u64>,
    /// No later than any page's time.
    earliest: u64,
    /// The cursor of the sweep in progress.
    next_page: usize,
}

impl Default for PageDeadlines {
    fn default() -> Self {
        Self { pages: HeapVec::new(), earliest: NEVER, next_page: 0 }
    }
}

impl PageDeadlines {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.pages.heap_bytes()
    }

    #[inline]
    pub fn earliest(&self) -> u64 {
        self.earliest
    }

    #[inline]
    pub fn note(&mut self, page: usize, deadline: u64) {
        while self.pages.len() <= page {
            self.pages.push_frugally(NEVER);
        }
        let page = &mut self.pages[page];
        if deadline < *page {
            *page = deadline;
            self.earliest = self.earliest.min(deadline);
        }
    }

    /// Whether any page has ever had a time.
    #[inline(always)]
    pub fn is_in_use(&self) -> bool {
        !self.pages.is_empty()
    }

    /// Forgets the time of a page whose number is being used again.
    #[inline]
    pub fn forget(&mut self, page: usize) {
        if let Some(time) = self.pages.get_mut(page) {
            *time = NEVER;
        }
    }

    /// The next page that is due, or `None` at the end of a sweep. The page's time is cleared, so
    /// the caller must [note](Self::note) again the deadlines that remain in it.
    pub fn take_next(&mut self, now: u64) -> Option<usize> {
        let found = (self.next_page..self.pages.len()).find(|&page| self.pages[page] <= now);
        self.next_page = found.map_or(0, |page| page + 1);
        match found {
            Some(page) => self.pages[page] = NEVER,
            None => self.earliest = self.pages.iter().copied().min().unwrap_or(NEVER),
        }
        found
    }
}

impl Defragment for PageDeadlines {
    fn defragment(&mut self) -> bool {
        self.pages.defragment()
    }
}
