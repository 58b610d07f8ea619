//! The byte layout of a record, and of the free slot that a removed record leaves.
//!
//! ```text
//! short: | mark | key length < 254 | flags: 4 bits, value length: 12 bits | key | value |
//! bare:  | mark | key length < 254 | key | value |, where the table's values all have one length
//! long:  | mark | 255 | flags: 4 bits, 0 | key length: u32 | value length: u32 | key | value |
//! free:  | mark | 254 | a number for the table: u16 |
//! ```
//! The *mark* is a byte for the eviction policy. Readers update it atomically, so no slice that is
//! lent out covers it. An unmarked record (`MARKED` is false) never touches that byte, which may be
//! the last byte of the previous record.

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;
use std::sync::atomic::AtomicU8;

use crate::Full;

const MAX_PART_BYTES: usize = 1 << 30;
pub(crate) const MARK_BYTES: usize = 1;
const FREE: u8 = 254;
const LONG: u8 = 255;
const BARE_HEADER: usize = 2;
const SHORT_HEADER: usize = 4;
const LONG_HEADER: usize = 12;
const VALUE_LEN_BITS: u32 = 12;
const VALUE_LEN_MASK: u16 = (1 << VALUE_LEN_BITS) - 1;

/// A key with its value, borrowed from a table.
#[derive(Clone, Copy)]
pub struct Record<'a, const MARKED: bool = false> {
    /// Invariant: a live record with this layout starts here, and during `'a` nothing but its mark
    /// changes.
    slot: NonNull<u8>,
    layout: Layout,
    flags: u8,
    table: PhantomData<&'a [u8]>,
}

// SAFETY: a `Record` is equivalent to two shared slices and a shared reference to an atomic.
unsafe impl<const MARKED: bool> Send for Record<'_, MARKED> {}
// SAFETY: as above.
unsafe impl<const MARKED: bool> Sync for Record<'_, MARKED> {}

/// Which header a table's records have, unless they are long.
#[derive(Clone, Copy, Default)]
pub(crate) enum Header {
    #[default]
    Short,
    /// The values all have this length, and no flags.
    Bare(u8),
}

