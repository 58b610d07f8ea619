//! The bytes of one arena slot.
//!
//! ```text
//! short: | mark | key length < 254 | flags: 4 bits, value length: 12 bits | key | value |
//! long:  | mark | 255 | flags: 4 bits, 0 | key length: u32 | value length: u32 | key | value |
//! free:  | mark | 254 | next free slot: u16 |
//! ```
//! Readers update the mark atomically, so no slice that is lent out covers it.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::AtomicU8;

const FREE: u8 = 254;
const LONG: u8 = 255;
const SHORT_HEADER: usize = 4;
const LONG_HEADER: usize = 12;
const VALUE_LEN_BITS: u32 = 12;
const VALUE_LEN_MASK: u16 = (1 << VALUE_LEN_BITS) - 1;

/// A key with its value, borrowed from a table.
#[derive(Clone, Copy)]
pub struct Record<'a, const MARKED: bool = false> {
    /// Invariant: a live record with this layout starts here, and for `'a` only its mark changes.
    slot: NonNull<u8>,
    layout: Layout,
    flags: u8,
    table: PhantomData<&'a [u8]>,
}

// SAFETY: a record stands for two shared slices and a shared atomic.
unsafe impl<const MARKED: bool> Send for Record<'_, MARKED> {}
// SAFETY: as above.
unsafe impl<const MARKED: bool> Sync for Record<'_, MARKED> {}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    key_start: u32,
    key_len: u32,
    value_len: u32,
}

impl Layout {
    /// Each length is at most 1 GiB.
    #[inline(always)]
    pub fn new(key_len: usize, value_len: usize) -> Self {
        let short = key_len < FREE.into() && value_len <= VALUE_LEN_MASK.into();
        let key_start = if short { SHORT_HEADER } else { LONG_HEADER };
        Self { key_start: key_start as u32, key_len: key_len as u32, value_len: value_len as u32 }
    }

    #[inline(always)]
    pub fn key_start(self) -> usize {
        self.key_start as usize
    }

    #[inline(always)]
    pub fn key_len(self) -> usize {
        self.key_len as usize
    }

    #[inline(always)]
    pub fn value_start(self) -> usize {
        self.key_start() + self.key_len()
    }

    #[inline(always)]
    pub fn value_len(self) -> usize {
        self.value_len as usize
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.value_start() + self.value_len()
    }

    /// Panics if the slot is too small, so a header never claims more than its slot.
    #[inline(always)]
    pub fn write_header(self, slot: &mut [u8], mark: u8, flags: u8) {
        let slot = &mut slot[..self.len()];
        let flags = u16::from(flags) << VALUE_LEN_BITS;
        let (key_len, [low, high]) = if self.key_start() == SHORT_HEADER {
            (self.key_len as u8, (flags | self.value_len as u16).to_le_bytes())
        } else {
            slot[4..8].copy_from_slice(&self.key_len.to_le_bytes());
            slot[8..12].copy_from_slice(&self.value_len.to_le_bytes());
            (LONG, flags.to_le_bytes())
        };
        slot[..SHORT_HEADER].copy_from_slice(&[mark, key_len, low, high]);
    }
}

#[inline]
pub(crate) fn write_free(slot: &mut [u8], next: u16) {
    let [low, high] = next.to_le_bytes();
    slot[..SHORT_HEADER].copy_from_slice(&[0, FREE, low, high]);
}

#[inline]
pub(crate) fn next_free([_, _, low, high]: [u8; SHORT_HEADER]) -> u16 {
    u16::from_le_bytes([low, high])
}

impl<'a, const MARKED: bool> Record<'a, MARKED> {
    /// Reads a slot, which may be free.
    ///
    /// # Safety
    /// The slot's header was written by this module, and for `'a` only its mark changes.
    #[inline(always)]
    pub(crate) unsafe fn read(slot: NonNull<u8>) -> Option<Self> {
        // SAFETY: each read lies in the header that the bytes before it announce.
        unsafe {
            let packed = u16::from_le_bytes(slot.add(2).cast().read());
            let long_len = |at| u32::from_le_bytes(slot.add(at).cast().read());
            let layout = match slot.add(1).read() {
                key_len @ ..FREE => Layout {
                    key_start: SHORT_HEADER as u32,
                    key_len: key_len.into(),
                    value_len: (packed & VALUE_LEN_MASK).into(),
                },
                rare => {
                    std::hint::cold_path();
                    if rare == FREE {
                        return None;
                    }
                    Layout {
                        key_start: LONG_HEADER as u32,
                        key_len: long_len(4),
                        value_len: long_len(8),
                    }
                }
            };
            Some(Self { slot, layout, flags: (packed >> VALUE_LEN_BITS) as u8, table: PhantomData })
        }
    }

    /// The key.
    #[inline(always)]
    pub fn key(&self) -> &'a [u8] {
        // SAFETY: the invariant.
        unsafe {
            slice::from_raw_parts(
                self.slot.add(self.layout.key_start()).as_ptr(),
                self.layout.key_len(),
            )
        }
    }

    /// The value.
    #[inline(always)]
    pub fn value(&self) -> &'a [u8] {
        // SAFETY: the invariant.
        unsafe {
            slice::from_raw_parts(
                self.slot.add(self.layout.value_start()).as_ptr(),
                self.layout.value_len(),
            )
        }
    }

    /// The four bits that the table's owner stored with the record.
    #[inline(always)]
    pub fn flags(&self) -> u8 {
        self.flags
    }

    /// The bytes that the record takes in the arena of a big table.
    pub fn slot_bytes(&self) -> usize {
        crate::size_class::slot_bytes(self.layout.len(), usize::MAX)
    }

    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// # Safety
    /// The record is not used once its table has changed.
    #[inline(always)]
    pub(crate) unsafe fn detach<'b>(self) -> Record<'b, MARKED> {
        Record { slot: self.slot, layout: self.layout, flags: self.flags, table: PhantomData }
    }

    /// The start of the value, with the right to write that the arena has.
    #[inline(always)]
    pub(crate) fn value_pointer(&self) -> *mut u8 {
        self.slot.as_ptr().wrapping_add(self.layout.value_start())
    }

    /// Compares without a call to `memcmp`, which costs more than the comparison of a typical key.
    #[inline(always)]
    pub(crate) fn has_key(&self, key: &[u8]) -> bool {
        #[inline(always)]
        fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
            (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
        }
        let own = self.key();
        own.len() == key.len()
            && match key.len() {
                8..=16 => ends_match::<8>(own, key),
                17..=48 => {
                    let middle = (key.len() - 16) / 2;
                    ends_match::<16>(own, key) & (own[middle..][..16] == key[middle..][..16])
                }
                4..8 => ends_match::<4>(own, key),
                _ => own == key,
            }
    }
}

impl<'a> Record<'a, true> {
    /// A byte that readers may update, as an eviction policy needs. It starts at zero and moves with the record.
    #[inline(always)]
    pub fn mark(&self) -> &'a AtomicU8 {
        // SAFETY: a marked table is never cloned, so its pages are its own, and it reads or writes marks
        // plainly only through `&mut self`, which `'a` rules out.
        unsafe { AtomicU8::from_ptr(self.slot.as_ptr()) }
    }
}
