//! Values that are too big for a page, which their records own through a pointer.

use std::ptr::{self, NonNull};

use shardis_bytes::prefetch;
use shardis_heap::{Defragment, HeapBox, SharedBytes, block_bytes};
use shardis_types::Value;

use super::attached::Attached;
use super::data::Data;
use super::shape::Shape;

const WORD_BYTES: usize = size_of::<usize>();

pub(crate) struct Object {
    pub data: Data,
    /// The size at which the database has counted this object. It is stored here so that the totals
    /// stay consistent if an edit panics.
    pub counted_bytes: usize,
}

impl Object {
    /// The memory of an object whose collection holds `heap_bytes`.
    #[inline]
    pub fn measure(heap_bytes: usize) -> usize {
        block_bytes(size_of::<Self>()) + heap_bytes
    }

    /// Prefetches the three cache lines before the address in the record's [hint](Data::hint).
    #[inline(always)]
    pub fn prefetch_by_hint(value: &[u8]) {
        if let Some(end @ 1..) = value.as_chunks().0.get(1).copied().map(usize::from_ne_bytes) {
            [1, 65, 129]
                .into_iter()
                .for_each(|back| prefetch(ptr::without_provenance::<u8>(end - back)));
        }
    }
}

pub(crate) enum Outside {
    Blob(SharedBytes),
    Object(HeapBox<Object>),
    /// From the global allocator, like the value that it holds.
    Attached(Box<Attached>),
}

/// An [`Outside`] as raw pointers read from its record. It owns nothing.
#[derive(Clone, Copy)]
pub(crate) enum RawOutside {
    Blob(NonNull<u8>, usize),
    Object(NonNull<Object>),
    Attached(NonNull<Attached>),
}

impl Outside {
    /// The length of the payload that stands for a long string or a big collection.
    pub const PAYLOAD_BYTES: usize = 2 * WORD_BYTES;

    pub fn object(data: Data) -> Self {
        Self::Object(Object { counted_bytes: Object::measure(data.heap_bytes()), data }.into())
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        match self {
            Self::Blob(blob) => blob.heap_bytes(),
            Self::Object(object) => object.counted_bytes,
            Self::Attached(attached) => attached.bytes(),
        }
    }

    #[inline]
    pub fn payload_bytes(&self) -> usize {
        Self::PAYLOAD_BYTES + if matches!(self, Self::Attached(_)) { 2 * WORD_BYTES } else { 0 }
    }

    pub fn into_data(self) -> Data {
        match self {
            Self::Blob(blob) => Data::String(Value::shared(blob)),
            Self::Object(object) => object.into_inner().data,
            Self::Attached(attached) => Data::String(attached.text),
        }
    }

    pub fn shape(&self) -> Shape {
        match self {
            Self::Blob(_) => Shape::Blob,
            Self::Object(_) => Shape::Object,
            Self::Attached(_) => Shape::Attached,
        }
    }

    /// Writes this value's pointers at the start of `payload`. That payload's record owns the value
    /// from now on.
    pub fn write_payload(self, payload: &mut [u8]) {
        let len = self.payload_bytes();
        let (start, [second, third, fourth]) = match self {
            Self::Blob(blob) => {
                let (start, len) = blob.into_raw();
                (start, [len, 0, 0])
            }
            Self::Object(object) => {
                let hint = object.data.hint();
                (object.into_raw().cast(), [hint, 0, 0])
            }
            Self::Attached(attached) => {
                let shortcut = attached.shortcut();
                (NonNull::from(Box::leak(attached)).cast(), shortcut)
            }
        };
        let words =
            [start.as_ptr().expose_provenance(), second, third, fourth].map(usize::to_ne_bytes);
        payload[..len].copy_from_slice(&words.as_flattened()[..len]);
    }

    /// # Safety
    /// `raw` is from a record that owned the value, and no longer does.
    #[inline]
    pub unsafe fn from_raw(raw: RawOutside) -> Self {
        // SAFETY: the caller guarantees that no record owns the value any more, and `write_payload`
        // made these pointers from the same types.
        unsafe {
            match raw {
                RawOutside::Blob(start, len) => Self::Blob(SharedBytes::from_raw((start, len))),
                RawOutside::Object(object) => Self::Object(HeapBox::from_raw(object)),
                RawOutside::Attached(attached) => Self::Attached(Box::from_raw(attached.as_ptr())),
            }
        }
    }
}

impl RawOutside {
    /// Reads the pointers from a record's `value`, if its `flags` say that it points outside the
    /// page.
    #[inline(always)]
    pub fn read(flags: u8, value: &[u8]) -> Option<Self> {
        let word = |at: usize| Some(usize::from_ne_bytes(*value.as_chunks().0.get(at)?));
        let start = || NonNull::new(ptr::with_exposed_provenance_mut::<u8>(word(0)?));
        if Shape::Blob.is_in(flags) {
            Some(Self::Blob(start()?, word(1)?))
        } else if Shape::Object.is_in(flags) {
            Some(Self::Object(start()?.cast()))
        } else if Shape::Attached.is_in(flags) {
            Some(Self::Attached(start()?.cast()))
        } else {
            None
        }
    }
}

impl Defragment for Object {
    fn defragment(&mut self) -> bool {
        self.data.defragment()
    }
}

impl Defragment for Outside {
    fn defragment(&mut self) -> bool {
        match self {
            Self::Blob(blob) => blob.defragment(),
            Self::Object(object) => object.defragment(),
            Self::Attached(_) => false,
        }
    }
}
