//! The store that users hold.

use std::sync::Arc;

use shardis_aof::{Folder, Settings};
use shardis_commands::{
    Backend, Batch, Command, Implementation, InProcess, Key, Place, Private, Run, ToValue,
    Transaction,
};
use shardis_keyspace::{Bound, Error, Keyspace, Result, Stats, Thresholds};
use shardis_pubsub::{Broker, Subscriber, Topic};

use crate::Builder;

/// A keyspace of Redis's data structures, in this process. Clones share it, across threads too.
///
/// Its commands are methods of traits, which `use shardis::prelude::*` brings in. Each command is
/// atomic. Any write can also fail because the store [is full](Error::is_full) or its log has
/// failed.
///
/// | module | traits |
/// |---|---|
/// | [`key`](crate::key) | [`KeyCommands`](crate::key::KeyCommands), [`Scans`](crate::key::Scans), [`ScanCommands`](crate::key::ScanCommands), [`SortCommands`](crate::key::SortCommands), [`DumpCommands`](crate::key::DumpCommands) |
/// | [`string`](crate::string) | [`StringCommands`](crate::string::StringCommands), [`CounterCommands`](crate::string::CounterCommands), [`LcsCommands`](crate::string::LcsCommands) |
/// | [`bitmap`](crate::bitmap) | [`BitmapCommands`](crate::bitmap::BitmapCommands), [`BitFieldCommands`](crate::bitmap::BitFieldCommands) |
/// | [`hash`](crate::hash) | [`HashCommands`](crate::hash::HashCommands), [`HashExpiryCommands`](crate::hash::HashExpiryCommands) |
/// | [`list`](crate::list) | [`ListCommands`](crate::list::ListCommands) |
/// | [`set`](crate::set) | [`SetCommands`](crate::set::SetCommands) |
/// | [`zset`](crate::zset) | [`ZSetCommands`](crate::zset::ZSetCommands), [`ZSetRangeCommands`](crate::zset::ZSetRangeCommands), [`ZSetAlgebraCommands`](crate::zset::ZSetAlgebraCommands) |
/// | [`blocking`](crate::blocking) | [`BlockingCommands`](crate::blocking::BlockingCommands) |
/// | [`stream`](crate::stream) | [`StreamCommands`](crate::stream::StreamCommands), [`BlockingStreamCommands`](crate::stream::BlockingStreamCommands), [`StreamGroupCommands`](crate::stream::StreamGroupCommands), [`StreamPendingCommands`](crate::stream::StreamPendingCommands) |
/// | [`bloom`](crate::bloom) | [`BloomCommands`](crate::bloom::BloomCommands) |
/// | [`hyperloglog`](crate::hyperloglog) | [`HyperLogLogCommands`](crate::hyperloglog::HyperLogLogCommands) |
/// | [`geo`](crate::geo) | [`GeoCommands`](crate::geo::GeoCommands) |
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) keyspace: Keyspace,
    pub(crate) services: Arc<Services>,
}

/// What a store has beside its keys.
#[derive(Debug, Default)]
pub(crate) struct Services {
    pub broker: Arc<Broker>,
    pub folder: Option<Arc<Folder>>,
    pub files: Settings,
    #[cfg(feature = "scripts")]
    #[cfg_attr(not(any(feature = "server", feature = "connection")), expect(dead_code))]
    pub script_limits: shardis_session::ScriptLimits,
    #[cfg(any(feature = "server", feature = "connection"))]
    pub host: std::sync::OnceLock<Arc<shardis_session::Host>>,
}

impl Store {
    /// A store with no limit.
    pub fn new() -> Self {
        Self::builder().open().expect("the defaults are valid")
    }

    /// A builder for a store with limits or other settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A handle on one of the store's 16 databases, which share its limits. A new store uses
    /// database 0.
    pub fn db(&self, index: usize) -> Result<Self> {
        Ok(Self { keyspace: self.keyspace.db(index)?, services: self.services.clone() })
    }

