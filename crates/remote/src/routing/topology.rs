//! Which server has which keys.

use std::sync::Arc;

use rand::RngExt;
use shardis_commands::Frame;
use shardis_keyspace::{Error, RemoteError, Result, Value};

use super::slot::{SLOTS, common_slot};
use crate::connection::errors::is_unavailable;
use crate::connection::node::{Node, shown, unreachable};
use crate::connection::url::{Address, Settings};

#[derive(Clone, Default)]
pub(crate) struct Topology {
    /// The primaries, ordered by the first slot that each owns.
    pub primaries: Vec<Arc<Node>>,
    /// For each slot, the index of its owner in `primaries`. Empty outside a cluster.
    owners: Vec<u16>,
    /// A cluster's replicas, which can also be asked for the topology if the primaries fail.
    others: Vec<Address>,
    /// A checksum of the primaries and their slots. It changes when any slot moves to another
    /// server.
    pub fingerprint: u32,
    pub is_valkey: bool,
    pub max_memory: usize,
}

/// The value of one line of `INFO`.
pub(crate) fn fact<'a>(info: &'a Value, name: &str) -> Option<&'a str> {
    info.as_str()?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
}

/// What a server says of itself.
struct Facts {
    is_valkey: bool,
    is_sentinel: bool,
    is_cluster: bool,
    is_replica: bool,
    max_memory: usize,
}

impl Facts {
    fn of(node: &Arc<Node>) -> Result<Self> {
        let info: Value = match node.call("INFO", &[]) {
            Err(error) if is_unavailable(&error) => return Self::from_greeting(node),
            info => info?,
        };
        Ok(Self {
            // Valkey reports `redis_version` as 7.2.4, so that field cannot tell the two apart.
            is_valkey: fact(&info, "valkey_version").is_some(),
            is_sentinel: fact(&info, "sentinel_masters").is_some(),
            is_cluster: fact(&info, "cluster_enabled") == Some("1"),
            is_replica: fact(&info, "role") != Some("master"),
            max_memory: fact(&info, "maxmemory").and_then(|it| it.parse().ok()).unwrap_or(0),
        })
    }

    /// Reads the facts from `HELLO`, for a user who may not run `INFO`. Any user may send `HELLO`,
    /// though a proxy may lack it.
    fn from_greeting(node: &Arc<Node>) -> Result<Self> {
        let greeting: Vec<Frame> = match node.call("HELLO", &[]) {
            Err(error) if is_unavailable(&error) => Vec::new(),
            greeting => greeting?,
        };
        let says = |name: &str, value: &str| {
            let mut pairs = greeting.as_chunks().0.iter();
            pairs.any(|pair| matches!(pair, [Frame::Text(a), Frame::Text(b)] if *a == name && *b == value))
        };
        Ok(Self {
            is_valkey: says("server", "valkey"),
            is_sentinel: says("mode", "sentinel"),
            is_cluster: says("mode", "cluster"),
            is_replica: says("role", "replica"),
            max_memory: 0,
        })
    }
}

impl Topology {
    pub fn is_cluster(&self) -> bool {
        !self.owners.is_empty()
    }

