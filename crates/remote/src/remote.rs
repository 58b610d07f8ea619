//! The handle on a server, a Sentinel group or a Cluster.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use shardis_commands::{
    Backend, Command, Frame, Implementation, Job, Key, Link, Pending, Place, Pop, Private, Request,
    Run, ToValue, Watching, run_on_server,
};
use shardis_keyspace::{Alarm, KeyProblem, RemoteError, Result, Value};

use crate::alarms::{Alarms, CHANNEL};
use crate::connection::errors::is_unavailable;
use crate::connection::node::shown;
use crate::connection::url::Settings;
use crate::routing::servers::{Patience, Servers, pause};
use crate::routing::topology::fact;
use crate::watch::Watch;

/// The retry time of a handle with few retries. It is enough to follow a redirection, or to replace
/// a stale connection.
const SHORT_PATIENCE: Duration = Duration::from_millis(50);

/// A blocking pop is sent again at least this often, so it notices within this time that its future
/// has been dropped.
const MAX_WAIT: Duration = Duration::from_secs(1);

/// Redis or Valkey behind the typed API of a store. Clones share their connections, across threads too.
///
/// A blocking call has a connection to itself, and blocks its thread until the reply arrives. Calls
/// through [`to_async`](Backend::to_async) do not block the caller's thread, and within a tokio
/// runtime they share one connection to each server.
#[derive(Clone)]
pub struct Remote {
    pub(crate) servers: Arc<Servers>,
    alarms: Arc<Alarms>,
    /// Set once the servers have been seen not to evict keys.
    is_known_to_keep: Arc<OnceLock<()>>,
    patience: Patience,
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
        let patience = settings.retry_for;
        let servers = Arc::new(Servers::connect(settings)?);
        crate::sentinel::follow(&servers)?;
        Ok(Self { servers, alarms: Arc::default(), is_known_to_keep: Arc::default(), patience })
    }

    /// A handle on another database, with connections of its own. A Cluster has only database 0,
    /// unless it runs Valkey 9.
    pub fn db(&self, index: usize) -> Result<Self> {
        match index {
            _ if index == self.servers.settings.db => Ok(self.clone()),
            _ if self.servers.topology().is_cluster() && !self.servers.is_valkey() => {
                Err(RemoteError::Unsupported(format!("database {index}, since it is a Cluster"))
                    .into())
            }
            db => Self::with(Settings { db, ..self.servers.settings.clone() }),
        }
    }

    /// `PUBLISH`: sends a message to a channel's subscribers, and returns how many received it. In
    /// a Cluster, the count covers only the server that took the command.
    pub fn publish(&self, channel: impl Key, message: impl ToValue) -> Result<usize> {
        self.exchange(&[publication(channel.as_ref(), &message.to_bytes())]).remove(0).read()
    }

    /// As [`Self::publish`], as a future.
    pub async fn publish_async(&self, channel: impl Key, message: impl ToValue) -> Result<usize> {
        let request = publication(channel.as_ref(), &message.to_bytes());
        self.exchange_async(vec![request], None).await.remove(0).read()
    }

    /// A section of `INFO` from each primary. The list is empty if `INFO` is unavailable to this
    /// user.
    pub(crate) fn info(&self, section: &str) -> Result<Vec<Value>> {
        match self
            .servers
            .topology()
            .primaries
            .iter()
            .map(|node| node.call("INFO", &[section]))
            .collect()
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

/// The `maxmemory_policy` in an `INFO` reply, if the server can evict keys under it.
pub(crate) fn evicting_policy(info: &Value) -> Option<&str> {
    fact(info, "maxmemory_policy")
        .filter(|&policy| policy != "noeviction" && fact(info, "maxmemory") != Some("0"))
}

impl Link for Remote {
    fn is_valkey(&self) -> bool {
        self.servers.is_valkey()
    }

    fn exchange(&self, requests: &[Request]) -> Vec<Frame> {
        self.servers.exchange(requests, self.patience)
    }

    fn exchange_async(&self, requests: Vec<Request>, pop: Option<Pop>) -> Pending<'_, Vec<Frame>> {
        let put_back = |pop: Pop| -> Box<dyn FnOnce(Frame) + Send> {
            let remote = self.clone();
            Box::new(move |reply| {
                drop(shardis_host::offload(move || pop.undo_reply(Place::Server(&remote), &reply)))
            })
        };
        Box::pin(self.servers.exchange_async(requests, self.patience, pop.map(put_back)))
    }

    fn offload(&self, job: Job) -> Pending<'_, ()> {
        let remote = self.clone();
        Box::pin(async move { shardis_host::offload(move || job(&remote)).await })
    }

    fn watch(&self, keys: &[&[u8]]) -> Result<Box<dyn Watching>> {
        let watch = Watch::start(&self.servers, keys, self.patience)?;
        self.alarms.clock.set(watch.now_ms());
        Ok(Box::new(watch))
    }

    fn back_off(&self, start: Instant, tries: u32) -> Result<()> {
        if start.elapsed() >= self.patience {
            return Err(RemoteError::Contended.into());
        }
        std::thread::sleep(pause(tries.min(7)));
        Ok(())
    }

    fn max_wait(&self) -> Duration {
        (self.servers.settings.timeout / 2).min(MAX_WAIT)
    }

    fn alarm(&self, key: Option<&[u8]>) -> Result<Alarm> {
        self.alarms.alarm(&self.servers, key)
    }

    fn has_alarms(&self) -> bool {
        self.alarms.has_started()
    }

    fn announce(&self, key: &[u8]) {
        self.exchange(&[publication(CHANNEL.as_bytes(), key)]);
    }

    fn announce_async(&self, key: &[u8]) -> Pending<'_, ()> {
        let sent = self.exchange_async(vec![publication(CHANNEL.as_bytes(), key)], None);
        Box::pin(async { drop(sent.await) })
    }

    fn now_ms(&self) -> Result<u64> {
        self.exchange(&[Request::for_time()]).remove(0).read_time_ms()
    }

    fn now_ms_async(&self) -> Pending<'_, Result<u64>> {
        let sent = self.exchange_async(vec![Request::for_time()], None);
        Box::pin(async { sent.await.remove(0).read_time_ms() })
    }

    fn tag_beside(&self, key: &[u8]) -> u32 {
        crate::routing::slot::tag_beside(key)
    }

    fn check_never_evicts(&self, key: &[u8]) -> Result<()> {
        if self.is_known_to_keep.get().is_none() {
            if let Some(policy) = self.eviction_policy()? {
                return Err(KeyProblem::Evictable(policy).at(key));
            }
            let _ = self.is_known_to_keep.set(());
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
        run_on_server(self, command)
    }
}

impl Implementation for Remote {
    fn locate(&self, _: Private) -> Place<'_> {
        Place::Server(self)
    }

    fn with_few_retries(&self, _: Private) -> Self {
        Self { patience: self.patience.min(SHORT_PATIENCE), ..self.clone() }
    }
}

impl Backend for Remote {}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let primaries: Vec<_> =
            self.servers.topology().primaries.iter().map(|node| shown(&node.address)).collect();
        f.debug_struct("Remote")
            .field("primaries", &primaries)
            .field("db", &self.servers.settings.db)
            .finish()
    }
}
