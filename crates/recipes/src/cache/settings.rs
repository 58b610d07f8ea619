//! A cache's handle, and how it is set up.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use shardis_bloom::Options as BloomOptions;
use shardis_commands::{Backend, InProcess, Internals, ToValue};
use shardis_keyspace::Value;

use super::codec::{InMemory, Plain, Shared};
use super::health::{CacheStats, Health};
use crate::state::{Key, millis};

/// A cache of values of one type, which loads them when they are missing. A value's key is the
/// cache's prefix followed by the value's id.
///
/// An id is text, bytes, a number, a tuple of those, or with the feature `uuid` a UUID.
pub struct Cache<B, V, C = Plain> {
    pub(super) backend: B,
    /// The same backend with few retries, for calls that a load can do without.
    pub(super) impatient: B,
    pub(super) settings: Arc<Settings>,
    pub(super) ttl_of: Option<Hook<V, Duration>>,
    pub(super) weigher: Option<Hook<V, usize>>,
    codec: PhantomData<fn(C)>,
}

type Hook<V, T> = Arc<dyn Fn(&V) -> T + Send + Sync>;

#[derive(Clone, Debug, Default)]
pub(super) struct Settings {
    pub prefix: String,
    pub ttl_ms: Option<u64>,
    pub idle_ms: Option<u64>,
    pub jitter_ms: u64,
    pub not_found_ms: Option<u64>,
    pub stale_ms: u64,
    pub bloom: Option<BloomOptions>,
    /// The keys of the tags that new entries get.
    pub tags: Vec<Value>,
    /// Hashes a key to a flight id, so that callers still share a load when the store gives them no
    /// claim.
    pub hasher: ahash::RandomState,
    pub health: Arc<Health>,
}

impl Settings {
    /// The time left above which a hit can take the fast path: the entry is not stale, and its idle
    /// timeout needs no extending.
    #[inline(always)]
    pub fn calm_ms(&self) -> u64 {
        self.stale_ms + self.idle_ms.map_or(0, |idle| idle.saturating_sub(1))
    }

    /// The key that holds a tag's version. It is under the cache's prefix, so it is evicted and
    /// cleared like the entries.
    pub fn tag_key(&self, tag: &impl ToValue) -> Value {
        [self.prefix.as_bytes(), b"\0tag:", &tag.to_bytes()].concat().into()
    }
}

impl<B: Backend, V> Cache<B, V> {
    /// A cache of text, bytes or numbers, under keys that start with `prefix`. By default, entries
    /// never expire.
    pub fn new(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

#[cfg(feature = "serde")]
impl<B: Backend, V> Cache<B, V, super::Json> {
    /// As [`Cache::new`], for any serde type.
    pub fn json(backend: &B, prefix: impl Into<String>) -> Self {
        Self::with_codec(backend, prefix)
    }
}

impl<B: Backend + InProcess, T: 'static> Cache<B, Arc<T>, Shared<InMemory>> {
    /// A cache of values that have no encoding, and so are not persisted. `heap_bytes` returns how
    /// many bytes a value owns beyond its own size, which count against the memory limit.
    pub fn in_memory(
        store: &B,
        prefix: impl Into<String>,
        heap_bytes: impl Fn(&T) -> usize + Send + Sync + 'static,
    ) -> Self {
        Self::with_codec(store, prefix).weigher(heap_bytes)
    }
}

impl<B: Backend, T: 'static, C> Cache<B, Arc<T>, Shared<C>> {
    /// Sets the function that returns how many bytes a value owns beyond its own size. The default
    /// is twice the length of the value's encoding.
    #[must_use]
    pub fn weigher(self, heap_bytes: impl Fn(&T) -> usize + Send + Sync + 'static) -> Self {
        Self { weigher: Some(Arc::new(move |value: &Arc<T>| heap_bytes(value))), ..self }
    }
}

impl<B: Backend, V, C> Cache<B, V, C> {
    /// As [`Cache::new`], with a custom [`Codec`](super::Codec).
    pub fn with_codec(backend: &B, prefix: impl Into<String>) -> Self {
        let settings = Settings { prefix: prefix.into(), ..Settings::default() }.into();
        Self {
            backend: backend.clone(),
            impatient: backend.impatient(),
            settings,
            ttl_of: None,
            weigher: None,
            codec: PhantomData,
        }
    }

    /// The same cache, with its values in an `Arc`. A store keeps the `Arc` beside the encoded
    /// bytes, so a hit decodes nothing. The value counts against the memory limit, and the store
    /// drops it when its key changes, expires or is evicted.
    pub fn shared(self) -> Cache<B, Arc<V>, Shared<C>>
    where
        V: 'static,
    {
        let Self { backend, impatient, settings, ttl_of, .. } = self;
        let ttl_of =
            ttl_of.map(|ttl_of| Arc::new(move |value: &Arc<V>| ttl_of(value)) as Hook<_, _>);
        Cache { backend, impatient, settings, ttl_of, weigher: None, codec: PhantomData }
    }

    fn with(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(Arc::make_mut(&mut self.settings));
        self
    }

    /// Makes each value expire after `ttl`.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        self.with(|it| it.ttl_ms = Some(millis(ttl)))
    }

    /// Makes each value expire after the time that `ttl_of` returns for it, in place of
    /// [`Self::ttl`]. A value with a TTL of zero is not stored.
    #[must_use]
    pub fn ttl_by(self, ttl_of: impl Fn(&V) -> Duration + Send + Sync + 'static) -> Self {
        Self { ttl_of: Some(Arc::new(ttl_of)), ..self }
    }

    /// Makes a value expire once it has not been read for `idle`, or at the end of its TTL if that
    /// comes first. So that few reads have to write a new deadline, a value may stay longer by a
    /// sixteenth of `idle`, up to one second.
    #[must_use]
    pub fn expire_after_idle(self, idle: Duration) -> Self {
        self.with(|it| it.idle_ms = Some(millis(idle)))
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

    /// Keeps an answer for `window` past its TTL. During that time one caller reloads it, while the
    /// others get the stale answer at once. If the reload fails, that caller gets the stale answer
    /// too.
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

    /// A handle on the same cache that also adds `tag` to every entry that it sets or loads.
    /// [`Self::invalidate_tag`] invalidates those entries. A hit on an entry reads one more key for
    /// each of its tags.
    #[must_use]
    pub fn tagged(&self, tag: impl ToValue) -> Self {
        self.clone().with(|it| it.tags.push(it.tag_key(&tag)))
    }

    /// The statistics of this cache and its clones since it was created.
    pub fn stats(&self) -> CacheStats {
        self.settings.health.stats()
    }

    #[inline(always)]
    pub(super) fn key(&self, id: &impl ToValue) -> Key {
        let mut key = Key::from(self.settings.prefix.as_bytes());
        key.extend_from_slice_copy(&id.to_bytes());
        key
    }
}

impl<B: Clone, V, C> Clone for Cache<B, V, C> {
    fn clone(&self) -> Self {
        Self {
            backend: self.backend.clone(),
            impatient: self.impatient.clone(),
            settings: self.settings.clone(),
            ttl_of: self.ttl_of.clone(),
            weigher: self.weigher.clone(),
            codec: PhantomData,
        }
    }
}

impl<B, V, C> fmt::Debug for Cache<B, V, C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("prefix", &self.settings.prefix).finish_non_exhaustive()
    }
}
