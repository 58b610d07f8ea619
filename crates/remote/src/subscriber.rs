//! Subscriptions on a server.
//!
//! A thread owns the connection, and passes each message to the inbox of an in-process subscriber.

use std::collections::{BTreeSet, VecDeque};
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;
use std::{fmt, io};

use shardis_commands::{Frame, Key, Request};
use shardis_keyspace::{Error, Result, Value};
use shardis_pubsub::{Broker, Feeder, Lagged, Message, Subscriber, Topic};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use crate::asynchronous::wire::Wire;
use crate::connection::node::{Node, unreachable};
use crate::remote::Remote;

const RECONNECT_AFTER: Duration = Duration::from_millis(100);

/// A set of subscriptions on a server, and the messages received through them. Dropping the
/// subscriber ends the subscriptions.
///
/// If the connection is lost, the subscriber reconnects and subscribes again. Messages published in
/// between are lost, so it then returns [`Lagged`], whose count is only a lower bound.
pub struct RemoteSubscriber {
    inbox: Subscriber,
    changes: mpsc::UnboundedSender<Change>,
}

struct Change {
    topic: Topic,
    name: Value,
    is_added: bool,
    done: oneshot::Sender<Result<()>>,
}

impl Remote {
    /// A subscriber with no subscriptions yet. It has a thread and a connection of its own.
    pub fn subscriber(&self) -> Result<RemoteSubscriber> {
        let inbox = Arc::new(Broker::default()).subscriber();
        let (changes, receiver) = mpsc::unbounded_channel();
        let listener = Listener {
            remote: self.clone(),
            feeder: inbox.feeder(),
            changes: receiver,
            names: Default::default(),
            sent: VecDeque::new(),
        };
        let started = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(
            |runtime| {
                let thread = std::thread::Builder::new().name("shardis-subscriber".into());
                thread.spawn(move || runtime.block_on(listener.run()))
            },
        );
        started.map_err(|error| unreachable(&self.servers.settings.seeds[0], error))?;
        Ok(RemoteSubscriber { inbox, changes })
    }
}

macro_rules! changes {
    ($($(#[$doc:meta])* fn $name:ident, $future:ident($argument:ident) = $topic:ident, $is_added:literal;)*) => {$(
        $(#[$doc])*
        pub fn $name(&mut self, $argument: impl Key) -> Result<()> {
            pollster::block_on(self.$future($argument))
        }

        #[doc = concat!("As [`Self::", stringify!($name), "`], as a future.")]
        pub async fn $future(&mut self, $argument: impl Key) -> Result<()> {
            self.change(Topic::$topic, $argument.as_ref().into(), $is_added).await
        }
    )*};
}

impl RemoteSubscriber {
    changes! {
        /// `SUBSCRIBE`: adds a channel, and returns once the server has confirmed it.
        fn subscribe, subscribe_async(channel) = Channel, true;
        /// `PSUBSCRIBE`: adds every channel that matches a glob pattern.
        fn psubscribe, psubscribe_async(pattern) = Pattern, true;
        /// `UNSUBSCRIBE`: removes a channel.
        fn unsubscribe, unsubscribe_async(channel) = Channel, false;
        /// `PUNSUBSCRIBE`: removes a pattern.
        fn punsubscribe, punsubscribe_async(pattern) = Pattern, false;
    }

    async fn change(&mut self, topic: Topic, name: Value, is_added: bool) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        let _ = self.changes.send(Change { topic, name, is_added, done });
        outcome.await.unwrap_or(Err(Error::NotRun))
    }

    /// The next message, if one has come.
    pub fn try_recv(&mut self) -> Result<Option<Message>, Lagged> {
        self.inbox.try_recv()
    }

    /// Waits up to `timeout` for the next message. `timeout` is a `Duration`, or `None` to wait for
    /// ever.
    pub fn recv(
        &mut self,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<Message>, Lagged> {
        self.inbox.recv(timeout)
    }

    /// Waits for the next message, on any runtime. Dropping the future loses nothing.
    pub async fn recv_async(&mut self) -> Result<Message, Lagged> {
        self.inbox.recv_async().await
    }
}

impl fmt::Debug for RemoteSubscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RemoteSubscriber").finish_non_exhaustive()
    }
}

