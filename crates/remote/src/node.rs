//! One server, and the connections to it.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::RedisResult;
use shardis_commands::{Frame, FromFrame, Request};
use shardis_host::Process;
use shardis_keyspace::{Error, RemoteError, Result, Value};

use crate::tls::Tls;
use crate::url::{Address, Login, Settings};

/// A connection that has been idle for longer may have been closed, so it is tried before a write.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
const MAX_IDLE_CONNECTIONS: usize = 64;

pub(crate) struct Node {
    pub address: Address,
    login: Login,
    db: usize,
    tls: Option<Tls>,
    timeout: Duration,
    process: Process,
    idle: Mutex<Vec<(Connection, Instant)>>,
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

struct Connection {
    stream: Box<dyn Stream>,
    parser: redis::Parser,
}

/// A connection that one caller has to itself. It is used again only after [`Self::give_back`].
pub(crate) struct Line {
    pub node: Arc<Node>,
    connection: Connection,
    is_reused: bool,
    /// Whether its server has said that it takes no writes.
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
        })
    }

    /// The name is looked up each time, since it may have moved.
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
            Some(tls) => tls
                .connect(&self.address.0, || self.dial())
                .map(|it| Box::new(it) as Box<dyn Stream>),
            None => self.dial().map(|it| Box::new(it) as _),
        };
        let stream = stream.map_err(|error| unreachable(&self.address, error))?;
        let connection = Connection { stream, parser: redis::Parser::new() };
        let mut line =
            Line { node: self.clone(), connection, is_reused: false, is_read_only: false };
        if let Login { user, password: Some(password) } = &self.login {
            let words: Vec<_> = user.iter().chain([password]).map(String::as_str).collect();
            // The server's own words could quote the password.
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

    pub fn line(self: &Arc<Self>, will_write: bool) -> Result<Line> {
        // A child would read its parent's replies.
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

    /// Runs a command that has no typed form, once.
    pub fn call<T: FromFrame>(self: &Arc<Self>, name: &'static str, args: &[&str]) -> Result<T> {
        let mut line = self.line(true)?;
        line.call(name, args).inspect(|_| line.give_back())
    }

    /// The error for a connection that has failed. Its idle ones are dropped, since they probably have too.
    pub fn lost(&self, cause: &redis::RedisError, may_have_written: bool) -> Error {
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
    pub fn send(&mut self, bytes: &[u8]) -> RedisResult<()> {
        self.connection.stream.write_all(bytes)?;
        Ok(self.connection.stream.flush()?)
    }

    /// An error reply comes as [`RemoteError::Refused`], with its text.
    pub fn receive(&mut self) -> RedisResult<Frame> {
        let value = self.connection.parser.parse_value(&mut self.connection.stream)?;
        if matches!(&value, redis::Value::ServerError(error) if error.code() == "READONLY") {
            self.is_read_only = true;
            self.node.idle.lock().clear();
        }
        Ok(frame_of(value))
    }

    /// Whether it reaches a replica, and is old enough that its address may lead to a primary by now.
    pub fn is_outdated(&self) -> bool {
        self.is_read_only && self.is_reused
    }

    pub fn call<T: FromFrame>(&mut self, name: &'static str, args: &[&str]) -> Result<T> {
        let reply = self.send(Request::raw(name, args).as_bytes()).and_then(|()| self.receive());
        reply.map_err(|error| self.node.lost(&error, false))?.read()
    }

    /// Every reply must have been read, and no key be watched.
    pub fn give_back(self) {
        let mut idle = self.node.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS && !self.is_read_only {
            idle.push((self.connection, Instant::now()));
        }
    }
}

fn frame_of(value: redis::Value) -> Frame {
    match value {
        redis::Value::Nil => Frame::Nil,
        redis::Value::Int(number) => Frame::Int(number),
        redis::Value::Okay => Frame::Text("OK".into()),
        redis::Value::SimpleString(text) => Frame::Text(text.as_str().into()),
        redis::Value::BulkString(bytes) if bytes.len() <= 256 => Frame::Text(Value::new(&bytes)),
        redis::Value::BulkString(bytes) => Frame::Text(bytes.into()),
        redis::Value::Array(values) => Frame::List(values.into_iter().map(frame_of).collect()),
        redis::Value::ServerError(error) => {
            let text = format!("{} {}", error.code(), error.details().unwrap_or_default());
            Frame::Failed(RemoteError::Refused(text).into())
        }
        _ => Frame::Failed(RemoteError::Unexpected.into()),
    }
}
