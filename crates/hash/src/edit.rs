//! Owning and editing a hash, and moving it from form to form.
//!
//! ```text
//! Packed <--> Indexed    by size; to the outside both are "listpack"
//!    \          /
//!     +-> Timed          on the first deadline
//! any of them -> Hashed  past the limits
//! ```

use std::{fmt, mem};

use shardis_heap::{Defragment, HeapBox, HeapVec, block_bytes};
use shardis_listpack::{IndexedPairs, Pairs, Position};

use crate::hashed::Hashed;
use crate::timed::Timed;
use crate::view::{FormRef, HashRef};
use crate::{Deadline, Entry, Full, Limits};

/// Up to this many fields, searching the listpack's tags is about as fast as using an index, so the
/// index is not worth its memory.
const UNINDEXED_MAX_FIELDS: usize = 128;

/// Fields with values, and optionally deadlines.
///
/// The methods that edit a hash do not check deadlines: an expired field counts as present until it
/// is removed.
#[derive(Clone)]
pub struct Hash(Form);

#[derive(Clone)]
enum Form {
    Packed(Pairs),
    Indexed(HeapBox<IndexedPairs>),
    Timed(Timed),
    Hashed(HeapBox<Hashed>),
}

const _: () = assert!(size_of::<Hash>() <= 32);

