//! What a session knows of the connection that it serves.

use std::sync::Arc;
use std::task::Waker;

use shardis_keyspace::Value;

/// The other end of a session.
pub struct Peer {
    /// Its address, for `CLIENT LIST`.
    pub address: String,
    /// The address that it reached.
    pub local_address: String,
    /// What it must give before anything else.
    pub password: Option<Value>,
    /// The database that it starts on.
    pub db: usize,
    /// Woken when [`Session::poll`] has something to do.
    pub waker: Waker,
    /// Asked before an element is popped for it while it is blocked. A caller in this process has
    /// none, and waits with [`Session::finish_pop`].
    pub is_connected: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// What its `SHUTDOWN` calls, with whether a script is busy. With none, that command is refused.
    pub shutdown: Option<Arc<dyn Fn(bool) + Send + Sync>>,
}

impl Peer {
    /// A caller in this process.
    pub fn local(db: usize) -> Self {
        let (address, local_address) = ("local:0".into(), "local:0".into());
        Self {
            address,
            local_address,
            password: None,
            db,
            waker: Waker::noop().clone(),
            is_connected: None,
            shutdown: None,
        }
    }
}
