//! The table form. A record's key is the field, and its value is
//!
//! ```text
//! | value | deadline: u64 LE, if the record is flagged |
//! ```
//! so a field with no deadline pays nothing for the feature. Every flagged record is also listed in
//! [`Deadlines`], by handle.

use rand::Rng;
use shardis_table::{Full, Handle, KeyHash, Record, Table};

use shardis_heap::Defragment;

use crate::deadlines::{Deadlines, Due};
use crate::{Deadline, Entry};

const HAS_DEADLINE: u8 = 1;

#[derive(Clone)]
pub(crate) struct Hashed {
    pub table: Table,
    deadlines: Deadlines,
}

#[inline]
fn entry(record: Record<'_>) -> Entry<'_> {
    let (field, stored) = (record.key(), record.value());
    if record.flags() & HAS_DEADLINE == 0 {
        return Entry::lasting([field, stored]);
    }
    let (value, deadline) = stored.split_last_chunk().expect("a flagged record ends in a deadline");
    Entry { field, value, deadline: Some(u64::from_le_bytes(*deadline)) }
}

fn due(deadline: u64, handle: Handle) -> Due {
    Due { deadline, handle: handle.to_bits() }
}

impl Hashed {
    pub fn for_len(len: usize) -> Self {
        Self { table: Table::for_len(len), deadlines: Deadlines::default() }
    }

    /// Copies entries whose fields are distinct.
    pub fn collect<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Result<Self, Full> {
        let mut hashed = Self::for_len(0);
        for entry in entries {
            hashed.add(hashed.table.hash(entry.field), entry)?;
        }
        Ok(hashed)
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    /// The number of fields that have expired at `now`.
    #[inline]
    pub fn expired(&self, now: u64) -> usize {
        self.deadlines.expired(now)
    }

    #[inline]
    pub fn has_live(&self, now: u64) -> bool {
        self.len() > self.deadlines.len()
            || self.deadlines.last().is_some_and(|due| due.deadline > now)
    }

    #[inline]
    pub fn earliest_deadline(&self) -> Option<u64> {
        self.deadlines.first().map(|due| due.deadline)
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + self.deadlines.heap_bytes()
    }

    #[inline]
    pub fn get(&self, field: &[u8]) -> Option<Entry<'_>> {
        self.table.get(field).map(entry)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Entry<'_>> {
        self.table.iter().map(|(_, record)| entry(record))
    }

    pub fn scan(&self, cursor: u32, mut visit: impl FnMut(Entry<'_>)) -> u32 {
        self.table.scan(cursor, |_, record| visit(entry(record)))
    }

    pub fn random(&self, rng: &mut impl Rng) -> Option<Entry<'_>> {
        self.table.random(rng).map(|(_, record)| entry(record))
    }

    /// See [`Hash::update`](crate::Hash::update).
    #[inline]
    pub fn update<V: AsRef<[u8]>>(
        &mut self,
        field: &[u8],
        deadline: Deadline,
        decide: impl FnOnce(Option<Entry<'_>>) -> Option<V>,
    ) -> Result<bool, Full> {
        let hash = self.table.hash(field);
        let found = self.table.find(hash, field).map(|(handle, record)| (handle, entry(record)));
        let old = found.map(|(_, entry)| entry);
        let Some(value) = decide(old) else { return Ok(false) };
        let new = Entry { field, value: value.as_ref(), deadline: deadline.replacing(old) };
        match found {
            Some((handle, old))
                if old.value.len() == new.value.len() && old.deadline == new.deadline =>
            {
                self.table.value_mut(handle)[..new.value.len()].copy_from_slice(new.value);
            }
            Some((handle, _)) => {
                let handle = self.reshape(hash, handle, new.value.len(), new.deadline)?;
                self.table.value_mut(handle)[..new.value.len()].copy_from_slice(new.value);
                self.compact();
            }
            None => return self.add(hash, new).map(|()| true),
        }
        Ok(false)
    }

    pub fn set_deadline(&mut self, field: &[u8], deadline: Option<u64>) -> Result<bool, Full> {
        let hash = self.table.hash(field);
        let Some((handle, record)) = self.table.find(hash, field) else { return Ok(false) };
        self.reshape(hash, handle, entry(record).value.len(), deadline)?;
        self.compact();
        Ok(true)
    }

    pub fn remove(&mut self, field: &[u8]) -> bool {
        let hash = self.table.hash(field);
        let Some((handle, _)) = self.table.find(hash, field) else { return false };
        self.remove_record(hash, handle);
        true
    }

    pub fn remove_expired(
        &mut self,
        now: u64,
        max: usize,
        mut removed: impl FnMut(&[u8]),
    ) -> usize {
        for count in 0..max {
            let Some(due) = self.deadlines.first().filter(|due| due.deadline <= now) else {
                return count;
            };
            let handle = Handle::from_bits(due.handle);
            let field = self.table.record(handle).key();
            removed(field);
            self.remove_record(self.table.hash(field), handle);
        }
        max
    }

    #[inline]
    fn add(&mut self, hash: KeyHash, new: Entry<'_>) -> Result<(), Full> {
        let (flags, length) = shape(new.value.len(), new.deadline);
        let (handle, stored) = self.table.insert(hash, new.field, flags, length)?;
        stored[..new.value.len()].copy_from_slice(new.value);
        if let Some(deadline) = new.deadline {
            self.write_deadline(handle, deadline);
        }
        Ok(())
    }

    /// Resizes a record for a value of `value_len` bytes and sets or clears its deadline. The
    /// value's existing bytes are kept as far as they fit. Returns the record's handle, which may
    /// have changed.
    fn reshape(
        &mut self,
        hash: KeyHash,
        old: Handle,
        value_len: usize,
        deadline: Option<u64>,
    ) -> Result<Handle, Full> {
        let old_deadline = entry(self.table.record(old)).deadline;
        let (flags, length) = shape(value_len, deadline);
        let handle = self.table.resize(hash, old, length, length)?;
        self.table.set_flags(handle, flags);
        if let Some(old_deadline) = old_deadline {
            self.deadlines.remove(due(old_deadline, old));
        }
        if let Some(deadline) = deadline {
            self.write_deadline(handle, deadline);
        }
        Ok(handle)
    }

    fn write_deadline(&mut self, handle: Handle, deadline: u64) {
        let stored = self.table.value_mut(handle);
        *stored.last_chunk_mut().expect("room for a deadline") = deadline.to_le_bytes();
        self.deadlines.insert(due(deadline, handle));
    }

    fn remove_record(&mut self, hash: KeyHash, handle: Handle) {
        if let Some(deadline) = entry(self.table.record(handle)).deadline {
            self.deadlines.remove(due(deadline, handle));
        }
        self.table.remove(hash, handle);
        self.compact();
    }

    fn compact(&mut self) {
        self.table.compact(|table, from, to| {
            if let Some(deadline) = entry(table.record(to)).deadline {
                self.deadlines.remove(due(deadline, from));
                self.deadlines.insert(due(deadline, to));
            }
        });
    }
}

/// The flags and the stored length of a record.
#[inline]
fn shape(value_len: usize, deadline: Option<u64>) -> (u8, usize) {
    match deadline {
        Some(_) => (HAS_DEADLINE, value_len + size_of::<u64>()),
        None => (0, value_len),
    }
}

impl Defragment for Hashed {
    fn defragment(&mut self) -> bool {
        self.table.defragment() | self.deadlines.defragment()
    }
}
