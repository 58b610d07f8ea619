//! A key, as commands change it.

mod collection;
mod notifications;
mod string;

use shardis_hash::Hash;
use shardis_heap::SharedBytes;
use shardis_table::KeyHash;
use shardis_types::{Error, Kind, MAX_STRING_BYTES, Result, Value};

use super::admission::Subject;
use super::gate::{Gate, Step};
use super::place::{Place, Terms};
use super::state::Shard;
use crate::journal::Arg;
use crate::journal::LONG_BYTES;
use crate::limit::{Claim, Room};
use crate::notify::Observed;
use crate::record::{Collection, Data, DataRef, Entry, Outside, Shape, Stored, Thresholds};
use crate::snapshot::Flat;

/// A longer string is shared with its readers rather than copied for them.
pub(crate) const MAX_INLINE_STRING_BYTES: usize = Value::MAX_COPIED_BYTES;
/// The most expired fields to remove from a hash at once, which bounds how long its shard stays
/// locked.
const MAX_EXPIRED_FIELDS: usize = 256;

/// The key that a value comes from, in a rename, move or copy.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// Its database.
    pub db: usize,
    /// Its name.
    pub key: &'a [u8],
    /// Whether the source key keeps its value, as in a copy.
    pub is_kept: bool,
}

/// A key, present or not, in its locked shard.
///
/// Changes made through a slot pass the shard's gate, and a collection that becomes empty is
/// removed. Each method either does all its work or returns an error and does none.
pub struct Slot<'a> {
    gate: Gate<'a>,
    key: &'a [u8],
    place: Place<'a>,
    /// Whether the shard's size or lease may have changed.
    is_unsettled: bool,
}

impl Shard {
    #[inline(always)]
    pub fn slot<'a>(
        &'a mut self,
        step: Step<'a>,
        (db, hash, key): (usize, KeyHash, &'a [u8]),
    ) -> Slot<'a> {
        let is_unsettled = self.dbs.get(db).is_none();
        if is_unsettled {
            std::hint::cold_path();
            self.dbs.create(db, &step.services.hasher);
            self.state.needs_review = true;
        }
        let place = self.dbs.existing(db).place(hash, key);
        Slot { gate: Gate { step, shard: &mut self.state, db }, key, place, is_unsettled }
    }
}

