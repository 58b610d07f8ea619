//! What all the sessions of one store share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::Waker;
use std::time::Instant;

use parking_lot::Mutex;
use shardis_aof::Folder;
use shardis_keyspace::{Keyspace, Value};
use shardis_pubsub::Broker;
use shardis_wire::failure::Outcome;

use crate::busy::ScriptState;
use crate::settings::Remembered;
use crate::timing::{SlowLog, Tallies};

/// The state that a store's sessions share: its keyspace and broker, and the clients and settings
/// that the typed API does not have.
pub struct Host {
    pub(crate) keyspace: Keyspace,
    pub(crate) broker: Arc<Broker>,
    pub(crate) folder: Option<Arc<Folder>>,
    pub(crate) started: Instant,
    pub(crate) started_ms: u64,
    pub(crate) clients: Mutex<BTreeMap<u64, Arc<Mutex<Profile>>>>,
    pub(crate) connections_received: AtomicU64,
    /// Each blocked client holds a clone, so the reference count gives the number of blocked
    /// clients.
    pub(crate) blocked_token: Arc<()>,
    pub(crate) settings: Mutex<Remembered>,
    /// The command statistics of the clients that have disconnected.
    past_tallies: Mutex<Tallies>,
    pub(crate) slow_log: SlowLog,
    pub(crate) script_state: ScriptState,
    #[cfg(feature = "scripts")]
    pub(crate) scripts: crate::scripts::Scripts,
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
    pub tallies: Tallies,
    /// A request from another client that this one has yet to act on.
    pub order: Option<Order>,
    /// Wakes the session so that it sees `order`.
    pub waker: Waker,
}

impl Profile {
    pub fn give(&mut self, order: Order) {
        self.order = Some(order);
        self.activity.is_blocked = false;
        self.waker.wake_by_ref();
    }
}

/// What `CLIENT KILL` or `CLIENT UNBLOCK` asks of another client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Close,
    Unblock { with_error: bool },
}

impl Order {
    /// The outcome of a blocked command that this order ends. `Ok(None)` is the same as a timeout.
    pub fn reply(self) -> Outcome<Option<Vec<u8>>> {
        match self {
            Self::Unblock { with_error: false } => Ok(None),
            Self::Unblock { with_error: true } => {
                Err("UNBLOCKED client unblocked via CLIENT UNBLOCK".into())
            }
            Self::Close => Err("ERR the connection was closed by CLIENT KILL".into()),
        }
    }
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
            blocked_token: Arc::default(),
            settings: Mutex::default(),
            past_tallies: Mutex::default(),
            slow_log: SlowLog::default(),
            script_state: ScriptState::default(),
            #[cfg(feature = "scripts")]
            scripts: Default::default(),
        }
    }

    /// Sets the limits on a script's time and memory.
    #[cfg(feature = "scripts")]
    #[must_use]
    pub fn with_script_limits(mut self, limits: crate::ScriptLimits) -> Self {
        self.scripts.limits = limits;
        self
    }

    /// Removes a client from the list, if it is still there, and keeps its command statistics.
    pub(crate) fn dismiss(&self, id: u64) {
        let mut clients = self.clients.lock();
        if let Some(profile) = clients.remove(&id) {
            self.past_tallies.lock().add(&profile.lock().tallies);
        }
    }

    pub(crate) fn reset_tallies(&self) {
        let clients = self.clients.lock();
        self.past_tallies.lock().0.clear();
        clients.values().for_each(|profile| profile.lock().tallies.0.clear());
    }

    /// The command statistics of all clients, past and present.
    pub(crate) fn tallies(&self) -> Tallies {
        let clients = self.clients.lock();
        let mut all = self.past_tallies.lock().clone();
        clients.values().for_each(|profile| all.add(&profile.lock().tallies));
        all
    }

    pub(crate) fn enrol(
        &self,
        address: String,
        local_address: String,
        waker: Waker,
    ) -> (u64, Arc<Mutex<Profile>>) {
        let profile = Arc::new(Mutex::new(Profile {
            address,
            local_address,
            opened: Instant::now(),
            name: Value::default(),
            library_name: Value::default(),
            library_version: Value::default(),
            activity: Activity::default(),
            tallies: Tallies::default(),
            order: None,
            waker,
        }));
        let id = self.connections_received.fetch_add(1, Relaxed) + 1;
        self.clients.lock().insert(id, profile.clone());
        (id, profile)
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host").field("clients", &self.clients.lock().len()).finish_non_exhaustive()
    }
}
