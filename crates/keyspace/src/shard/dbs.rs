//! One shard's part of each database.

use std::iter;
use std::ops::Add;

use shardis_table::KeyHasher;

use super::db::Db;

#[repr(C)]
pub(crate) struct Dbs {
    first: Db,
    /// Databases from 1 up to the highest that has been used.
    others: Vec<Option<Box<Db>>>,
}

impl Dbs {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { first: Db::new(hasher), others: Vec::new() }
    }

    /// Whether only database 0 has been used.
    #[inline(always)]
    pub fn is_only_first(&self) -> bool {
        self.others.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Option<&Db> {
        match index.checked_sub(1) {
            None => Some(&self.first),
            Some(other) => self.others.get(other)?.as_deref(),
        }
    }

    /// A database that is known to exist.
    #[inline(always)]
    pub fn existing(&mut self, index: usize) -> &mut Db {
        match index.checked_sub(1) {
            None => &mut self.first,
            Some(other) => self.others[other].as_mut().expect("the database was created"),
        }
    }

    #[cold]
    pub fn create(&mut self, index: usize, hasher: &KeyHasher) {
        if self.others.len() < index {
            self.others.resize_with(index, || None);
        }
        self.others[index - 1] = Some(Db::new(hasher.clone()).into());
    }

    /// Drops the empty databases other than 0. A write that added no key may have created one.
    #[inline(always)]
    pub fn drop_empty(&mut self) {
        for db in &mut self.others {
            db.take_if(|db| db.table().is_empty() && db.books.pending.is_none());
        }
    }

    /// Puts `db` at `index`, and returns what was there.
    pub fn replace(&mut self, index: usize, db: Option<Db>, hasher: &KeyHasher) -> Option<Db> {
        match (index, db) {
            (1.., None) => self.others.get_mut(index - 1)?.take().map(|db| *db),
            (_, db) => {
                let db = db.unwrap_or_else(|| Db::new(hasher.clone()));
                if self.get(index).is_none() {
                    self.create(index, hasher);
                }
                Some(std::mem::replace(self.existing(index), db))
            }
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Db)> {
        let others = self.others.iter().enumerate();
        iter::once((0, &self.first))
            .chain(others.filter_map(|(at, db)| Some((at + 1, db.as_deref()?))))
    }

    #[inline]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Db> {
        iter::once(&mut self.first).chain(self.others.iter_mut().flatten().map(|db| &mut **db))
    }

    #[inline(always)]
    pub fn sum<T: Add<Output = T>>(&self, measure: impl Fn(&Db) -> T) -> T {
        let mut sum = measure(&self.first);
        if !self.others.is_empty() {
            std::hint::cold_path();
            sum = self.others.iter().flatten().fold(sum, |sum, db| sum + measure(db));
        }
        sum
    }

    /// The memory of the boxed `Db` structs, without their contents.
    #[inline(always)]
    pub fn own_bytes(&self) -> usize {
        self.sum(|_| size_of::<Db>()) - size_of::<Db>()
    }
}
