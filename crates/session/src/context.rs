//! The context in which a command's handler runs, and the state of its client.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use shardis_keyspace::{Access, Bound, Wait, WaitFuture, Watch};
use shardis_pubsub::{Subscriber, Topic};
use shardis_resp::Writer;
use shardis_wire::answer::Answer;
use shardis_wire::args::Args;
use shardis_wire::failure::Outcome;
use shardis_wire::spec::{Keys, Spec};
use shardis_wire::{Blocking, Caller, Entry, Table};

use crate::host::{Activity, Host, Profile};
use crate::multi::Queue;
use crate::peer::Peer;
use crate::timing::{Stopwatch, Tallies};

#[derive(Clone, Copy)]
pub(crate) enum Handler {
    /// The handler of a data command, which needs no client state.
    Data(shardis_wire::Handler),
    Session(fn(&mut Context<'_, '_>, Args<'_>) -> Outcome),
}

pub(crate) type Command = Entry<Handler>;

/// One row of a family's table.
pub(crate) const fn spec(
    name: &'static str,
    arity: i32,
    flags: u16,
    keys: Keys,
    handler: fn(&mut Context<'_, '_>, Args<'_>) -> Outcome,
) -> Command {
    Entry { spec: Spec { name, arity, flags, keys }, handler: Handler::Session(handler) }
}

pub(crate) struct Context<'c, 'a> {
    pub access: &'c mut Access<'a>,
    pub out: &'c mut Writer,
    pub host: &'c Host,
    pub client: &'c mut Client,
    /// Called now and then by a busy script, so that its thread can answer other clients.
    pub pause: &'c mut dyn FnMut(),
}

/// One client's state.
pub(crate) struct Client {
    pub id: u64,
    pub peer: Peer,
    pub table: &'static Table<Handler>,
    pub profile: Arc<Mutex<Profile>>,
    pub db: usize,
    pub last_command: &'static str,
    pub is_authenticated: bool,
    pub is_closing: bool,
    /// Whether the command under way comes from the client itself, from `EXEC` or from a script.
    pub caller: Caller,
    pub queue: Option<Queue>,
    pub watch: Option<Watch>,
    pub is_watch_broken: bool,
    pub subscriber: Option<Subscriber>,
    /// An estimate of the memory that the client's watches take.
    pub watch_bytes: usize,
    /// An estimate of the memory that the client's subscriptions take.
    pub subscription_bytes: usize,
    pub blocked: Option<Blocked>,
    /// A memory limit from `CONFIG SET`, to apply once no lock is held. `Some(None)` lifts the
    /// limit.
    pub new_max_memory: Option<Option<Bound>>,
    pub stopwatch: Stopwatch,
    /// The command statistics that have not been added to `profile` yet.
    pub tallies: Tallies,
}

pub(crate) struct Blocked {
    pub pop: Pop,
    /// A clone of `Host::blocked_token`, which counts the client as blocked until it is dropped.
    pub _token: Arc<()>,
}

/// A blocked command's wait, whose result is the encoded reply.
pub(crate) enum Pop {
    /// The wait of a network client, with its deadline. The thread that pushes an element serves
    /// it.
    Remote(Wait<Vec<u8>>, Option<Instant>),
    /// The wait of a caller in this process, which awaits it in `Session::finish_pop`.
    Local(WaitFuture<Vec<u8>>),
}

impl Client {
    pub fn subscriptions(&self) -> [usize; 3] {
        let count = |topic| self.subscriber.as_ref().map_or(0, |it| it.names(topic).len());
        [Topic::Channel, Topic::Pattern, Topic::Shard].map(count)
    }

    #[inline]
    pub fn is_subscribed(&self) -> bool {
        self.subscriber.is_some() && self.subscriptions() != [0; 3]
    }

    pub fn unwatch(&mut self) -> Option<Watch> {
        self.watch_bytes = 0;
        self.is_watch_broken = false;
        self.watch.take()
    }

    /// Brings the profile that other clients see up to date.
    pub fn publish_activity(&mut self, is_resp3: bool) {
        let mut profile = self.profile.lock();
        profile.tallies.add(&self.tallies);
        self.tallies.0.clear();
        profile.activity = Activity {
            db: self.db,
            subscriptions: self.subscriptions(),
            queued: self.queue.as_ref().map(Queue::len),
            is_blocked: self.blocked.is_some(),
            is_resp3,
            last_command: self.last_command,
        };
    }
}

impl Context<'_, '_> {
    /// Replies with whatever `write` writes.
    #[inline(always)]
    pub fn reply_with(&mut self, write: impl FnOnce(&mut Writer)) -> Outcome {
        write(self.out);
        Ok(())
    }

    #[inline(always)]
    pub fn reply(&mut self, answer: impl Answer) -> Outcome {
        self.reply_with(|out| answer.write(out))
    }

    /// Blocks the client until its command can be answered.
    #[cold]
    pub fn block(&mut self, blocking: Blocking) -> Outcome {
        let Blocking { keys, kind, timeout, retry, mut attempt } = blocking;
        let protocol = self.out.protocol();
        let is_connected = self.client.peer.is_connected.clone();
        let mut has_waited = false;
        let attempt = move |access: &mut Access<'_>| {
            // A client that has disconnected gets an empty reply, so that the element stays for
            // another.
            let has_gone = has_waited && is_connected.as_ref().is_some_and(|it| !it());
            has_waited = true;
            let mut reply = Writer::new(protocol);
            let is_over = has_gone || attempt(access, &mut reply)?;
            Ok(is_over.then(|| reply.as_bytes().to_vec()))
        };
        let keyspace = self.host.keyspace.db(self.client.db)?;
        let pop = if self.client.peer.is_connected.is_some() {
            let deadline = timeout.and_then(|it| Instant::now().checked_add(it));
            Pop::Remote(keyspace.wait(keys, kind, attempt).retrying(retry), deadline)
        } else {
            Pop::Local(keyspace.wait_async(keys, kind, timeout, attempt).retrying(retry))
        };
        self.client.blocked = Some(Blocked { pop, _token: self.host.blocked_token.clone() });
        Ok(())
    }
}
