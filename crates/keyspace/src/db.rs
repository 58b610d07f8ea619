//! One shard's part of one database: the only code that writes records.

use std::sync::Arc;

use shardis_table::{Handle, KeyHash, KeyHasher, Table, copy_bytes};

use crate::budget::Rules;
use crate::due::Due;
use crate::entry::{DEADLINE_BYTES, HAS_DEADLINE, Object, Outside, Stored, TEXT};
use crate::policy::{self, Policy};
use crate::{Kind, Result};

/// Invariant: every record has the layout that `entry` describes, and owns what it points at.
#[repr(C)]
pub(crate) struct Db {
    table: Table<true>,
    policy: Policy,
    outside_bytes: usize,
    with_deadline: usize,
    pub due: Due,
}

/// A key, and its record if it has one.
pub(crate) struct Place<'k> {
    pub key: &'k [u8],
    pub hash: KeyHash,
    pub handle: Option<Handle>,
}

impl Db {
    pub fn new(hasher: KeyHasher) -> Self {
        let table = Table::with_hasher(hasher);
        let (policy, due) = Default::default();
        Self { table, policy, outside_bytes: 0, with_deadline: 0, due }
    }

    #[inline(always)]
    pub fn table(&self) -> &Table<true> {
        &self.table
    }

    #[inline(always)]
    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn with_deadline(&self) -> usize {
        self.with_deadline
    }

