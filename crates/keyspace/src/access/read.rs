//! Reading keys.

use std::mem::ManuallyDrop;

use shardis_table::{KeyHash, Location};
use shardis_types::Result;
use smallvec::SmallVec;

use super::UNDECLARED;
use super::prefetch::PREFETCH_KEYS;
use super::{Access, Core, Route};
use crate::eviction;
use crate::lock::{Caller, ShardSet, View};
use crate::record::{Collection, Entry, Stored};
use crate::shard::{Db, Shard};

#[inline(always)]
fn view_of<C: Collection>(entry: Option<Entry<'_>>) -> Result<C::Ref<'_>> {
    match entry {
        Some(entry) => entry.view::<C>(),
        None => Ok(Default::default()),
    }
}

impl Access<'_> {
    #[inline(always)]
    pub(crate) fn with_shard<R>(
        &self,
        index: usize,
        read: impl FnOnce(&Shard, &Caller) -> Result<R>,
    ) -> Result<R> {
        let mut guard = None;
        let (shard, caller) = match &*self.held {
            Some(held) => (held.view().get(index).ok_or(UNDECLARED)?, &held.caller),
            None => {
                let guard = guard.insert(self.core.shards.read(self.core.enter()?, index));
                (&**guard, &guard.caller)
            }
        };
        // If the result had to be dropped on unwinding, it could not stay in registers.
        let result = ManuallyDrop::new(read(shard, caller));
        if let Some(guard) = guard {
            guard.unlock();
        }
        ManuallyDrop::into_inner(result)
    }

    /// Lends a key's entry, if it has one. This counts as a use of the key, and as a hit or a miss.
    #[inline(always)]
    pub fn read<R>(
        &self,
        key: &[u8],
        read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
    ) -> Result<R> {
        let route = self.core.route(key);
        self.with_shard(
            route.shard as usize,
            #[inline(always)]
            |shard, caller| {
                let db = shard.dbs.get(self.db);
                read(match self.is_uncounted {
                    true => self.live_entry(db, (route.hash, key), true),
                    false => self.use_key(db, route.hash, key, caller),
                })
            },
        )
    }

    /// As [`Self::read`], for the commonest commands, at the price of compiling `read` several
    /// times.
    ///
    /// Any unusual case starts again in an out-of-line function. The remaining fast path saves no
    /// registers, and is short enough for the processor to overlap its cache misses with those of
    /// the caller's next read.
    #[inline(always)]
    pub fn read_often<R>(
        &self,
        key: &[u8],
        read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
    ) -> Result<R> {
        #[inline(never)]
        fn start_again<R>(
            (core, db): (&Core, usize),
            key: &[u8],
            read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
        ) -> Result<R> {
            let access = Access::new(core, db);
            let result = access.read(key, read);
            access.finish(result)
        }

        if self.held.is_some() || self.is_uncounted {
            return self.read(key, read);
        }
        if let Some(route) = self.core.route_short(key)
            && self.core.process.is_current()
            && let Some(caller) = Caller::try_enter()
            && let Some(guard) = self.core.shards.try_read(caller, route.shard as usize)
        {
            if let Some(db) = guard.dbs.get(self.db)
                && let Some(found) = db.try_find(route.hash, key)
            {
                let result = ManuallyDrop::new(match found {
                    // The same as the last arm, but with fewer instructions waiting for the record.
                    Some((_, stored)) if stored.is_plain() => {
                        read(self.count_use((db, route.hash), found, &guard.caller))
                    }
                    Some((_, stored)) if !stored.is_live(&self.now) => {
                        read(self.count_use((db, route.hash), None, &guard.caller))
                    }
                    _ => read(self.count_use((db, route.hash), found, &guard.caller)),
                });
                guard.unlock();
                return ManuallyDrop::into_inner(result);
            }
            guard.unlock();
        }
        std::hint::cold_path();
        let result = ManuallyDrop::new(start_again((self.core, self.db), key, read));
        // SAFETY: `result` is neither used again nor dropped. The read is volatile because a plain
        // move would let `start_again` write straight into the caller's result, which would keep
        // the fast path's result out of registers too.
        unsafe { std::ptr::read_volatile(&*result) }
    }

    /// As [`Self::read`], for a collection. An absent key reads as an empty one.
    #[inline(always)]
    pub fn view<C: Collection, R>(
        &self,
        key: &[u8],
        read: impl FnOnce(C::Ref<'_>) -> Result<R>,
    ) -> Result<R> {
        self.read(
            key,
            #[inline(always)]
            |entry| read(view_of::<C>(entry)?),
        )
    }

    /// As [`Self::view`], by way of [`Self::read_often`].
    #[inline(always)]
    pub fn view_often<C: Collection, R>(
        &self,
        key: &[u8],
        read: impl FnOnce(C::Ref<'_>) -> R,
    ) -> Result<R> {
        self.read_often(
            key,
            #[inline(always)]
            |entry| Ok(read(view_of::<C>(entry)?)),
        )
    }

    /// As [`Self::read`], but it leaves no trace in the statistics or the eviction policy.
    #[inline]
    pub fn peek<R>(
        &self,
        key: &[u8],
        read: impl FnOnce(Option<Entry<'_>>) -> Result<R>,
    ) -> Result<R> {
        let route = self.core.route(key);
        self.with_shard(route.shard as usize, |shard, _| {
            read(self.live_entry(shard.dbs.get(self.db), (route.hash, key), false))
        })
    }

    fn live_entry<'s>(
        &'s self,
        db: Option<&'s Db>,
        (hash, key): (KeyHash, &[u8]),
        is_use: bool,
    ) -> Option<Entry<'s>> {
        let (at, stored) = db?.find(hash, key).filter(|(_, stored)| stored.is_live(&self.now))?;
        if is_use {
            eviction::touch(db?.table(), at, stored.record());
        }
        Some(Entry::new(stored, &self.now))
    }

    #[inline(always)]
    fn use_key<'s>(
        &'s self,
        db: Option<&'s Db>,
        hash: KeyHash,
        key: &[u8],
        caller: &Caller,
    ) -> Option<Entry<'s>> {
        let Some(db) = db else {
            self.core.shards.count_lookup(caller, false);
            return None;
        };
        match db.find(hash, key) {
            found @ Some((_, stored)) if stored.is_live(&self.now) => {
                self.count_use((db, hash), found, caller)
            }
            _ => self.count_use((db, hash), None, caller),
        }
    }

    /// Counts a hit on a key that is live, or a miss.
    #[inline(always)]
    fn count_use<'s>(
        &'s self,
        (db, hash): (&Db, KeyHash),
        found: Option<(Location, Stored<'s>)>,
        caller: &Caller,
    ) -> Option<Entry<'s>> {
        let Some((at, stored)) = found else {
            // A cache's miss is usually followed by a write of the key.
            db.books.policy.prefetch(hash);
            self.core.shards.count_lookup(caller, false);
            return None;
        };
        eviction::touch(db.table(), at, stored.record());
        self.core.shards.count_lookup(caller, true);
        Some(Entry::new(stored, &self.now))
    }

    /// Lends the entries of several keys, as they all are at one instant.
    #[inline]
    pub fn read_many<K: AsRef<[u8]>, R>(
        &self,
        keys: &[K],
        read: impl FnOnce(Reader<'_, K>) -> Result<R>,
    ) -> Result<R> {
        let mut routes = SmallVec::<Route, PREFETCH_KEYS>::with_capacity(keys.len());
        for key in keys {
            routes.push(self.core.route(key.as_ref()));
        }
        let set = routes.iter().map(|route| route.shard as usize).collect();
        self.with_shards(&set, |shards, caller| {
            read(Reader { access: self, keys, routes: &routes, shards, caller })
        })
    }

    #[inline(always)]
    pub(crate) fn with_shards<R>(
        &self,
        set: &ShardSet,
        read: impl FnOnce(View<'_, Shard>, &Caller) -> Result<R>,
    ) -> Result<R> {
        let guard;
        let (shards, caller) = match &*self.held {
            Some(held) if held.set().covers(set) => (held.view(), &held.caller),
            Some(_) => return Err(UNDECLARED),
            None => {
                guard = self.core.shards.read_many(self.core.enter()?, set);
                (guard.view(), &guard.caller)
            }
        };
        read(shards, caller)
    }
}

/// The keys given to [`Access::read_many`], with their shards locked.
pub struct Reader<'a, K> {
    access: &'a Access<'a>,
    keys: &'a [K],
    routes: &'a [Route],
    shards: View<'a, Shard>,
    caller: &'a Caller,
}

impl<'a, K: AsRef<[u8]>> Reader<'a, K> {
    /// Visits each key's entry, in the order given.
    #[inline(always)]
    pub fn try_for_each(
        &self,
        mut visit: impl FnMut(Option<Entry<'a>>) -> Result<()>,
    ) -> Result<()> {
        let access = self.access;
        for (keys, routes) in self.keys.chunks(PREFETCH_KEYS).zip(self.routes.chunks(PREFETCH_KEYS))
        {
            if access.is_big(access.part(&self.shards, routes[0])) {
                access.prefetch_routes(&self.shards, routes);
            }
            for (key, &route) in keys.iter().zip(routes) {
                let part = access.part(&self.shards, route);
                visit(access.use_key(part, route.hash, key.as_ref(), self.caller))?;
            }
        }
        Ok(())
    }
}
