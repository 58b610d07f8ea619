//! The packed form of a hash that has had a deadline.
//!
//! ```text
//! | listpack of rows [field, value, deadline: u64 LE or empty] | ff |
//! ```
//! No listpack ends in `ff`, so that byte distinguishes this form from plain pairs. Rows are sorted
//! by deadline, and rows with no deadline come last, as in Redis. So the expired fields are a
//! prefix.

use std::mem;

use shardis_heap::{Defragment, HeapVec};
use shardis_listpack::{Listpack, ListpackRef, PairsRef, Position, Rows};

use crate::Entry;

const MARK: u8 = 0xFF;

type Triples = Listpack<3, true>;

#[derive(Clone)]
pub(crate) struct Timed(HeapVec<u8>);

#[derive(Clone, Copy)]
pub(crate) struct TimedRef<'a>(ListpackRef<'a, 3, true>);

#[inline]
pub(crate) fn entry([field, value, deadline]: [&[u8]; 3]) -> Entry<'_> {
    Entry { field, value, deadline: deadline.try_into().ok().map(u64::from_le_bytes) }
}

impl<'a> TimedRef<'a> {
    #[inline]
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        bytes.strip_suffix(&[MARK]).map(|rows| Self(ListpackRef::from_bytes(rows)))
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    pub fn get(self, index: usize) -> Option<Entry<'a>> {
        self.0.get(index).map(entry)
    }

    pub fn find(self, field: &[u8]) -> Option<(Position, Entry<'a>)> {
        self.0.find(field).map(|(position, row)| (position, entry(row)))
    }

    /// The number of fields that have expired at `now`.
    pub fn expired(self, now: u64) -> usize {
        self.0.iter().take_while(|&row| entry(row).is_expired(now)).count()
    }

    pub fn live_rows(self, now: Option<u64>) -> Rows<'a, 3> {
        self.0.range(now.map_or(0, |now| self.expired(now))..self.len())
    }

    /// The number of rows whose deadline is before `deadline`.
    fn before(self, deadline: u64) -> usize {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.get(middle).and_then(|entry| entry.deadline) {
                Some(other) if other < deadline => low = middle + 1,
                _ => high = middle,
            }
        }
        low
    }
}

impl Timed {
    pub fn new(pairs: PairsRef<'_>) -> Self {
        let mut timed = Self(HeapVec::filled(MARK, 1));
        timed.edit(|rows| {
            rows.insert_all(0, pairs.iter().map(|[field, value]| [field, value, &[]]))
        });
        timed
    }

    /// Gives the bytes back if they are not in this form.
    #[inline]
    pub fn from_bytes(bytes: HeapVec<u8>) -> Result<Self, HeapVec<u8>> {
        if bytes.last() == Some(&MARK) { Ok(Self(bytes)) } else { Err(bytes) }
    }

    #[inline]
    pub fn bytes(&self) -> &HeapVec<u8> {
        &self.0
    }

    #[inline]
    pub fn into_bytes(self) -> HeapVec<u8> {
        self.0
    }

    #[inline]
    pub fn view(&self) -> TimedRef<'_> {
        TimedRef(ListpackRef::from_bytes(&self.0[..self.0.len() - 1]))
    }

    /// Writes a field. `old` is its position, if it already exists.
    pub fn put(&mut self, old: Option<Position>, new: Entry<'_>) {
        if let Some(position) = old {
            if entry(self.view().0.row(position)).deadline == new.deadline {
                return self.edit(|rows| rows.replace(position, 1, new.value));
            }
            self.remove(position);
        }
        let view = self.view();
        let index = new.deadline.map_or(view.len(), |deadline| view.before(deadline));
        let deadline = new.deadline.map(u64::to_le_bytes);
        let deadline = deadline.as_ref().map_or(&[][..], |bytes| bytes);
        self.edit(|rows| rows.insert(index, [new.field, new.value, deadline]));
    }

    pub fn remove(&mut self, position: Position) {
        self.edit(|rows| rows.remove(position.index()));
    }

    pub fn remove_expired(
        &mut self,
        now: u64,
        max: usize,
        mut removed: impl FnMut(&[u8]),
    ) -> usize {
        let count = self.view().expired(now).min(max);
        self.view().0.range(0..count).for_each(|[field, ..]| removed(field));
        self.edit(|rows| rows.remove_range(0..count));
        count
    }

    fn edit(&mut self, edit: impl FnOnce(&mut Triples)) {
        self.0.pop();
        let mut rows = Triples::from_bytes(mem::take(&mut self.0));
        edit(&mut rows);
        self.0 = rows.into_bytes();
        self.0.reserve_exact(1);
        self.0.push(MARK);
    }
}

impl Defragment for Timed {
    fn defragment(&mut self) -> bool {
        self.0.defragment()
    }
}