    #[inline]
    fn other_bytes(&self) -> usize {
        self.outside_bytes + self.policy.heap_bytes() + self.due.heap_bytes()
    }

    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.other_bytes()
    }

    /// What the memory limit counts.
    #[inline]
    pub fn charged_bytes(&self) -> usize {
        self.table.steady_bytes() + self.other_bytes()
    }

    pub fn live_bytes(&self) -> usize {
        self.table.live_bytes() + self.outside_bytes
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, key: &[u8]) -> Option<(Handle, Stored<'_>)> {
        // SAFETY: the invariant.
        self.table.find(hash, key).map(|(handle, record)| (handle, unsafe { Stored::new(record) }))
    }

    #[inline(always)]
    pub fn stored(&self, handle: Handle) -> Stored<'_> {
        // SAFETY: the invariant.
        unsafe { Stored::new(self.table.record(handle)) }
    }

    pub fn iter(&self) -> impl Iterator<Item = Stored<'_>> {
        self.table.iter().map(|(handle, _)| self.stored(handle))
    }

    /// Replaces an inline value of the same kind and length that has no deadline, if that is what is there.
    #[inline(always)]
    pub fn overwrite(&mut self, handle: Handle, kind: Kind, bytes: &[u8]) -> bool {
        let record = self.table.record(handle);
        let fits = record.flags() == kind as u8 && record.value().len() == bytes.len();
        if fits {
            copy_bytes(self.table.value_mut(handle), bytes);
        }
        fits
    }

    /// Makes `bytes`, a string or a packed collection, the key's value. Returns the old value, if
    /// that lay outside the arena.
    #[inline(always)]
    pub fn put_inline(
        &mut self,
        place: &mut Place<'_>,
        kind: Kind,
        bytes: &[u8],
        deadline: Option<u64>,
        rules: &Rules,
    ) -> Result<Option<Outside>> {
        let fill = |payload: &mut [u8]| {
            copy_bytes(payload, bytes);
            kind as u8
        };
        self.put(place, (kind as u8, bytes.len()), deadline, rules, fill)
    }

    /// As [`Self::put_inline`], for a value that the record will point at.
    pub fn put_outside(
        &mut self,
        place: &mut Place<'_>,
        value: Outside,
        deadline: Option<u64>,
        rules: &Rules,
    ) -> Result<Option<Outside>> {
        let bytes = value.bytes();
        let fill = |payload: &mut [u8]| {
            let (shape, address) = value.into_raw();
            payload.copy_from_slice(&address);
            shape
        };
        let old = self.put(place, (TEXT, size_of::<usize>()), deadline, rules, fill)?;
        self.outside_bytes += bytes;
        Ok(old)
    }

    /// `fill` writes the payload and returns its shape. A record starts with the inline shape
    /// given, so it never claims a pointer that it lacks.
    #[inline(always)]
    fn put(
        &mut self,
        place: &mut Place<'_>,
        (first_shape, len): (u8, usize),
        deadline: Option<u64>,
        rules: &Rules,
        fill: impl FnOnce(&mut [u8]) -> u8,
    ) -> Result<Option<Outside>> {
        let deadline_flag = deadline.map_or(0, |_| HAS_DEADLINE);
        let value_len = len + deadline.map_or(0, |_| DEADLINE_BYTES);
        let mut flags = first_shape | deadline_flag;
        let (mut old, mut had_deadline) = (None, None);
        let (handle, value) = match place.handle {
            None => self.table.insert(place.hash, place.key, flags, value_len)?,
            Some(mut handle) => {
                let stored = self.stored(handle);
                (old, had_deadline) = (stored.raw_outside(), Some(stored.has_deadline()));
                flags = stored.record().flags();
                if stored.record().value().len() != value_len {
                    handle = self.resize(place.hash, handle, value_len, 0)?;
                }
                (handle, self.table.value_mut(handle))
            }
        };
        let (payload, tail) = value.split_at_mut(len);
        let new_flags = fill(payload) | deadline_flag;
        if let Some(deadline) = deadline {
            tail.copy_from_slice(&deadline.to_ne_bytes());
            self.due.note(handle, deadline);
        }
        if new_flags != flags {
            self.table.set_flags(handle, new_flags);
        }
        place.handle = Some(handle);
        if had_deadline != Some(deadline.is_some()) {
            self.with_deadline += usize::from(deadline.is_some());
            self.with_deadline -= usize::from(had_deadline == Some(true));
            let may_evict = rules.may_evict(place.key, deadline.is_some());
            if may_evict || had_deadline.is_some() {
                self.classify(place.hash, handle, may_evict);
            }
        }
        // SAFETY: the record that pointed at it has just been overwritten.
        Ok(unsafe { self.disown(old) })
    }

    /// # Safety
    /// `raw` is from a record of this database that no longer exists.
    #[inline(always)]
    unsafe fn disown(&mut self, raw: Option<(u8, usize)>) -> Option<Outside> {
        let (shape, address) = raw?;
        // SAFETY: the caller's promise, and the invariant.
        let value = unsafe { Outside::from_raw(shape, address) };
        self.outside_bytes -= value.bytes();
        Some(value)
    }

    #[inline]
    fn resize(&mut self, hash: KeyHash, from: Handle, len: usize, kept: usize) -> Result<Handle> {
        let to = self.table.resize(hash, from, len, kept)?;
        if to != from {
            self.due.moved(from, to);
        }
        Ok(to)
    }

    #[inline]
    fn classify(&mut self, hash: KeyHash, handle: Handle, may_evict: bool) {
        let record = self.table.record(handle);
        match (policy::is_evictable(record), may_evict) {
            (false, true) => self.policy.admit(&self.table, hash, record.mark()),
            (true, false) => self.policy.release(record),
            _ => {}
        }
    }

    /// Brings every key's standing in line with new rules.
    pub fn reclassify(&mut self, rules: &Rules) {
        let mut handle = Handle::default();
        for _ in 0..self.table.len() {
            handle = self.table.next_after(handle).map_or(handle, |(next, _)| next);
            let (key, has_deadline) = {
                let stored = self.stored(handle);
                (stored.record().key(), stored.has_deadline())
            };
            self.classify(self.table.hash(key), handle, rules.may_evict(key, has_deadline));
        }
        if self.policy.evictable() == 0 {
            self.policy = Policy::default();
        }
    }

    /// Changes a key's deadline, and returns its handle from now on.
    pub fn set_deadline(
        &mut self,
        hash: KeyHash,
        handle: Handle,
        deadline: Option<u64>,
        rules: &Rules,
    ) -> Result<Handle> {
        let stored = self.stored(handle);
        let (shape, len, had) = (stored.shape(), stored.payload().len(), stored.has_deadline());
        let may_evict = rules.may_evict(stored.record().key(), deadline.is_some());
        let handle = self.reshape(hash, handle, (len, len), deadline)?;
        self.table.set_flags(handle, shape | deadline.map_or(0, |_| HAS_DEADLINE));
        self.with_deadline =
            self.with_deadline + usize::from(deadline.is_some()) - usize::from(had);
        self.classify(hash, handle, may_evict);
        Ok(handle)
    }

    /// Extends an inline string with zeros to at least `len`, and lends it.
    #[inline]
    pub fn text_mut(
        &mut self,
        hash: KeyHash,
        handle: &mut Handle,
        len: usize,
    ) -> Result<&mut [u8]> {
        let stored = self.stored(*handle);
        assert!(stored.shape() == TEXT);
        let old_len = stored.payload().len();
        if len > old_len {
            *handle = self.reshape(hash, *handle, (len, old_len), stored.deadline())?;
        }
        let text = &mut self.table.value_mut(*handle)[..len.max(old_len)];
        text[old_len..].fill(0);
        Ok(text)
    }

    /// Gives a record a payload of `len` that starts with `kept` old bytes, and then `deadline`.
    fn reshape(
        &mut self,
        hash: KeyHash,
        handle: Handle,
        (len, kept): (usize, usize),
        deadline: Option<u64>,
    ) -> Result<Handle> {
        let handle =
            self.resize(hash, handle, len + deadline.map_or(0, |_| DEADLINE_BYTES), kept)?;
        if let Some(deadline) = deadline {
            self.table.value_mut(handle)[len..].copy_from_slice(&deadline.to_ne_bytes());
            self.due.note(handle, deadline);
        }
        Ok(handle)
    }

    /// Takes a long string out of its record, which is left holding zeros.
    /// [`Self::put_outside`] on the same place cannot then fail.
    pub fn take_blob(&mut self, handle: Handle) -> Option<Arc<Vec<u8>>> {
        let stored = self.stored(handle);
        stored.blob()?;
        let raw = stored.raw_outside();
        self.table.set_flags(handle, TEXT | stored.record().flags() & HAS_DEADLINE);
        self.table.value_mut(handle)[..size_of::<usize>()].fill(0);
        // SAFETY: the record no longer points at it.
        match unsafe { self.disown(raw) } {
            Some(Outside::Blob(blob)) => Some(blob),
            _ => unreachable!("the record held a blob"),
        }
    }

    /// A big collection, to edit. Follow with [`Self::recount`].
    #[inline(always)]
    pub fn object_mut(&mut self, handle: Handle) -> Option<&mut Object> {
        // SAFETY: the record owns the object, and `&mut self` keeps everyone else from it.
        self.stored(handle).object_pointer().map(|object| unsafe { &mut *object })
    }

    /// Counts a big collection afresh. Returns whether its size changed, and whether it is empty.
    #[inline(always)]
    pub fn recount(&mut self, handle: Handle) -> (bool, bool) {
        let object = self.object_mut(handle).expect("the record holds a big collection");
        let (bytes, is_emptied) = (Object::measure(&object.data), object.data.is_emptied());
        let counted = object.counted_bytes;
        if bytes != counted {
            object.counted_bytes = bytes;
            self.outside_bytes = self.outside_bytes + bytes - counted;
        }
        (bytes != counted, is_emptied)
    }

    /// Removes a key, and returns its value if that lay outside the arena. No other record moves.
    #[inline]
    pub fn remove(&mut self, hash: KeyHash, handle: Handle) -> Option<Outside> {
        // SAFETY: the invariant.
        let stored = unsafe { Stored::new(self.table.record(handle)) };
        let raw = stored.raw_outside();
        self.with_deadline -= usize::from(stored.has_deadline());
        self.policy.release(stored.record());
        self.table.remove(hash, handle);
        if self.table.is_empty() {
            (self.policy, self.due) = Default::default();
        } else {
            self.policy.trim_ring(&self.table);
        }
        // SAFETY: the record has just been removed.
        unsafe { self.disown(raw) }
    }

    /// The key to evict, if any may be. With `needs_deadline`, only one that has a deadline.
    #[inline]
    pub fn victim(&mut self, needs_deadline: bool, spared: KeyHash) -> Option<(KeyHash, Handle)> {
        if !needs_deadline {
            return self.policy.victim(&self.table, spared);
        }
        let table = &self.table;
        (self.with_deadline > 0).then_some(())?;
        self.policy.any_victim(table, |record| {
            record.flags() & HAS_DEADLINE != 0 && table.hash(record.key()) != spared
        })
    }

    /// Frees a page if much of the arena is holes. Records may move.
    #[inline]
    pub fn compact(&mut self) {
        self.table.compact(|_, from, to| self.due.moved(from, to));
    }

    /// Frees a page if that lowers [`Self::charged_bytes`]. Records may move.
    #[inline]
    pub fn tighten(&mut self) -> bool {
        self.table.tighten(|_, from, to| self.due.moved(from, to))
    }
}

impl Drop for Db {
    fn drop(&mut self) {
        if self.outside_bytes > 0 {
            for (shape, address) in self.iter().filter_map(Stored::raw_outside) {
                // SAFETY: the invariant, and the records are about to go.
                drop(unsafe { Outside::from_raw(shape, address) });
            }
        }
    }
}
