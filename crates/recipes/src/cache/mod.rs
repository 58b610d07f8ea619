//! A typed cache over a key prefix.

mod claim;
mod codec;
mod entry;
mod filter;
mod flight;
mod health;
mod load;
mod read;
mod settings;
mod stored;

use std::fmt::Display;

#[cfg(feature = "serde")]
pub use codec::Json;
pub use codec::{Codec, InMemory, Plain, Shared};
pub use health::CacheStats;
pub use settings::Cache;
use shardis_commands::{Backend, Internals, Place, ToValue, cmd};
use shardis_keyspace::{Error, Result, Value};

use self::claim::side_key;
use self::read::Glance;
use self::stored::Terms;
use crate::io::{Io, Mode, block_on};
use crate::state::KeyBuffer;

/// The prefix of the keys in which recipes keep their own state.
const RESERVED_PREFIX: &[u8] = b"shardis:";

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    /// Returns the cached value. On a miss, runs `load` and caches its answer. `None` means that
    /// there is no such value.
    ///
    /// When several callers in this process miss the same key together, one runs its loader and the
    /// others get its answer. If that loader fails, the others get
    /// [`LoadFailed`](shardis_keyspace::KeyProblem::LoadFailed) with the error's text. If it
    /// panics, the next caller runs its own loader. A loader may use the store and the cache, but a
    /// call that would wait for its own load gets
    /// [`LoadCycle`](shardis_keyspace::KeyProblem::LoadCycle).
    ///
    /// While the store is full, failing or unreachable, the answer comes from the loader alone.
    #[inline]
    pub fn get_or_load<E: From<Error> + Display>(
        &self,
        id: impl ToValue,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        let mut buffer = KeyBuffer::new();
        let key = buffer.join(self.settings.prefix.as_bytes(), &id);
        match self.glance(key)? {
            Glance::Fresh(answer) => Ok(self.settings.health.count_hit(answer)),
            glance => self.load_blocking((key, matches!(glance, Glance::Missing)), load),
        }
    }

    #[inline(never)]
    fn load_blocking<E: From<Error> + Display>(
        &self,
        key: (&[u8], bool),
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        block_on(self.load(Mode::Blocking, key, async { load() }))
    }

    /// As [`Self::get_or_load`], for a loader that is a future. `load` is polled only if this
    /// caller has to run the load. If this caller is cancelled meanwhile, the next caller runs its
    /// own loader.
    #[inline]
    pub async fn get_or_load_async<E: From<Error> + Display>(
        &self,
        id: impl ToValue,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let mut buffer = KeyBuffer::new();
        let key = buffer.join(self.settings.prefix.as_bytes(), &id);
        let is_missing = match self.glance(key)? {
            Glance::Fresh(answer) => return Ok(self.settings.health.count_hit(answer)),
            glance => matches!(glance, Glance::Missing),
        };
        // The load's large future is boxed, so that it does not enlarge the future of every hit.
        Box::pin(self.load(Mode::Async, (key, is_missing), load)).await
    }

    /// As [`Self::get_or_load`], for each of `ids`. `load` gets the ids that are missing and that
    /// no other caller is loading. It returns the values that exist, with their ids, in any order.
    /// `load` runs again only if another caller's load is cancelled.
    pub fn get_or_load_many<I: ToValue + Clone, E: From<Error> + Display>(
        &self,
        ids: &[I],
        mut load: impl FnMut(Vec<I>) -> Result<Vec<(I, V)>, E>,
    ) -> Result<Vec<Option<V>>, E> {
        block_on(self.load_many(Mode::Blocking, ids, |ids| std::future::ready(load(ids))))
    }

    /// As [`Self::get_or_load_many`], for a loader that returns a future.
    pub async fn get_or_load_many_async<I: ToValue + Clone, E: From<Error> + Display, F>(
        &self,
        ids: &[I],
        load: impl FnMut(Vec<I>) -> F,
    ) -> Result<Vec<Option<V>>, E>
    where
        F: Future<Output = Result<Vec<(I, V)>, E>>,
    {
        self.load_many(Mode::Async, ids, load).await
    }

    two_forms! {
        /// Returns the cached value, even if it is stale, and never loads. An entry that does not
        /// decode is a miss.
        fn get, get_async(id: impl ToValue) -> Result<Option<V>> = find_value;

        /// As [`Self::get`], but `Some(None)` says that a loader has [found nothing](Self::cache_not_found),
        /// and `None` that nothing is cached.
        fn get_answer, get_answer_async(id: impl ToValue) -> Result<Option<Option<V>>> = find;

        /// Stores a value. A load already under way will not overwrite it.
        fn set, set_async(id: impl ToValue, value: &V) -> Result<()> = store;

        /// Removes a value, and returns whether anything was stored. The answer of a load already
        /// under way will not be stored.
        fn delete, delete_async(id: impl ToValue) -> Result<bool> = remove;

        /// Invalidates every entry that has [`tag`](Self::tagged), including the entries that loads
        /// already under way will store with that tag.
        fn invalidate_tag, invalidate_tag_async(tag: impl ToValue) -> Result<()> = remove_tag;

        /// Removes every key under the prefix, a few at a time, and returns how many there were.
        /// The answers of loads already under way will not be stored. This scans the whole
        /// database.
        fn clear, clear_async() -> Result<usize> = remove_all;
    }

    #[inline(always)]
    async fn find_value(&self, mode: Mode, id: impl ToValue) -> Result<Option<V>> {
        self.find(mode, id).await.map(Option::flatten)
    }

    #[inline(always)]
    async fn find(&self, mode: Mode, id: impl ToValue) -> Result<Option<Option<V>>> {
        let mut buffer = KeyBuffer::new();
        let key = buffer.join(self.settings.prefix.as_bytes(), &id);
        let answer = match self.glance(key)? {
            Glance::Fresh(answer) => Some(answer),
            Glance::Missing => None,
            Glance::Unsure => Box::pin(self.examine(mode.on(&self.backend), key)).await?.answer,
        };
        self.settings.health.count_lookup(answer.is_some());
        Ok(answer)
    }

    async fn store(&self, mode: Mode, id: impl ToValue, value: &V) -> Result<()> {
        let (io, key) = (mode.on(&self.backend), self.key(&id));
        self.check_ttls(&key)?;
        let encoded = Self::encode(&key, Some(value))?;
        self.allow_key(mode, &key).await?;
        let mut terms = Terms { until_ms: None, stamps: self.stamps(io).await? };
        let lifetime = self.prepare(io, &mut terms, (self.ttl_ms(Some(value)), true)).await?;
        let entry = self.entry((Some(value), encoded), &terms, lifetime);
        if let Place::Local(keyspace) = self.backend.place() {
            return io.write((keyspace, &key), |slot| entry.write_to(slot)).await;
        }
        Self::void_load(io, &key).await?;
        match entry.options() {
            Some(options) => io.run(cmd::set_opts(&key, &entry.bytes, options)).await.map(drop),
            None => io.run(cmd::del(&key)).await.map(drop),
        }
    }

    async fn remove(&self, mode: Mode, id: impl ToValue) -> Result<bool> {
        let (io, key) = (mode.on(&self.backend), self.key(&id));
        Self::void_load(io, &key).await?;
        io.run(cmd::del(&key)).await
    }

    /// Stops a load under way from storing its answer. Call this before writing to `key`. Only a
    /// server needs it, since a store voids the load's ticket on any write.
    async fn void_load(io: Io<'_, B>, key: &[u8]) -> Result<()> {
        let Place::Server(link) = io.backend.place() else { return Ok(()) };
        io.run(cmd::del(side_key(link.tag_beside(key), key))).await.map(drop)
    }

    async fn remove_tag(&self, mode: Mode, tag: impl ToValue) -> Result<()> {
        mode.on(&self.backend).run(cmd::del(self.settings.tag_key(&tag))).await.map(drop)
    }

    async fn remove_all(&self, mode: Mode) -> Result<usize> {
        let (io, prefix) = (mode.on(&self.backend), self.settings.prefix.as_bytes());
        let pattern: Vec<u8> = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain(*b"*").collect();
        match self.backend.place() {
            Place::Local(keyspace) => keyspace.void_tickets(prefix)?,
            Place::Server(_) => _ = io.delete_matching(&side_key('*', &pattern), |_| true).await?,
        }
        let is_own =
            |key: &Value| !key.starts_with(RESERVED_PREFIX) || prefix.starts_with(RESERVED_PREFIX);
        io.delete_matching(&pattern, is_own).await
    }
}
