//! The handle on a server, a Sentinel group or a Cluster.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock};
use rand::RngExt;
use shardis_commands::{
    Backend, Command, Frame, Job, Key, Link, Pending, Place, Pop, Request, Run, ToValue, Watching,
};
use shardis_keyspace::{Alarm, KeyProblem, Keyspace, RemoteError, Result, Value};

use crate::alarms::{CHANNEL, ServerClock};
use crate::errors::is_unavailable;
use crate::node::shown;
use crate::spread::LongCursors;
use crate::topology::{Topology, fact};
use crate::url::{Address, Settings};
use crate::watch::Watch;

/// Enough to follow a redirection, or to replace a connection that has gone stale.
const HASTY_PATIENCE: Duration = Duration::from_millis(50);

/// A blocking pop asks again this often, and so notices within that time that its future has been dropped.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// For how long a call tries again.
pub(crate) type Patience = Duration;

/// Redis or Valkey behind the typed API of a store. Clones share their connections, across threads too.
///
/// Each call has a connection to itself, and blocks its thread until the reply has come. The calls of
/// [`to_async`](Backend::to_async) block none, and within a tokio runtime share one connection to each server.
#[derive(Clone)]
pub struct Remote(pub(crate) Arc<Inner>, pub(crate) Patience);

pub(crate) struct Inner {
    pub settings: Settings,
    pub topology: RwLock<Arc<Topology>>,
    /// Held by whoever is asking for the topology, so that the others need not.
    looking: Mutex<()>,
    pub clock: Arc<ServerClock>,
    pub alarms: OnceLock<Keyspace>,
    is_known_to_keep: OnceLock<()>,
    pub long_cursors: Mutex<LongCursors>,
}

/// Random, so that those who collided do not again.
pub(crate) fn pause(tries: u32) -> Duration {
    Duration::from_micros(shardis_host::rng().random_range(0..200 << tries.min(9)))
}

impl Remote {
    /// Connects to one server, a Cluster or a Sentinel group:
    ///
    /// ```text
    /// redis://[[user]:password@]host[:port][,host[:port]..][/db][?options]
    /// redis+sentinel://[[user]:password@]host[:port][,host[:port]..]/group[/db][?options]
    /// ```
    /// `rediss` in place of `redis` means TLS, and `valkey` may stand for `redis`. `docs/scaling.md` lists the options.
    pub fn connect(url: &str) -> Result<Self> {
        Self::with(Settings::parse(url)?)
    }

    fn with(settings: Settings) -> Result<Self> {
        let topology = Arc::new(Topology::default().discover(&settings)?).into();
        let (looking, clock, alarms, is_known_to_keep, long_cursors) = Default::default();
        let inner = Arc::new(Inner {
            settings,
            topology,
            looking,
            clock,
            alarms,
            is_known_to_keep,
            long_cursors,
        });
        crate::sentinel::follow(&inner).map(|()| Self(inner.clone(), inner.settings.retry_for))
    }

    /// A handle on another database, with connections of its own. A Cluster has only database 0, unless it is Valkey 9's.
    pub fn db(&self, index: usize) -> Result<Self> {
        match index {
            _ if index == self.0.settings.db => Ok(self.clone()),
            _ if self.0.topology().is_cluster() && !self.0.is_valkey() => {
                Err(RemoteError::Unsupported(format!("database {index}, since it is a Cluster"))
                    .into())
            }
            db => Self::with(Settings { db, ..self.0.settings.clone() }),
        }
    }

    /// `PUBLISH`: sends a message to a channel's subscribers, and returns how many one server reached.
    pub fn publish(&self, channel: impl Key, message: impl ToValue) -> Result<usize> {
        self.0.spread(&publication(channel.as_ref(), &message.to_bytes())).read()
    }

    /// As [`Self::publish`], as a future.
    pub async fn publish_async(&self, channel: impl Key, message: impl ToValue) -> Result<usize> {
        let request = publication(channel.as_ref(), &message.to_bytes());
        self.exchange_soon(vec![request], None).await.remove(0).read()
    }

    /// A section of `INFO` from each primary, or from none if this user may not have it.
    pub(crate) fn info(&self, section: &str) -> Result<Vec<Value>> {
        match self.0.topology().primaries.iter().map(|node| node.call("INFO", &[section])).collect()
        {
            Err(error) if is_unavailable(&error) => Ok(Vec::new()),
            infos => infos,
        }
    }

