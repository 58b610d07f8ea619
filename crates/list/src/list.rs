use std::fmt;
use std::ops::Range;

use shardis_heap::{Defragment, HeapBox, HeapVec};
use shardis_listpack::Sequence;

use crate::End;
use crate::chunk::is_long;
use crate::chunks::{Chunks, keep_filter};
use crate::view::{self, ListRef};

/// Edits to a packed list move its bytes, which stops being cheap at about this size.
const MAX_PACKED_BYTES: usize = 500;
/// A chunked list that shrinks to this size is packed again. It is far enough under
/// [`MAX_PACKED_BYTES`] that a list near either size does not keep converting.
const REPACK_BYTES: usize = 128;

/// A double-ended list of byte strings, each under 4 GiB. Read it through [`ListRef`].
#[derive(Clone, Default)]
pub struct List(Form);

#[derive(Clone)]
enum Form {
    Packed(Sequence),
    Chunked(HeapBox<Chunks>),
}

const _: () = assert!(size_of::<List>() <= 32);

impl Default for Form {
    #[inline]
    fn default() -> Self {
        Self::Packed(Sequence::new())
    }
}

impl List {
    /// An empty list, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes over bytes from [`as_packed`](Self::as_packed), or an empty vector. Other bytes may make
    /// later calls panic.
    #[inline]
    pub fn from_packed(bytes: HeapVec<u8>) -> Self {
        Self(Form::Packed(Sequence::from_bytes(bytes)))
    }

    /// The whole list as one run of bytes, while it is short enough to be packed.
    #[inline]
    pub fn as_packed(&self) -> Option<&[u8]> {
        match &self.0 {
            Form::Packed(packed) => Some(packed.as_bytes()),
            Form::Chunked(_) => None,
        }
    }

    /// Gives back the buffer of a packed list.
    #[inline]
    pub fn into_packed(self) -> Option<HeapVec<u8>> {
        match self.0 {
            Form::Packed(packed) => Some(packed.into_bytes()),
            Form::Chunked(_) => None,
        }
    }

