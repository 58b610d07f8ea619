//! Stores records in pages of equal slots, and names each by a four-byte handle.
//!
//! A freed slot joins its page's free list and serves the next record of that size. When record
//! sizes change and free slots go unused, the table *evacuates* a page: it moves the page's records
//! into free slots of other pages, and frees the page.

mod pages;

use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use shardis_bytes::{copy_bytes, prefetch};
use shardis_heap::HeapVec;

use crate::block::{Block, PAGE_BYTES};
use crate::record::{self, Header, Layout, MARK_BYTES, Record};
use crate::size_class::{self, NO_CLASS, SLOT_BITS};
use crate::{Full, Handle};

/// The smallest slot that can hold the header of a free slot.
const MIN_SLOT_BYTES: usize = 3;
const NO_SLOT: u16 = u16::MAX;
const NO_PAGE: u32 = u32::MAX;

/// ```text
/// | page: 22 bits | slot: 10 bits |
/// ```
impl Handle {
    #[inline(always)]
    fn new(page: usize, slot: usize) -> Self {
        Self::from_bits((page << SLOT_BITS | slot) as u32)
    }

    #[inline(always)]
    fn page(self) -> usize {
        (self.to_bits() >> SLOT_BITS) as usize
    }

    #[inline(always)]
    fn slot(self) -> usize {
        self.to_bits() as usize & ((1 << SLOT_BITS) - 1)
    }
}

/// All that reading, allocating and freeing need to know of a page, in half a cache line.
///
/// Invariant: `start` points at the page's block, which has `slots` slots. The first `formatted`
/// slots each have a header. Records here have no mark, so each slot's mark byte overlaps the last
/// byte of the previous slot, and the block is one byte longer than its slots.
#[derive(Clone, Copy)]
#[repr(C)]
struct Page {
    start: NonNull<u8>,
    slot_bytes: u32,
    formatted: u16,
    slots: u16,
    live: u16,
    first_free: u16,
    class: u8,
    /// Links in the ring of this class's *open* pages, which are those with a free slot. A page
    /// outside the ring has `NO_PAGE` in `next`.
    previous: u32,
    next: u32,
}

const _: () = assert!(size_of::<Page>() <= 32);

// SAFETY: `start` only points into a `Block` that the same arena owns.
unsafe impl Send for Page {}
// SAFETY: as above.
unsafe impl Sync for Page {}

impl Page {
    /// The last byte of a slot.
    #[inline(always)]
    fn slot_end(&self, slot: *mut u8) -> *mut u8 {
        slot.wrapping_add(self.slot_bytes as usize)
    }

    #[inline(always)]
    fn slot(&self, slot: usize) -> *mut u8 {
        self.start.as_ptr().wrapping_add(slot * self.slot_bytes as usize)
    }
}

#[derive(Clone, Copy)]
struct Class {
    /// The page to fill first: the one most recently added, or most recently given a free slot
    /// after being full.
    open: u32,
    live: u32,
    free: u32,
}

#[derive(Clone, Copy, Default)]
struct Counts {
    /// A bit for each class that may be able to give up a page.
    loose_classes: u128,
    classes_in_use: usize,
    block_bytes: usize,
    /// The memory of the lists of pages and classes.
    list_bytes: usize,
    live_bytes: usize,
    free_bytes: usize,
}

#[derive(Default)]
#[repr(C)]
pub(crate) struct Arena {
    pages: HeapVec<Page>,
    header: Header,
    /// Whether this arena has been cloned or is a clone. While it is false no block is shared, so a
    /// write can skip checking its block.
    was_cloned: AtomicBool,
    classes: HeapVec<Class>,
    counts: Counts,
    blocks: HeapVec<Block<u8>>,
    unused_pages: HeapVec<u32>,
}

impl Clone for Arena {
    fn clone(&self) -> Self {
        self.was_cloned.store(true, Ordering::Relaxed);
        Self {
            pages: self.pages.clone(),
            header: self.header,
            was_cloned: true.into(),
            classes: self.classes.clone(),
            counts: self.counts,
            blocks: self.blocks.clone(),
            unused_pages: self.unused_pages.clone(),
        }
    }
}

impl Arena {
    pub fn new(header: Header) -> Self {
        Self { header, ..Self::default() }
    }