impl Hash {
    /// An empty hash, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self(Form::Packed(Pairs::new()))
    }

    /// An empty hash that `len` fields are about to be added to.
    pub fn for_len(len: usize, limits: &Limits) -> Self {
        if limits.allow(len, 0) {
            Self::new()
        } else {
            Self(Form::Hashed(Hashed::for_len(len).into()))
        }
    }

    /// Builds a packed hash in one step. Returns `None` if there are no fields, a field repeats, or
    /// the hash would pass `limits`.
    pub fn pack<'a>(
        pairs: impl ExactSizeIterator<Item = [&'a [u8]; 2]> + Clone,
        limits: &Limits,
    ) -> Option<Self> {
        let longest = pairs.clone().flatten().map(<[u8]>::len).max()?;
        if !limits.allow(pairs.len(), longest) {
            return None;
        }
        let pairs = Pairs::of_distinct(pairs)?;
        Some(Self(match pairs.len() {
            ..=UNINDEXED_MAX_FIELDS => Form::Packed(pairs),
            _ => Form::Indexed(IndexedPairs::new(pairs).into()),
        }))
    }

    /// Takes over bytes that [`as_packed`](Self::as_packed) gave, or an empty vector of any capacity.
    /// Other bytes may make later calls panic.
    #[inline]
    pub fn from_packed(bytes: HeapVec<u8>) -> Self {
        Self(match Timed::from_bytes(bytes) {
            Ok(timed) => Form::Timed(timed),
            Err(bytes) => Form::Packed(Pairs::from_bytes(bytes)),
        })
    }

    /// The whole hash as one self-contained run of bytes, while it is small enough to be one.
    #[inline]
    pub fn as_packed(&self) -> Option<&[u8]> {
        match &self.0 {
            Form::Packed(pairs) => Some(pairs.as_bytes()),
            Form::Timed(timed) => Some(timed.bytes()),
            Form::Indexed(_) | Form::Hashed(_) => None,
        }
    }

    /// Gives back the buffer that [`as_packed`](Self::as_packed) shows.
    #[inline]
    pub fn into_packed(self) -> Option<HeapVec<u8>> {
        match self.0 {
            Form::Packed(pairs) => Some(pairs.into_bytes()),
            Form::Timed(timed) => Some(timed.into_bytes()),
            Form::Indexed(_) | Form::Hashed(_) => None,
        }
    }

    /// Borrows the hash for reading. The view includes expired fields; [`HashRef::at`] hides them.
    #[inline(always)]
    pub fn view(&self) -> HashRef<'_> {
        HashRef::new(match &self.0 {
            Form::Packed(pairs) => FormRef::Packed(pairs.view()),
            Form::Indexed(pairs) => FormRef::Indexed(pairs),
            Form::Timed(timed) => FormRef::Timed(timed.view()),
            Form::Hashed(hashed) => FormRef::Hashed(hashed),
        })
    }

    /// The number of stored fields.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether no field is stored.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The heap memory held, including spare capacity.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Packed(pairs) => pairs.heap_bytes(),
            Form::Indexed(pairs) => block_bytes(size_of::<IndexedPairs>()) + pairs.heap_bytes(),
            Form::Timed(timed) => timed.bytes().heap_bytes(),
            Form::Hashed(hashed) => block_bytes(size_of::<Hashed>()) + hashed.heap_bytes(),
        }
    }

    /// Converts the hash to a table now if `fields` fields, or a string of `longest` bytes, would
    /// pass the limits.
    #[inline]
    pub fn prepare(&mut self, fields: usize, longest: usize, limits: &Limits) -> Result<(), Full> {
        if limits.allow(fields, longest) { Ok(()) } else { self.make_hashed().map(drop) }
    }

    /// Turns a `listpack` into a `listpackex`.
    fn prepare_for_deadlines(&mut self) {
        self.0 = Form::Timed(match &self.0 {
            Form::Packed(pairs) => Timed::new(pairs.view()),
            Form::Indexed(pairs) => Timed::new(pairs.view()),
            Form::Timed(_) | Form::Hashed(_) => return,
        });
    }

    /// Sets `field` to `value` with no deadline, and returns whether the field is new.
    #[inline]
    pub fn insert(&mut self, field: &[u8], value: &[u8], limits: &Limits) -> Result<bool, Full> {
        self.update(field, Deadline::Clear, limits, |_| Some(value))
    }

    /// Calls `decide` with the field's current entry, and stores the value that `decide` returns,
    /// if any. Returns whether a field was added. The field is looked up once.
    #[inline(always)]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        field: &[u8],
        deadline: Deadline,
        limits: &Limits,
        decide: impl FnOnce(Option<Entry<'_>>) -> Option<V>,
    ) -> Result<bool, Full> {
        if let Form::Hashed(hashed) = &mut self.0 {
            return hashed.update(field, deadline, decide);
        }
        let (position, old) = self.find_packed(field).unzip();
        let Some(value) = decide(old) else { return Ok(false) };
        let new = Entry { field, value: value.as_ref(), deadline: deadline.replacing(old) };
        let fields = self.len() + usize::from(position.is_none());
        if limits.allow(fields, field.len().max(new.value.len())) {
            self.put_packed(position, new);
            Ok(position.is_none())
        } else {
            self.outgrow(field, new.value, deadline)
        }
    }

    /// Sets or removes the deadline of `field`, and returns whether the field exists.
    pub fn set_deadline(&mut self, field: &[u8], deadline: Option<u64>) -> Result<bool, Full> {
        if let Form::Hashed(hashed) = &mut self.0 {
            return hashed.set_deadline(field, deadline);
        }
        let Some((position, old)) = self.find_packed(field) else { return Ok(false) };
        if old.deadline != deadline {
            let value = old.value.to_vec();
            self.put_packed(Some(position), Entry { field, value: &value, deadline });
        }
        Ok(true)
    }

    /// Removes `field`, and returns whether it was there.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        let position = self.find_packed(field).map(|(position, _)| position);
        match (&mut self.0, position) {
            (Form::Hashed(hashed), _) => return hashed.remove(field),
            (_, None) => return false,
            (Form::Packed(pairs), Some(position)) => pairs.remove(position.index()),
            (Form::Timed(timed), Some(position)) => timed.remove(position),
            (Form::Indexed(pairs), Some(position)) => {
                pairs.remove(position);
                if pairs.view().len() <= UNINDEXED_MAX_FIELDS / 2 {
                    self.0 = Form::Packed(Pairs::from_bytes(pairs.view().as_bytes().into()));
                }
            }
        }
        true
    }

    /// Removes every field whose deadline is `now` or earlier, and returns how many.
    pub fn remove_expired(&mut self, now: u64) -> usize {
        self.remove_expired_up_to(now, usize::MAX, |_| {})
    }

    /// Removes at most `max` expired fields, earliest first, and passes each name to `removed`. In
    /// a table the cost depends on the number removed, not on the size of the hash.
    pub fn remove_expired_up_to(
        &mut self,
        now: u64,
        max: usize,
        removed: impl FnMut(&[u8]),
    ) -> usize {
        match &mut self.0 {
            Form::Packed(_) | Form::Indexed(_) => 0,
            Form::Timed(timed) => timed.remove_expired(now, max, removed),
            Form::Hashed(hashed) => hashed.remove_expired(now, max, removed),
        }
    }

    #[inline(always)]
    fn find_packed(&self, field: &[u8]) -> Option<(Position, Entry<'_>)> {
        let (position, row) = match &self.0 {
            Form::Packed(pairs) => pairs.view().find(field)?,
            Form::Indexed(pairs) => pairs.find(field)?,
            Form::Timed(timed) => return timed.view().find(field),
            Form::Hashed(_) => return None,
        };
        Some((position, Entry::lasting(row)))
    }

    /// Writes a field. `old` is its position, if it already exists.
    #[inline]
    fn put_packed(&mut self, old: Option<Position>, new: Entry<'_>) {
        match (&mut self.0, old, new.deadline) {
            (Form::Packed(pairs), Some(position), None) => pairs.replace(position, 1, new.value),
            (Form::Indexed(pairs), Some(position), None) => {
                pairs.replace_value(position, new.value)
            }
            (Form::Indexed(pairs), None, None) => pairs.push(new.field, new.value),
            (Form::Packed(pairs), None, None) => {
                pairs.push([new.field, new.value]);
                if pairs.len() > UNINDEXED_MAX_FIELDS {
                    self.0 = Form::Indexed(IndexedPairs::new(mem::take(pairs)).into());
                }
            }
            _ => self.put_timed(old, new),
        }
    }

    fn put_timed(&mut self, old: Option<Position>, new: Entry<'_>) {
        // Converting gives each row an empty deadline. That moves no string, so `old` is still the
        // row's position.
        self.prepare_for_deadlines();
        let Form::Timed(timed) = &mut self.0 else { unreachable!("a table has no positions") };
        timed.put(old, new);
    }

    #[cold]
    fn outgrow(&mut self, field: &[u8], value: &[u8], deadline: Deadline) -> Result<bool, Full> {
        self.make_hashed()?.update(field, deadline, |_| Some(value))
    }

    fn make_hashed(&mut self) -> Result<&mut Hashed, Full> {
        if !matches!(self.0, Form::Hashed(_)) {
            let hashed = Hashed::collect(self.view().iter())?;
            self.0 = Form::Hashed(hashed.into());
        }
        let Form::Hashed(hashed) = &mut self.0 else { unreachable!("it was just made a table") };
        Ok(hashed)
    }
}

impl Default for Hash {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Hash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Defragment for Hash {
    fn defragment(&mut self) -> bool {
        match &mut self.0 {
            Form::Packed(pairs) => pairs.defragment(),
            Form::Indexed(pairs) => pairs.defragment(),
            Form::Timed(timed) => timed.defragment(),
            Form::Hashed(hashed) => hashed.defragment(),
        }
    }
}
