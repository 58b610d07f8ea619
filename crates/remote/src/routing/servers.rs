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

/// For how long a call tries again.
pub(crate) type Patience = Duration;

pub(crate) struct Servers {
    pub settings: Settings,
    pub topology: RwLock<Arc<Topology>>,
    /// Held by whoever is asking for the topology, so that the others need not.
    looking: Mutex<()>,
    pub cursors: Cursors,
}

/// The server did not run the command, and another try may succeed.
pub(crate) enum Redirect {
    /// To the server that is importing the key's slot.
    Ask(Address),
    /// The keys have another server now.
    Moved,
    Later,
    /// On a new connection to the same address.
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
            // A replica that was named on its own will never take the write.
            "READONLY" if self.settings.group.is_some() || self.topology().is_cluster() => {
                Some(Redirect::Later)
            }
            _ => None,
        }
    }
}
