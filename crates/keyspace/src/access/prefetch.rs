//! Loading what several commands will need, so that their cache misses overlap.
//!
//! A lookup misses twice, in the index and then in the record. So the index entries of a whole
//! group are asked for first, then the records, and only then does the first command run. A big
//! collection adds steps of the same kind.

use shardis_table::{KeyHash, Table};
use smallvec::SmallVec;

use super::{Access, Route};
use crate::lock::View;
use crate::record::Stored;
use crate::shard::{Db, Shard};

/// How many keys are prefetched together: about as many misses as a core can have in flight.
pub(crate) const PREFETCH_KEYS: usize = 32;
/// Data below both of these sizes stays in the processor's caches, where prefetching only adds
/// work.
const PREFETCH_MIN_RECORDS: usize = 1 << 15;
const PREFETCH_MIN_BYTES: usize = 4 << 20;

type Group<T> = SmallVec<T, PREFETCH_KEYS>;

/// What a command is about to use.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// A key.
    pub key: &'a [u8],
    /// A field or member of its value.
    pub member: Option<&'a [u8]>,
}

#[inline(always)]
fn prefetch_in_turn<'t>(lookups: impl Iterator<Item = (&'t Table, KeyHash)>) {
    let mut pending = [None; PREFETCH_KEYS];
    for (slot, (table, hash)) in pending.iter_mut().zip(lookups) {
        table.prefetch(hash);
        *slot = Some((table, hash));
    }
    pending.iter().map_while(|it| *it).for_each(|(table, hash)| table.prefetch_record(hash));
}

/// Prefetches the records' big collections, then their member tables, then the members. Each stage
/// covers the whole group, so that its cache misses overlap.
fn prefetch_outside<'a>(found: impl Iterator<Item = (Stored<'a>, Option<&'a [u8]>)>) {
    let objects = found.filter_map(|(stored, member)| Some((stored.object()?, member)));
    let objects: Group<_> = objects.inspect(|(object, _)| prefetch_all_of(*object)).collect();
    let tables = objects.iter().filter_map(|(it, member)| Some((it.data.member_table()?, *member)));
    let tables: Group<_> = tables.inspect(|(table, _)| prefetch_all_of(*table)).collect();
    prefetch_in_turn(
        tables.iter().filter_map(|&(table, member)| Some((table, table.hash(member?)))),
    );
}

#[inline(always)]
fn prefetch_all_of<T>(value: &T) {
    let offsets = (0..size_of::<T>()).step_by(64).chain([size_of::<T>() - 1]);
    offsets.for_each(|offset| {
        shardis_bytes::prefetch(std::ptr::from_ref(value).wrapping_byte_add(offset))
    });
}

impl Access<'_> {
    /// Starts loading the first 32 of `targets`.
    pub fn prefetch<'k>(&self, targets: impl IntoIterator<Item = Target<'k>>) {
        let mut targets = targets.into_iter().take(PREFETCH_KEYS).peekable();
        let Some(first) = targets.peek().map(|it| self.core.shard_of(it.key)) else { return };
        if self.with_shard(first, |shard, _| Ok(self.is_big(shard.dbs.get(self.db)))) == Ok(true) {
            self.prefetch_all(&targets.collect::<Group<_>>());
        }
    }

    fn prefetch_all(&self, targets: &[Target<'_>]) {
        let (mut routes, mut lone) = (Group::new(), Group::new());
        for run in targets.chunk_by(|a, b| shardis_bytes::same_bytes(a.key, b.key)) {
            if let [target] = run {
                routes.push(self.core.route(target.key));
                lone.push(target);
            } else {
                self.prefetch_members(run);
            }
        }
        let set = routes.iter().map(|route| route.shard as usize).collect();
        let _ = self.with_shards(&set, |shards, _| {
            self.prefetch_routes(&shards, &routes);
            let found = routes.iter().zip(lone).filter_map(|(&route, target)| {
                let part = self.part(&shards, route).filter(|it| it.is_mostly_outside())?;
                Some((part.find(route.hash, target.key)?.1, target.member))
            });
            prefetch_outside(found);
            Ok(())
        });
    }

    fn prefetch_members(&self, run: &[Target<'_>]) {
        let _ = self.peek(run[0].key, |entry| {
            let table = entry
                .and_then(|it| it.member_table())
                .filter(|it| it.len() >= PREFETCH_MIN_RECORDS);
            let members = run.iter().filter_map(|target| target.member);
            Ok(table
                .map(|table| prefetch_in_turn(members.map(|member| (table, table.hash(member))))))
        });
    }

    #[inline(always)]
    pub(crate) fn is_big(&self, part: Option<&Db>) -> bool {
        let shards = self.core.shards.len();
        part.is_some_and(|db| {
            db.table().len() * shards >= PREFETCH_MIN_RECORDS
                || db.value_bytes() * shards >= PREFETCH_MIN_BYTES
        })
    }

    #[inline(always)]
    pub(crate) fn part<'s>(&self, shards: &View<'s, Shard>, route: Route) -> Option<&'s Db> {
        shards.get(route.shard as usize)?.dbs.get(self.db)
    }

    #[inline(never)]
    pub(crate) fn prefetch_routes(&self, shards: &View<'_, Shard>, routes: &[Route]) {
        let tables =
            || routes.iter().filter_map(|&it| Some((self.part(shards, it)?.table(), it.hash)));
        tables().for_each(|(table, hash)| table.prefetch(hash));
        tables().for_each(|(table, hash)| table.prefetch_record(hash));
    }
}
