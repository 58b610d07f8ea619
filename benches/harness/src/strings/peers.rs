//! The peers as stores of strings. `benches/README.md` lists what each is given and why.

use std::sync::Arc;
use std::time::Duration;

use ahash::RandomState;
use anyhow::Result;
use dashmap::DashMap;
use kevy_embedded::{Config, EvictionPolicy};
use nix::time::ClockId;
use quick_cache::sync::{DefaultLifecycle, EntryAction, EntryResult};
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter};
use shardis_servers::{Client, Program, Reply};

use super::cache::{Cache, Open, Setup};
use super::workload::Batch;
use crate::remote::{Remote, read_replies};
use crate::{Contender, Kind, touch};

/// As many as shardis has.
pub(crate) const SHARDS: usize = 64;

pub(crate) const PEERS: &[Contender<Open>] = &[
    Contender { name: "kevy", kind: Kind::Library, open: Kevy::open },
    Contender { name: "quick_cache", kind: Kind::Library, open: open_quick_cache },
    Contender { name: "moka", kind: Kind::Library, open: open_moka },
    Contender { name: "dashmap", kind: Kind::Map, open: open_dashmap },
    Contender { name: "papaya", kind: Kind::Map, open: open_papaya },
    Contender { name: "redis", kind: Kind::Server, open: |it| Served::open(&Program::Redis, it) },
    Contender { name: "valkey", kind: Kind::Server, open: |it| Served::open(&Program::Valkey, it) },
];

/// Expiry for the peers that have none: a stamp beside each value. [`Forever`] makes it free.
trait Lifetime: Send + Sync + 'static {
    type Stamp: Copy + Send + Sync;
    fn stamp(&self) -> Self::Stamp;
    fn is_live(stamp: Self::Stamp) -> bool;
}

struct Forever;

impl Lifetime for Forever {
    type Stamp = ();
    fn stamp(&self) {}
    fn is_live((): ()) -> bool {
        true
    }
}

impl Lifetime for Duration {
    type Stamp = u64;
    fn stamp(&self) -> u64 {
        coarse_nanos() + self.as_nanos() as u64
    }
    fn is_live(deadline: u64) -> bool {
        coarse_nanos() < deadline
    }
}

/// A quarter of the cost of `Instant::now`.
#[inline]
fn coarse_nanos() -> u64 {
    let now = ClockId::CLOCK_MONOTONIC_COARSE.now().expect("Linux has a coarse clock");
    now.tv_sec() as u64 * 1_000_000_000 + now.tv_nsec() as u64
}

#[inline]
fn touch_if_live<L: Lifetime>(stamp: L::Stamp, value: &[u8]) -> bool {
    L::is_live(stamp).then(|| touch(value)).is_some()
}

struct Kevy {
    store: kevy_embedded::Store,
    ttl: Option<Duration>,
}

impl Kevy {
    fn open(Setup { ttl, limit }: Setup) -> Result<Box<dyn Cache>> {
        let mut config = Config::default().with_shards(SHARDS);
        if let Some(limit) = limit {
            // It applies this figure to each shard.
            config = config.with_max_memory(limit.bytes / SHARDS as u64);
            config = config.with_eviction(EvictionPolicy::AllKeysLru);
        }
        Ok(Box::new(Self { store: kevy_embedded::Store::open(config)?, ttl }))
    }
}

impl Cache for Kevy {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.store.get_with(key, |value| value.map(touch).is_some()).unwrap()
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        match self.ttl {
            None => self.store.set(key, value).unwrap(),
            Some(ttl) => self.store.set_with_ttl(key, value, ttl).unwrap(),
        };
    }
    fn keys(&self) -> usize {
        self.store.dbsize()
    }
    fn counted_bytes(&self) -> Option<u64> {
        Some(self.store.used_memory())
    }
}

#[derive(Clone)]
struct PayloadBytes;

impl<Stamp> Weighter<Vec<u8>, (Stamp, Arc<[u8]>)> for PayloadBytes {
    fn weight(&self, key: &Vec<u8>, (_, value): &(Stamp, Arc<[u8]>)) -> u64 {
        (key.len() + value.len()) as u64
    }
}

type Shared<L> = (<L as Lifetime>::Stamp, Arc<[u8]>);
type Owned<L> = (<L as Lifetime>::Stamp, Box<[u8]>);

struct QuickCache<L: Lifetime>(quick_cache::sync::Cache<Vec<u8>, Shared<L>, PayloadBytes>, L);

fn open_quick_cache(Setup { ttl, limit }: Setup) -> Result<Box<dyn Cache>> {
    fn open<L: Lifetime>(options: quick_cache::Options, lifetime: L) -> Box<dyn Cache> {
        let (hasher, lifecycle) = (DefaultHashBuilder::default(), DefaultLifecycle::default());
        let cache =
            quick_cache::sync::Cache::with_options(options, PayloadBytes, hasher, lifecycle);
        Box::new(QuickCache(cache, lifetime))
    }
    // It must have a capacity; this one is never reached.
    let (bytes, keys) = limit.map_or((1 << 48, 1 << 24), |limit| (limit.bytes, limit.keys));
    let options = OptionsBuilder::new()
        .shards(SHARDS)
        .weight_capacity(bytes)
        .estimated_items_capacity(keys)
        .build()?;
    Ok(match ttl {
        None => open(options, Forever),
        Some(ttl) => open(options, ttl),
    })
}

