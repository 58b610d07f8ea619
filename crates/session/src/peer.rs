//! What a session knows of the connection that it serves.

use std::sync::Arc;
use std::task::Waker;

use shardis_keyspace::Value;

/// The client at the other end of a session.
pub struct Peer {
    /// The client's address, for `CLIENT LIST`.
    pub address: String,
    /// The server's address that the client connected to.
    pub local_address: String,
    /// The password that the client must give before other commands.
    pub password: Option<Value>,
    /// The database that the client starts on.
    pub db: usize,
    /// Woken when [`Session::poll`](crate::Session::poll) has something to do.
    pub waker: Waker,
    /// Whether the client is still connected. It is checked before an element is popped for a
    /// blocked client. A caller in this process has `None`, and waits with
    /// [`Session::finish_pop`](crate::Session::finish_pop).
    pub is_connected: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// Called by `SHUTDOWN`, with whether a script is busy. With `None`, that command is refused.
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
