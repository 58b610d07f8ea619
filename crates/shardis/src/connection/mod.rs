//! A connection for redis-rs that has no socket.

mod reply;

use std::io::{self, ErrorKind};

use redis::{Cmd, Pipeline, RedisFuture, RedisResult, Value};
use shardis_session::{Peer, Session};

use self::reply::take_value;
use crate::Store;

/// The most memory that an idle connection's reply buffer keeps.
const KEPT_BYTES: usize = 8 << 10;

/// A client of a store for code written against redis-rs: it implements both the sync and the async
/// `ConnectionLike`. Like a real connection it has its own database, transaction and watches, and a
/// clone starts afresh on the same database.
///
/// ```
/// use redis::Commands;
///
/// let store = shardis::Store::new();
/// let mut connection = store.connection();
/// let visits: i64 = connection.incr("visits", 1)?;
/// assert_eq!(visits, 1);
/// # Ok::<(), redis::RedisError>(())
/// ```
#[derive(Debug)]
pub struct Connection {
    store: Store,
    session: Session,
}

impl Store {
    /// A redis-rs connection to this database of the store.
    pub fn connection(&self) -> Connection {
        Connection::new(self.clone(), self.keyspace.db_index())
    }
}

impl Connection {
    fn new(store: Store, db: usize) -> Self {
        Self { session: Session::new(store.host(), Peer::local(db)), store }
    }

    /// Runs requests, and returns `count` replies after the first `offset`.
    async fn exchange(
        &mut self,
        mut requests: &[u8],
        offset: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        let mut values = Vec::with_capacity(offset + count);
        while !requests.is_empty() {
            let taken = self.session.feed(requests);
            if taken == 0 {
                return Err(
                    io::Error::new(ErrorKind::BrokenPipe, "the connection was closed").into()
                );
            }
            requests = &requests[taken..];
            self.take_output(&mut values)?;
            if self.session.is_blocked() {
                self.session.finish_pop().await;
                self.take_output(&mut values)?;
            }
        }
        if values.len() < offset + count {
            return Err(io::Error::from(ErrorKind::UnexpectedEof).into());
        }
        values.truncate(offset + count);
        // Report an error among the skipped replies first: the reason that a command was not queued
        // says more than the `EXECABORT` that follows.
        values.drain(..offset).try_for_each(|skipped| skipped.extract_error().map(drop))?;
        Ok(values)
    }

    fn take_output(&mut self, values: &mut Vec<Value>) -> RedisResult<()> {
        let out = self.session.output();
        let mut outcome = Ok(());
        let mut replies = out.as_bytes();
        while outcome.is_ok() && !replies.is_empty() {
            outcome = take_value(&mut replies).map(|value| values.push(value));
        }
        out.clear(KEPT_BYTES);
        outcome
    }

    async fn call(&mut self, request: &[u8]) -> RedisResult<Value> {
        Ok(self.exchange(request, 0, 1).await?.remove(0))
    }
}

impl Clone for Connection {
    fn clone(&self) -> Self {
        Self::new(self.store.clone(), self.session.db())
    }
}

impl redis::ConnectionLike for Connection {
    fn req_packed_command(&mut self, request: &[u8]) -> RedisResult<Value> {
        pollster::block_on(self.call(request))
    }

    fn req_packed_commands(
        &mut self,
        requests: &[u8],
        offset: usize,
        count: usize,
    ) -> RedisResult<Vec<Value>> {
        pollster::block_on(self.exchange(requests, offset, count))
    }

    fn get_db(&self) -> i64 {
        self.session.db() as i64
    }

    fn check_connection(&mut self) -> bool {
        self.is_open()
    }

    fn is_open(&self) -> bool {
        !self.session.is_closing()
    }
}

/// Both methods send the packed form of a request, since only that form includes a scan's cursor,
/// or the `MULTI` and `EXEC` of an atomic pipeline.
impl redis::aio::ConnectionLike for Connection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move { self.call(&command.get_packed_command()).await })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        Box::pin(async move { self.exchange(&pipeline.get_packed_pipeline(), offset, count).await })
    }

    fn get_db(&self) -> i64 {
        self.session.db() as i64
    }
}
