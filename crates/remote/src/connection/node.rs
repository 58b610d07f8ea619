//! One server, and the connections to it.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustls::{ClientConnection, StreamOwned};
use shardis_commands::{Frame, FromFrame, Request};
use shardis_host::Process;
use shardis_keyspace::{Error, RemoteError, Result};

use super::errors::is_read_only;
use super::parcel::Multiplexer;
use super::replies::Replies;
use super::tls::Tls;
use super::url::{Address, Login, Settings};

/// A connection idle for longer than this may have been closed, so it is checked with a `PING`
/// before a write.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
const MAX_IDLE_CONNECTIONS: usize = 64;

pub(crate) struct Node {
    pub address: Address,
    login: Login,
    db: usize,
    tls: Option<Tls>,
    pub timeout: Duration,
    pub process: Process,
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// One shared connection for each tokio runtime, since a connection's task runs only while its
    /// runtime does.
    pub multiplexers: Mutex<Vec<(tokio::runtime::Id, Multiplexer)>>,
}

pub(crate) enum Stream {
    Plain(TcpStream),
    Tls(Box<StreamOwned<ClientConnection, TcpStream>>),
}

struct Connection {
    stream: Stream,
    replies: Replies,
}

/// A connection that one caller has to itself. It returns to the pool only through
/// [`Self::give_back`].
pub(crate) struct Line {
    pub node: Arc<Node>,
    connection: Connection,
    is_reused: bool,
    /// Whether the server has replied `READONLY` on this connection.
    is_read_only: bool,
}

impl Node {
    pub fn new(address: Address, (login, db): (&Login, usize), settings: &Settings) -> Arc<Self> {
        let (login, tls, timeout) = (login.clone(), settings.tls.clone(), settings.timeout);
        Arc::new(Self {
            address,
            login,
            db,
            tls,
            timeout,
            process: Process::current(),
            idle: Mutex::default(),
            multiplexers: Mutex::default(),
        })
    }

    /// Opens a socket. The host name is resolved each time, since its address may have changed.
    fn dial(&self) -> io::Result<TcpStream> {
        let mut outcome = Err(io::Error::other("the host has no address"));
        for address in self.address.to_socket_addrs()? {
            outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, self.timeout));
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(self.timeout))?;
        stream.set_write_timeout(Some(self.timeout)).map(|()| stream)
    }

    pub fn connect(self: &Arc<Self>) -> Result<Line> {
        let stream = match &self.tls {
            Some(tls) => {
                tls.connect(&self.address.0, || self.dial()).map(|it| Stream::Tls(it.into()))
            }
            None => self.dial().map(Stream::Plain),
        };
        let stream = stream.map_err(|error| unreachable(&self.address, error))?;
        let connection = Connection { stream, replies: Replies::default() };
        let mut line =
            Line { node: self.clone(), connection, is_reused: false, is_read_only: false };
        if let Login { user, password: Some(password) } = &self.login {
            let words: Vec<_> = user.iter().chain([password]).map(String::as_str).collect();
            // The server's error text could quote the password, so it is replaced.
            line.call::<()>("AUTH", &words).map_err(|error| match &error {
                Error::Remote(cause) if matches!(**cause, RemoteError::Refused(_)) => {
                    RemoteError::Refused("the password is wrong".into()).into()
                }
                _ => error,
            })?;
        }
        if self.db != 0 {
            line.call::<()>("SELECT", &[&self.db.to_string()])?;
        }
        Ok(line)
    }

    /// Takes a connection from the pool, or opens a new one.
    pub fn line(self: &Arc<Self>, will_write: bool) -> Result<Line> {
        // A forked child shares its parent's sockets, and would read the parent's replies.
        if !self.process.is_current() {
            return Err(Error::Forked);
        }
        let Some((connection, since)) = self.idle.lock().pop() else { return self.connect() };
        let mut line =
            Line { node: self.clone(), connection, is_reused: true, is_read_only: false };
        if will_write && since.elapsed() > TRUSTED_FOR && line.call::<()>("PING", &[]).is_err() {
            return self.connect();
        }
        Ok(line)
    }

    /// Runs a command that has no typed form, without retrying.
    pub fn call<T: FromFrame>(self: &Arc<Self>, name: &'static str, args: &[&str]) -> Result<T> {
        let mut line = self.line(true)?;
        let reply = line.call::<T>(name, args)?;
        line.give_back();
        Ok(reply)
    }

    /// Drops the pooled and shared connections, so that later calls open new ones.
    pub fn forget_connections(&self) {
        self.idle.lock().clear();
        self.multiplexers.lock().clear();
    }

    /// Returns the error for a failed connection. Also drops the node's idle connections, since
    /// they have probably failed too.
    pub fn lost(&self, cause: &io::Error, may_have_written: bool) -> Error {
        self.idle.lock().clear();
        if !may_have_written {
            return unreachable(&self.address, cause);
        }
        RemoteError::OutcomeUnknown { address: shown(&self.address), cause: cause.to_string() }
            .into()
    }
}

pub(crate) fn shown((host, port): &Address) -> String {
    format!("{host}:{port}")
}

pub(crate) fn unreachable(address: &Address, cause: impl ToString) -> Error {
    RemoteError::Unreachable { address: shown(address), cause: cause.to_string() }.into()
}

impl Line {
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<()> {
        match &mut self.connection.stream {
            Stream::Plain(stream) => stream.write_all(bytes),
            Stream::Tls(stream) => stream.write_all(bytes).and_then(|()| stream.flush()),
        }
    }

    /// Reads the next reply. An error reply comes as [`RemoteError::Refused`], with its text.
    pub fn receive(&mut self) -> io::Result<Frame> {
        let Connection { stream, replies } = &mut self.connection;
        loop {
            if let Some(reply) = replies.next()? {
                if is_read_only(&reply) {
                    self.is_read_only = true;
                    self.node.forget_connections();
                }
                return Ok(reply);
            }
            let read = match stream {
                Stream::Plain(stream) => stream.read(replies.room()),
                Stream::Tls(stream) => stream.read(replies.room()),
            };
            match read.as_ref().map_err(io::Error::kind) {
                Err(io::ErrorKind::Interrupted) => {}
                // That is how Unix reports a socket's timeout.
                Err(io::ErrorKind::WouldBlock) => return Err(io::ErrorKind::TimedOut.into()),
                _ => replies.filled(read?)?,
            }
        }
    }

    /// Gives up the socket. Every reply must have been read, since buffered bytes are lost.
    pub fn into_stream(self) -> Stream {
        self.connection.stream
    }

    /// Whether this connection came from the pool and reaches a replica. A new connection to the
    /// same address may reach a primary by now.
    pub fn is_outdated(&self) -> bool {
        self.is_read_only && self.is_reused
    }

    pub fn call<T: FromFrame>(&mut self, name: &'static str, args: &[&str]) -> Result<T> {
        let reply = self.send(Request::raw(name, args).as_bytes()).and_then(|()| self.receive());
        reply.map_err(|error| self.node.lost(&error, false))?.read()
    }

    /// Returns the connection to the pool. Every reply must have been read, and no key may still be
    /// watched.
    pub fn give_back(self) {
        let mut idle = self.node.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS && !self.is_read_only {
            idle.push((self.connection, Instant::now()));
        }
    }
}
