//! One aligned mapping of an arena, and the bitmaps at its start.
//!
//! ```text
//! | arena | a bit a page: resident | a bit a granule: the edge of a free block | blocks .. |
//! ```
//! A *granule* is the 32-byte unit of block sizes. An edge bit marks the first or last granule of a
//! free block. These bits show whether a freed block's neighbours are free, so live blocks need no
//! header. A *region* is the 2 MiB that one huge page covers.

use std::ops::Range;

use shardis_host::Process;

use super::system;

pub(super) const CHUNK_BYTES: usize = 32 << 20;
pub(super) const GRANULE: usize = 32;
pub(super) const REGION_BYTES: usize = 2 << 20;
/// The bytes that one bit of `resident` covers. The system's page size is a multiple of this.
pub(super) const PAGE_BYTES: usize = 4 << 10;
const REGION_WORDS: usize = REGION_BYTES / PAGE_BYTES / 64;

#[repr(C, align(64))]
struct Header {
    /// The owning process and arena. It never changes, so it can be read without the arena's lock.
    arena: (Process, usize),
    maps: Chunk,
}

#[repr(C)]
pub(super) struct Chunk {
    start: usize,
    /// The size of the system's pages, which is 16 or 64 KiB on some ARM machines.
    system_page: usize,
    /// A bit for each region that the kernel may give a huge page.
    huge: u32,
    /// A bit for each region that has ever been given a huge page.
    was_huge: u32,
    resident: [u64; CHUNK_BYTES / PAGE_BYTES / 64],
    edges: [u64; CHUNK_BYTES / GRANULE / 64],
}

impl Chunk {
    /// Maps a chunk, and returns the part that blocks may take.
    pub fn map(arena: usize) -> Option<Range<usize>> {
        Self::map_for_pages(arena, system::page_bytes())
    }

    fn map_for_pages(arena: usize, system_page: usize) -> Option<Range<usize>> {
        let start = system::map_aligned(CHUNK_BYTES)?;
        system::allow_huge_pages(start..start + CHUNK_BYTES, false);
        // SAFETY: all zeros is a valid `Header`, and nothing else refers to the new mapping.
        let header = unsafe { &mut *system::pointer::<Header>(start) };
        header.arena = (Process::current(), arena);
        header.maps.start = start;
        header.maps.system_page = system_page;
        // The header is left out of the arena's resident bytes, since its bitmaps take memory only
        // where they are written.
        header.maps.set_resident(start..start + size_of::<Header>());
        Some(header.maps.blocks())
    }

    /// The number of the arena that owns `address`, or `None` if the chunk was inherited through
    /// `fork`.
    ///
    /// # Safety
    /// The address is in a chunk.
    #[inline]
    pub unsafe fn arena_of(address: usize) -> Option<usize> {
        // SAFETY: the caller guarantees that the address is in a chunk. Chunks are aligned, so
        // masking gives the header.
        let (process, number) =
            unsafe { (*system::pointer::<Header>(address & !(CHUNK_BYTES - 1))).arena };
        process.is_current().then_some(number)
    }

    /// # Safety
    /// The address is in a chunk whose arena is locked, and nothing else borrows that chunk for `'a`.
    #[inline(always)]
    pub unsafe fn of<'a>(address: usize) -> &'a mut Self {
        // SAFETY: the caller guarantees that the address is in a chunk, and exclusive access to
        // that chunk.
        unsafe { &mut (*system::pointer::<Header>(address & !(CHUNK_BYTES - 1))).maps }
    }

    /// The part that blocks may take.
    #[inline]
    pub fn blocks(&self) -> Range<usize> {
        self.pages_touching(self.start..self.start + size_of::<Header>()).end
            ..self.start + CHUNK_BYTES
    }

    /// The whole system pages that `bytes` lie in.
    #[inline]
    fn pages_touching(&self, bytes: Range<usize>) -> Range<usize> {
        let within_page = self.system_page - 1;
        bytes.start & !within_page..(bytes.end + within_page) & !within_page
    }

    /// Whether the granule at `address` is the first or last of a free block.
    #[inline]
    pub fn is_edge(&self, address: usize) -> bool {
        let granule = (address - self.start) / GRANULE;
        self.edges.get(granule / 64).is_some_and(|word| word >> (granule % 64) & 1 != 0)
    }

    /// Whether a free block starts or ends in `bytes`. The answer is approximate, since the bounds
    /// are rounded down to whole words of the bitmap.
    pub fn has_edge_in(&self, bytes: Range<usize>) -> bool {
        let word =
            |address: usize| address.saturating_sub(self.start).min(CHUNK_BYTES) / GRANULE / 64;
        self.edges[word(bytes.start)..word(bytes.end)].iter().any(|&edges| edges != 0)
    }

    #[inline]
    pub fn set_edges(&mut self, block: &Range<usize>, is_free: bool) {
        for address in [block.start, block.end - GRANULE] {
            let granule = address % CHUNK_BYTES / GRANULE;
            let word = &mut self.edges[granule / 64];
            *word = *word & !(1 << (granule % 64)) | u64::from(is_free) << (granule % 64);
        }
    }