    /// The policy under which a primary evicts keys, if one does.
    pub(crate) fn eviction_policy(&self) -> Result<Option<String>> {
        // A shardis server never evicts under `shardis:`.
        let policy = |info: &Value| {
            evicting_policy(info)
                .filter(|_| fact(info, "shardis_version").is_none())
                .map(String::from)
        };
        Ok(self.info("default")?.iter().find_map(policy))
    }
}

/// The policy in an `INFO`, if it evicts.
pub(crate) fn evicting_policy(info: &Value) -> Option<&str> {
    fact(info, "maxmemory_policy")
        .filter(|&policy| policy != "noeviction" && fact(info, "maxmemory") != Some("0"))
}

impl Inner {
    pub fn topology(&self) -> Arc<Topology> {
        self.topology.read().clone()
    }

    /// Asks for the topology, unless another caller has since `seen`. If that fails, the old one stays.
    pub fn look_again(&self, seen: &Arc<Topology>) -> Arc<Topology> {
        let _looking = self.looking.lock();
        if Arc::ptr_eq(seen, &self.topology()) {
            let found = seen.discover(&self.settings).unwrap_or_else(|_| Topology::clone(seen));
            *self.topology.write() = found.into();
        }
        self.topology()
    }

    /// Takes a sentinel's word for where the primary is.
    pub fn switch_to(&self, primary: &Address) -> Result<()> {
        let _looking = self.looking.lock();
        let found = self.topology().learn(primary, &self.settings)?;
        *self.topology.write() = found.into();
        Ok(())
    }

    #[inline]
    pub fn run<C: Command>(&self, command: C, patience: Patience) -> Result<C::Output> {
        let (request, read) = Request::of(command, self.is_valkey());
        read(self.exchange(&[request?], patience).remove(0))
    }

    pub fn is_valkey(&self) -> bool {
        self.topology.read().is_valkey
    }
}

impl Link for Remote {
    fn is_valkey(&self) -> bool {
        self.0.is_valkey()
    }

    fn exchange(&self, requests: &[Request]) -> Vec<Frame> {
        self.0.exchange(requests, self.1)
    }

    fn exchange_async(&self, requests: Vec<Request>, pop: Option<Pop>) -> Pending<'_, Vec<Frame>> {
        Box::pin(self.exchange_soon(requests, pop))
    }

    fn offload(&self, job: Job) -> Pending<'_, ()> {
        let remote = self.clone();
        Box::pin(async move { shardis_host::offload(move || job(&remote)).await })
    }

    fn watch(&self, keys: &[&[u8]]) -> Result<Box<dyn Watching>> {
        let watch = Watch::start(&self.0, keys, self.1)?;
        self.0.clock.set(watch.now_ms());
        Ok(Box::new(watch))
    }

    fn back_off(&self, start: Instant, tries: u32) -> Result<()> {
        if start.elapsed() >= self.1 {
            return Err(RemoteError::Contended.into());
        }
        std::thread::sleep(pause(tries.min(7)));
        Ok(())
    }

    fn max_wait(&self) -> Duration {
        (self.0.settings.timeout / 2).min(MAX_WAIT)
    }

    fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm> {
        self.0.alarm(key)
    }

    fn has_alarms(&self) -> bool {
        self.0.alarms.get().is_some()
    }

    fn announcement(&self, key: &[u8]) -> Request {
        publication(CHANNEL.as_bytes(), key)
    }

    fn tag_beside(&self, key: &[u8]) -> u32 {
        crate::slot::tag_beside(key)
    }

    fn check_never_evicts(&self, key: &[u8]) -> Result<()> {
        if self.0.is_known_to_keep.get().is_none() {
            self.eviction_policy()?
                .map_or(Ok(()), |policy| Err(KeyProblem::Evictable(policy).at(key)))?;
            let _ = self.0.is_known_to_keep.set(());
        }
        Ok(())
    }
}

fn publication(channel: &[u8], message: &[u8]) -> Request {
    let mut request = Request::raw("PUBLISH", &[channel, message]);
    request.writes = true;
    request
}

impl Run for Remote {
    #[inline]
    fn run<C: Command>(&self, command: C) -> Result<C::Output> {
        self.0.run(command, self.1)
    }
}

impl Backend for Remote {
    fn place(&self) -> Place<'_> {
        Place::Server(self)
    }

    fn hasty(&self) -> Self {
        Self(self.0.clone(), self.1.min(HASTY_PATIENCE))
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let primaries: Vec<_> =
            self.0.topology().primaries.iter().map(|node| shown(&node.address)).collect();
        f.debug_struct("Remote")
            .field("primaries", &primaries)
            .field("db", &self.0.settings.db)
            .finish()
    }
}