    /// The server for some keys, which in a cluster must share a slot.
    pub fn owner<'k>(&self, keys: impl Iterator<Item = &'k [u8]>) -> Result<&Arc<Node>> {
        let slot = if self.is_cluster() { common_slot(keys)? } else { None };
        Ok(&self.primaries[slot.map_or(0, |slot| self.owners[slot].into())])
    }

    fn fingerprint(&self) -> u32 {
        let mut crc = crc32fast::Hasher::new();
        for node in &self.primaries {
            crc.update(shown(&node.address).as_bytes());
        }
        crc.update(&self.owners.iter().flat_map(|owner| owner.to_le_bytes()).collect::<Vec<_>>());
        crc.finalize()
    }

    pub fn node(&self, address: &Address, settings: &Settings) -> Arc<Node> {
        match self.primaries.iter().find(|node| node.address == *address) {
            Some(known) => known.clone(),
            None => Node::new(address.clone(), (&settings.login, settings.db), settings),
        }
    }

    /// Asks each known server in turn, until one reports the current topology.
    pub fn discover(&self, settings: &Settings) -> Result<Self> {
        let known = self.primaries.iter().map(|node| &node.address).chain(&self.others);
        let mut addresses: Vec<_> =
            known.filter(|_| self.is_cluster()).chain(&settings.seeds).collect();
        // Start at a random server, so that one that hangs is not asked first every time.
        let first = shardis_host::rng().random_range(0..addresses.len());
        addresses.rotate_left(first);
        let mut failure = None;
        for address in addresses {
            let primary = match &settings.group {
                Some(group) => ask_sentinel(address, group, settings),
                None => Ok(address.clone()),
            };
            match primary.and_then(|address| self.learn(&address, settings)) {
                Ok(topology) => return Ok(topology),
                Err(error) => failure = Some(error),
            }
        }
        Err(failure.expect("a URL has a host"))
    }

    pub fn learn(&self, address: &Address, settings: &Settings) -> Result<Self> {
        let node = self.node(address, settings);
        let facts = Facts::of(&node)?;
        let mut learnt =
            Self { is_valkey: facts.is_valkey, max_memory: facts.max_memory, ..Self::default() };
        if facts.is_sentinel {
            return Err(
                RemoteError::BadUrl("that is a Sentinel, which needs redis+sentinel://").into()
            );
        } else if facts.is_cluster {
            learnt.learn_slots(self, &node, settings)?;
        } else if settings.group.is_some() && facts.is_replica {
            return Err(unreachable(&node.address, "it is not the primary yet"));
        } else if settings.group.is_none() && settings.seeds.len() > 1 {
            return Err(RemoteError::BadUrl("it has several hosts, and they are no Cluster").into());
        } else {
            learnt.primaries.push(node);
        }
        Ok(Self { fingerprint: learnt.fingerprint(), ..learnt })
    }

    fn learn_slots(&mut self, old: &Self, asked: &Arc<Node>, settings: &Settings) -> Result<()> {
        let address = |server: Frame| {
            let mut parts = server.read::<Vec<Frame>>()?.into_iter();
            let (host, port): (Option<Value>, usize) =
                Frame::List(parts.by_ref().take(2).collect()).read()?;
            // The host and port are followed by the node's id, and then by its other names. A host
            // of `?` stands for a host name that was never set.
            let names =
                parts.nth(1).and_then(|names| names.read::<Vec<Value>>().ok()).unwrap_or_default();
            let ip = names
                .as_chunks()
                .0
                .iter()
                .find(|[name, _]| *name == "ip")
                .map(|[_, ip]| ip.clone());
            let host = if host.as_ref().is_some_and(|host| *host == "?") { ip } else { host };
            let host = host
                .filter(|host| !host.is_empty())
                .map_or(asked.address.0.clone(), |it| it.to_string());
            Ok::<_, Error>((host, port as u16))
        };
        let mut owners = vec![None; SLOTS];
        for range in asked.call::<Vec<Vec<Frame>>>("CLUSTER", &["SLOTS"])? {
            let mut parts = range.into_iter();
            let (first, last): (usize, usize) =
                Frame::List(parts.by_ref().take(2).collect()).read()?;
            let mut servers = parts.map(address);
            let primary = Arc::new(servers.next().ok_or(RemoteError::Unexpected)??);
            owners.get_mut(first..=last).ok_or(RemoteError::Unexpected)?.fill(Some(primary));
            self.others.extend(servers.flatten());
        }
        let any = owners.iter().flatten().next();
        let any = any.ok_or_else(|| unreachable(&asked.address, "no slot has a server"))?;
        for run in owners.chunk_by(|a, b| a == b) {
            // A slot with no owner is routed to any primary, which will reply that the slot is
            // unassigned or redirect to its new owner.
            let owner = run[0].as_ref().unwrap_or(any);
            let at = self
                .primaries
                .iter()
                .position(|node| node.address == **owner)
                .unwrap_or(self.primaries.len());
            if at == self.primaries.len() {
                self.primaries.push(old.node(owner, settings));
            }
            self.owners.extend(std::iter::repeat_n(at as u16, run.len()));
        }
        Ok(())
    }
}

pub(crate) fn ask_sentinel(address: &Address, group: &str, settings: &Settings) -> Result<Address> {
    let sentinel = Node::new(address.clone(), (&settings.sentinel_login, 0), settings);
    let primary: Option<(Value, usize)> =
        sentinel.call("SENTINEL", &["get-master-addr-by-name", group])?;
    let (host, port) =
        primary.ok_or_else(|| RemoteError::Refused(format!("no group is called {group:?}")))?;
    Ok((host.to_string(), port as u16))
}
