//! Remembers which arena pages hold something that expires, and when.
//!
//! Each page has a time no later than its earliest deadline. That costs 8 bytes a page rather than
//! a timer for each key, and a sweep reads only the pages that are due.

use shardis_table::Handle;

pub(crate) const NEVER: u64 = u64::MAX;

pub(crate) struct Due {
    pages: Vec<u64>,
    /// No later than any page's time.
    earliest: u64,
    /// Where the sweep under way has got to.
    next_page: usize,
}

impl Default for Due {
    fn default() -> Self {
        Self { pages: Vec::new(), earliest: NEVER, next_page: 0 }
    }
}

impl Due {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.pages.capacity() * size_of::<u64>()
    }

    #[inline]
    pub fn earliest(&self) -> u64 {
        self.earliest
    }

    #[inline]
    pub fn note(&mut self, handle: Handle, deadline: u64) {
        if self.pages.len() <= handle.page() {
            self.pages.resize(handle.page() + 1, NEVER);
        }
        let page = &mut self.pages[handle.page()];
        if deadline < *page {
            *page = deadline;
            self.earliest = self.earliest.min(deadline);
        }
    }

    #[inline]
    pub fn moved(&mut self, from: Handle, to: Handle) {
        if let Some(&deadline) = self.pages.get(from.page()).filter(|&&at| at != NEVER) {
            self.note(to, deadline);
        }
    }

    /// The next page that is due, or none at the end of a sweep. The page's time is forgotten, so
    /// the caller notes again whatever it leaves there.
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
