//! The gate that every change to a key passes.

mod collection;
mod string;

use shardis_hash::Hash;
use shardis_table::KeyHash;

use crate::expiry::clock::Now;
use crate::handle::keyspace::Shared;
use crate::record::entry::{Outside, Stored};
use crate::shard::call::Call;
use crate::shard::place::{Place, Terms};
use crate::shard::state::{Shard, ShardState};
use crate::snapshot::records::Flat;
use crate::{
    Arg, Collection, Data, Entry, Error, EventKind, Kind, MAX_STRING_BYTES, Result, Room, Value,
};

/// A longer string is shared with its readers rather than copied for them.
pub(crate) const MAX_INLINE_STRING_BYTES: usize = 1536;

/// The key that a value comes from, in a rename, move or copy.
#[derive(Clone, Copy, Debug)]
pub struct Origin<'a> {
    /// Its database.
    pub db: usize,
    /// Its name.
    pub key: &'a [u8],
    /// Whether it keeps the value too.
    pub is_kept: bool,
}

/// A key, present or not, in its locked shard.
///
/// It keeps the memory count, removes emptied collections, and tells the log, the snapshot, watchers
/// and waiters of changes. Each method either does all its work or returns an error and does none.
pub struct Slot<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) shard: &'a mut ShardState,
    pub(crate) db: usize,
    pub(crate) key: &'a [u8],
    pub(crate) place: Place<'a>,
    pub(crate) now: &'a Now<'a>,
    pub(crate) call: &'a mut Call,
    /// Whether the shard's size or lease may have changed.
    pub(crate) is_unsettled: bool,
}

impl<'a> Slot<'a> {
    /// Finds a key. Follow with [`Self::open`].
    #[inline(always)]
    pub(crate) fn find(
        shared: &'a Shared,
        shard: &'a mut Shard,
        (db, hash, key): (usize, KeyHash, &'a [u8]),
        now: &'a Now<'a>,
        call: &'a mut Call,
    ) -> Self {
        let place = shard.dbs.get_or_create(db, &shared.hasher).place(hash, key);
        Self { shared, shard: &mut shard.state, db, key, place, now, call, is_unsettled: false }
    }

    /// Readies the key for a change, unless writes are refused.
    #[inline(always)]
    pub(crate) fn open(&mut self) -> Result<()> {
        if self.shard.is_logged | self.shard.is_cut {
            self.open_feeds()?;
        }
        self.refresh();
        Ok(())
    }

    #[cold]
    fn open_feeds(&mut self) -> Result<()> {
        if let Some(outlet) = self.place.preserve() {
            self.call.later().full_outlet = Some(outlet.clone());
        }
        self.shared.admit_to_log(self.call)
    }

    /// Counts a use of the key, and removes whatever of it has expired.
    #[inline(always)]
    pub(crate) fn refresh(&mut self) {
        self.place.touch();
        if self.place.stored().is_some_and(
            #[inline(always)]
            |stored| stored.is_due(self.now),
        ) {
            self.expire(usize::MAX);
        }
    }

    /// Returns whether the shard needs settling. The slot is of no use afterwards.
    #[inline(always)]
    pub(crate) fn close(&mut self) -> bool {
        if self.is_unsettled {
            self.place.compact();
        }
        self.is_unsettled
    }

    /// Removes the key if it has expired, or else up to `max_fields` of its expired fields.
    #[cold]
    pub(crate) fn expire(&mut self, max_fields: usize) {
        let (now, was_committed) = (self.now.ms(), self.call.is_committed);
        if self.place.stored().is_some_and(|stored| !stored.is_live(self.now)) {
            self.shard.expirations += 1;
            self.call.cause = Some(EventKind::Expired);
            self.remove();
            self.call.cause = None;
        } else {
            // Should the arena have no slot for what is left, readers go on hiding those fields.
            let _ = self.edit(0, |hash: &mut Hash, _, log| {
                let removed = |field: &[u8]| log.element("HDEL", [Arg::Bytes(field)]);
                Ok(((), hash.remove_expired_up_to(now, max_fields, removed) > 0))
            });
        }
        // A sweep has forgotten when the record is due.
        self.note_due(self.place.stored().and_then(Stored::due));
        self.call.is_committed = was_committed;
    }

    /// The key's value, if it has one.
    #[inline(always)]
    pub fn entry(&self) -> Option<Entry<'_>> {
        self.place.stored().map(|stored| stored.at(self.now))
    }