    pub fn header(&self) -> Header {
        self.header
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.counts.block_bytes + self.counts.list_bytes
    }

    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.counts.live_bytes
    }

    #[inline]
    pub fn free_bytes(&self) -> usize {
        self.counts.free_bytes
    }

    #[inline]
    pub fn may_be_loose(&self) -> bool {
        self.counts.loose_classes != 0
    }

    #[inline]
    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    #[inline(always)]
    pub fn get(&self, handle: Handle) -> Option<Record<'_>> {
        let page =
            self.pages.get(handle.page()).filter(|it| handle.slot() < it.formatted.into())?;
        // SAFETY: a formatted slot has a header, and `&self` keeps the page alive and unchanged.
        unsafe { Record::read_under(self.header, NonNull::new_unchecked(page.slot(handle.slot()))) }
    }

    #[inline(always)]
    pub fn record(&self, handle: Handle) -> Record<'_> {
        self.get(handle).expect("the handle names no record")
    }

    /// As [`Record::read_if_short`].
    ///
    /// # Safety
    /// The handle names a record.
    #[inline(always)]
    pub unsafe fn get_if_short(&self, handle: Handle, key: &[u8]) -> Option<Record<'_>> {
        debug_assert!(self.get(handle).is_some());
        // SAFETY: the caller guarantees that the handle names a record, so its page exists and its
        // slot is formatted. `&self` keeps the page alive and unchanged.
        unsafe {
            let page = self.pages.get_unchecked(handle.page());
            let slot = page.slot(handle.slot());
            // Prefetch the end of the slot. The value's exact end is known only from the header,
            // and waiting for that would make the two cache misses sequential.
            prefetch(page.slot_end(slot));
            Record::read_if_short(self.header, NonNull::new_unchecked(slot), key)
        }
    }

    #[inline(always)]
    pub fn prefetch(&self, handle: Handle) {
        if let Some(page) = self.pages.get(handle.page()) {
            let slot = page.slot(handle.slot());
            prefetch(slot);
            prefetch(page.slot_end(slot).min(slot.wrapping_add(48)));
            prefetch(page.slot_end(slot));
        }
    }

    /// The records of one page.
    #[inline]
    pub fn page_records(
        &self,
        number: usize,
    ) -> impl Iterator<Item = (Handle, Record<'_>)> + Clone {
        let empty = (NonNull::dangling(), 0, 0);
        let (start, slot_bytes, formatted) =
            self.pages.get(number).map_or(empty, |it| (it.start, it.slot_bytes, it.formatted));
        (0..formatted.into()).filter_map(move |slot| {
            // SAFETY: as in `get`.
            let record =
                unsafe { Record::read_under(self.header, start.add(slot * slot_bytes as usize)) };
            Some((Handle::new(number, slot), record?))
        })
    }

    #[inline(always)]
    fn class_of(&self, len: usize) -> u8 {
        size_class::class_of(len, self.live_bytes(), self.counts.classes_in_use)
    }

    /// Returns a page for writing, after copying it if a clone shares it.
    #[inline(always)]
    fn own_page(&mut self, number: usize) -> &mut Page {
        if *self.was_cloned.get_mut() {
            self.unshare(number);
        }
        &mut self.pages[number]
    }

    #[inline(never)]
    fn unshare(&mut self, number: usize) {
        self.blocks[number].unshare();
        self.pages[number].start = self.blocks[number].start();
    }

    /// Returns a record for writing, after copying its page if a clone shares it.
    ///
    /// # Safety
    /// The record is used only until the arena next changes.
    #[inline(always)]
    pub unsafe fn own_record<'a>(&mut self, handle: Handle) -> Record<'a> {
        self.own_page(handle.page());
        // SAFETY: the caller guarantees not to use the record after the arena changes.
        unsafe { self.record(handle).detach() }
    }

    #[inline(always)]
    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        // SAFETY: `own_record` unshares the page, and the result borrows `self` mutably.
        unsafe { self.own_record(handle).value_unchecked_mut() }
    }

    /// Adds a record.
    ///
    /// # Safety
    /// As for [`Self::own_record`].
    #[inline(always)]
    pub unsafe fn insert<'a>(
        &mut self,
        key: &[u8],
        flags: u8,
        value_len: usize,
    ) -> Result<(Handle, Record<'a>), Full> {
        let layout = Layout::checked(key.len(), value_len)?.under(self.header, flags);
        let len = (layout.len() - MARK_BYTES).max(MIN_SLOT_BYTES);
        let class = self.class_of(len);
        let open = self.classes.get(usize::from(class)).map_or(NO_PAGE, |class| class.open);
        let number = if open == NO_PAGE { self.add_page(class, len)? } else { open as usize };
        let page = self.own_page(number);
        // The page has room, so if its free list is empty it has an unformatted slot.
        let is_fresh = page.first_free == NO_SLOT;
        let index = usize::from(if is_fresh { page.formatted } else { page.first_free });
        let slot = page.slot(index);
        if is_fresh {
            page.formatted += 1;
        } else {
            // SAFETY: a slot in the free list has a free slot's header.
            page.first_free = record::free_number(unsafe { slot.cast::<[u8; 4]>().read() });
        }
        page.live += 1;
        let slot_bytes = page.slot_bytes as usize;
        let is_full = page.live == page.slots;
        self.counts.live_bytes += slot_bytes;
        self.counts.free_bytes -= slot_bytes;
        if let Some(class) = self.classes.get_mut(usize::from(class)) {
            self.counts.classes_in_use += usize::from(class.live == 0);
            class.live += 1;
            class.free -= 1;
            if is_full {
                self.close(number);
            }
        }
        debug_assert!(len <= slot_bytes);
        // SAFETY: the slot was unused, and its class has room for the layout.
        unsafe {
            copy_bytes(
                std::slice::from_raw_parts_mut(slot.add(layout.key_start()), key.len()),
                key,
            );
            Ok((
                Handle::new(number, index),
                layout.write_header(NonNull::new_unchecked(slot), 0, flags),
            ))
        }
    }

    /// Gives a record new flags and a value of `value_len` bytes, of which up to `kept` are carried
    /// over from the old value. The record stays in its slot if `may_stay` is set, it still fits,
    /// and the slot is not much too large. Otherwise the result is a copy, and the caller frees the
    /// old slot.
    ///
    /// # Safety
    /// `old` is what [`Self::own_record`] would now give for `handle`.
    #[inline(always)]
    pub unsafe fn reshape<'a>(
        &mut self,
        (handle, old): (Handle, Record<'_>),
        flags: u8,
        (value_len, kept): (usize, usize),
        may_stay: bool,
    ) -> Result<(Handle, Record<'a>), Full> {
        let new = Layout::checked(old.key().len(), value_len)?.under(self.header, flags);
        let page = &self.pages[handle.page()];
        let len = new.len() - MARK_BYTES;
        let slot_bytes = page.slot_bytes as usize;
        let slot = page.slot(handle.slot());
        // The slack lets a record that shrinks gradually move only now and then.
        let slack = if page.class == NO_CLASS { len / 16 } else { len / 2 };
        let is_snug = value_len == old.value().len() || slot_bytes <= len + slack + 4;
        // SAFETY: the caller guarantees that `old` is current and its page unshared. So `insert`
        // does not move that page, and `old` stays valid.
        unsafe {
            if may_stay
                && len <= slot_bytes
                && is_snug
                && new.key_start() == old.layout().key_start()
            {
                return Ok((handle, new.write_header(NonNull::new_unchecked(slot), 0, flags)));
            }
            let (handle, copy) = self.insert(old.key(), flags, value_len)?;
            if kept > 0 {
                let kept = kept.min(value_len).min(old.value().len());
                copy.value_unchecked_mut()[..kept].copy_from_slice(&old.value()[..kept]);
            }
            Ok((handle, copy))
        }
    }

    /// Frees a slot. The handle must name a record.
    #[inline(always)]
    pub fn remove(&mut self, handle: Handle) {
        let number = handle.page();
        let page = self.own_page(number);
        assert!(handle.slot() < page.formatted.into());
        let next = std::mem::replace(&mut page.first_free, handle.slot() as u16);
        let [_, header @ ..] = record::free_header(next);
        // SAFETY: the slot is formatted, so it has room for a header. `own_page` has unshared the
        // page, and `&mut self` is held.
        unsafe { page.slot(handle.slot()).add(MARK_BYTES).cast::<[u8; 3]>().write(header) };
        let (page, counts) = (&mut self.pages[number], &mut self.counts);
        counts.live_bytes -= page.slot_bytes as usize;
        counts.free_bytes += page.slot_bytes as usize;
        let Some(class) = self.classes.get_mut(usize::from(page.class)) else {
            return self.release(number);
        };
        page.live -= 1;
        class.live -= 1;
        class.free += 1;
        counts.classes_in_use -= usize::from(class.live == 0);
        let slots = u32::from(page.slots);
        if class.free >= slots || class.live * 4 <= slots {
            counts.loose_classes |= 1 << page.class;
        }
        // An empty page is kept if it is small, or if it is the only page with room in a class that
        // still has records. Otherwise adding and removing one record would allocate and free a
        // page each time. Compaction frees the page later if need be.
        let is_full_size = usize::from(page.slots + 1) * page.slot_bytes as usize > PAGE_BYTES / 2;
        if page.live == 0 && is_full_size && (class.free > slots || class.live == 0) {
            self.release(number);
        } else if page.live + 1 == page.slots {
            self.open(number);
        }
    }
}