struct Listener {
    remote: Remote,
    feeder: Feeder,
    changes: mpsc::UnboundedReceiver<Change>,
    /// The subscriptions that the server has confirmed: channels first, then patterns.
    names: [BTreeSet<Value>; 2],
    /// For each command that has no reply yet, the change that it makes, if any.
    sent: VecDeque<Option<Change>>,
}

fn command(topic: Topic, name: &Value, is_added: bool) -> Request {
    let names = [["UNSUBSCRIBE", "SUBSCRIBE"], ["PUNSUBSCRIBE", "PSUBSCRIBE"]];
    Request::raw(names[usize::from(topic == Topic::Pattern)][usize::from(is_added)], &[name])
}

impl Listener {
    async fn run(mut self) {
        let mut has_missed = false;
        while !self.changes.is_closed() {
            let topology = self.remote.servers.topology();
            let node = topology.primaries[0].clone();
            let Err(cause) = self.listen(&node, &mut has_missed).await else { return };
            has_missed = self.names.iter().any(|names| !names.is_empty());
            let unsent = std::iter::from_fn(|| self.changes.try_recv().ok());
            for change in self.sent.drain(..).flatten().chain(unsent) {
                let _ = change.done.send(Err(unreachable(&node.address, &cause)));
            }
            self.remote.servers.look_again(&topology);
            sleep(RECONNECT_AFTER).await;
        }
    }

    /// Serves one connection until it fails. Returns `Ok` once the subscriber has been dropped.
    async fn listen(&mut self, node: &Arc<Node>, has_missed: &mut bool) -> io::Result<()> {
        let mut wire = Wire::connect(node.clone()).await?;
        for (topic, names) in [Topic::Channel, Topic::Pattern].into_iter().zip(&self.names) {
            for name in names {
                wire.push(command(topic, name, true).as_bytes());
                self.sent.push_back(None);
            }
        }
        // A quiet connection may be dead, so the timer sends a `PING` and expects a reply before it
        // next fires.
        let mut timer = pin!(sleep(node.timeout));
        let mut has_heard = true;
        poll_fn(|context| {
            while let Poll::Ready(change) = self.changes.poll_recv(context) {
                let Some(change) = change else { return Poll::Ready(Ok(())) };
                wire.push(command(change.topic, &change.name, change.is_added).as_bytes());
                self.sent.push_back(Some(change));
            }
            while wire.poll_receive(context)?.is_ready() {
                has_heard = true;
                while let Some(reply) = wire.next_reply()? {
                    self.hear(reply);
                    // The gap is reported only once every subscription is restored. A caller that
                    // then catches up on what it missed cannot miss anything more.
                    if self.sent.is_empty() && std::mem::take(has_missed) {
                        self.feeder.note_gap();
                    }
                }
            }
            while timer.as_mut().poll(context).is_ready() {
                if !std::mem::take(&mut has_heard) {
                    return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
                }
                wire.push(Request::raw("PING", &[] as &[&str]).as_bytes());
                self.sent.push_back(None);
                timer.set(sleep_until(Instant::now() + node.timeout));
            }
            wire.poll_send(context)?;
            Poll::Pending
        })
        .await
    }

    fn hear(&mut self, reply: Frame) {
        let words = reply.clone().read::<Vec<Value>>();
        match words.as_deref() {
            Ok([kind, channel, payload]) if *kind == "message" => self.feed(None, channel, payload),
            Ok([kind, pattern, channel, payload]) if *kind == "pmessage" => {
                self.feed(Some(pattern.clone()), channel, payload);
            }
            _ => {
                let Some(Change { topic, name, is_added, done }) = self.sent.pop_front().flatten()
                else {
                    return;
                };
                let names = &mut self.names[usize::from(topic == Topic::Pattern)];
                let outcome = reply.read::<()>();
                if outcome.is_ok() {
                    let _ = if is_added { names.insert(name) } else { names.remove(&name) };
                }
                let _ = done.send(outcome);
            }
        }
    }

    fn feed(&self, pattern: Option<Value>, channel: &Value, payload: &Value) {
        let topic = if pattern.is_some() { Topic::Pattern } else { Topic::Channel };
        self.feeder.deliver(Message {
            topic,
            pattern,
            channel: channel.clone(),
            payload: payload.clone(),
        });
    }
}
