//! Stores records in pages of equal slots, and names each by a four-byte handle.
//!
//! ```text
//! handle: | page: 22 bits | slot: 10 bits |
//! ```
//! A freed slot joins its page's free list and serves the next record of that size. When sizes shift and
//! holes stay, the table empties a page by moving its records into other pages' holes.

use std::ptr::NonNull;

use crate::block::{Block, PAGE_BYTES};
use crate::record::{self, Layout, Record};
use crate::size_class::{self, GROWTH_DIVISOR, MAX_SLOT_BYTES, SLOT_BITS};
use crate::{Full, copy_bytes, prefetch};

/// One less than the bits allow, so that callers can keep `u32::MAX` for "none".
const MAX_PAGES: usize = (1 << (32 - SLOT_BITS)) - 1;
const MAX_PART_BYTES: usize = 1 << 30;
const NO_SLOT: u16 = u16::MAX;
const NOT_OPEN: u32 = u32::MAX;

/// Names a record until it is removed, resized or moved by compaction. Its bits are never all ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Handle(u32);

impl Handle {
    /// The handle as a number.
    #[inline]
    pub const fn to_bits(self) -> u32 {
        self.0
    }

    /// The reverse of [`Self::to_bits`]. A table panics on a handle that names no record.
    #[inline]
    pub const fn from_bits(bits: u32) -> Self {
        Self(bits)
    }

    /// The number of the record's page. Page numbers are dense, so they can index a side table.
    #[inline(always)]
    pub fn page(self) -> usize {
        (self.0 >> SLOT_BITS) as usize
    }

    #[inline(always)]
    fn slot(self) -> usize {
        self.0 as usize & ((1 << SLOT_BITS) - 1)
    }

    #[inline]
    fn new(page: usize, slot: usize) -> Self {
        Self((page << SLOT_BITS | slot) as u32)
    }
}

/// What a read needs to know of a page, kept apart so that it stays in cache.
///
/// Invariant: `start` is that of the page's block, whose first `formatted` slots each have a header.
#[derive(Clone, Copy)]
struct Extent {
    start: NonNull<u8>,
    slot_bytes: u32,
    formatted: u32,
}

// SAFETY: `start` is only a copy of what a `Block` in the same arena owns.
unsafe impl Send for Extent {}
// SAFETY: as above.
unsafe impl Sync for Extent {}

#[derive(Clone)]
struct Page {
    block: Block<u8>,
    slots: u16,
    live: u16,
    first_free: u16,
    /// The page's position in its class's `open` list.
    open_at: u32,
}

#[derive(Clone, Default)]
struct Class {
    /// Pages with a free slot. The last is filled first.
    open: Vec<u32>,
    live: u32,
    free: u32,
}

#[derive(Clone, Default)]
pub(crate) struct Arena {
    extents: Vec<Extent>,
    pages: Vec<Page>,
    unused_pages: Vec<u32>,
    classes: Vec<Class>,
    /// A bit for each class that may be able to give up a page.
    loose_classes: u128,
    classes_in_use: usize,
    heap_bytes: usize,
    live_bytes: usize,
    free_bytes: usize,
}

impl Arena {
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    #[inline]
    pub fn live_bytes(&self) -> usize {
        self.live_bytes
    }

    #[inline]
    pub fn free_bytes(&self) -> usize {
        self.free_bytes
    }

    /// About the most that `free_bytes` can be once compaction has done all it can: a page for each class.
    #[inline]
    pub fn unavoidable_free_bytes(&self) -> usize {
        (self.live_bytes / GROWTH_DIVISOR).min(self.classes_in_use * PAGE_BYTES)
    }

    #[inline]
    pub fn may_be_loose(&self) -> bool {
        self.loose_classes != 0
    }

    pub fn page_count(&self) -> usize {
        self.extents.len()
    }

