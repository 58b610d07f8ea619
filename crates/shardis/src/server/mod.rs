//! Redis's protocol over TCP and Unix sockets, on one thread beside the application's own calls.

mod client;
mod event_loop;
mod socket;

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use shardis_host::Process;

use self::event_loop::{EventLoop, Signal};
use self::socket::Listener;
use crate::Store;

const MIN_BUFFER_BYTES: usize = 64 << 10;

/// The options of [`Store::serve_with`].
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The password that clients must give with `AUTH`. It is required on any address but loopback.
    pub password: Option<String>,
    /// The most connections at once. The default is 10,000.
    pub max_clients: usize,
    /// The most memory that all clients' requests, replies, transactions and subscriptions take
    /// together. Past this limit, the client that holds the most is disconnected. The default is
    /// 640 MiB, which leaves room for the longest string. The minimum is 64 KiB.
    pub max_buffer_bytes: usize,
    /// A Unix socket to listen on as well. Its file is removed when the server stops.
    #[cfg(unix)]
    pub unix_socket: Option<std::path::PathBuf>,
    /// The permissions of the Unix socket's file. The default, `0o600`, lets only this user
    /// connect.
    #[cfg(unix)]
    pub unix_socket_mode: u32,
    /// Called by `SHUTDOWN`, with whether a script is busy. Only the `shardis` program sets it.
    #[doc(hidden)]
    pub on_shutdown: Option<Arc<dyn Fn(bool) + Send + Sync>>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            password: None,
            max_clients: 10_000,
            max_buffer_bytes: 640 << 20,
            #[cfg(unix)]
            unix_socket: None,
            #[cfg(unix)]
            unix_socket_mode: 0o600,
            on_shutdown: None,
        }
    }
}

impl ServerOptions {
    /// The defaults, with a password.
    pub fn with_password(password: impl Into<String>) -> Self {
        Self { password: Some(password.into()), ..Self::default() }
    }
}

impl fmt::Debug for ServerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServerOptions")
            .field("has_password", &self.password.is_some())
            .field("max_clients", &self.max_clients)
            .field("max_buffer_bytes", &self.max_buffer_bytes)
            .finish_non_exhaustive()
    }
}

/// A running server. Dropping it shuts it down.
#[must_use = "the server stops when this is dropped"]
pub struct Server {
    address: SocketAddr,
    signal: Arc<Signal>,
    thread: Option<JoinHandle<io::Result<()>>>,
    process: Process,
}

impl Store {
    /// Serves the store to Redis clients on a loopback address, from a thread of its own.
    ///
    /// ```
    /// let store = shardis::Store::new();
    /// let server = store.serve("127.0.0.1:0")?;
    /// println!("try: redis-cli -p {}", server.address().port());
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn serve(&self, address: impl ToSocketAddrs) -> io::Result<Server> {
        self.serve_with(address, ServerOptions::default())
    }

    /// As [`Self::serve`], with options. With a password, the address need not be loopback.
    pub fn serve_with(
        &self,
        address: impl ToSocketAddrs,
        options: ServerOptions,
    ) -> io::Result<Server> {
        let addresses: Vec<_> = address.to_socket_addrs()?.collect();
        let is_open = |address: &&SocketAddr| !address.ip().to_canonical().is_loopback();
        if options.password.as_deref() == Some("") {
            return Err(io::Error::new(ErrorKind::InvalidInput, "the password is empty"));
        }
        if options.max_buffer_bytes < MIN_BUFFER_BYTES {
            return Err(io::Error::new(
                ErrorKind::InvalidInput,
                "clients need at least 64 KiB of memory",
            ));
        }
        if let Some(open) = addresses.iter().find(is_open)
            && options.password.is_none()
        {
            let text = format!("{} is not a loopback address, so it needs a password", open.ip());
            return Err(io::Error::new(ErrorKind::PermissionDenied, text));
        }
        let (listeners, address) = Listener::tcp(&addresses)?;
        #[cfg(unix)]
        let listeners = {
            let listen = |path: &std::path::Path| {
                Listener::unix(path, options.unix_socket_mode).map_err(|error| {
                    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
                })
            };
            let mut listeners = listeners;
            if let Some(path) = options.unix_socket.as_deref() {
                listeners.push(listen(path)?);
            }
            listeners
        };
        let (event_loop, signal) = EventLoop::new(listeners, self.host(), options)?;
        let thread =
            thread::Builder::new().name("shardis-server".into()).spawn(|| event_loop.run())?;
        Ok(Server { address, signal, thread: Some(thread), process: Process::current() })
    }
}

impl Server {
    /// The TCP address that the server listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Stops listening, sends the replies that can go without waiting, and closes every connection.
    /// If an error had already stopped the server, returns that error.
    pub fn shutdown(mut self) -> io::Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> io::Result<()> {
        let Some(thread) = self.thread.take() else { return Ok(()) };
        if !self.process.is_current() {
            std::mem::forget(thread);
            return Err(io::Error::other(crate::Error::Forked));
        }
        self.signal.stop()?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the server's thread panicked")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}
