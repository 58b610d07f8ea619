//! A typed cache over a key prefix.

mod claim;
mod codec;
mod flight;
mod health;
mod load;
mod stored;

use std::fmt::{self, Display};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "serde")]
pub use codec::Json;
pub use codec::{Codec, Plain};
pub use health::CacheStats;
use rand::RngExt;
use shardis_bloom::Options as BloomOptions;
use shardis_commands::prelude::*;
use shardis_commands::{ScanOptions, ToValue};
use shardis_keyspace::{Error, KeyProblem, Result, Value};

use self::claim::{expiring, side_key};
use self::health::Health;
use self::load::Lookup;
use self::stored::Stored;
use crate::state::{Key, Uncounted, delete_all, escaped, millis, naming, require};

/// Where recipes keep their own state.
const RESERVED_PREFIX: &[u8] = b"shardis:";
const IDS_PER_BATCH: usize = 256;

/// Values of one type, each under the prefix and its id, which are loaded when they are missing.
pub struct Cache<B, V, C = Plain> {
    backend: B,
    /// For calls that a load can do without.
    hasty: B,
    settings: Arc<Settings>,
    ttl_of: Option<Arc<TtlOf<V>>>,
    types: PhantomData<fn(V, C) -> V>,
}

type TtlOf<V> = dyn Fn(&V) -> Duration + Send + Sync;

enum Lifetime {
    NotKept,
    /// With no time, for ever.
    Kept {
        ms: Option<u64>,
    },
}

#[derive(Clone, Debug, Default)]
struct Settings {
    prefix: String,
    ttl_ms: Option<u64>,
    jitter_ms: u64,
    not_found_ms: Option<u64>,
    stale_ms: u64,
    bloom: Option<BloomOptions>,
    /// Names the load of a key that could get no claim.
    hasher: ahash::RandomState,
    health: Arc<Health>,
}