    #[inline(always)]
    pub fn get<const MARKED: bool>(&self, handle: Handle) -> Option<Record<'_, MARKED>> {
        let extent = self
            .extents
            .get(handle.page())
            .filter(|extent| handle.slot() < extent.formatted as usize)?;
        // SAFETY: the extent's invariant, and `&self` keeps the page alive and unchanged.
        unsafe { Record::read(extent.start.add(handle.slot() * extent.slot_bytes as usize)) }
    }

    #[inline(always)]
    pub fn record<const MARKED: bool>(&self, handle: Handle) -> Record<'_, MARKED> {
        self.get(handle).expect("the handle names no record")
    }

    #[inline(always)]
    pub fn prefetch(&self, handle: Handle) {
        if let Some(extent) = self.extents.get(handle.page()) {
            let slot =
                extent.start.as_ptr().wrapping_add(handle.slot() * extent.slot_bytes as usize);
            prefetch(slot);
            prefetch(slot.wrapping_add((extent.slot_bytes as usize).min(65)).wrapping_sub(1));
        }
    }

    /// The records of one page, from slot `from` on.
    #[inline]
    pub fn page_records<const MARKED: bool>(
        &self,
        page: usize,
        from: usize,
    ) -> impl Iterator<Item = (Handle, Record<'_, MARKED>)> + Clone {
        let formatted = self.extents.get(page).map_or(0, |extent| extent.formatted as usize);
        (from..formatted).filter_map(move |slot| {
            Some((Handle::new(page, slot), self.get(Handle::new(page, slot))?))
        })
    }

    /// The first record after `handle` in memory order, going round at the end.
    #[inline]
    pub fn next_after<const MARKED: bool>(
        &self,
        handle: Handle,
    ) -> Option<(Handle, Record<'_, MARKED>)> {
        self.page_records(handle.page(), handle.slot() + 1).next().or_else(|| {
            let next = (handle.page() + 1).min(self.page_count());
            (next..self.page_count())
                .chain(0..next)
                .find_map(|page| self.page_records(page, 0).next())
        })
    }

    /// A whole slot, header included. Whoever changes the header does so through `record`'s functions.
    #[inline(always)]
    fn slot_mut(&mut self, handle: Handle) -> &mut [u8] {
        let (extent, block) =
            (&mut self.extents[handle.page()], &mut self.pages[handle.page()].block);
        if block.is_shared() {
            block.unshare();
            extent.start = block.start();
        }
        let slot_bytes = extent.slot_bytes as usize;
        &mut block.as_mut_slice()[handle.slot() * slot_bytes..][..slot_bytes]
    }

    #[inline(always)]
    pub fn value_mut(&mut self, handle: Handle) -> &mut [u8] {
        let layout = self.record::<false>(handle).layout();
        &mut self.slot_mut(handle)[layout.value_start()..layout.len()]
    }

    #[inline]
    pub fn set_flags(&mut self, handle: Handle, flags: u8) {
        let layout = self.record::<false>(handle).layout();
        let slot = self.slot_mut(handle);
        layout.write_header(slot, slot[0], flags);
    }

    #[inline]
    pub fn insert(
        &mut self,
        key: &[u8],
        flags: u8,
        value_len: usize,
    ) -> Result<(Handle, &mut [u8]), Full> {
        let layout = checked_layout(key.len(), value_len)?;
        let (handle, slot) = self.allocate(layout, 0, flags)?;
        let (key_bytes, value) = slot[layout.key_start..layout.len()].split_at_mut(key.len());
        copy_bytes(key_bytes, key);
        Ok((handle, value))
    }

    /// Changes the length of a value if its slot is the right one for that too.
    #[inline]
    pub fn resize_in_place(&mut self, handle: Handle, value_len: usize) -> Result<bool, Full> {
        let record = self.record::<false>(handle);
        let (old, flags) = (record.layout(), record.flags());
        let new = checked_layout(old.key_len, value_len)?;
        let slot = self.slot_mut(handle);
        // A record with a page of its own keeps it through small changes.
        let fits = match new.len() {
            len @ ..=MAX_SLOT_BYTES => size_class::slot_bytes(len) == slot.len(),
            len => (slot.len() - slot.len() / 16..=slot.len()).contains(&len),
        } && new.key_start == old.key_start;
        if fits {
            new.write_header(slot, slot[0], flags);
        }
        Ok(fits)
    }

    /// Copies a record to a new slot, with a value of `value_len` that starts with up to `kept` old bytes.
    #[inline]
    pub fn duplicate(
        &mut self,
        handle: Handle,
        value_len: usize,
        kept: usize,
    ) -> Result<Handle, Full> {
        let record = self.record::<false>(handle);
        let (old, flags) = (record.layout(), record.flags());
        let new = checked_layout(old.key_len, value_len)?;
        let mark = self.slot_mut(handle)[0];
        let (copy, _) = self.allocate(new, mark, flags)?;
        let start = |handle: Handle| {
            let extent = self.extents[handle.page()];
            extent.start.as_ptr().wrapping_add(handle.slot() * extent.slot_bytes as usize)
        };
        // SAFETY: these are two live slots, each as long as its layout, and `allocate` unshared the target.
        unsafe {
            let len = old.key_len + old.value_len.min(value_len).min(kept);
            start(copy)
                .add(new.key_start)
                .copy_from_nonoverlapping(start(handle).add(old.key_start), len);
        }
        Ok(copy)
    }

    #[inline(always)]
    fn allocate(
        &mut self,
        layout: Layout,
        mark: u8,
        flags: u8,
    ) -> Result<(Handle, &mut [u8]), Full> {
        let slot_bytes = size_class::slot_bytes(layout.len());
        let number = match class_number(slot_bytes) {
            Some(class_number) => self.take_from_class(class_number, slot_bytes)?,
            None => self.add_page(slot_bytes, 1, slot_bytes)?,
        };
        self.live_bytes += slot_bytes;
        self.free_bytes -= slot_bytes;
        let page = &mut self.pages[number];
        page.live += 1;
        let slot = match page.first_free {
            NO_SLOT => {
                let extent = &mut self.extents[number];
                extent.formatted += 1;
                extent.formatted as usize - 1
            }
            free => {
                page.first_free =
                    record::next_free(&page.block.as_slice()[usize::from(free) * slot_bytes..]);
                free.into()
            }
        };
        let handle = Handle::new(number, slot);
        let slot = self.slot_mut(handle);
        layout.write_header(slot, mark, flags);
        Ok((handle, slot))
    }

    /// Picks the page for one more record of a class.
    #[inline(always)]
    fn take_from_class(&mut self, class_number: usize, slot_bytes: usize) -> Result<usize, Full> {
        let number = match self.classes.get(class_number).and_then(|class| class.open.last()) {
            Some(&number) => number as usize,
            None => self.add_page_to_class(class_number, slot_bytes)?,
        };
        let (class, page) = (&mut self.classes[class_number], &mut self.pages[number]);
        self.classes_in_use += usize::from(class.live == 0);
        class.live += 1;
        class.free -= 1;
        if page.live + 1 == page.slots {
            class.open.pop();
            page.open_at = NOT_OPEN;
        }
        Ok(number)
    }

    #[cold]
    fn add_page_to_class(&mut self, class_number: usize, slot_bytes: usize) -> Result<usize, Full> {
        if self.classes.len() <= class_number {
            self.heap_bytes += (class_number + 1 - self.classes.len()) * size_of::<Class>();
            self.classes.reserve_exact(class_number + 1 - self.classes.len());
            self.classes.resize_with(class_number + 1, Class::default);
        }
        let (slots, bytes) =
            size_class::next_page(slot_bytes, self.classes[class_number].live as usize);
        let number = self.add_page(slot_bytes, slots, bytes)?;
        self.classes[class_number].free += slots as u32;
        self.open(class_number, number);
        Ok(number)
    }

    fn add_page(&mut self, slot_bytes: usize, slots: usize, bytes: usize) -> Result<usize, Full> {
        if self.unused_pages.is_empty() && self.pages.len() == MAX_PAGES {
            return Err(Full);
        }
        let block = Block::new(bytes);
        let extent = Extent { start: block.start(), slot_bytes: slot_bytes as u32, formatted: 0 };
        let page =
            Page { block, slots: slots as u16, live: 0, first_free: NO_SLOT, open_at: NOT_OPEN };
        self.heap_bytes += bytes;
        self.free_bytes += slots * slot_bytes;
        if let Some(number) = self.unused_pages.pop() {
            (self.extents[number as usize], self.pages[number as usize]) = (extent, page);
            return Ok(number as usize);
        }
        push_counted(&mut self.extents, extent, &mut self.heap_bytes);
        push_counted(&mut self.pages, page, &mut self.heap_bytes);
        Ok(self.pages.len() - 1)
    }

    /// Frees a slot. The handle must name a record.
    #[inline]
    pub fn remove(&mut self, handle: Handle) {
        let number = handle.page();
        let next = std::mem::replace(&mut self.pages[number].first_free, handle.slot() as u16);
        let slot = self.slot_mut(handle);
        record::write_free(slot, next);
        let slot_bytes = slot.len();
        self.live_bytes -= slot_bytes;
        self.free_bytes += slot_bytes;
        let Some(class_number) = class_number(slot_bytes) else { return self.release(number) };
        let (class, page) = (&mut self.classes[class_number], &mut self.pages[number]);
        page.live -= 1;
        class.live -= 1;
        class.free += 1;
        self.classes_in_use -= usize::from(class.live == 0);
        let slots = u32::from(page.slots);
        if class.free >= slots || class.live * 4 <= slots {
            self.loose_classes |= 1 << class_number;
        }
        // The only page with room is kept, or a record that comes and goes would take a page with it each time.
        if page.live == 0 && (class.free > slots || class.live == 0) {
            self.release(number);
        } else if page.live + 1 == page.slots {
            self.open(class_number, number);
        }
    }

    #[inline]
    fn open(&mut self, class_number: usize, number: usize) {
        let open = &mut self.classes[class_number].open;
        self.pages[number].open_at = open.len() as u32;
        push_counted(open, number as u32, &mut self.heap_bytes);
    }

    /// Stops new records from going to a page.
    fn close(&mut self, class_number: usize, number: usize) {
        let at = std::mem::replace(&mut self.pages[number].open_at, NOT_OPEN);
        if at != NOT_OPEN {
            let open = &mut self.classes[class_number].open;
            open.swap_remove(at as usize);
            if let Some(&moved) = open.get(at as usize) {
                self.pages[moved as usize].open_at = at;
            }
        }
    }

    /// Gives up a page that holds no record.
    #[inline(never)]
    fn release(&mut self, number: usize) {
        let (slot_bytes, slots) =
            (self.extents[number].slot_bytes as usize, self.pages[number].slots);
        if let Some(class_number) = class_number(slot_bytes) {
            self.close(class_number, number);
            self.classes[class_number].free -= u32::from(slots);
        }
        self.extents[number].formatted = 0;
        self.free_bytes -= usize::from(slots) * slot_bytes;
        self.heap_bytes -= std::mem::replace(&mut self.pages[number].block, Block::new(0)).bytes();
        push_counted(&mut self.unused_pages, number as u32, &mut self.heap_bytes);
    }

    /// Picks a page that is worth emptying and closes it. Follow with [`Self::finish_evacuation`].
    pub fn start_evacuation(&mut self) -> Option<usize> {
        const SAMPLES: usize = 8;
        // Moving records may take a few small pages before it frees one.
        while self.loose_classes != 0 && self.pages.len() - self.unused_pages.len() + 64 < MAX_PAGES
        {
            let class_number = self.loose_classes.trailing_zeros() as usize;
            let class = &self.classes[class_number];
            let is_spare = |&number: &usize| {
                let (slots, live) = (usize::from(self.pages[number].slots), class.live as usize);
                let (fitting_slots, _) =
                    size_class::next_page(self.extents[number].slot_bytes as usize, live);
                slots <= class.free as usize || slots >= 4 * live.max(fitting_slots)
            };
            let sample = class
                .open
                .iter()
                .step_by(class.open.len() / SAMPLES + 1)
                .map(|&number| number as usize);
            let fill = |&number: &usize| {
                u32::from(self.pages[number].live) * 1024 / u32::from(self.pages[number].slots)
            };
            if let Some(number) = sample.filter(is_spare).min_by_key(fill) {
                self.close(class_number, number);
                return Some(number);
            }
            self.loose_classes &= !(1 << class_number);
        }
        None
    }

    /// Gives up a page whose records have all been duplicated.
    pub fn finish_evacuation(&mut self, number: usize) {
        let (slot_bytes, live) =
            (self.extents[number].slot_bytes as usize, self.pages[number].live);
        let class = &mut self.classes[size_class::class_of(slot_bytes)];
        class.live -= u32::from(live);
        class.free += u32::from(live);
        self.live_bytes -= usize::from(live) * slot_bytes;
        self.free_bytes += usize::from(live) * slot_bytes;
        self.release(number);
    }
}

#[inline]
fn class_number(slot_bytes: usize) -> Option<usize> {
    (slot_bytes <= MAX_SLOT_BYTES).then(|| size_class::class_of(slot_bytes))
}

#[inline]
fn checked_layout(key_len: usize, value_len: usize) -> Result<Layout, Full> {
    if key_len.max(value_len) > MAX_PART_BYTES {
        Err(Full)
    } else {
        Ok(Layout::new(key_len, value_len))
    }
}

#[inline]
fn push_counted<T>(items: &mut Vec<T>, item: T, heap_bytes: &mut usize) {
    if items.len() == items.capacity() {
        items.reserve_exact(items.len() / 4 + 2);
        *heap_bytes += (items.capacity() - items.len()) * size_of::<T>();
    }
    items.push(item);
}
