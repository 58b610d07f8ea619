//! The servers behind a `Remote`, and what is known of them now.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, RwLock};
use rand::RngExt;
use shardis_commands::Frame;
use shardis_keyspace::Result;

use super::cursors::Cursors;
use super::topology::Topology;
use crate::connection::errors::{is_read_only, refusal};
use crate::connection::node::Line;
use crate::connection::url::{Address, Settings, address};

/// How long a call keeps retrying.
pub(crate) type Patience = Duration;

pub(crate) struct Servers {
    pub settings: Settings,
    pub topology: RwLock<Arc<Topology>>,
    /// Held while a caller refreshes the topology, so that other callers do not repeat the work.
    looking: Mutex<()>,
    pub cursors: Cursors,
}

/// How to retry a command that the server did not run.
pub(crate) enum Redirect {
    /// Retry on this server, which is importing the key's slot.
    Ask(Address),
    /// The slot has another owner now. Refresh the topology and retry.
    Moved,
    /// The server cannot run the command yet. Refresh the topology, pause and retry.
    Later,
    /// Retry on a new connection to the same address.
    Afresh,
}

/// How long to wait before a retry. It is random, so that callers who collided do not collide again.
pub(crate) fn pause(tries: u32) -> Duration {
    Duration::from_micros(shardis_host::rng().random_range(0..200 << tries.min(9)))
}

impl Servers {
    pub fn connect(settings: Settings) -> Result<Self> {
        let topology = Topology::default().discover(&settings)?;
        Ok(Self {
            settings,
            topology: RwLock::new(topology.into()),
            looking: Mutex::new(()),
            cursors: Cursors::default(),
        })
    }

    pub fn topology(&self) -> Arc<Topology> {
        self.topology.read().clone()
    }

    /// Refreshes the topology, unless another caller has already replaced `seen`. If the refresh
    /// fails, the old topology stays.
    pub fn look_again(&self, seen: &Arc<Topology>) -> Arc<Topology> {
        let _looking = self.looking.lock();
        if Arc::ptr_eq(seen, &self.topology()) {
            let found = seen.discover(&self.settings).unwrap_or_else(|_| Topology::clone(seen));
            *self.topology.write() = found.into();
        }
        self.topology()
    }

    /// Switches to the primary that a sentinel has reported.
    pub fn switch_to(&self, primary: &Address) -> Result<()> {
        let _looking = self.looking.lock();
        let found = self.topology().learn(primary, &self.settings)?;
        *self.topology.write() = found.into();
        Ok(())
    }

    pub fn is_valkey(&self) -> bool {
        self.topology.read().is_valkey
    }

    /// As [`Self::redirect`], for a reply that came on `line`.
    #[inline]
    pub fn redirect_on(&self, line: &Line, frame: &Frame) -> Option<Redirect> {
        let was_demoted = || line.is_outdated() && is_read_only(frame);
        self.redirect(frame).or_else(|| was_demoted().then_some(Redirect::Afresh))
    }

    /// Where to send a request again, if this reply says that it was not run.
    #[inline]
    pub fn redirect(&self, frame: &Frame) -> Option<Redirect> {
        let mut words = refusal(frame)?.split(' ');
        match words.next()? {
            "ASK" => address(words.nth(1)?, 0).map(Redirect::Ask),
            "MOVED" => Some(Redirect::Moved),
            "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN" | "BUSY" => Some(Redirect::Later),
            // Only a Sentinel group or a Cluster has another server to try. A replica that the URL
            // names directly will never accept the write.
            "READONLY" if self.settings.group.is_some() || self.topology().is_cluster() => {
                Some(Redirect::Later)
            }
            _ => None,
        }
    }
}
