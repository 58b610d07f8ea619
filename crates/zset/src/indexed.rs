//! The large form: a table from member to score, and a skiplist of the table's handles in order.

use std::ops::Range;

use shardis_heap::{Defragment, block_bytes};
use shardis_table::{Full, Handle, KeyHash, Record, Table};

use crate::order::Place;
use crate::skiplist::Skiplist;

#[derive(Clone)]
pub(crate) struct Indexed {
    pub table: Table,
    pub list: Skiplist,
}

#[inline]
pub(crate) fn entry(record: Record<'_>) -> (&[u8], f64) {
    (record.key(), f64::from_le_bytes(record.value().try_into().expect("a score of eight bytes")))
}

impl Indexed {
    pub fn for_len(len: usize) -> Self {
        Self { table: Table::with_fixed_values(len, size_of::<f64>() as u8), list: Skiplist::new() }
    }

    #[inline]
    pub fn heap_bytes(&self) -> usize {
        block_bytes(size_of::<Self>()) + self.table.heap_bytes() + self.list.heap_bytes()
    }

    #[inline(always)]
    pub fn find(&self, hash: KeyHash, member: &[u8]) -> Option<(Handle, f64)> {
        self.table.find(hash, member).map(|(handle, record)| (handle, entry(record).1))
    }

    #[inline]
    pub fn rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        let (handle, score) = self.find(self.table.hash(member), member)?;
        Some((self.list.rank_of(&Place::of(score, member), handle), score))
    }

    /// Adds a member that is absent.
    pub fn insert(&mut self, hash: KeyHash, member: &[u8], score: f64) -> Result<(), Full> {
        let (handle, value) = self.table.insert(hash, member, 0, size_of::<f64>())?;
        value.copy_from_slice(&score.to_le_bytes());
        self.list.insert(&self.table, &Place::of(score, member), handle);
        Ok(())
    }

    pub fn rescore(&mut self, handle: Handle, member: &[u8], old: f64, new: f64) {
        self.table.value_mut(handle).copy_from_slice(&new.to_le_bytes());
        self.list.remove(&self.table, &Place::of(old, member), handle);
        self.list.insert(&self.table, &Place::of(new, member), handle);
    }

    pub fn remove(&mut self, member: &[u8]) -> Option<f64> {
        let hash = self.table.hash(member);
        let (handle, score) = self.find(hash, member)?;
        self.list.remove(&self.table, &Place::of(score, member), handle);
        self.table.remove(hash, handle);
        self.compact();
        Some(score)
    }

    pub fn remove_range(&mut self, ranks: Range<usize>) {
        let mut remaining = ranks.len();
        while remaining > 0 {
            let removed = self.list.remove_run(&mut self.table, ranks.start, remaining);
            // Each call frees at most one page, so compact once for every member removed.
            for _ in 0..removed {
                self.compact();
            }
            remaining -= removed;
        }
    }

    #[inline]
    fn compact(&mut self) {
        self.table.compact(|table, from, to| {
            let (member, score) = entry(table.record(to));
            self.list.replace_handle(&Place::of(score, member), from, to);
        });
    }
}

impl Defragment for Indexed {
    fn defragment(&mut self) -> bool {
        self.table.defragment() | self.list.defragment()
    }
}
