//! One client: requests in, replies out.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use shardis_resp::{Parsed, Parser, Writer};
use shardis_wire::Caller;
use shardis_wire::args::Args;
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::IMMEDIATE;
use smallvec::SmallVec;

use crate::Host;
use crate::context::{Blocked, Client, Command, Context, Pop};
use crate::families::pubsub;
use crate::host::Order;
use crate::peer::Peer;
use crate::table::TABLE;

/// How many pipelined requests have their keys prefetched together.
const GROUP: usize = 32;
/// With this much output unsent, a session runs no further request.
const MAX_UNSENT_BYTES: usize = 1 << 20;
const BUSY_RETRY: Duration = Duration::from_millis(10);

/// One client's state and unsent replies. It does no I/O, and never blocks its thread for a pop.
pub struct Session {
    host: Arc<Host>,
    parser: Parser,
    out: Writer,
    client: Client,
    /// The ranges of `out` that acknowledge writes which are not safe in the log yet.
    uncommitted_replies: Vec<Range<usize>>,
    /// The log position to commit before `out` is sent, or zero if there is none.
    uncommitted_position: u64,
    /// When to poll a blocked command again, if a busy script kept it from the store.
    retry_at: Option<Instant>,
}

/// A parsed request that has not run yet.
struct Request {
    args: Range<usize>,
    spec: Option<&'static Command>,
    /// The offset in the input at which the request ends.
    end: usize,
}

impl Session {
    /// A new client of `host`.
    pub fn new(host: Arc<Host>, peer: Peer) -> Self {
        let (id, profile) =
            host.enrol(peer.address.clone(), peer.local_address.clone(), peer.waker.clone());
        let mut client = Client {
            id,
            profile,
            db: peer.db,
            last_command: "NULL",
            is_authenticated: peer.password.is_none(),
            is_closing: false,
            caller: Caller::Client,
            table: &TABLE,
            is_watch_broken: false,
            stopwatch: Default::default(),
            tallies: Default::default(),
            queue: None,
            watch: None,
            subscriber: None,
            watch_bytes: 0,
            subscription_bytes: 0,
            blocked: None,
            new_max_memory: None,
            peer,
        };
        client.publish_activity(false);
        Self {
            host,
            parser: Parser::default(),
            out: Writer::default(),
            client,
            uncommitted_replies: Vec::new(),
            uncommitted_position: 0,
            retry_at: None,
        }
    }

    /// The unsent replies. The caller sends them, and removes what it has sent. This method first
    /// waits until the writes that they acknowledge are safe in the log.
    pub fn output(&mut self) -> &mut Writer {
        if self.has_uncommitted() {
            self.commit();
        }
        &mut self.out
    }

    /// Whether [`Self::output`] has to wait for the log. Several sessions share one wait if all are
    /// fed before any output is taken.
    pub fn has_uncommitted(&self) -> bool {
        self.uncommitted_position > 0
    }

    /// Waits for the log. If that fails, each reply in `uncommitted_replies` is replaced by the
    /// error.
    fn commit(&mut self) {
        let position = std::mem::take(&mut self.uncommitted_position);
        if let Err(error) = self.host.keyspace.commit(position) {
            let old = self.out.as_bytes().to_vec();
            let mut copied = 0;
            self.out.clear(usize::MAX);
            for reply in &self.uncommitted_replies {
                self.out.raw(&old[copied..reply.start]);
                copied = reply.end;
                Failure::from(error.clone()).write("", &mut self.out);
            }
            self.out.raw(&old[copied..]);
        }
        self.uncommitted_replies.clear();
    }

    /// The selected database.
    pub fn db(&self) -> usize {
        self.client.db
    }

    /// Whether the connection is to be closed once the output is sent.
    pub fn is_closing(&self) -> bool {
        self.client.is_closing
    }

    /// Whether a pop is waiting for an element.
    pub fn is_blocked(&self) -> bool {
        self.client.blocked.is_some()
    }

    /// Whether the session can run a request: it is not blocked or closing, and does not have too
    /// much unsent output.
    pub fn is_ready(&self) -> bool {
        !self.is_blocked() && !self.is_closing() && self.out.as_bytes().len() < MAX_UNSENT_BYTES
    }

    /// When [`Self::poll`] must be called, even if the waker has not been woken.
    pub fn deadline(&self) -> Option<Instant> {
        let Pop::Remote(_, deadline) = self.client.blocked.as_ref()?.pop else { return None };
        self.retry_at.or(deadline)
    }