    /// Borrows the list for reading.
    #[inline]
    pub fn view(&self) -> ListRef<'_> {
        ListRef(match &self.0 {
            Form::Packed(packed) => view::Form::Packed(packed.view()),
            Form::Chunked(chunks) => view::Form::Chunked(chunks),
        })
    }

    /// The number of elements.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no elements.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.view().is_empty()
    }

    /// The heap memory held, including spare capacity and chunks shared with clones.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Packed(packed) => packed.heap_bytes(),
            Form::Chunked(chunks) => chunks.heap_bytes(),
        }
    }

    /// Adds `element` at `end`.
    #[inline(always)]
    pub fn push(&mut self, end: End, element: &[u8]) {
        match self.with_room_for(element) {
            Form::Packed(packed) if end == End::Left => packed.insert(0, [element]),
            Form::Packed(packed) => packed.push([element]),
            Form::Chunked(chunks) => chunks.push(end, element),
        }
    }

    /// Removes the element at `end`, passes it to `read`, and returns the result.
    #[inline(always)]
    pub fn pop<T>(&mut self, end: End, read: impl FnOnce(&[u8]) -> T) -> Option<T> {
        match &mut self.0 {
            Form::Packed(packed) => {
                let mut rows = packed.view().iter();
                let [element] = if end == End::Left { rows.next() } else { rows.next_back() }?;
                let popped = read(element);
                let others = rows.len();
                packed.remove(if end == End::Left { 0 } else { others });
                Some(popped)
            }
            Form::Chunked(chunks) => {
                let popped = chunks.pop(end, read);
                self.pack_if_short();
                popped
            }
        }
    }

    /// Replaces the element at `index`.
    ///
    /// # Panics
    /// If there is no such element.
    pub fn set(&mut self, index: usize, element: &[u8]) {
        let old = self.view().get(index).expect("list index out of range");
        let form =
            if element.len() > old.len() { self.with_room_for(element) } else { &mut self.0 };
        match form {
            Form::Packed(packed) => {
                let position = packed.view().position(index).expect("the index was checked");
                packed.replace(position, 0, element);
            }
            Form::Chunked(chunks) => chunks.set(index, element),
        }
        self.pack_if_short();
    }

    /// Adds `element` so that it is at `index`.
    ///
    /// # Panics
    /// If `index` is above the length.
    pub fn insert(&mut self, index: usize, element: &[u8]) {
        let len = self.len();
        assert!(index <= len, "list index out of range");
        match self.with_room_for(element) {
            Form::Packed(packed) => packed.insert(index, [element]),
            Form::Chunked(chunks) if index == 0 => chunks.push(End::Left, element),
            Form::Chunked(chunks) if index == len => chunks.push(End::Right, element),
            Form::Chunked(chunks) => chunks.insert(index, element),
        }
    }

    /// Removes up to `limit` elements equal to `unwanted`, those nearest to `end` first, and returns
    /// how many it removed.
    pub fn remove_equal(&mut self, unwanted: &[u8], end: End, limit: usize) -> usize {
        let removed = match &mut self.0 {
            Form::Packed(packed) => {
                let found = packed.view().iter().filter(|&[element]| element == unwanted).count();
                let mut keep = keep_filter(unwanted, end, found, found.min(limit));
                packed.retain(|[element]| keep(&element));
                found.min(limit)
            }
            Form::Chunked(chunks) => chunks.remove_equal(unwanted, end, limit),
        };
        self.pack_if_short();
        removed
    }

    /// Keeps only the elements whose indexes are in `range`, which may pass the end.
    pub fn trim(&mut self, range: Range<usize>) {
        let len = self.len();
        let kept = self.view().clamp(range);
        match &mut self.0 {
            Form::Packed(packed) => {
                packed.remove_range(kept.end..len);
                packed.remove_range(0..kept.start);
            }
            Form::Chunked(chunks) => {
                chunks.discard(End::Right, len - kept.end);
                chunks.discard(End::Left, kept.start);
            }
        }
        self.pack_if_short();
    }

    #[inline]
    fn with_room_for(&mut self, element: &[u8]) -> &mut Form {
        // A listpack stores all its lengths at one width, so one long element would make every
        // length wider.
        if let Some(packed) = self.as_packed()
            && (packed.len() + element.len() > MAX_PACKED_BYTES || is_long(element))
        {
            self.unpack();
        }
        &mut self.0
    }

    #[cold]
    fn unpack(&mut self) {
        let elements: Vec<_> = self.view().iter().collect();
        self.0 = Form::Chunked(Chunks::holding(&elements).into());
    }

    #[inline]
    fn pack_if_short(&mut self) {
        if let Form::Chunked(chunks) = &self.0
            && chunks.len() + chunks.string_bytes() <= REPACK_BYTES
        {
            self.pack();
        }
    }

    #[cold]
    fn pack(&mut self) {
        let mut packed = Sequence::new();
        packed.insert_all(0, self.view().iter().map(|element| [element]));
        self.0 = Form::Packed(packed);
    }
}

impl<E: AsRef<[u8]>> Extend<E> for List {
    fn extend<I: IntoIterator<Item = E>>(&mut self, elements: I) {
        elements.into_iter().for_each(|element| self.push(End::Right, element.as_ref()));
    }
}

impl<E: AsRef<[u8]>> FromIterator<E> for List {
    fn from_iter<I: IntoIterator<Item = E>>(elements: I) -> Self {
        let mut list = Self::new();
        list.extend(elements);
        list
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Defragment for List {
    fn defragment(&mut self) -> bool {
        match &mut self.0 {
            Form::Packed(packed) => packed.defragment(),
            Form::Chunked(chunks) => chunks.defragment(),
        }
    }
}
