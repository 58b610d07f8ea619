//! The gate that every change to a key passes.

use std::cell::Cell;
use std::sync::Arc;

use shardis_hash::Hash;
use shardis_table::{Handle, KeyHash};

use crate::call::{Call, HUGE_BYTES};
use crate::clock::Now;
use crate::db::{Db, Place};
use crate::entry::{DEADLINE_BYTES, Outside, Stored, TEXT};
use crate::keyspace::Shared;
use crate::shard::Shard;
use crate::{
    Collection, Data, Entry, Error, Kind, MAX_STRING_BYTES, Result, Room, Thresholds, Value,
};

/// A longer string is shared with its readers rather than copied for them.
const MAX_INLINE_STRING_BYTES: usize = 1536;
/// A collection in the arena is copied out and back for each edit, which is cheap up to this size.
const MAX_INLINE_PACKED_BYTES: usize = 512;

thread_local! {
    /// Where a collection from the arena is edited.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A key, present or not, in its locked shard.
///
/// It keeps the memory count, removes emptied collections, and tells watchers and waiters of
/// changes. Each method either does all its work or returns an error and does none.
pub struct Slot<'a> {
    shared: &'a Shared,
    shard: &'a mut Shard,
    db: usize,
    place: Place<'a>,
    now: &'a Now<'a>,
    call: &'a mut Call,
    /// Whether the shard's size or lease may have changed.
    is_unsettled: bool,
}

impl<'a> Slot<'a> {
    /// Finds a key, and first removes whatever of it has expired.
    #[inline(always)]
    pub(crate) fn open(
        shared: &'a Shared,
        shard: &'a mut Shard,
        (db, hash, key): (usize, KeyHash, &'a [u8]),
        now: &'a Now<'a>,
        call: &'a mut Call,
    ) -> Self {
        let part = shard.dbs.get_or_create(db, &shared.hasher);
        part.policy().prefetch(hash);
        let found = part.find(hash, key);
        let is_due = found.is_some_and(|(_, stored)| {
            part.policy().touch(stored.record().mark());
            stored.record().flags() != TEXT && stored.due().is_some_and(|due| now.has_reached(due))
        });
        let place = Place { key, hash, handle: found.map(|(handle, _)| handle) };
        let mut slot = Self { shared, shard, db, place, now, call, is_unsettled: false };
        if is_due {
            slot.expire(usize::MAX);
        }
        slot
    }

    /// Opens a record that is known to exist, and leaves it as it is.
    pub(crate) fn of_record(
        shared: &'a Shared,
        shard: &'a mut Shard,
        (db, handle, key): (usize, Handle, &'a [u8]),
        now: &'a Now<'a>,
        call: &'a mut Call,
    ) -> Self {
        let place = Place { key, hash: shared.hasher.hash(key), handle: Some(handle) };
        Self { shared, shard, db, place, now, call, is_unsettled: false }
    }

    /// Returns whether the shard needs settling.
    #[inline(always)]
    pub(crate) fn close(mut self) -> bool {
        if self.is_unsettled {
            self.part().compact();
        }
        self.is_unsettled
    }

    /// Removes the key if it has expired, or else up to `max_fields` of its expired fields.
    #[cold]
    fn expire(&mut self, max_fields: usize) {
        let (now, was_committed) = (self.now.ms(), self.call.is_committed);
        if self.stored().is_some_and(|stored| !stored.is_live(self.now)) {
            self.shard.expirations += 1;
            self.remove();
        } else {
            // Should the arena have no slot for what is left, readers go on hiding those fields.
            let _ = self.edit(0, |hash: &mut Hash, _| {
                Ok(((), hash.remove_expired_up_to(now, max_fields, |_| {}) > 0))
            });
        }
        self.call.is_committed = was_committed;
    }

    /// As [`Self::expire`], for a sweep, which has forgotten when the record is due.
    pub(crate) fn reclaim(mut self, max_fields: usize) {
        self.expire(max_fields);
        if let (Some(handle), Some(due)) = (self.place.handle, self.stored().and_then(Stored::due))
        {
            self.part().due.note(handle, due);
        }
    }

    /// The key's value, if it has one.
    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.stored().map(|stored| stored.at(self.now))
    }

    /// Whether the key has a value.
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.place.handle.is_some()
    }