    /// The indices of the words of `resident` that cover `bytes`, each with a mask of the pages
    /// that `bytes` touches.
    #[inline]
    fn words(&self, bytes: Range<usize>) -> impl Iterator<Item = (usize, u64)> + use<> {
        let [first, last] = [bytes.start, bytes.end - 1].map(|at| (at - self.start) / PAGE_BYTES);
        (first / 64..last / 64 + 1).map(move |word| {
            let from_first = if word == first / 64 { u64::MAX << (first % 64) } else { u64::MAX };
            let to_last = if word == last / 64 { u64::MAX >> (63 - last % 64) } else { u64::MAX };
            (word, from_first & to_last)
        })
    }

    /// Notes that `bytes` are about to be written, and returns how much that makes resident.
    #[inline]
    pub fn set_resident(&mut self, bytes: Range<usize>) -> usize {
        let mut pages = 0;
        for (word, mask) in self.words(self.pages_touching(bytes)) {
            if let missing @ 1.. = mask & !self.resident[word] {
                pages += missing.count_ones() as usize;
                self.resident[word] |= mask;
                self.make_huge_if_full(word / REGION_WORDS);
            }
        }
        pages * PAGE_BYTES
    }

    /// As [`Self::set_resident`], and also prefaults the pages.
    pub fn populate(&mut self, bytes: Range<usize>) -> usize {
        system::populate(self.pages_touching(bytes.clone()));
        self.set_resident(bytes)
    }

    fn region(&self, number: usize) -> (Range<usize>, &[u64]) {
        let start = self.start + number * REGION_BYTES;
        (start..start + REGION_BYTES, &self.resident[number * REGION_WORDS..][..REGION_WORDS])
    }

    /// Allows a huge page for a region once all of it is resident. Collapsing the region into a
    /// huge page copies it, so that is requested only the first time that it fills.
    #[cold]
    fn make_huge_if_full(&mut self, number: usize) {
        let (region, words) = self.region(number);
        if self.huge & 1 << number == 0 && words.iter().all(|&word| word == u64::MAX) {
            system::allow_huge_pages(region.clone(), true);
            if self.was_huge & 1 << number == 0 {
                system::collapse_soon(region);
            }
            self.huge |= 1 << number;
            self.was_huge |= 1 << number;
        }
    }

    /// Gives the region at `start` a huge page if it has never been used, and returns how much
    /// that makes resident.
    pub fn prepare_region(&mut self, start: usize) -> usize {
        let number = (start - self.start) / REGION_BYTES;
        let (region, words) = self.region(number);
        if self.was_huge & 1 << number != 0 || words.iter().any(|&word| word != 0) {
            return 0;
        }
        system::allow_huge_pages(region.clone(), true);
        system::populate_soon(start);
        self.huge |= 1 << number;
        self.was_huge |= 1 << number;
        self.set_resident(region)
    }

    /// Gives back the whole pages within `bytes`, and returns how much of them was resident.
    ///
    /// # Safety
    /// Nothing needs those bytes.
    pub unsafe fn release(&mut self, bytes: Range<usize>) -> usize {
        let page = self.system_page;
        let whole = bytes.start.next_multiple_of(page)..bytes.end / page * page;
        if whole.is_empty() {
            return 0;
        }
        let mut pages = 0;
        for (word, mask) in self.words(whole.clone()) {
            pages += (self.resident[word] & mask).count_ones() as usize;
            self.resident[word] &= !mask;
            let number = word / REGION_WORDS;
            if self.huge & 1 << number != 0 {
                // Otherwise the kernel would make the released pages resident again, to form a huge
                // page.
                system::allow_huge_pages(self.region(number).0, false);
                self.huge &= !(1 << number);
            }
        }
        if pages > 0 {
            // SAFETY: the caller guarantees that nothing needs the contents of these pages.
            unsafe { system::release(whole) };
        }
        pages * PAGE_BYTES
    }

    /// Unmaps the chunk at `address`, and returns how many of its bytes were resident.
    ///
    /// # Safety
    /// No block in the chunk at `address` is in use or listed.
    pub unsafe fn unmap(address: usize) -> usize {
        // SAFETY: the caller guarantees that no block of the chunk is in use or listed.
        unsafe {
            let chunk = Self::of(address);
            let (start, words) = (chunk.start, chunk.words(chunk.blocks()));
            let pages: u32 = words.map(|(at, mask)| (chunk.resident[at] & mask).count_ones()).sum();
            system::unmap(start, CHUNK_BYTES);
            pages as usize * PAGE_BYTES
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_counted_in_the_systems_pages() {
        const PAGE: usize = 64 << 10;
        let start = Chunk::map_for_pages(0, PAGE).unwrap().start;
        // SAFETY: the chunk is in no arena, and has no blocks.
        unsafe {
            let chunk = Chunk::of(start);
            assert_eq!(chunk.set_resident(start + 100..start + 200), PAGE);
            assert_eq!(chunk.set_resident(start + PAGE - 1..start + PAGE + 1), PAGE);
            assert_eq!(chunk.release(start + 1..start + 2 * PAGE - 1), 0);
            assert_eq!(chunk.release(start + 1..start + 2 * PAGE), PAGE);
            assert_eq!(Chunk::unmap(start), PAGE);
        }
    }
}