impl<L: Lifetime> Cache for QuickCache<L> {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.0.get(key).is_some_and(|(stamp, value)| touch_if_live::<L>(stamp, &value))
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        self.0.insert(key.into(), (self.1.stamp(), value.into()));
    }
    #[inline]
    fn overwrite(&self, key: &[u8], value: &[u8]) {
        let entry = self.0.entry(key, None, |_, (stamp, old)| {
            *stamp = self.1.stamp();
            match (old.len() == value.len()).then(|| Arc::get_mut(old)).flatten() {
                Some(bytes) => bytes.copy_from_slice(value),
                None => *old = value.into(),
            }
            EntryAction::Retain(())
        });
        if let EntryResult::Vacant(guard) = entry {
            // This fails only when another writer got there first.
            let _ = guard.insert((self.1.stamp(), value.into()));
        }
    }
    fn keys(&self) -> usize {
        self.0.len()
    }
}

type Moka = moka::sync::Cache<Box<[u8]>, Arc<[u8]>, RandomState>;

fn open_moka(Setup { ttl, limit }: Setup) -> Result<Box<dyn Cache>> {
    let mut builder = moka::sync::Cache::<Box<[u8]>, Arc<[u8]>>::builder();
    if let Some(ttl) = ttl {
        builder = builder.time_to_live(ttl);
    }
    if let Some(limit) = limit {
        builder = builder.max_capacity(limit.bytes);
        builder = builder.weigher(|key, value| (key.len() + value.len()) as u32);
    }
    Ok(Box::new(builder.build_with_hasher(RandomState::new())))
}

impl Cache for Moka {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        Moka::get(self, key).map(|value| touch(&value)).is_some()
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        Moka::insert(self, key.into(), value.into());
    }
    fn keys(&self) -> usize {
        self.run_pending_tasks();
        self.entry_count() as usize
    }
}

struct Dash<L: Lifetime>(DashMap<Box<[u8]>, Owned<L>, RandomState>, L);

fn open_dashmap(setup: Setup) -> Result<Box<dyn Cache>> {
    fn open<L: Lifetime>(lifetime: L) -> Box<dyn Cache> {
        Box::new(Dash(DashMap::with_hasher_and_shard_amount(RandomState::new(), SHARDS), lifetime))
    }
    Ok(setup.ttl.map_or_else(|| open(Forever), open))
}

impl<L: Lifetime> Cache for Dash<L> {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.0.get(key).is_some_and(|entry| touch_if_live::<L>(entry.0, &entry.1))
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        self.0.insert(key.into(), (self.1.stamp(), value.into()));
    }
    #[inline]
    fn overwrite(&self, key: &[u8], value: &[u8]) {
        let Some(mut entry) = self.0.get_mut(key) else { return self.insert(key, value) };
        entry.0 = self.1.stamp();
        if entry.1.len() == value.len() {
            entry.1.copy_from_slice(value);
        } else {
            entry.1 = value.into();
        }
    }
    fn keys(&self) -> usize {
        self.0.len()
    }
}

struct Papaya<L: Lifetime>(papaya::HashMap<Box<[u8]>, Owned<L>, RandomState>, L);

fn open_papaya(setup: Setup) -> Result<Box<dyn Cache>> {
    fn open<L: Lifetime>(lifetime: L) -> Box<dyn Cache> {
        Box::new(Papaya(papaya::HashMap::with_hasher(RandomState::new()), lifetime))
    }
    Ok(setup.ttl.map_or_else(|| open(Forever), open))
}

impl<L: Lifetime> Cache for Papaya<L> {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.mget(&[key]) == 1
    }
    #[inline]
    fn mget(&self, keys: &[&[u8]]) -> usize {
        let map = self.0.pin();
        let found = keys.iter().filter_map(|key| map.get(*key));
        found.filter(|(stamp, value)| touch_if_live::<L>(*stamp, value)).count()
    }
    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        self.0.pin().insert(key.into(), (self.1.stamp(), value.into()));
    }
    fn keys(&self) -> usize {
        self.0.len()
    }
}

/// A round trip for each call; `mget` is a pipeline of `GET`s.
struct Served {
    remote: Remote,
    ttl_seconds: Option<String>,
}

impl Served {
    fn open(program: &Program, setup: Setup) -> Result<Box<dyn Cache>> {
        let ttl_seconds = setup.ttl.map(|ttl| ttl.as_secs().to_string());
        Ok(Box::new(Self { remote: Remote::start(program)?, ttl_seconds }))
    }

    fn queue_set(&self, client: &mut Client, key: &[u8], value: &[u8]) {
        match &self.ttl_seconds {
            None => client.queue([b"SET", key, value]),
            Some(seconds) => client.queue([b"SET", key, value, b"EX", seconds.as_bytes()]),
        }
    }
}

impl Cache for Served {
    fn get(&self, key: &[u8]) -> bool {
        self.mget(&[key]) == 1
    }
    fn mget(&self, keys: &[&[u8]]) -> usize {
        let mut client = self.remote.client();
        keys.iter().for_each(|&key| client.queue([b"GET", key]));
        read_replies(&mut client, keys.len(), |_| true)
    }
    fn insert(&self, key: &[u8], value: &[u8]) {
        let mut client = self.remote.client();
        self.queue_set(&mut client, key, value);
        read_replies(&mut client, 1, |_| true);
    }
    fn load(&self, batch: &Batch) {
        let mut client = self.remote.client();
        batch.requests().for_each(|it| self.queue_set(&mut client, it.key, it.value));
        read_replies(&mut client, batch.len(), |_| true);
    }
    fn keys(&self) -> usize {
        match self.remote.client().call(["DBSIZE"]) {
            Ok(Reply::Integer(keys)) => keys as usize,
            other => panic!("DBSIZE gave {other:?}"),
        }
    }
    fn pid(&self) -> u32 {
        self.remote.pid()
    }
}
