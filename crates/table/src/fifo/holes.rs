//! The holes that removed records leave in one queue's pages, in free lists by size so that later
//! records can fill them.
//!
//! ```text
//! | free header with the size in fours | previous: u32 | next: u32 | .. |
//! ```
//! A hole too small to be of use is not listed, and has only its header.

use shardis_heap::{Defragment, HeapBox};

use super::location::{ALIGN, Location, Starts};
use crate::{Handle, record};

const MIN_LISTED_BYTES: usize = 16;
const BINS: usize = u64::BITS as usize;
const NONE: u32 = u32::MAX;
const PREVIOUS: usize = 1;
const NEXT: usize = 2;

/// Invariant: the lists hold exactly the queue's holes of at least `MIN_LISTED_BYTES`. The
/// `previous` link of the first hole in a list is arbitrary.
#[derive(Default)]
pub(super) struct Holes(
    /// Allocated when the first hole is listed, since many queues never have one.
    Option<HeapBox<Bins>>,
);

struct Bins {
    /// A bit for each bin that has a hole.
    occupied: u64,
    firsts: [u32; BINS],
}

/// Bins are 4 bytes apart up to 128, and from there eight to a doubling.
#[inline(always)]
fn bin_of(bytes: usize) -> usize {
    let fours = bytes / ALIGN;
    let shift = (fours | 32).ilog2() as usize - 3;
    if fours < 32 { fours } else { (8 + 8 * shift + (fours >> shift)).min(BINS - 1) }
}

/// # Safety
/// A listed hole starts at `at`.
#[inline(always)]
unsafe fn link<'a>(starts: &Starts, at: u32, which: usize) -> &'a mut u32 {
    // SAFETY: the caller guarantees a listed hole at `at`. A listed hole is aligned, and has room
    // for both links.
    unsafe { starts.address(Location(Handle::from_bits(at))).cast().add(which).as_mut() }
}

/// The size of the hole at `at`.
///
/// # Safety
/// A hole starts at `at`.
#[inline(always)]
pub(super) unsafe fn size_of_hole(starts: &Starts, at: Location) -> usize {
    // SAFETY: the caller guarantees a hole at `at`, and every hole has a header.
    usize::from(record::free_number(unsafe { starts.address(at).cast().read() })) * ALIGN
}

impl Holes {
    pub fn heap_bytes(&self) -> usize {
        self.0.as_deref().map_or(0, size_of_val)
    }

    /// Turns these bytes into a hole. Returns whether the bins had to be allocated.
    ///
    /// # Safety
    /// These bytes are unused, and in a page of this queue.
    #[inline]
    pub unsafe fn add(&mut self, starts: &Starts, at: Location, bytes: usize) -> bool {
        // SAFETY: the caller guarantees that these bytes are unused and within a page.
        unsafe { starts.address(at).cast().write(record::free_header((bytes / ALIGN) as u16)) };
        if bytes < MIN_LISTED_BYTES {
            return false;
        }
        let (is_first, bin, this) = (self.0.is_none(), bin_of(bytes), at.0.to_bits());
        let empty = || Bins { occupied: 0, firsts: [NONE; BINS] }.into();
        let Bins { occupied, firsts } = &mut **self.0.get_or_insert_with(empty);
        let next = std::mem::replace(&mut firsts[bin], this);
        *occupied |= 1 << bin;
        // SAFETY: this hole has just been listed, and `next` came from the list.
        unsafe {
            *link(starts, this, NEXT) = next;
            if next != NONE {
                *link(starts, next, PREVIOUS) = this;
            }
        }
        is_first
    }

    /// Unlists a hole, and returns its size.
    ///
    /// # Safety
    /// A hole of this queue starts at `at`. The caller stops treating it as a hole.
    #[inline]
    pub unsafe fn remove(&mut self, starts: &Starts, at: Location) -> usize {
        // SAFETY: the caller guarantees a hole of this queue at `at`. If it is big enough it is
        // listed, and its links lead to listed holes.
        unsafe {
            let (bytes, this) = (size_of_hole(starts, at), at.0.to_bits());
            if let Some(Bins { occupied, firsts }) = self.0.as_deref_mut()
                && bytes >= MIN_LISTED_BYTES
            {
                let (bin, next) = (bin_of(bytes), *link(starts, this, NEXT));
                if firsts[bin] == this {
                    firsts[bin] = next;
                    *occupied &= !(u64::from(next == NONE) << bin);
                } else {
                    let previous = *link(starts, this, PREVIOUS);
                    *link(starts, previous, NEXT) = next;
                    if next != NONE {
                        *link(starts, next, PREVIOUS) = previous;
                    }
                }
            }
            bytes
        }
    }

    /// A hole with room for `bytes`, and close to the smallest such hole.
    ///
    /// # Safety
    /// `starts` belongs to this queue's table.
    #[inline(always)]
    pub unsafe fn find(&self, starts: &Starts, bytes: usize) -> Option<Location> {
        let Bins { occupied, firsts } = self.0.as_deref().filter(|it| it.occupied != 0)?;
        let bin = bin_of(bytes);
        let first_of = |bin: usize| Location(Handle::from_bits(firsts[bin]));
        // SAFETY: the lists hold only holes.
        if firsts[bin] != NONE && unsafe { size_of_hole(starts, first_of(bin)) } >= bytes {
            return Some(first_of(bin));
        }
        let larger = std::num::NonZero::new(occupied & (u64::MAX << bin << 1))?;
        Some(first_of(larger.trailing_zeros() as usize))
    }
}

impl Defragment for Holes {
    fn defragment(&mut self) -> bool {
        self.0.as_mut().is_some_and(HeapBox::relocate)
    }
}