    /// An empty pipeline.
    ///
    /// ```
    /// use shardis::{Store, cmd};
    ///
    /// let store = Store::new();
    /// let mut batch = store.batch();
    /// batch.push(cmd::set("name", "Alice"));
    /// let visits = batch.push(cmd::incr("visits"));
    /// batch.run()?;
    /// assert_eq!(visits.take()?, 1);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    pub fn batch(&self) -> Batch<'_> {
        Backend::batch(self)
    }

    /// Runs `body` with `keys` locked, and then the commands that it queued, all as one step.
    ///
    /// If `body` fails or panics, nothing changes. The keys' types and the store's limits are
    /// checked before the first queued command runs. If a command fails after that, such as by
    /// overflow, the others stay applied and the error is [`Error::PartlyApplied`]. `body` may run
    /// more than once, and must not call a store except through its argument.
    ///
    /// ```
    /// use shardis::{Store, cmd, prelude::*};
    ///
    /// let store = Store::new();
    /// store.set("stock", 1)?;
    /// let sold = store.transaction(&["stock", "buyers"], |tx| {
    ///     let is_left = tx.read(cmd::get("stock"))?.is_some_and(|stock| stock != "0");
    ///     if is_left {
    ///         tx.queue(cmd::decr("stock"));
    ///         tx.queue(cmd::sadd("buyers", "alice"));
    ///     }
    ///     Ok(is_left)
    /// })?;
    /// assert!(sold);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    pub fn transaction<'a, R>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        Backend::transaction(self, keys, body)
    }

    /// As [`Self::transaction`], for a closure with an error type of its own.
    pub fn try_transaction<'a, R, E: From<Error>>(
        &'a self,
        keys: &[impl Key],
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
    ) -> Result<R, E> {
        Backend::try_transaction(self, keys, body)
    }

    /// `PUBLISH`: sends a message to a channel's subscribers, and returns how many it reached.
    /// It never waits for them.
    pub fn publish(&self, channel: impl Key, message: impl ToValue) -> usize {
        self.services.broker.publish(Topic::Channel, channel.as_ref(), &message.to_bytes())
    }

    /// A subscriber with no subscriptions yet. Channels span all databases.
    ///
    /// ```
    /// let store = shardis::Store::new();
    /// let mut news = store.subscriber();
    /// news.subscribe("news");
    /// store.publish("news", "hello");
    /// assert_eq!(news.recv(None)?.unwrap().payload, "hello");
    /// # Ok::<(), shardis::Lagged>(())
    /// ```
    pub fn subscriber(&self) -> Subscriber {
        self.services.broker.subscriber()
    }

    #[cfg(any(feature = "server", feature = "connection"))]
    pub(crate) fn host(&self) -> Arc<shardis_session::Host> {
        let Services { broker, folder, .. } = &*self.services;
        let new = || {
            let host =
                shardis_session::Host::new(self.keyspace.clone(), broker.clone(), folder.clone());
            #[cfg(feature = "scripts")]
            let host = host.with_script_limits(self.services.script_limits);
            host.into()
        };
        self.services.host.get_or_init(new).clone()
    }

    /// Hits, misses, evictions, expirations, keys and bytes, over all databases.
    pub fn stats(&self) -> Result<Stats> {
        self.keyspace.access().stats()
    }

    /// Sets or lifts the limit on memory, and evicts down to it before returning.
    pub fn set_max_memory(&self, bound: Option<Bound>) -> Result<()> {
        self.keyspace.set_max_memory(bound)
    }

    /// Sets or lifts the limit on keys, and evicts down to it before returning.
    pub fn set_max_keys(&self, bound: Option<Bound>) -> Result<()> {
        self.keyspace.set_max_keys(bound)
    }

    /// The sizes above which collections switch from their packed encodings.
    pub fn thresholds(&self) -> Result<Thresholds> {
        self.keyspace.access().thresholds()
    }

    /// Changes the sizes above which collections switch from their packed encodings. Each
    /// collection follows the new sizes from its next write.
    pub fn change_thresholds(&self, change: impl FnOnce(&mut Thresholds)) -> Result<()> {
        self.keyspace.access().change_thresholds(change)
    }

    /// How many shards there are.
    pub fn shard_count(&self) -> usize {
        self.keyspace.shard_count()
    }

    /// The shard that holds `key`: its CRC-32 modulo the number of shards.
    pub fn shard_of(&self, key: impl Key) -> usize {
        self.keyspace.shard_of(key.as_ref())
    }
}

impl Default for Store {
    fn default() -> Self {
        Self::new()
    }
}

impl Run for Store {
    #[inline(always)]
    fn run<C: Command>(&self, command: C) -> Result<C::Output> {
        self.keyspace.run(command)
    }
}

impl Implementation for Store {
    #[inline(always)]
    fn locate(&self, _: Private) -> Place<'_> {
        Place::Local(&self.keyspace)
    }
}

impl Backend for Store {}

impl InProcess for Store {}
