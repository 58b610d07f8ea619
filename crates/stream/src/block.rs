//! A run of entries that share field names.
//!
//! ```text
//! names:  | text | text | ..                            the first entry's field names
//! bytes:  | entry | entry | ..                          `starts` has the offset of each
//! entry:  | head: varint | ms: varint | seq: varint | values, or names and values in turn |
//! head:   | how many fields, or 0 if it has the block's names | is deleted: 1 bit |
//! ```
//! `ms` is stored as a delta from the first entry's `ms`. `seq` is a delta from the first entry's
//! `seq` if the `ms` delta is zero, and is absolute otherwise.

use shardis_heap::{Defragment, HeapVec, Shared};

use crate::id::Id;
use crate::text::{MAX_VARINT_BYTES, Text, take_varint, write_varint};

const DELETED: u8 = 1;
/// The greatest offset at which an entry can start, since `Block::starts` holds `u16`s.
pub(crate) const MAX_START: usize = u16::MAX as usize;

pub(crate) type Pair<'a> = (&'a [u8], &'a [u8]);

/// An entry, borrowed from its stream.
#[derive(Clone, Debug)]
pub struct Entry<'a> {
    /// Its id.
    pub id: Id,
    /// Its fields.
    pub fields: Fields<'a>,
}

/// The names and values of an entry's fields, in the order that they were given.
#[derive(Clone, Debug, Default)]
pub struct Fields<'a> {
    /// The block's shared field names. Empty if the entry stores its own names in `rest`, each
    /// before its value.
    names: &'a [u8],
    rest: &'a [u8],
    len: usize,
}

impl<'a> Iterator for Fields<'a> {
    type Item = (Text<'a>, Text<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.len = self.len.checked_sub(1)?;
        let name = Text::take(&mut self.names).or_else(|| Text::take(&mut self.rest))?;
        Some((name, Text::take(&mut self.rest)?))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.len, Some(self.len))
    }
}

impl ExactSizeIterator for Fields<'_> {}

#[derive(Clone)]
pub(crate) struct Block {
    /// The ids of its first and last entries, deleted or not.
    pub first: Id,
    pub last: Id,
    /// The shared field names, and then the entries.
    bytes: HeapVec<u8>,
    starts: HeapVec<u16>,
    names_len: usize,
    name_count: usize,
    /// How many of its entries are not deleted.
    pub live: usize,
}

impl Block {
    /// An empty block whose first entry will have this id and these field names. It reserves a
    /// little more than the previous block used, so that it is unlikely to reallocate.
    pub fn new(id: Id, fields: &[Pair<'_>], previous: Option<&Self>) -> Self {
        let (len, entries) = previous.map_or((0, 0), |it| (it.bytes.len(), it.starts.len()));
        let mut bytes = HeapVec::with_capacity((len + len / 16).min(MAX_START));
        let starts = HeapVec::with_capacity(entries);
        fields.iter().for_each(|(name, _)| Text::new(name).write(&mut bytes));
        let (names_len, name_count) = (bytes.len(), fields.len());
        Self { first: id, last: id, bytes, starts, names_len, name_count, live: 0 }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        Shared::<Self>::HEAP_BYTES + self.bytes.heap_bytes() + self.starts.heap_bytes()
    }

    /// How many entries it has, deleted or not.
    #[inline]
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    #[inline]
    pub fn used_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Frees the spare capacity of a block that will get no more entries.
    pub fn seal(&mut self) {
        self.bytes.shrink_to_fit();
        self.starts.shrink_to_fit();
    }

    /// Appends an entry. `text_bytes` is the total length of its field names and values.
    #[inline]
    pub fn push(&mut self, id: Id, fields: &[Pair<'_>], text_bytes: usize) {
        let mut names = &self.bytes[..self.names_len];
        let has_same_names = fields.len() == self.name_count
            && fields.iter().all(|(name, _)| Text::take(&mut names) == Some(Text::new(name)));
        let start = u16::try_from(self.bytes.len() - self.names_len);
        self.starts.push(start.expect("a block that is too long gets no more entries"));
        let ms = id.ms - self.first.ms;
        let out = &mut self.bytes;
        if text_bytes > MAX_START {
            // Growing by doubling could leave as many bytes unused as this large entry takes.
            out.reserve_exact(text_bytes + (3 + 2 * fields.len()) * MAX_VARINT_BYTES);
        }
        write_varint(out, if has_same_names { 0 } else { fields.len() as u64 * 2 });
        write_varint(out, ms);
        write_varint(out, if ms == 0 { id.seq - self.first.seq } else { id.seq });
        for (name, value) in fields {
            if !has_same_names {
                Text::new(name).write(out);
            }
            Text::new(value).write(out);
        }
        self.last = id;
        self.live += 1;
    }

    /// The entry at offset `start`, and whether it is live (not deleted).
    #[inline(always)]
    fn read(&self, start: u16) -> (Entry<'_>, bool) {
        let (names, entries) = self.bytes.split_at(self.names_len);
        let mut rest = &entries[start.into()..];
        let mut number = || take_varint(&mut rest).expect("an entry has a whole header");
        let (head, ms, seq) = (number(), number(), number());
        let id = Id::new(self.first.ms + ms, if ms == 0 { self.first.seq + seq } else { seq });
        let fields = match head / 2 {
            0 => Fields { names, rest, len: self.name_count },
            len => Fields { names: &[], rest, len: len as usize },
        };
        (Entry { id, fields }, head as u8 & DELETED == 0)
    }

    /// The entry at `index`, unless it is deleted.
    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<Entry<'_>> {
        let (entry, is_live) = self.read(*self.starts.get(index)?);
        is_live.then_some(entry)
    }

    /// How many of its entries, deleted or not, come before `id`.
    #[inline]
    pub fn count_before(&self, id: Id) -> usize {
        match id {
            _ if id <= self.first => 0,
            _ if id >= self.last => self.len() - usize::from(id == self.last),
            _ => self.starts.partition_point(|&start| self.read(start).0.id < id),
        }
    }

    /// Marks the entry at `index` as deleted. The entry must be live.
    #[inline]
    pub fn delete(&mut self, index: usize) {
        self.bytes[self.names_len + usize::from(self.starts[index])] |= DELETED;
        self.live -= 1;
    }
}

impl Defragment for Block {
    fn defragment(&mut self) -> bool {
        self.bytes.defragment() | self.starts.defragment()
    }
}
