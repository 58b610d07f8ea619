//! Owning and editing a sorted set.

use std::fmt;
use std::ops::Range;

use shardis_heap::{Defragment, HeapBox, HeapVec};
use shardis_listpack::{MAX_ROWS, MAX_STRING_BYTES, Pairs};
use shardis_table::Full;

use crate::indexed::Indexed;
use crate::packed;
use crate::view::{FormRef, ZSetRef};

/// How large a sorted set may be and stay packed. The default is Redis's: 128 members of 64 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The most members, as `zset-max-listpack-entries`. Above 32,000 it counts as 32,000.
    pub max_listpack_entries: usize,
    /// The longest member in bytes, as `zset-max-listpack-value`.
    pub max_listpack_value: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_listpack_entries: 128, max_listpack_value: 64 }
    }
}

impl Limits {
    #[inline]
    fn allow(self, entries: usize, member_bytes: usize) -> bool {
        entries <= self.max_listpack_entries.min(MAX_ROWS)
            && member_bytes <= self.max_listpack_value.min(MAX_STRING_BYTES)
    }
}

/// Why a write was refused. The members and scores are unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The score was NaN, or an increment added opposite infinities.
    #[error("the score is not a number")]
    NotANumber,
    /// The table has no handle left for another member.
    #[error("the sorted set cannot hold another member")]
    Full,
}

impl From<Full> for Error {
    fn from(_: Full) -> Self {
        Self::Full
    }
}

/// Distinct byte strings, each with a score, ordered by score and then by their bytes.
///
/// Read a set through [`view`](Self::view). A large set and its clone share memory until either is
/// written.
#[derive(Clone)]
pub struct ZSet(Form);

#[derive(Clone)]
enum Form {
    Packed(Pairs),
    Indexed(HeapBox<Indexed>),
}

const _: () = assert!(size_of::<ZSet>() <= 32);

