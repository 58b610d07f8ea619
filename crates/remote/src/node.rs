//! One server, and the connections to it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisResult};
use shardis_commands::{Frame, FromFrame, Request};
use shardis_keyspace::{Error, RemoteError, Result, Value};

use crate::url::{Address, Login, Settings};

/// A connection that has been idle for longer may have been closed, so it is tried before a write.
const TRUSTED_FOR: Duration = Duration::from_millis(500);
const MAX_IDLE_CONNECTIONS: usize = 64;

pub(crate) struct Node {
    pub address: Address,
    client: redis::Client,
    timeout: Duration,
    idle: Mutex<Vec<(redis::Connection, Instant)>>,
}

/// A connection that one caller has to itself. It is used again only after [`Self::give_back`].
pub(crate) struct Line {
    pub node: Arc<Node>,
    connection: redis::Connection,
}

impl Node {
    pub fn new(
        address: Address,
        (login, db): (&Login, usize),
        settings: &Settings,
    ) -> Result<Arc<Self>> {
        let mut redis = RedisConnectionInfo::default().set_db(db as i64).set_skip_set_lib_name();
        redis = login.user.iter().fold(redis, RedisConnectionInfo::set_username);
        redis = login.password.iter().fold(redis, RedisConnectionInfo::set_password);
        let (host, port) = address.clone();
        let open = |address: ConnectionAddr| {
            let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
            address
                .into_connection_info()
                .map(|it| it.set_redis_settings(redis).set_tcp_settings(tcp))
        };
        let client = match settings.tls.clone() {
            None => open(ConnectionAddr::Tcp(host, port)).and_then(redis::Client::open),
            Some(certificates) => {
                // rustls panics if the program has two providers and has chosen neither.
                #[allow(
                    deprecated,
                    reason = "the other provider takes minutes to build; a program may install it first"
                )]
                let _ = rustls::crypto::ring::default_provider().install_default();
                open(ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None })
                    .and_then(|info| redis::Client::build_with_tls(info, certificates))
            }
        };
        let client = client.map_err(|error| unreachable(&address, error))?;
        Ok(Arc::new(Self { address, client, timeout: settings.timeout, idle: Mutex::default() }))
    }

    pub fn connect(self: &Arc<Self>) -> Result<Line> {
        let connect = || {
            let connection = self.client.get_connection_with_timeout(self.timeout)?;
            connection.set_read_timeout(Some(self.timeout))?;
            connection.set_write_timeout(Some(self.timeout))?;
            Ok(Line { node: self.clone(), connection })
        };
        connect().map_err(|error: redis::RedisError| match error.kind() {
            redis::ErrorKind::AuthenticationFailed => {
                RemoteError::Refused("the password is wrong".into()).into()
            }
            _ => unreachable(&self.address, error),
        })
    }

    pub fn line(self: &Arc<Self>, will_write: bool) -> Result<Line> {
        let Some((connection, since)) = self.idle.lock().pop() else { return self.connect() };
        let mut line = Line { node: self.clone(), connection };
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
        self.connection.send_packed_command(bytes)
    }

    /// An error reply comes as [`RemoteError::Refused`], with its text.
    pub fn receive(&mut self) -> RedisResult<Frame> {
        self.connection.recv_response().map(frame_of)
    }

    pub fn call<T: FromFrame>(&mut self, name: &'static str, args: &[&str]) -> Result<T> {
        let reply = self.send(Request::raw(name, args).as_bytes()).and_then(|()| self.receive());
        reply.map_err(|error| self.node.lost(&error, false))?.read()
    }

    /// Every reply must have been read, and no key be watched.
    pub fn give_back(self) {
        let mut idle = self.node.idle.lock();
        if idle.len() < MAX_IDLE_CONNECTIONS {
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