    /// Counts a hit or a miss, for a command that reads the key as well as writing it.
    pub fn count_as_read(&mut self) {
        let exists = self.exists();
        *if exists { &mut self.shard.hits } else { &mut self.shard.misses } += 1;
    }

    /// The key's string, if it has one.
    #[inline(always)]
    pub fn string(&self) -> Result<Option<&[u8]>> {
        self.entry().map(Entry::string).transpose()
    }

    /// The key's collection, or an empty one.
    #[inline(always)]
    pub fn view<C: Collection>(&self) -> Result<C::Ref<'_>> {
        self.entry().map_or(Ok(Default::default()), Entry::view::<C>)
    }

    /// The key's deadline, if it has one.
    #[inline(always)]
    pub fn deadline(&self) -> Option<u64> {
        self.stored()?.deadline()
    }

    /// The instant that the command sees, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now.ms()
    }

    /// Replaces the key's value, of any kind, and its deadline.
    #[inline(always)]
    pub fn put_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        if bytes.len() > MAX_INLINE_STRING_BYTES {
            return self.put_long_string(bytes, deadline);
        }
        // Most overwrites keep the record's length, and so need no accounting.
        if deadline.is_none()
            && let Some(handle) = self.place.handle
            && self.part().overwrite(handle, Kind::String, bytes)
        {
            self.changed();
            return Ok(());
        }
        self.admit_replacement(bytes.len() + deadline.map_or(0, |_| DEADLINE_BYTES))?;
        self.put_inline(Kind::String, bytes, deadline)
    }

    #[inline(never)]
    fn put_long_string(&mut self, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        check_len(bytes.len())?;
        self.admit_replacement(Outside::blob_bytes(bytes.len()))?;
        // Holding two huge strings at once could pass the limit, and the copy takes longer anyway.
        if bytes.len() >= HUGE_BYTES
            && self.deadline().is_some() == deadline.is_some()
            && let Some(handle) = self.place.handle
        {
            drop(self.part().take_blob(handle));
        }
        self.put_outside(Outside::Blob(bytes.to_vec().into()), deadline)
    }

    /// Replaces the key's value and its deadline. An empty collection removes the key.
    pub fn put(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        self.admit_replacement(data.heap_bytes())?;
        self.store(data, deadline).map(drop)
    }

    /// Lends the key's string to `edit`, after extending it with zeros to at least `len`. An absent
    /// key starts as an empty string.
    #[inline]
    pub fn edit_string<R>(&mut self, len: usize, edit: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let old_len = self.string()?.map_or(0, <[u8]>::len);
        if len > old_len || !self.exists() {
            check_len(len)?;
            self.admit(len - old_len)?;
        }
        let is_inline = self.stored().is_none_or(|stored| stored.shape() == TEXT);
        if !is_inline || len > MAX_INLINE_STRING_BYTES {
            return self.edit_long_string(len.max(old_len), edit);
        }
        if !self.exists() {
            self.put_inline(Kind::String, &[0; MAX_INLINE_STRING_BYTES][..len], None)?;
        }
        let handle = self.place.handle.as_mut().expect("the key was just made");
        let result =
            edit(self.shard.dbs.existing(self.db).text_mut(self.place.hash, handle, len)?);
        self.changed();
        Ok(result)
    }

    fn edit_long_string<R>(&mut self, len: usize, edit: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        let deadline = self.deadline();
        let mut blob = match self.place.handle.and_then(|handle| self.part().take_blob(handle)) {
            Some(blob) => blob,
            None => Arc::new(self.string()?.unwrap_or_default().to_vec()),
        };
        // Readers that still hold the old bytes keep them.
        let bytes = Arc::make_mut(&mut blob);
        if len > bytes.capacity() {
            let slack = (bytes.len() / 8).min(1 << 20);
            bytes.reserve_exact(len - bytes.len() + slack);
        }
        bytes.resize(len, 0);
        let result = edit(bytes);
        self.put_outside(Outside::Blob(blob), deadline).map(|()| result)
    }

    /// Lends the key's collection to `edit`, which may add about `growth` bytes to it, and returns
    /// its result and whether it changed anything. An absent key starts as an empty collection.
    #[inline(always)]
    pub fn edit<C: Collection, R>(
        &mut self,
        growth: usize,
        edit: impl FnOnce(&mut C, &Thresholds) -> Result<(R, bool)>,
    ) -> Result<R> {
        let mut unpacked = self.begin_edit(C::KIND, growth)?;
        let Shard { dbs, thresholds, .. } = &mut *self.shard;
        let data = match (&mut unpacked, self.place.handle) {
            (Some(data), _) => Some(data),
            (None, handle) => handle
                .and_then(|handle| dbs.existing(self.db).object_mut(handle))
                .map(|o| &mut o.data),
        };
        let collection = data.and_then(C::in_data).expect("the kind was checked");
        let result = edit(collection, thresholds);
        self.end_edit(C::KIND, unpacked, result.as_ref().is_ok_and(|(_, changed)| *changed))?;
        result.map(|(result, _)| result)
    }

    /// Returns a copy of the collection to work on, unless it lies outside the arena.
    #[inline(always)]
    fn begin_edit(&mut self, kind: Kind, growth: usize) -> Result<Option<Data>> {
        if let Some(entry) = self.entry().filter(|entry| entry.kind() != kind) {
            return Err(entry.wrong_type(kind));
        }
        if growth > 0 {
            self.admit(growth)?;
        }
        let packed = match self.stored() {
            Some(stored) if stored.shape() != kind as u8 => return Ok(None),
            stored => stored.map_or(&[][..], Stored::payload),
        };
        let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
        scratch.clear();
        scratch.reserve(MAX_INLINE_PACKED_BYTES * 2);
        scratch.extend_from_slice(packed);
        Ok(Some(Data::from_packed(kind, scratch)))
    }

    #[inline(always)]
    fn end_edit(&mut self, kind: Kind, unpacked: Option<Data>, has_changed: bool) -> Result<()> {
        match (unpacked, self.place.handle) {
            (Some(data), _) => {
                let spare = if has_changed { self.store_edited(data)? } else { Some(data) };
                if let Some(scratch) = spare.and_then(Data::into_packed)
                    && scratch.capacity() <= MAX_INLINE_PACKED_BYTES * 4
                {
                    let _ = SCRATCH.try_with(|cell| cell.set(scratch));
                }
            }
            (None, Some(handle)) => {
                let (is_resized, is_emptied) = self.part().recount(handle);
                self.is_unsettled |= is_resized;
                if is_emptied {
                    self.remove();
                } else if has_changed {
                    self.changed();
                }
            }
            (None, None) => unreachable!("an absent key is edited as a copy"),
        }
        if kind == Kind::Hash {
            self.note_field_deadlines();
        }
        Ok(())
    }

    /// Stores an edited copy, and gives it back if only its bytes were needed.
    #[inline(always)]
    fn store_edited(&mut self, data: Data) -> Result<Option<Data>> {
        if let (Some(handle), Some(bytes)) = (self.place.handle, data.as_packed())
            && self.part().overwrite(handle, data.kind(), bytes)
        {
            self.changed();
            return Ok(Some(data));
        }
        self.store(data, self.deadline())
    }

    /// Stores a value, and gives it back if only its bytes were needed.
    fn store(&mut self, data: Data, deadline: Option<u64>) -> Result<Option<Data>> {
        let kind = data.kind();
        let max_inline =
            if kind == Kind::String { MAX_INLINE_STRING_BYTES } else { MAX_INLINE_PACKED_BYTES };
        let spare = match (data.as_packed(), &data) {
            _ if data.is_emptied() => {
                self.remove();
                return Ok(Some(data));
            }
            (Some(bytes), _) if bytes.len() <= max_inline => {
                self.put_inline(kind, bytes, deadline)?;
                Some(data)
            }
            (_, Data::String(value)) => {
                self.put_outside(Outside::Blob(value.clone().into_blob()), deadline)?;
                None
            }
            // The copy leaves behind the slack of the buffer that it was edited in.
            (Some(bytes), _) => {
                self.put_outside(
                    Outside::object(Data::from_packed(kind, bytes.to_vec())),
                    deadline,
                )?;
                Some(data)
            }
            (None, _) => {
                self.put_outside(Outside::object(data), deadline)?;
                None
            }
        };
        self.note_field_deadlines();
        Ok(spare)
    }

    /// Sets or clears the deadline of the key, if it exists.
    pub fn set_deadline(&mut self, deadline: Option<u64>) -> Result<()> {
        let Some(handle) = self.place.handle else { return Ok(()) };
        let Shard { dbs, rules, .. } = &mut *self.shard;
        let part = dbs.existing(self.db);
        self.place.handle = Some(part.set_deadline(self.place.hash, handle, deadline, rules)?);
        self.stored_with(deadline, None);
        Ok(())
    }

    /// Removes the key, and returns whether it existed.
    #[inline]
    pub fn remove(&mut self) -> bool {
        let existed = self.exists();
        let value = self.unlink();
        self.call.discard(value);
        existed
    }

    /// Removes the key, and returns its value.
    pub fn take(&mut self) -> Option<Data> {
        let inline =
            self.stored()?.raw_outside().is_none().then(|| self.entry().map(Entry::to_data));
        match self.unlink() {
            Some(Outside::Blob(blob)) => Some(Data::String(Value::shared(blob))),
            Some(Outside::Object(object)) => Some(object.data),
            None => inline.flatten(),
        }
    }

    #[inline]
    fn unlink(&mut self) -> Option<Outside> {
        let handle = self.place.handle.take()?;
        (self.is_unsettled, self.call.is_committed) = (true, true);
        self.shard.remove(self.db, (self.place.hash, handle), self.call)
    }

    #[inline(always)]
    fn put_inline(&mut self, kind: Kind, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        check_len(self.place.key.len())?;
        let Shard { dbs, rules, .. } = &mut *self.shard;
        let old =
            dbs.existing(self.db).put_inline(&mut self.place, kind, bytes, deadline, rules)?;
        self.stored_with(deadline, old);
        Ok(())
    }

    fn put_outside(&mut self, value: Outside, deadline: Option<u64>) -> Result<()> {
        check_len(self.place.key.len())?;
        let Shard { dbs, rules, .. } = &mut *self.shard;
        let old = dbs.existing(self.db).put_outside(&mut self.place, value, deadline, rules)?;
        self.stored_with(deadline, old);
        Ok(())
    }

    #[inline(always)]
    fn stored_with(&mut self, deadline: Option<u64>, old: Option<Outside>) {
        if deadline.is_some() {
            self.shared.start_maintenance();
        }
        self.call.discard(old);
        self.is_unsettled = true;
        self.changed();
    }

    #[inline(always)]
    fn note_field_deadlines(&mut self) {
        if let Some(handle) = self.place.handle
            && let Some(deadline) = self.part().stored(handle).earliest_field_deadline()
        {
            self.part().due.note(handle, deadline);
            self.is_unsettled = true;
            self.shared.start_maintenance();
        }
    }

    #[inline(always)]
    fn changed(&mut self) {
        self.call.is_committed = true;
        self.shard.observers.notify(self.db, self.place.key, self.call);
    }

    /// Asks for room to replace the value with one of `bytes`.
    #[inline(always)]
    fn admit_replacement(&mut self, bytes: usize) -> Result<()> {
        if !self.shard.is_limited() {
            return Ok(());
        }
        match self.stored().map(|old| old.record().value().len() + old.outside_bytes()) {
            Some(old_bytes) if bytes <= old_bytes => Ok(()),
            old_bytes => self.admit(bytes - old_bytes.unwrap_or(0)),
        }
    }

    /// Asks for room to add `bytes` to the value, and for the key if it is new.
    #[inline(always)]
    fn admit(&mut self, bytes: usize) -> Result<()> {
        if !self.shard.is_limited() || self.call.is_admitted {
            return Ok(());
        }
        let (need, key_bytes) = match self.stored() {
            Some(stored) => (Room::bytes(bytes), stored.outside_bytes()),
            None => (Room::new_key(self.place.key, bytes), 0),
        };
        self.is_unsettled = true;
        self.shared.admit(self.shard, need, key_bytes, self.call)
    }

    #[inline(always)]
    fn part(&mut self) -> &mut Db {
        self.shard.dbs.existing(self.db)
    }

    #[inline(always)]
    fn stored(&self) -> Option<Stored<'_>> {
        Some(self.shard.dbs.get(self.db)?.stored(self.place.handle?))
    }
}

/// Refuses a key, string or element of more than [`MAX_STRING_BYTES`].
#[inline(always)]
pub fn check_len(bytes: usize) -> Result<()> {
    if bytes > MAX_STRING_BYTES {
        return Err(Error::TooLong { bytes, max_bytes: MAX_STRING_BYTES });
    }
    Ok(())
}