impl ZSet {
    /// An empty set, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self(Form::Packed(Pairs::new()))
    }

    /// An empty set that `len` members are about to be added to.
    pub fn for_len(len: usize, limits: Limits) -> Self {
        if limits.allow(len, 0) {
            Self::new()
        } else {
            Self(Form::Indexed(Indexed::for_len(len).into()))
        }
    }

    /// Builds a packed set in one step. Returns `None` if there are no members, a member repeats, a
    /// score is NaN, or the set would pass `limits`.
    pub fn pack<'a>(
        members: impl ExactSizeIterator<Item = (&'a [u8], f64)> + Clone,
        limits: Limits,
    ) -> Option<Self> {
        let longest = members.clone().map(|(member, _)| member.len()).max()?;
        if !limits.allow(members.len(), longest) {
            return None;
        }
        if members.clone().any(|(_, score)| score.is_nan()) {
            return None;
        }
        packed::of_distinct(members).map(|rows| Self(Form::Packed(rows)))
    }

    /// Takes over bytes that came from [`as_packed`](Self::as_packed), or an empty vector. Other
    /// bytes may make later calls panic.
    #[inline]
    pub fn from_packed(bytes: HeapVec<u8>) -> Self {
        Self(Form::Packed(Pairs::from_bytes(bytes)))
    }

    /// The whole set as one run of bytes, while it is packed.
    #[inline]
    pub fn as_packed(&self) -> Option<&[u8]> {
        match &self.0 {
            Form::Packed(rows) => Some(rows.as_bytes()),
            Form::Indexed(_) => None,
        }
    }

    /// The buffer of a packed set.
    #[inline]
    pub fn into_packed(self) -> Option<HeapVec<u8>> {
        match self.0 {
            Form::Packed(rows) => Some(rows.into_bytes()),
            Form::Indexed(_) => None,
        }
    }

    /// Borrows the set for reading.
    #[inline]
    pub fn view(&self) -> ZSetRef<'_> {
        ZSetRef(match &self.0 {
            Form::Packed(rows) => FormRef::Packed(rows.view()),
            Form::Indexed(set) => FormRef::Indexed(set),
        })
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.view().is_empty()
    }

    /// The heap memory held, including spare capacity and memory shared with clones.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Packed(rows) => rows.heap_bytes(),
            Form::Indexed(set) => set.heap_bytes(),
        }
    }

    /// Adds `member` or changes its score, and returns the score it had.
    #[inline]
    pub fn insert(
        &mut self,
        member: &[u8],
        score: f64,
        limits: Limits,
    ) -> Result<Option<f64>, Error> {
        self.update(member, limits, |_| Some(score))
    }

    /// Adds `by` to the score of `member`, which starts at zero, and returns the sum.
    #[inline]
    pub fn increment(&mut self, member: &[u8], by: f64, limits: Limits) -> Result<f64, Error> {
        let sum = |old: Option<f64>| old.unwrap_or(0.0) + by;
        self.update(member, limits, |old| Some(sum(old))).map(sum)
    }

    /// Calls `decide` with the current score of `member`, and stores the score that `decide`
    /// returns, if any. The member is looked up once. Returns the earlier score. Negative zero is
    /// stored as zero.
    #[inline(always)]
    pub fn update(
        &mut self,
        member: &[u8],
        limits: Limits,
        decide: impl FnOnce(Option<f64>) -> Option<f64>,
    ) -> Result<Option<f64>, Error> {
        let change = |old| match decide(old) {
            Some(new) if new.is_nan() => Err(Error::NotANumber),
            // Adding zero turns -0.0 into 0.0.
            Some(new) if Some(new) != old => Ok(Some(new + 0.0)),
            _ => Ok(None),
        };
        match &mut self.0 {
            Form::Packed(rows) => {
                let found = rows.view().find(member).map(|(at, row)| (at, packed::entry(row).1));
                let old = found.map(|(_, score)| score);
                match (found, change(old)?) {
                    (_, None) => {}
                    (Some((position, _)), Some(new)) => {
                        packed::rescore(rows, position, member, new)
                    }
                    (None, Some(new)) if limits.allow(rows.len() + 1, member.len()) => {
                        packed::insert(rows, member, new);
                    }
                    (None, Some(new)) => self.unpack_and_insert(member, new)?,
                }
                Ok(old)
            }
            Form::Indexed(set) => {
                let hash = set.table.hash(member);
                let found = set.find(hash, member);
                let old = found.map(|(_, score)| score);
                match (found, change(old)?) {
                    (_, None) => {}
                    (Some((handle, old)), Some(new)) => set.rescore(handle, member, old, new),
                    (None, Some(new)) => set.insert(hash, member, new)?,
                }
                Ok(old)
            }
        }
    }

    /// Removes `member`, and returns the score it had.
    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        match &mut self.0 {
            Form::Packed(rows) => {
                let (position, row) = rows.view().find(member)?;
                let score = packed::entry(row).1;
                rows.remove(position.index());
                Some(score)
            }
            Form::Indexed(set) => set.remove(member),
        }
    }

    /// Removes the members that have these ranks, and returns how many there were.
    #[inline]
    pub fn remove_range(&mut self, ranks: Range<usize>) -> usize {
        let ranks = self.view().clamp(ranks);
        match &mut self.0 {
            Form::Packed(rows) => rows.remove_range(ranks.clone()),
            Form::Indexed(set) => set.remove_range(ranks.clone()),
        }
        ranks.len()
    }

    /// Removes up to `count` of the lowest members, passing each to `take`, lowest first.
    #[inline]
    pub fn pop_min(&mut self, count: usize, mut take: impl FnMut(&[u8], f64)) -> usize {
        self.view().range(0..count).for_each(|(member, score)| take(member, score));
        self.remove_range(0..count)
    }

    /// Removes up to `count` of the highest members, passing each to `take`, highest first.
    #[inline]
    pub fn pop_max(&mut self, count: usize, mut take: impl FnMut(&[u8], f64)) -> usize {
        let ranks = self.len().saturating_sub(count)..self.len();
        self.view().range(ranks.clone()).rev().for_each(|(member, score)| take(member, score));
        self.remove_range(ranks)
    }

    #[cold]
    fn unpack_and_insert(&mut self, member: &[u8], score: f64) -> Result<(), Full> {
        let mut set = Indexed::for_len(0);
        for (member, score) in self.view().iter().chain([(member, score)]) {
            set.insert(set.table.hash(member), member, score)?;
        }
        self.0 = Form::Indexed(set.into());
        Ok(())
    }
}

impl Default for ZSet {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for ZSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Defragment for ZSet {
    fn defragment(&mut self) -> bool {
        match &mut self.0 {
            Form::Packed(rows) => rows.defragment(),
            Form::Indexed(set) => set.defragment(),
        }
    }
}