impl Slot<'_> {
    /// Prepares the key for a command, and counts a use of the key. Fails if the log refuses
    /// writes.
    #[inline(always)]
    pub(crate) fn open(&mut self) -> Result<()> {
        if self.gate.has_feeds() {
            // `close` sends the key's notifications only if this is set.
            self.is_unsettled |= self.gate.shard.is_notifying;
            self.gate.open_feeds(&mut self.place)?;
        }
        self.place.touch();
        if self.is_due() {
            self.reclaim_expired();
        }
        Ok(())
    }

    /// Finishes the command's work on the key, and returns whether the shard needs settling. The
    /// slot must not be used afterwards.
    #[inline(always)]
    pub(crate) fn close(&mut self) -> bool {
        if self.is_unsettled {
            if self.gate.shard.is_notifying {
                self.close_account();
            }
            self.place.compact();
        }
        self.is_unsettled
    }

    /// Stores a write's error in the call.
    #[inline(always)]
    pub(crate) fn fail(&mut self, error: Error) {
        self.gate.step.call.fail(error);
    }

    /// Adds or removes observers of the key.
    pub(crate) fn observe(&mut self, change: impl FnOnce(&mut Observed)) {
        self.gate.shard.observers.change(self.gate.db, self.key, change);
    }

    /// Starts loading the index entry of another key.
    #[inline(always)]
    pub(crate) fn prefetch(&self, hash: KeyHash) {
        self.place.prefetch(hash);
    }

    #[inline(always)]
    fn is_due(&self) -> bool {
        self.place.stored().is_some_and(
            #[inline(always)]
            |stored| stored.is_due(self.gate.step.now),
        )
    }

    /// Removes the key if it has expired, or else some of its expired fields, even while writes are
    /// refused.
    #[cold]
    pub(crate) fn reclaim_expired(&mut self) {
        if self.place.stored().is_some_and(|stored| !stored.is_live(self.gate.step.now)) {
            self.is_unsettled = true;
            self.gate.expire(&mut self.place);
        } else if self.is_due() {
            let now = self.now_ms();
            self.place.preserve();
            self.remove_expired_fields(|hash, removed| {
                hash.remove_expired_up_to(now, MAX_EXPIRED_FIELDS, removed);
            });
        }
        // A sweep clears the page's time, so the record's deadline is noted again.
        self.note_due(self.place.stored().and_then(Stored::due));
    }

    /// Removes any of `fields` that have expired. An edit of a hash treats an expired field as
    /// present, and opening the key removes only a bounded number of them, so that no call stalls
    /// on a big hash.
    #[inline(always)]
    pub fn reclaim_fields<F>(&mut self, fields: impl Iterator<Item = F>)
    where
        F: std::ops::Deref<Target = [u8]>,
    {
        if self.is_due() {
            std::hint::cold_path();
            let (now, fields) = (self.now_ms(), fields.collect::<Vec<_>>());
            self.remove_expired_fields(|hash, removed| {
                for field in &fields {
                    if hash.view().entry(field).is_some_and(|entry| entry.is_expired(now)) {
                        hash.remove(field);
                        removed(field);
                    }
                }
            });
        }
    }

    /// Runs `remove`, which must pass each field that it removes to its callback. The call can
    /// still run again afterwards.
    fn remove_expired_fields(&mut self, remove: impl FnOnce(&mut Hash, &mut dyn FnMut(&[u8]))) {
        let phase = self.gate.step.call.phase;
        // If the table has no space for the edited hash, the expired fields stay, and readers go on
        // hiding them.
        let outcome = self.edit(0, |hash: &mut Hash, _, log| {
            let len = hash.len();
            remove(hash, &mut |field| log.element("HDEL", [Arg::Bytes(field)]));
            Ok((hash.len() < len, hash.len() < len))
        });
        self.gate.step.call.phase = phase;
        if outcome == Ok(true) {
            self.notify_expired_fields();
        }
    }

    /// The key's value, if it has one.
    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.place.stored().map(|stored| Entry::new(stored, self.gate.step.now))
    }

    /// Whether the key has a value.
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.place.stored().is_some()
    }

    /// Counts a hit or a miss, for a command that reads the key as well as writing it.
    pub fn count_as_read(&mut self) {
        let exists = self.exists();
        let counts = &mut self.gate.shard.counts;
        if exists {
            counts.hits += 1;
        } else {
            counts.misses += 1;
        }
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

    /// The sizes at which values change their encoding.
    #[inline]
    pub fn thresholds(&self) -> &Thresholds {
        &self.gate.shard.thresholds
    }

    /// The key's deadline, if it has one.
    #[inline(always)]
    pub fn deadline(&self) -> Option<u64> {
        self.place.stored()?.deadline()
    }

    /// The instant that the command sees, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.gate.step.now.ms()
    }

    /// The time that a stream's consumers are stamped with. Unlike [`Self::now_ms`], it is not zero
    /// while a log is replayed.
    #[inline]
    pub fn wall_ms(&self) -> u64 {
        self.gate.step.now.wall_ms()
    }

    /// Replaces the key's value and its deadline. An empty collection removes the key.
    pub fn put(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        self.store(data, deadline)?;
        self.log_value();
        Ok(())
    }

    /// As [`Self::put`], for a value that was [taken](Self::take) or copied from `origin` in the
    /// same step. The log then needs only the names.
    pub fn put_from(
        &mut self,
        origin: Origin<'_>,
        data: Data,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.store(data, deadline)?;
        let (to, db) = (Arg::Bytes(self.key), Arg::Int(self.gate.db as i64));
        let mut log = self.gate.step.call.log(self.gate.shard.is_logged, origin.db, origin.key);
        match origin {
            Origin { is_kept: true, .. } => {
                log.command("COPY", [to, Arg::Bytes(b"DB"), db, Arg::Bytes(b"REPLACE")]);
            }
            _ if origin.db == self.gate.db => log.command("RENAME", [to]),
            _ => log.command("MOVE", [db]),
        }
        Ok(())
    }

    /// Stores a loaded value without logging it. It is for a staging keyspace, which has no log.
    #[inline(always)]
    pub(crate) fn put_flat(&mut self, Flat { kind, bytes, deadline, .. }: Flat<'_>) -> Result<()> {
        if kind == Kind::String {
            return self.put_resized_string(bytes, deadline);
        }
        self.put_packed(kind, bytes, deadline)?;
        self.note_due(self.place.stored().and_then(Stored::due));
        Ok(())
    }

    fn store(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        match (data.as_packed(), &data) {
            _ if data.is_emptied() => _ = self.discard(),
            (_, Data::String(value)) if value.len() > MAX_INLINE_STRING_BYTES => {
                self.admit_outside(SharedBytes::heap_bytes_for(value.len()), deadline)?;
                self.put_outside(Outside::Blob(value.clone().into_shared()), deadline)?;
            }
            (_, Data::String(value)) => self.put_inline(Kind::String, value, deadline)?,
            (Some(bytes), _) => self.put_packed(data.kind(), bytes, deadline)?,
            (None, _) => self.put_outside(Outside::object(data), deadline)?,
        }
        self.note_due(self.place.stored().and_then(Stored::due));
        Ok(())
    }

    /// Sets or clears the deadline of the key, if it exists.
    pub fn set_deadline(&mut self, deadline: Option<u64>) -> Result<()> {
        let Some(stored) = self.place.stored() else { return Ok(()) };
        let size = (stored.payload().len(), stored.outside_bytes());
        let claim = std::mem::replace(&mut self.gate.step.call.claim, Claim::Upkeep);
        let result = self.write(size, deadline, |place, it| place.set_deadline(it).map(|()| None));
        self.gate.step.call.claim = claim;
        result?;
        // The key's class may have changed, and its record, with its fields' deadlines, may have
        // moved to another page.
        self.gate.shard.needs_review |= size.1 > 0;
        self.note_due(self.place.stored().and_then(Stored::due));
        self.gate.log(self.key).deadline(deadline);
        self.gate.submit();
        Ok(())
    }

    /// As [`Log::hand_over`](crate::Log::hand_over).
    #[inline]
    pub fn hand_over(&mut self) {
        self.gate.log(self.key).hand_over();
    }

    /// Removes the key, and returns whether it existed.
    #[inline]
    pub fn remove(&mut self) -> bool {
        let existed = self.discard();
        if existed {
            self.log_value();
        } else {
            self.gate.shard.observers.void_ticket(self.gate.db, self.key);
        }
        existed
    }

    #[inline]
    fn discard(&mut self) -> bool {
        let existed = self.exists();
        if existed {
            let value = self.unlink();
            self.gate.step.call.discard(value);
        }
        existed
    }

    /// Removes the key, and returns its value for [`Self::put_from`], which logs both the removal
    /// and the insertion.
    pub fn take(&mut self) -> Option<Data> {
        let stored = self.place.stored()?;
        if stored.raw_outside().is_some() && !stored.is(Shape::Attached) {
            return self.unlink().map(Outside::into_data);
        }
        let data = stored.to_data();
        self.discard();
        Some(data)
    }

    #[inline(never)]
    fn unlink(&mut self) -> Option<Outside> {
        self.is_unsettled = true;
        self.gate.changed(self.key);
        self.place.remove()
    }

    #[inline(always)]
    fn put_inline(&mut self, kind: Kind, bytes: &[u8], deadline: Option<u64>) -> Result<()> {
        self.write(
            (bytes.len(), 0),
            deadline,
            #[inline(always)]
            |place, terms| place.put_inline(kind, bytes, terms),
        )
    }

    fn put_outside(&mut self, value: Outside, deadline: Option<u64>) -> Result<()> {
        let size = (value.payload_bytes(), value.bytes());
        self.gate.shard.needs_review |= self.deadline().is_some() != deadline.is_some();
        self.write(size, deadline, |place, terms| place.put_outside(value, terms))
    }

    /// Asks for room and then runs a change to the record, which returns any value that it
    /// displaced. `size` is the length of the new payload, and the bytes that it points at.
    #[inline(always)]
    fn write(
        &mut self,
        size: (usize, usize),
        deadline: Option<u64>,
        change: impl FnOnce(&mut Place<'_>, Terms<'_>) -> Result<Option<Outside>>,
    ) -> Result<()> {
        self.write_unannounced(size, deadline, change)?;
        self.gate.changed(self.key);
        Ok(())
    }

    /// As [`Self::write`], but tells no observer. It is for a change that no command can see.
    #[inline(always)]
    fn write_unannounced(
        &mut self,
        size: (usize, usize),
        deadline: Option<u64>,
        change: impl FnOnce(&mut Place<'_>, Terms<'_>) -> Result<Option<Outside>>,
    ) -> Result<()> {
        check_len(self.key.len())?;
        self.is_unsettled = true;
        if self.gate.shard.is_limited {
            let need = self.place.room_to_put(size, self.terms(deadline));
            self.admit(need, deadline)?;
            self.gate.spend(need);
        }
        let terms = Terms { key: self.key, deadline, rules: &self.gate.shard.rules };
        let old = change(&mut self.place, terms)?;
        if let Some(deadline) = deadline {
            self.gate.sweep_by(deadline);
        }
        self.gate.step.call.discard(old);
        Ok(())
    }

    #[inline(always)]
    fn terms(&self, deadline: Option<u64>) -> Terms<'_> {
        Terms { key: self.key, deadline, rules: &self.gate.shard.rules }
    }

    /// Asks for `need`, for a change that leaves the key with `deadline`.
    #[inline(always)]
    fn admit(&mut self, need: Room, deadline: Option<u64>) -> Result<()> {
        if self.gate.has_spare(need) {
            return Ok(());
        }
        self.is_unsettled = true;
        let held_bytes = self.place.stored().map_or(0, Stored::bytes);
        let class = self.gate.shard.rules.class_of(self.key, deadline.is_some());
        self.gate.reborrow().admit(need, Subject { held_bytes, class })
    }

    /// Asks for room for a value of `bytes` outside the page, before that value is made.
    fn admit_outside(&mut self, bytes: usize, deadline: Option<u64>) -> Result<()> {
        let need = self.place.room_to_put((Outside::PAYLOAD_BYTES, bytes), self.terms(deadline));
        self.admit(need, deadline)
    }

    #[inline(always)]
    fn note_due(&mut self, due: Option<u64>) {
        if let Some(due) = due {
            self.place.note_due(due);
            self.is_unsettled = true;
            self.gate.sweep_by(due);
        }
    }

    /// Logs all that the key holds now, or that it is absent.
    #[inline(always)]
    fn log_value(&mut self) {
        if self.gate.shard.is_logged {
            self.write_value_to_log();
        }
    }

    #[cold]
    fn write_value_to_log(&mut self) {
        let now = self.gate.step.now;
        let mut log = self.gate.log(self.key);
        match self.place.stored() {
            Some(stored) => match (stored.data(), Entry::new(stored, now)) {
                (DataRef::String(bytes), entry) if bytes.len() >= LONG_BYTES => {
                    log.long_string(entry.value().expect("it is a string"), stored.deadline());
                }
                (data, _) => log.value(data, stored.deadline()),
            },
            None => log.command("DEL", []),
        }
        drop(log);
        self.gate.submit();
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
