//! Loading what several commands will need, so that their cache misses overlap.
//!
//! A lookup misses twice, in the index and then in the record. So the index entries of a whole group
//! are asked for first, then the records, and only then does the first command run.

use shardis_table::{KeyHash, Table};
use smallvec::SmallVec;

use crate::Access;
use crate::db::Db;
use crate::keyspace::Route;
use crate::lock::View;
use crate::shard::Shard;

/// How many keys are prefetched together: about as many misses as a core can have in flight.
pub(crate) const PREFETCH_KEYS: usize = 32;
/// With fewer records than this, all stay in the processor's caches, and prefetching only adds work.
const PREFETCH_MIN_RECORDS: usize = 1 << 15;

/// What a command is about to use.
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// A key.
    pub key: &'a [u8],
    /// A field or member of its value.
    pub member: Option<&'a [u8]>,
}

#[inline(always)]
fn prefetch_in_turn<'t, const MARKED: bool>(
    lookups: impl Iterator<Item = (&'t Table<MARKED>, KeyHash)>,
) {
    let mut pending = [None; PREFETCH_KEYS];
    for (slot, (table, hash)) in pending.iter_mut().zip(lookups) {
        table.prefetch(hash);
        *slot = Some((table, hash));
    }
    pending.iter().map_while(|it| *it).for_each(|(table, hash)| table.prefetch_record(hash));
}

impl Access<'_> {
    /// Starts loading the first 32 of `targets`. Members are loaded for the keys that come several
    /// times in a row, since finding a key's collection only to prefetch one member gains nothing.
    pub fn prefetch<'k>(&self, targets: impl IntoIterator<Item = Target<'k>>) {
        let targets: SmallVec<[Target<'_>; PREFETCH_KEYS]> =
            targets.into_iter().take(PREFETCH_KEYS).collect();
        let (mut routes, mut is_big) = (SmallVec::<[Route; PREFETCH_KEYS]>::new(), None);
        for run in targets.chunk_by(|a, b| shardis_bytes::same_bytes(a.key, b.key)) {
            if run.len() > 1 {
                self.prefetch_members(run);
            } else if is_big != Some(false) {
                let route = self.shared.route(run[0].key);
                let look = |shard: &Shard, _: &_| Ok(self.is_big(shard.dbs.get(self.db)));
                if *is_big
                    .get_or_insert_with(|| self.with_shard(route.shard as usize, look) == Ok(true))
                {
                    routes.push(route);
                }
            }
        }
        if !routes.is_empty() {
            let set = routes.iter().map(|route| route.shard as usize).collect();
            let _ = self.with_shards(&set, |shards, _| {
                self.prefetch_routes(&shards, &routes);
                Ok(())
            });
        }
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
        part.is_some_and(|db| db.table().len() * self.shared.shards.len() >= PREFETCH_MIN_RECORDS)
    }

    #[inline(always)]
    pub(crate) fn part<'s>(&self, shards: &View<'s, Shard>, route: Route) -> Option<&'s Db> {
        shards.get(route.shard as usize)?.dbs.get(self.db)
    }

    #[inline(never)]
    pub(crate) fn prefetch_routes(&self, shards: &View<'_, Shard>, routes: &[Route]) {
        prefetch_in_turn(
            routes
                .iter()
                .filter_map(|&route| Some((self.part(shards, route)?.table(), route.hash))),
        );
    }
}