    /// The session's memory: output, queued commands, watches, subscriptions and unread messages.
    pub fn held_bytes(&self) -> usize {
        let Client { queue, subscriber, watch_bytes, subscription_bytes, .. } = &self.client;
        let unread = subscriber.as_ref().map_or(0, |subscriber| subscriber.unread_bytes());
        let queued = queue.as_ref().map_or(0, |queue| queue.bytes());
        self.out.capacity() + queued + unread + watch_bytes + subscription_bytes
    }

    /// Runs the complete requests at the front of `input` while the session
    /// [is ready](Self::is_ready), and returns the number of bytes consumed. The caller must pass
    /// the rest again later.
    pub fn feed(&mut self, input: &[u8]) -> usize {
        self.obey();
        self.feed_with(input, &mut || {})
    }

    /// As [`Self::feed`], for a caller that has just called [`Self::poll`]. While a script of this
    /// session is busy, `pause` is called periodically. It may feed and poll other sessions, which
    /// reply with `BUSY`.
    pub fn feed_with(&mut self, input: &[u8], pause: &mut dyn FnMut()) -> usize {
        let mut done = 0;
        let mut args = Vec::with_capacity((input.len() / 8).min(GROUP * 3));
        while self.is_ready() && done < input.len() {
            args.clear();
            let (len, may_have_more) = self.feed_group(&input[done..], &mut args, pause);
            self.client.stopwatch.stop(&mut self.client.tallies);
            done += len;
            if !may_have_more {
                break;
            }
        }
        self.client.publish_activity(self.out.is_resp3());
        done
    }

