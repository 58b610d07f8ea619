//! What one lock guards: a part of each database, and what they share.

use std::iter;
use std::sync::Arc;

use shardis_table::{Handle, KeyHash, KeyHasher};

use crate::handle::keyspace::Shared;
use crate::limit::budget::{Quota, Resource, Rules};
use crate::notify::observers::Observers;
use crate::shard::call::Call;
use crate::shard::db::Db;
use crate::{EventKind, Eviction, Room, Thresholds};

/// Laid out so that a lookup in database 0 finds its table beside the lock.
#[repr(C)]
pub(crate) struct Shard {
    pub dbs: Dbs,
    pub state: ShardState,
}

/// What a shard's databases share.
#[repr(C)]
pub(crate) struct ShardState {
    pub observers: Observers,
    /// Whether the keyspace has a journal.
    pub is_logged: bool,
    /// Whether a snapshot may still need some of its records.
    pub is_cut: bool,
    pub rules: Arc<Rules>,
    pub ledger: Ledger,
    pub evictions: u64,
    pub expirations: u64,
    /// Of commands that read under the write lock. Other reads are counted by thread.
    pub hits: u64,
    pub misses: u64,
    pub thresholds: Thresholds,
}

/// A shard's standing with the budget. It is kept only while there is a limit.
#[derive(Default)]
pub(crate) struct Ledger {
    /// When the lock is free, this covers what the shard holds.
    pub leased: Room,
    /// The part of the lease that is neither used nor promised to a write.
    pub spare: Room,
    /// How many keys were evictable when the shard was last settled.
    pub evictable: usize,
    /// How many the budget believes there are.
    pub reported_evictable: usize,
}

impl ShardState {
    #[inline(always)]
    pub fn is_limited(&self) -> bool {
        !self.rules.quotas.is_empty()
    }

    /// Whether `quota` may evict only some of the keys that the policy tracks.
    #[inline(always)]
    pub fn is_narrower(&self, quota: &Quota) -> bool {
        quota.bound.eviction != self.rules.eviction
    }
}

#[repr(C)]
pub(crate) struct Dbs {
    first: Db,
    /// Databases from 1 up, as far as any has been used.
    others: Vec<Option<Box<Db>>>,
}

impl Dbs {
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

    #[inline(always)]
    pub fn get_or_create(&mut self, index: usize, hasher: &KeyHasher) -> &mut Db {
        if self.get(index).is_none() {
            self.create(index, hasher);
        }
        self.existing(index)
    }

    #[cold]
    fn create(&mut self, index: usize, hasher: &KeyHasher) {
        if self.others.len() < index {
            self.others.resize_with(index, || None);
        }
        self.others[index - 1] = Some(Db::new(hasher.clone()).into());
    }

    /// Puts `db` at `index`, and returns what was there.
    pub fn replace(&mut self, index: usize, db: Option<Db>, hasher: &KeyHasher) -> Option<Db> {
        match (index, db) {
            (1.., None) => self.others.get_mut(index - 1)?.take().map(|db| *db),
            (_, db) => {
                let db = db.unwrap_or_else(|| Db::new(hasher.clone()));
                Some(std::mem::replace(self.get_or_create(index, hasher), db))
            }
        }
    }

    #[inline(always)]
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Db)> {
        let others = self.others.iter().enumerate();
        iter::once((0, &self.first))
            .chain(others.filter_map(|(at, db)| Some((at + 1, db.as_deref()?))))
    }

    /// Frees a page of some database, if that lowers the bytes charged.
    #[inline(always)]
    pub fn tighten(&mut self) -> bool {
        self.first.tighten() || self.others.iter_mut().flatten().any(|db| db.tighten())
    }

    #[inline]
    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Db> {
        iter::once(&mut self.first).chain(self.others.iter_mut().flatten().map(|db| &mut **db))
    }

    #[inline(always)]
    pub fn sum(&self, measure: impl Fn(&Db) -> usize) -> usize {
        let mut sum = measure(&self.first);
        if !self.others.is_empty() {
            std::hint::cold_path();
            sum += self.others.iter().flatten().map(|db| measure(db)).sum::<usize>();
        }
        sum
    }

    /// The memory of the databases themselves, apart from their contents.
    #[inline(always)]
    pub fn own_bytes(&self) -> usize {
        self.sum(|_| size_of::<Db>()) - size_of::<Db>()
    }
}

impl Shard {
    pub fn new(hasher: KeyHasher, rules: Arc<Rules>, thresholds: Thresholds) -> Self {
        let (observers, ledger, evictions, expirations, hits, misses) = Default::default();
        Self {
            dbs: Dbs { first: Db::new(hasher), others: Vec::new() },
            state: ShardState {
                observers,
                is_logged: false,
                is_cut: false,
                rules,
                ledger,
                evictions,
                expirations,
                hits,
                misses,
                thresholds,
            },
        }
    }

    #[inline(always)]
    pub fn usage(&self, resource: Resource) -> usize {
        match resource {
            Resource::Keys => self.dbs.sum(|db| db.table().len()),
            Resource::Bytes => self.dbs.sum(Db::charged_bytes) + self.dbs.own_bytes(),
        }
    }

    #[inline(always)]
    pub fn evictable(&self) -> usize {
        self.dbs.sum(|db| db.policy().evictable())
    }

    /// Evicts a key that `quota` allows, other than `spared`, and returns whether there was one.
    #[inline]
    pub fn evict(
        &mut self,
        shared: &Shared,
        quota: &Quota,
        spared: KeyHash,
        call: &mut Call,
    ) -> bool {
        if quota.bound.eviction == Eviction::Never {
            return false;
        }
        let needs_deadline = self.state.is_narrower(quota);
        let found = if self.dbs.others.is_empty() {
            self.dbs.first.victim(needs_deadline, spared).map(|victim| (0, victim))
        } else {
            self.victim_in_any_db(needs_deadline, spared)
        };
        let Some((db, victim)) = found else { return false };
        let mut place = self.dbs.existing(db).place_of(victim);
        if let Some(stored) = place.stored() {
            call.cause = Some(EventKind::Evicted);
            self.state.observers.notify(db, stored.record().key(), call);
            call.cause = None;
            if self.state.is_logged {
                call.log(&self.state, db, stored.record().key()).command("DEL", []);
                shared.submit(call);
            }
        }
        if self.state.is_cut {
            place.preserve();
        }
        call.discard(place.remove());
        self.state.evictions += 1;
        true
    }

    /// Databases lose keys in proportion to how many they have.
    #[cold]
    fn victim_in_any_db(
        &mut self,
        needs_deadline: bool,
        spared: KeyHash,
    ) -> Option<(usize, (KeyHash, Handle))> {
        let mut draw = rand::random_range(0..self.evictable().max(1));
        let drawn = self.dbs.iter().find(|(_, db)| {
            let is_drawn = draw < db.policy().evictable();
            draw = draw.saturating_sub(db.policy().evictable());
            is_drawn
        });
        let first = drawn?.0;
        (first..=self.dbs.others.len()).chain(0..first).find_map(|db| {
            self.dbs.get(db)?;
            Some((db, self.dbs.existing(db).victim(needs_deadline, spared)?))
        })
    }
}