impl<B: Backend, V> Cache<B, V> {
    /// A cache of text, bytes or numbers, under keys that start with `prefix`. They never expire.
    pub fn new(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

#[cfg(feature = "serde")]
impl<B: Backend, V> Cache<B, V, Json> {
    /// As [`Cache::new`], for any serde type.
    pub fn json(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

impl<B: Backend, V, C> Cache<B, V, C> {
    /// As [`Cache::new`], for a codec of the caller's.
    pub fn with_codec(backend: &B, prefix: impl Into<String>) -> Self {
        let settings = Settings { prefix: prefix.into(), ..Settings::default() }.into();
        Self {
            backend: backend.clone(),
            hasty: backend.hasty(),
            settings,
            ttl_of: None,
            types: PhantomData,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Has each value expire after `ttl`.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|it| it.ttl_ms = Some(millis(ttl)))
    }

    /// Has each value expire after the time that `ttl_of` gives for it, in place of [`Self::ttl`]. A value
    /// that gets zero is not kept.
    #[must_use]
    pub fn ttl_by(self, ttl_of: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self { ttl_of: Some(Arc::new(ttl_of)), ..self }
    }

    /// Adds a random time of up to `jitter` to each TTL, so that values loaded together do not expire together.
    #[must_use]
    pub fn jitter(self, jitter: Duration) -> Self {
        self.with(|it| it.jitter_ms = millis(jitter))
    }

    /// Remembers for `ttl` that a loader found nothing.
    #[must_use]
    pub fn cache_not_found(self, ttl: Duration) -> Self {
        self.with(|it| it.not_found_ms = Some(millis(ttl)))
    }

    /// Keeps an answer for `window` past its TTL. One caller then loads it again, and the others get
    /// the stale one at once. So does that caller, if the load fails.
    #[must_use]
    pub fn serve_stale(self, window: Duration) -> Self {
        self.with(|it| it.stale_ms = millis(window))
    }

    /// Puts a Bloom filter of the ids that exist in front of the loader. It takes effect once
    /// [`Self::fill_filter`] has run.
    #[must_use]
    pub fn bloom_filter(self, options: BloomOptions) -> Self {
        self.with(|it| it.bloom = Some(options))
    }

    #[inline(always)]
    fn key(&self, id: &impl ToValue) -> Key {
        let mut key = Key::from(self.settings.prefix.as_bytes());
        key.extend_from_slice_copy(&id.to_bytes());
        key
    }

    /// The filter's key, and the key that says it has every id.
    fn filter_keys(&self) -> [String; 2] {
        ["", ":full"]
            .map(|end| format!("shardis:{{filter:{}}}{end}", escaped(&self.settings.prefix)))
    }

    /// Tells the filter of every id that exists. From then on, no other is loaded.
    pub fn fill_filter(&self, ids: impl IntoIterator<Item: ToValue>) -> Result<()> {
        let ([filter, full], mut ids) = (self.filter_keys(), ids.into_iter());
        require(self.settings.bloom.is_some(), &filter, "the cache has no Bloom filter")?;
        self.backend.check_never_evicts(filter.as_bytes())?;
        while let batch @ [_, ..] = &ids.by_ref().take(IDS_PER_BATCH).collect::<Vec<_>>()[..] {
            self.add_to_filter(batch)?;
        }
        self.backend.set(full, true)
    }

    /// Tells the filter, if there is one, of an id that has come to exist. [`Self::set`] does so too.
    pub fn allow(&self, id: impl ToValue) -> Result<()> {
        self.add_to_filter(&[id])
    }

    fn add_to_filter(&self, ids: &[impl ToValue]) -> Result<()> {
        let Some(options) = self.settings.bloom else { return Ok(()) };
        let [filter, _] = self.filter_keys();
        let added = self.backend.bf_insert(&filter, ids, Some(options));
        let added = added.and_then(|added| added.into_iter().try_for_each(|it| it.map(drop)));
        added.map_err(|error| KeyProblem::Failed(error).at(filter))
    }

    fn cannot_exist(&self, key: &[u8]) -> Result<bool> {
        if self.settings.bloom.is_none() {
            return Ok(false);
        }
        // In this order, so that a filter that is just being filled is not believed.
        let ([filter, full], id) = (self.filter_keys(), &key[self.settings.prefix.len()..]);
        let backend = Uncounted(&self.hasty);
        Ok(backend.exists(full)? && !backend.bf_exists(filter, id)?)
    }

    /// Removes a value, and returns whether anything was stored. A load under way will not be stored.
    pub fn delete(&self, id: impl ToValue) -> Result<bool> {
        let key = self.key(&id);
        self.void_load(&key)?;
        self.backend.del(key)
    }

    /// Removes every key under the prefix, a few at a time, and returns how many there were. Loads under
    /// way will not be stored. It scans the whole database.
    pub fn clear(&self) -> Result<usize> {
        let prefix = self.settings.prefix.as_bytes();
        let literal = prefix.iter().flat_map(|&byte| [b'\\', byte]);
        let pattern: Vec<u8> = literal.chain([b'*']).collect();
        match self.backend.local() {
            Some(keyspace) => keyspace.void_tickets(prefix)?,
            None => _ = delete_all(&self.backend, self.scan(&side_key('*', &pattern)))?,
        }
        let is_foreign =
            |key: &Value| key.starts_with(RESERVED_PREFIX) && !prefix.starts_with(RESERVED_PREFIX);
        delete_all(
            &self.backend,
            self.scan(&pattern).filter(|key| !key.as_ref().is_ok_and(is_foreign)),
        )
    }

    /// What this cache and its clones have done since it was made.
    pub fn stats(&self) -> CacheStats {
        self.settings.health.stats()
    }

    fn scan(&self, pattern: &[u8]) -> impl Iterator<Item = Result<Value>> {
        shardis_commands::pages(move |cursor| {
            self.backend.scan_page(cursor, ScanOptions::from(&pattern))
        })
    }

    /// Comes before a write to the key. A store sees that write for itself.
    fn void_load(&self, key: &[u8]) -> Result<()> {
        if self.backend.local().is_none() {
            self.backend.del(side_key(self.backend.tag_beside(key), key))?;
        }
        Ok(())
    }

    fn check_ttls(&self, key: &[u8]) -> Result<()> {
        let ttls = [self.settings.ttl_ms, self.settings.not_found_ms];
        require(!ttls.contains(&Some(0)), key, "a TTL must be longer than zero")
    }

    /// How long an answer is kept, stale or not.
    fn lifetime(&self, answer: Option<&V>) -> Lifetime {
        let Settings { ttl_ms, not_found_ms, jitter_ms, stale_ms, .. } = *self.settings;
        let ttl = match (answer, &self.ttl_of) {
            (None, _) => Some(not_found_ms.unwrap_or(0)),
            (Some(value), Some(ttl_of)) => Some(millis(ttl_of(value))),
            (Some(_), None) => ttl_ms,
        };
        let jitter = || answer.map_or(0, |_| shardis_host::rng().random_range(0..=jitter_ms));
        match ttl {
            Some(0) => Lifetime::NotKept,
            ttl => Lifetime::Kept { ms: ttl.map(|ttl| ttl + jitter() + stale_ms) },
        }
    }
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    /// The cached value, stale or not. It never loads. An entry that does not decode is a miss.
    pub fn get(&self, id: impl ToValue) -> Result<Option<V>> {
        self.get_answer(id).map(Option::flatten)
    }

    /// As [`Self::get`], but `Some(None)` says that a loader has [found nothing](Self::cache_not_found),
    /// and `None` that nothing is cached.
    pub fn get_answer(&self, id: impl ToValue) -> Result<Option<Option<V>>> {
        let answer = Self::read(&self.backend, &self.key(&id))?;
        self.settings.health.count_lookup(answer.is_some());
        Ok(answer)
    }

    /// Stores a value. A load under way will not overwrite it.
    pub fn set(&self, id: impl ToValue, value: &V) -> Result<()> {
        let key = self.key(&id);
        self.check_ttls(&key)?;
        let bytes = Self::encode(&key, value)?;
        self.allow(id)?;
        self.void_load(&key)?;
        let Lifetime::Kept { ms } = self.lifetime(Some(value)) else {
            return self.backend.del(&key).map(drop);
        };
        self.backend.set_opts(&key, &*Stored::to_bytes(Some(&bytes)), expiring(ms)).map(drop)
    }

    /// The cached value, or else what `load` finds, which is cached. `None` means that there is no such value.
    ///
    /// Of the callers in this process that miss a key together, one runs its loader and the others get its
    /// answer. If it fails, they get [`KeyProblem::LoadFailed`] with its error's text. If it panics, the next
    /// runs its own. A loader may use the store and the cache; one that would wait for itself gets
    /// [`KeyProblem::LoadCycle`].
    ///
    /// While the store is full, failing or unreachable, the answer comes from the loader alone.
    #[inline]
    pub fn get_or_load<E: From<Error> + Display>(
        &self,
        id: impl ToValue,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        let key = self.key(&id);
        match self.look_up(&key)? {
            Lookup::Fresh(answer) => Ok(answer),
            found => self.load_blocking(&key, matches!(found, Lookup::Missing), load),
        }
    }

    #[inline(never)]
    fn load_blocking<E: From<Error> + Display>(
        &self,
        key: &[u8],
        is_missing: bool,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        pollster::block_on(self.load(key, is_missing, async { load() }))
    }

    /// As [`Self::get_or_load`], for a loader that is a future. It is polled only if it has to run. If it
    /// is cancelled, the next caller runs its own.
    pub async fn get_or_load_async<E: From<Error> + Display>(
        &self,
        id: impl ToValue,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let key = self.key(&id);
        let is_missing = match self.look_up(&key)? {
            Lookup::Fresh(answer) => return Ok(answer),
            found => matches!(found, Lookup::Missing),
        };
        self.load(&key, is_missing, load).await
    }

    #[inline(always)]
    fn read(backend: &B, key: &[u8]) -> Result<Option<Option<V>>> {
        let found = match C::IS_CHEAP {
            true => backend.get_with(key, Self::answer_in),
            false => backend.get(key).map(|stored| stored.as_deref().map(Self::answer_in)),
        };
        Ok(found.map_err(naming(key))?.flatten())
    }

    #[inline(always)]
    fn answer_in(stored: &[u8]) -> Option<Option<V>> {
        match Stored::parse(stored) {
            Stored::Answer(answer) => Self::decode(answer),
            Stored::Loading => None,
        }
    }

    fn encode(key: &[u8], value: &V) -> Result<Vec<u8>> {
        C::encode(value).map_err(|why| KeyProblem::Unencodable(why).at(key))
    }

    #[inline(always)]
    fn decode(answer: Option<&[u8]>) -> Option<Option<V>> {
        answer.map(C::decode).transpose().ok()
    }
}

impl<B: Clone, V, C> Clone for Cache<B, V, C> {
    fn clone(&self) -> Self {
        Self {
            backend: self.backend.clone(),
            hasty: self.hasty.clone(),
            settings: self.settings.clone(),
            ttl_of: self.ttl_of.clone(),
            types: PhantomData,
        }
    }
}

impl<B, V, C> fmt::Debug for Cache<B, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("prefix", &self.settings.prefix).finish_non_exhaustive()
    }
}