    /// Parses a group of requests, prefetches their keys and runs them. Returns the number of bytes
    /// consumed, and whether another complete request may follow.
    fn feed_group<'a>(
        &mut self,
        input: &'a [u8],
        args: &mut Vec<&'a [u8]>,
        pause: &mut dyn FnMut(),
    ) -> (usize, bool) {
        self.parser.limits.authenticated = self.client.is_authenticated;
        let group = if self.client.is_authenticated { GROUP } else { 1 };
        let mut requests = SmallVec::<Request, GROUP>::new();
        let mut end = 0;
        let mut last: Option<(&[u8], &Command)> = None;
        let rest = loop {
            let first = args.len();
            match self.parser.parse(&input[end..], args) {
                Ok(Parsed::Borrowed { len }) => end += len,
                other => break Some(other),
            }
            // A pipeline often repeats one command, so the last lookup is cached.
            let spec = match (&args[first..], last) {
                ([], _) => None,
                ([name, ..], Some((last_name, spec))) if *name == last_name => Some(spec),
                (words, _) => self.client.table.find(words).inspect(|spec| {
                    // The first word alone does not identify a command that has subcommands.
                    let is_cacheable = spec.name.len() == words[0].len() && words.len() > 1;
                    last = is_cacheable.then_some((words[0], *spec));
                }),
            };
            requests.push(Request { args: first..args.len(), spec, end });
            if requests.len() == group {
                break None;
            }
        };
        if requests.len() > 1 && !self.host.script_state.holds_store() {
            self.prefetch(&requests, args);
        }
        for request in &requests {
            self.dispatch(request.spec, &args[request.args.clone()], pause);
            if !self.is_ready() || self.parser.limits.authenticated != self.client.is_authenticated
            {
                self.parser.reset();
                return (request.end, true);
            }
        }
        match rest {
            Some(Ok(Parsed::Incomplete)) => (end, false),
            Some(Ok(Parsed::Owned { len, args })) => {
                let args: Vec<&[u8]> = args.iter().map(Vec::as_slice).collect();
                self.dispatch(
                    args.first().and_then(|_| self.client.table.find(&args)),
                    &args,
                    pause,
                );
                (end + len, true)
            }
            Some(Err(error)) => {
                self.out.error(format!("ERR Protocol error: {error}"));
                self.client.is_closing = true;
                (end, false)
            }
            _ => (end, true),
        }
    }

    fn prefetch(&self, requests: &[Request], args: Args<'_>) {
        let mut access = self.host.keyspace.access();
        let _ = access.select(self.client.db);
        access.prefetch(requests.iter().filter_map(|it| it.spec?.target(&args[it.args.clone()])));
    }

    #[inline]
    fn dispatch(
        &mut self,
        spec: Option<&'static Command>,
        args: Args<'_>,
        pause: &mut dyn FnMut(),
    ) {
        if args.is_empty() {
            return;
        }
        if self.client.subscriber.is_some() {
            self.deliver_messages();
        }
        let spec = match self.client.check(&self.host, spec, args, self.out.is_resp3()) {
            Ok(spec) => spec,
            Err(failure) => return self.client.refuse(&mut self.out, spec, args, failure),
        };
        self.client.last_command = spec.name;
        if let Some(queue) = &mut self.client.queue
            && !spec.has(IMMEDIATE)
        {
            queue.push(spec, args);
            return self.out.simple("QUEUED");
        }
        let (host, out, client) = (&*self.host, &mut self.out, &mut self.client);
        let mut access = host.keyspace.access();
        let _ = access.select(client.db);
        access.defer_commit();
        let start = out.as_bytes().len();
        Context { access: &mut access, out, host, client, pause }.execute(spec, args);
        if let position @ 1.. = access.uncommitted() {
            // A reply with data that has left the store is sent even if the commit fails.
            if !access.has_handed_over() {
                self.uncommitted_replies.push(start..out.as_bytes().len());
            }
            self.uncommitted_position = position;
        }
        drop(access);
        if client.new_max_memory.is_some()
            || client.blocked.is_some()
            || client.subscriber.is_some()
        {
            self.finish_command();
        }
    }

    #[cold]
    fn finish_command(&mut self) {
        if let Some(bound) = self.client.new_max_memory.take() {
            self.host
                .keyspace
                .set_max_memory(bound)
                .expect("the limit was checked, and no lock is held");
        }
        self.poll();
    }

    /// Writes the output that arrives between requests: pub/sub messages, and the reply to a
    /// blocked command.
    pub fn poll(&mut self) {
        let must_wait = self.is_blocked() && self.host.script_state.holds_store();
        self.retry_at = must_wait.then(|| Instant::now() + BUSY_RETRY);
        if must_wait {
            return;
        }
        self.obey();
        if let Some(Blocked { pop: Pop::Remote(wait, deadline), .. }) = &mut self.client.blocked {
            let outcome = match wait.poll(&self.client.peer.waker) {
                Poll::Ready(outcome) => Some(outcome.map(Some)),
                Poll::Pending => {
                    deadline.is_some_and(|at| at <= Instant::now()).then(|| wait.cancel())
                }
            };
            if let Some(outcome) = outcome {
                self.unblock(outcome.map_err(Failure::from));
            }
        }
        self.deliver_messages();
    }

    /// Waits for the reply to the blocked command, if there is one. This is for a caller in this
    /// process. Dropping the future abandons the command, and loses no element.
    pub async fn finish_pop(&mut self) {
        let Some(Blocked { pop: Pop::Local(mut future), _token }) = self.client.blocked.take()
        else {
            return;
        };
        let profile = &self.client.profile;
        let outcome = std::future::poll_fn(|context| {
            let mut profile = profile.lock();
            profile.waker.clone_from(context.waker());
            if let Some(order) = profile.order.take() {
                return Poll::Ready(Err(order));
            }
            drop(profile);
            Pin::new(&mut future).poll(context).map(Ok)
        });
        match outcome.await {
            Ok(outcome) => self.unblock(outcome.map_err(Failure::from)),
            Err(order) => {
                self.client.is_closing = order == Order::Close;
                self.unblock(order.reply())
            }
        }
    }

    /// Does what `CLIENT KILL` or `CLIENT UNBLOCK` has asked.
    fn obey(&mut self) {
        let Some(order) = self.client.profile.lock().order.take() else { return };
        if let Some(Blocked { pop: Pop::Remote(wait, _), .. }) = &mut self.client.blocked {
            match wait.cancel() {
                Ok(None) if order == Order::Close => self.client.blocked = None,
                Ok(None) => self.unblock(order.reply()),
                outcome => self.unblock(outcome.map_err(Failure::from)),
            }
        }
        self.client.is_closing |= order == Order::Close;
    }

    fn unblock(&mut self, outcome: Outcome<Option<Vec<u8>>>) {
        match outcome {
            Ok(Some(reply)) => self.out.raw(&reply),
            Ok(None) => self.out.null_array(),
            Err(failure) => failure.write(self.client.last_command, &mut self.out),
        }
        self.client.blocked = None;
        self.client.publish_activity(self.out.is_resp3());
    }

    fn deliver_messages(&mut self) {
        let Some(subscriber) = &mut self.client.subscriber else { return };
        while self.out.as_bytes().len() < MAX_UNSENT_BYTES {
            match subscriber.poll_recv(&self.client.peer.waker) {
                Poll::Ready(Ok(message)) => pubsub::write_message(&mut self.out, &message),
                Poll::Ready(Err(_)) => {
                    self.client.is_closing = true;
                    self.client.subscriber = None;
                    return;
                }
                Poll::Pending => return,
            }
        }
        // The output is full. Each new message still wakes the session's owner, so that it can
        // count the memory that piles up for a client that has stopped reading.
        subscriber.wake_on_arrival(&self.client.peer.waker);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.host.dismiss(self.client.id);
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("id", &self.client.id).field("db", &self.client.db).finish()
    }
}
