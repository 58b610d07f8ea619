//! A typed cache over a key prefix.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use shardis_bloom::Options as BloomOptions;
use shardis_commands::prelude::*;
use shardis_commands::{Expiry, NewTtl, SetOptions, ToValue};
use shardis_keyspace::{Error, KeyProblem, Result};

use crate::state::{Key, escaped, millis, naming, require};
use crate::stored::Stored;
use crate::{Codec, Plain};

const IDS_PER_BATCH: usize = 256;

/// Values of one type, each under the prefix and its id, which are loaded when they are missing.
pub struct Cache<B, V, C = Plain> {
    pub(crate) backend: B,
    pub(crate) settings: Arc<Settings>,
    types: PhantomData<fn(V, C) -> V>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    prefix: String,
    ttl_ms: Option<u64>,
    jitter_ms: u64,
    pub not_found_ms: Option<u64>,
    pub stale_ms: u64,
    bloom: Option<BloomOptions>,
    /// Makes a token from a key, when the store has no room for one.
    pub hasher: ahash::RandomState,
}

impl<B: Backend, V> Cache<B, V> {
    /// A cache of text, bytes or numbers, under keys that start with `prefix`. They never expire.
    pub fn new(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

#[cfg(feature = "serde")]
impl<B: Backend, V> Cache<B, V, crate::Json> {
    /// As [`Cache::new`], for any serde type.
    pub fn json(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

impl<B: Backend, V, C> Cache<B, V, C> {
    /// As [`Cache::new`], for a codec of the caller's.
    pub fn with_codec(backend: &B, prefix: impl Into<String>) -> Self {
        let settings = Settings { prefix: prefix.into(), ..Settings::default() }.into();
        Self { backend: backend.clone(), settings, types: PhantomData }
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
    /// the stale one at once.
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
    pub(crate) fn key(&self, id: &impl ToValue) -> Key {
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

    pub(crate) fn cannot_exist(&self, key: &[u8]) -> Result<bool> {
        if self.settings.bloom.is_none() {
            return Ok(false);
        }
        // In this order, so that a filter that is just being filled is not believed.
        let ([filter, full], id) = (self.filter_keys(), &key[self.settings.prefix.len()..]);
        Ok(self.backend.exists(full)? && !self.backend.bf_exists(filter, id)?)
    }

    /// Removes a value, and returns whether anything was stored. A load under way will not be stored.
    pub fn delete(&self, id: impl ToValue) -> Result<bool> {
        self.backend.del(self.key(&id))
    }

    pub(crate) fn new_ttl(&self, key: &[u8], is_found: bool) -> Result<NewTtl> {
        let Settings { ttl_ms, not_found_ms, jitter_ms, stale_ms, .. } = *self.settings;
        let Some(ttl) = (if is_found { ttl_ms } else { not_found_ms }) else {
            return Ok(NewTtl::Clear);
        };
        require(ttl > 0, key, "a TTL must be longer than zero")?;
        let jitter = if is_found { shardis_host::rng().random_range(0..=jitter_ms) } else { 0 };
        Ok(Expiry::InMs(ttl + jitter + stale_ms).into())
    }
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    /// The cached value, stale or not. It never loads.
    pub fn get(&self, id: impl ToValue) -> Result<Option<V>> {
        let key = self.key(&id);
        let stored = self.backend.get(&key).map_err(naming(&key))?;
        Self::decode(&key, stored.as_ref().and_then(|it| Stored::parse(it).answer()?))
    }

    /// Stores a value. A load under way will not overwrite it.
    pub fn set(&self, id: impl ToValue, value: &V) -> Result<()> {
        let key = self.key(&id);
        let bytes = Stored::Answer(Some(&Self::encode(&key, value)?)).to_bytes();
        let options = SetOptions { ttl: self.new_ttl(&key, true)?, ..SetOptions::new() };
        self.allow(id)?;
        self.backend.set_opts(&key, bytes, options).map(drop)
    }

    /// The cached value, or else what `load` finds, which is cached. `None` means that there is no such value.
    ///
    /// Of the callers in this process that miss a key together, one runs its loader and the others get its
    /// answer. If it fails, only its caller gets the error, and the next runs its own; so too if it panics.
    /// A loader may use the store, but must not wait for its own key.
    #[inline]
    pub fn get_or_load<E: From<Error>>(
        &self,
        id: impl ToValue,
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        let key = self.key(&id);
        match self.fresh(&key)? {
            Some(answer) => Ok(answer),
            None => self.load_blocking(&key, load),
        }
    }

    #[inline(never)]
    fn load_blocking<E: From<Error>>(
        &self,
        key: &[u8],
        load: impl FnOnce() -> Result<Option<V>, E>,
    ) -> Result<Option<V>, E> {
        pollster::block_on(self.load(key, async { load() }))
    }

    /// As [`Self::get_or_load`], for a loader that is a future. It is polled only if it has to run. If it
    /// is cancelled, the next caller runs its own.
    pub async fn get_or_load_async<E: From<Error>>(
        &self,
        id: impl ToValue,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let key = self.key(&id);
        match self.fresh(&key)? {
            Some(answer) => Ok(answer),
            None => self.load(&key, load).await,
        }
    }

    #[inline(always)]
    fn fresh(&self, key: &[u8]) -> Result<Option<Option<V>>> {
        let decode = |bytes: &[u8]| match Stored::parse(bytes) {
            Stored::Answer(answer) => Some(Self::decode(key, answer)),
            Stored::Loading { .. } => None,
        };
        let found = match C::IS_CHEAP {
            true => self.backend.get_with(key, decode),
            false => self.backend.get(key).map(|stored| stored.as_deref().map(decode)),
        };
        match found.map_err(naming(key))?.flatten() {
            Some(answer) if !self.is_stale(key)? => answer.map(Some),
            _ => Ok(None),
        }
    }

    pub(crate) fn encode(key: &[u8], value: &V) -> Result<Vec<u8>> {
        C::encode(value).map_err(|why| KeyProblem::Unencodable(why).at(key))
    }

    #[inline(always)]
    pub(crate) fn decode(key: &[u8], answer: Option<&[u8]>) -> Result<Option<V>> {
        answer.map(C::decode).transpose().map_err(|why| KeyProblem::Undecodable(why).at(key))
    }
}

impl<B: Clone, V, C> Clone for Cache<B, V, C> {
    fn clone(&self) -> Self {
        Self { backend: self.backend.clone(), settings: self.settings.clone(), types: PhantomData }
    }
}

impl<B, V, C> fmt::Debug for Cache<B, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("prefix", &self.settings.prefix).finish_non_exhaustive()
    }
}