    /// Whether the key has a value.
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.place.stored().is_some()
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
        self.place.stored()?.deadline()
    }

    /// The instant that the command sees, in milliseconds since the Unix epoch.
    #[inline]
    pub fn now_ms(&self) -> u64 {
        self.now.ms()
    }

    /// Replaces the key's value and its deadline. An empty collection removes the key.
    pub fn put(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        self.admit_and_store(data, deadline).map(|()| self.log_value())
    }

    /// As [`Self::put`], for a value that was [taken](Self::take) or copied from `origin` in the same
    /// step. The log then needs only the names.
    pub fn put_from(
        &mut self,
        origin: Origin<'_>,
        data: Data,
        deadline: Option<u64>,
    ) -> Result<()> {
        self.admit_and_store(data, deadline)?;
        let (to, db) = (Arg::Bytes(self.key), Arg::Int(self.db as i64));
        let mut log = self.call.log(self.shard, origin.db, origin.key);
        match origin {
            Origin { is_kept: true, .. } => {
                log.command("COPY", [to, Arg::Bytes(b"DB"), db, Arg::Bytes(b"REPLACE")]);
            }
            _ if origin.db == self.db => log.command("RENAME", [to]),
            _ => log.command("MOVE", [db]),
        }
        Ok(())
    }

    /// For a staging keyspace, which has no log.
    #[inline(always)]
    pub(crate) fn put_flat(&mut self, Flat { kind, bytes, deadline, .. }: Flat<'_>) -> Result<()> {
        if kind == Kind::String {
            return self.put_resized_string(bytes, deadline);
        }
        self.admit_replacement(bytes.len())?;
        self.put_packed(kind, bytes, deadline)?;
        self.note_due(self.place.stored().and_then(Stored::due));
        Ok(())
    }

    fn admit_and_store(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        if !data.is_emptied() {
            self.admit_replacement(data.heap_bytes())?;
        }
        self.store(data, deadline)
    }

    fn store(&mut self, data: Data, deadline: Option<u64>) -> Result<()> {
        match (data.as_packed(), &data) {
            _ if data.is_emptied() => _ = self.discard(),
            (_, Data::String(value)) if value.len() > MAX_INLINE_STRING_BYTES => {
                self.put_outside(Outside::Blob(value.clone().into_blob()), deadline)?;
            }
            (_, Data::String(value)) => {
                self.write(deadline, |place, terms| place.put_inline(Kind::String, value, terms))?;
            }
            (Some(bytes), _) => self.put_packed(data.kind(), bytes, deadline)?,
            (None, _) => self.put_outside(Outside::object(data), deadline)?,
        }
        self.note_due(self.place.stored().and_then(Stored::due));
        Ok(())
    }

    /// Sets or clears the deadline of the key, if it exists.
    pub fn set_deadline(&mut self, deadline: Option<u64>) -> Result<()> {
        if !self.exists() {
            return Ok(());
        }
        self.write(deadline, |place, terms| place.set_deadline(terms).map(|()| None))?;
        self.call.log(self.shard, self.db, self.key).deadline(deadline);
        self.submit();
        Ok(())
    }

    /// Removes the key, and returns whether it existed.
    #[inline]
    pub fn remove(&mut self) -> bool {
        let existed = self.discard();
        if existed {
            self.log_value();
        }
        existed
    }

    #[inline]
    fn discard(&mut self) -> bool {
        let existed = self.exists();
        if existed {
            let value = self.unlink();
            self.call.discard(value);
        }
        existed
    }

    /// Removes the key, and returns its value for [`Self::put_from`], which logs both.
    pub fn take(&mut self) -> Option<Data> {
        let is_inline = self.place.stored()?.raw_outside().is_none();
        let inline = self.entry().filter(|_| is_inline).map(Entry::to_data);
        match self.unlink() {
            Some(Outside::Blob(blob)) => Some(Data::String(Value::shared(blob))),
            Some(Outside::Object(object)) => Some(object.data),
            None => inline,
        }
    }

    #[inline(never)]
    fn unlink(&mut self) -> Option<Outside> {
        self.is_unsettled = true;
        self.changed();
        self.place.remove()
    }

    fn put_outside(&mut self, value: Outside, deadline: Option<u64>) -> Result<()> {
        self.write(deadline, |place, terms| place.put_outside(value, terms))
    }

    /// Runs a change to the record, which returns any value that it displaced.
    #[inline(always)]
    fn write(
        &mut self,
        deadline: Option<u64>,
        change: impl FnOnce(&mut Place<'_>, Terms<'_>) -> Result<Option<Outside>>,
    ) -> Result<()> {
        check_len(self.key.len())?;
        let old =
            change(&mut self.place, Terms { key: self.key, deadline, rules: &self.shard.rules })?;
        if let Some(deadline) = deadline {
            self.shared.sweep_by(deadline);
        }
        self.call.discard(old);
        self.is_unsettled = true;
        self.changed();
        Ok(())
    }

    #[inline(always)]
    fn note_due(&mut self, due: Option<u64>) {
        if let Some(due) = due {
            self.place.note_due(due);
            self.is_unsettled = true;
            self.shared.sweep_by(due);
        }
    }

    #[inline(always)]
    fn changed(&mut self) {
        self.call.is_committed = true;
        self.shard.observers.notify(self.db, self.key, self.call);
    }

    /// Logs all that the key holds now, or that it is absent.
    #[inline(always)]
    fn log_value(&mut self) {
        if self.shard.is_logged {
            self.write_value_to_log();
        }
    }

    #[cold]
    fn write_value_to_log(&mut self) {
        let mut log = self.call.log(self.shard, self.db, self.key);
        match self.place.stored() {
            Some(stored) => log.value(stored.data(), stored.deadline()),
            None => log.command("DEL", []),
        }
        drop(log);
        self.submit();
    }

    #[inline(always)]
    fn submit(&mut self) {
        if self.shard.is_logged {
            std::hint::cold_path();
            self.shared.submit(self.call);
        }
    }

    /// Asks for room to replace the value with one of `bytes`.
    #[inline(always)]
    fn admit_replacement(&mut self, bytes: usize) -> Result<()> {
        if !self.shard.is_limited() {
            return Ok(());
        }
        match self.place.stored().map(|old| old.record().value().len() + old.outside_bytes()) {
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
        let (need, key_bytes) = match self.place.stored() {
            Some(stored) => (Room::bytes(bytes), stored.outside_bytes()),
            None => (Room::new_key(self.key, bytes), 0),
        };
        self.is_unsettled = true;
        self.shared.admit(self.shard, need, key_bytes, self.call)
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
