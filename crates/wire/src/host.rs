//! What all the sessions of one store share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use parking_lot::Mutex;
use shardis_aof::Folder;
use shardis_keyspace::{Keyspace, Value};
use shardis_pubsub::Broker;

use crate::families::config::Remembered;

/// A keyspace and a broker, with the clients and settings that only commands by name know of.
pub struct Host {
    pub(crate) keyspace: Keyspace,
    pub(crate) broker: Arc<Broker>,
    pub(crate) folder: Option<Arc<Folder>>,
    pub(crate) started: Instant,
    pub(crate) started_ms: u64,
    pub(crate) clients: Mutex<BTreeMap<u64, Arc<Mutex<Profile>>>>,
    pub(crate) connections_received: AtomicU64,
    pub(crate) commands_processed: AtomicU64,
    /// Each blocked client holds a clone.
    pub(crate) blocked_token: Arc<()>,
    pub(crate) settings: Mutex<Remembered>,
}

/// What `CLIENT LIST` shows of a session.
pub(crate) struct Profile {
    pub address: String,
    pub local_address: String,
    pub opened: Instant,
    pub name: Value,
    pub library_name: Value,
    pub library_version: Value,
    pub activity: Activity,
}

/// The part of a profile that any command may change.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity {
    pub db: usize,
    pub subscriptions: [usize; 3],
    pub queued: Option<usize>,
    pub is_blocked: bool,
    pub is_resp3: bool,
    pub last_command: &'static str,
}

impl Host {
    /// A host with no sessions yet.
    pub fn new(keyspace: Keyspace, broker: Arc<Broker>, folder: Option<Arc<Folder>>) -> Self {
        Self {
            started_ms: keyspace.now_ms(),
            folder,
            keyspace,
            broker,
            started: Instant::now(),
            clients: Mutex::default(),
            connections_received: 0.into(),
            commands_processed: 0.into(),
            blocked_token: Arc::default(),
            settings: Mutex::default(),
        }
    }

    pub(crate) fn enrol(
        &self,
        address: String,
        local_address: String,
    ) -> (u64, Arc<Mutex<Profile>>) {
        let (name, library_name, library_version, activity) = Default::default();
        let opened = Instant::now();
        let profile = Profile {
            address,
            local_address,
            opened,
            name,
            library_name,
            library_version,
            activity,
        };
        let (id, profile) =
            (self.connections_received.fetch_add(1, Relaxed) + 1, Arc::new(Mutex::new(profile)));
        self.clients.lock().insert(id, profile.clone());
        (id, profile)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("clients", &self.clients.lock().len()).finish_non_exhaustive()
    }
}