impl Header {
    /// Returns the key's offset, and the 16 bits that pack the flags and the value's length. For a
    /// long record, only the flags in the result are valid.
    ///
    /// # Safety
    /// A record or a free slot of the table is at `slot`.
    #[inline(always)]
    unsafe fn read(self, slot: NonNull<u8>) -> (u32, u16) {
        match self {
            Self::Short => {
                // SAFETY: the caller guarantees a record or a free slot here, and in this table
                // both have at least four bytes of header.
                (SHORT_HEADER as u32, u16::from_le_bytes(unsafe { slot.add(2).cast().read() }))
            }
            Self::Bare(value_len) => (BARE_HEADER as u32, value_len.into()),
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Layout {
    key_start: u32,
    key_len: u32,
    value_len: u32,
}

impl Layout {
    #[inline(always)]
    pub fn checked(key_len: usize, value_len: usize) -> Result<Self, Full> {
        if key_len.max(value_len) > MAX_PART_BYTES {
            return Err(Full);
        }
        let short = key_len < FREE.into() && value_len <= VALUE_LEN_MASK.into();
        let key_start = if short { SHORT_HEADER } else { LONG_HEADER };
        Ok(Self {
            key_start: key_start as u32,
            key_len: key_len as u32,
            value_len: value_len as u32,
        })
    }

    /// The layout of the same record in a table that uses `header`.
    #[inline(always)]
    pub fn under(self, header: Header, flags: u8) -> Self {
        let Header::Bare(value_len) = header else { return self };
        assert!(
            self.value_len == value_len.into() && flags == 0,
            "the table's values have one length"
        );
        if self.key_start() == SHORT_HEADER {
            Self { key_start: BARE_HEADER as u32, ..self }
        } else {
            self
        }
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

    /// Writes a header, and returns the record that it starts.
    ///
    /// # Safety
    /// The slot has room for this layout, and nothing else is using it.
    #[inline(always)]
    pub unsafe fn write_header<'a, const MARKED: bool>(
        self,
        slot: NonNull<u8>,
        mark: u8,
        flags: u8,
    ) -> Record<'a, MARKED> {
        let flags = flags & 0xF;
        let mut header = u32::from(mark) | u32::from(flags) << (16 + VALUE_LEN_BITS);
        // SAFETY: the caller guarantees exclusive use of a slot with room for this layout.
        unsafe {
            if !MARKED && self.key_start() == BARE_HEADER {
                slot.add(MARK_BYTES).write(self.key_len as u8);
                return Record { slot, layout: self, flags, table: PhantomData };
            }
            if self.key_start() == SHORT_HEADER {
                header |= self.key_len << 8 | self.value_len << 16;
            } else {
                std::hint::cold_path();
                header |= u32::from(LONG) << 8;
                slot.add(4).cast().write([self.key_len, self.value_len].map(u32::to_le_bytes));
            }
            match header.to_le_bytes() {
                header if MARKED => slot.cast().write(header),
                [_, rest @ ..] => slot.add(MARK_BYTES).cast().write(rest),
            }
        }
        Record { slot, layout: self, flags, table: PhantomData }
    }
}

#[inline]
pub(crate) fn free_header(number: u16) -> [u8; SHORT_HEADER] {
    let [low, high] = number.to_le_bytes();
    [0, FREE, low, high]
}

#[inline]
pub(crate) fn free_number([_, _, low, high]: [u8; SHORT_HEADER]) -> u16 {
    u16::from_le_bytes([low, high])
}

impl<'a, const MARKED: bool> Record<'a, MARKED> {
    /// Reads the record in a slot, or returns `None` if the slot is free.
    ///
    /// # Safety
    /// The slot's header was written by this module, and for `'a` only its mark changes.
    #[inline(always)]
    pub(crate) unsafe fn read(slot: NonNull<u8>) -> Option<Self> {
        // SAFETY: the caller guarantees a valid header, as `read_under` requires.
        unsafe { Self::read_under(Header::Short, slot) }
    }

    /// As [`Self::read`], in a table with this `header`.
    ///
    /// # Safety
    /// As for [`Self::read`].
    #[inline(always)]
    pub(crate) unsafe fn read_under(header: Header, slot: NonNull<u8>) -> Option<Self> {
        // SAFETY: the caller guarantees a valid header. The long lengths are read only after the
        // key-length byte has shown that the header is long.
        unsafe {
            let (key_start, packed) = header.read(slot);
            let long_len = |at| u32::from_le_bytes(slot.add(at).cast().read());
            let layout = match slot.add(1).read() {
                key_len @ ..FREE => Layout {
                    key_start,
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

    /// Returns the slot's record if it has this key and its header is not long. This fast path
    /// serves nearly every hit.
    ///
    /// # Safety
    /// As for [`Self::read`].
    #[inline(always)]
    pub(crate) unsafe fn read_if_short(
        header: Header,
        slot: NonNull<u8>,
        key: &[u8],
    ) -> Option<Self> {
        // SAFETY: every slot, even a free or long one, has at least as many bytes as `header`
        // reads.
        let (key_len, (key_start, packed)) = unsafe { (slot.add(1).read(), header.read(slot)) };
        if usize::from(key_len) != key.len() || key.len() >= FREE.into() {
            return None;
        }
        let value_len = (packed & VALUE_LEN_MASK).into();
        let layout = Layout { key_start, key_len: key.len() as u32, value_len };
        let record =
            Self { slot, layout, flags: (packed >> VALUE_LEN_BITS) as u8, table: PhantomData };
        record.has_key(key).then_some(record)
    }

    /// The key.
    #[inline(always)]
    pub fn key(&self) -> &'a [u8] {
        // SAFETY: `slot` starts a live record with this layout, and its key is unchanged for `'a`.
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
        // SAFETY: `slot` starts a live record with this layout, and its value is unchanged for
        // `'a`.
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

    #[inline(always)]
    pub(crate) fn start(&self) -> NonNull<u8> {
        self.slot
    }

    #[inline(always)]
    pub(crate) fn layout(&self) -> Layout {
        self.layout
    }

    /// # Safety
    /// The record is not used once its table has changed.
    #[inline(always)]
    pub(crate) unsafe fn detach<'b, const M: bool>(self) -> Record<'b, M> {
        Record { slot: self.slot, layout: self.layout, flags: self.flags, table: PhantomData }
    }

    /// # Safety
    /// The record's page is not shared, and nothing else uses its value for `'b`.
    #[inline(always)]
    pub(crate) unsafe fn value_unchecked_mut<'b>(self) -> &'b mut [u8] {
        // SAFETY: `slot` starts a live record with this layout, and the caller guarantees exclusive
        // access to its value.
        unsafe {
            slice::from_raw_parts_mut(
                self.slot.add(self.layout.value_start()).as_ptr(),
                self.layout.value_len(),
            )
        }
    }

    #[inline(always)]
    pub(crate) fn has_key(&self, key: &[u8]) -> bool {
        shardis_bytes::same_bytes(self.key(), key)
    }
}

impl<'a> Record<'a, true> {
    /// A byte that readers may update, as an eviction policy needs. It moves with the record.
    #[inline(always)]
    pub fn mark(&self) -> &'a AtomicU8 {
        // SAFETY: only a `FifoTable` lends marked records, and it never shares its pages. It
        // accesses marks non-atomically only through `&mut self`, which cannot exist during `'a`.
        unsafe { AtomicU8::from_ptr(self.slot.as_ptr()) }
    }
}
