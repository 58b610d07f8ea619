//! What a command's handler works with.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use shardis_commands::Command;
use shardis_keyspace::{Access, Bound, Value, Wait, WaitFuture, Watch};
use shardis_pubsub::{Subscriber, Topic};
use shardis_resp::Writer;

use crate::failure::Outcome;
use crate::host::{Activity, Host, Profile};
use crate::multi::Queue;
use crate::session::Peer;
use crate::timing::Tallies;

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
    pub profile: Arc<Mutex<Profile>>,
    pub db: usize,
    pub last_command: &'static str,
    pub is_authenticated: bool,
    pub is_closing: bool,
    /// Whether it is in a transaction, a script or a log, where no command blocks.
    pub is_in_exec: bool,
    pub is_in_script: bool,
    pub is_replaying: bool,
    pub queue: Option<Queue>,
    pub watch: Option<Watch>,
    pub is_watch_broken: bool,
    pub subscriber: Option<Subscriber>,
    /// About the memory that its watches, and its subscriptions, take.
    pub watch_bytes: usize,
    pub subscription_bytes: usize,
    pub blocked: Option<Blocked>,
    /// A limit to set once no lock is held.
    pub new_max_memory: Option<Option<Bound>>,
    /// When its last command ended, or its present requests came.
    pub clock: Instant,
    /// What has not been added to its profile yet.
    pub tallies: Tallies,
}

pub(crate) struct Blocked {
    pub pop: Pop,
    /// Counts the client as blocked for as long as it lives.
    pub _token: Arc<()>,
}

/// A wait that gives a reply.
pub(crate) enum Pop {
    /// Served by whoever pushes, until a deadline.
    Remote(Wait<Vec<u8>>, Option<Instant>),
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
        (self.watch_bytes, self.is_watch_broken) = (0, false);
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
    #[inline(always)]
    pub fn run<C: Command>(&mut self, command: C) -> Outcome<C::Output> {
        Ok(command.apply(self.access)?)
    }

    /// Runs a command, and replies with its output in the usual form for that type.
    #[inline(always)]
    pub fn answer<C: Command<Output: Answer>>(&mut self, command: C) -> Outcome {
        let output = self.run(command)?;
        self.reply(output)
    }

    /// Replies with whatever `write` writes.
    #[inline(always)]
    pub fn reply_with(&mut self, write: impl FnOnce(&mut Writer)) -> Outcome {
        write(self.out);
        Ok(())
    }

    #[inline(always)]
    pub fn reply(&mut self, answer: impl Answer) -> Outcome {
        answer.write(self.out);
        Ok(())
    }
}

/// An output that has one usual form as a reply.
pub(crate) trait Answer {
    fn write(&self, out: &mut Writer);
}

macro_rules! answers {
    ($($type:ty => |$value:pat_param, $out:ident| $write:expr;)*) => {$(
        impl Answer for $type {
            #[inline]
            fn write(&self, $out: &mut shardis_resp::Writer) {
                let $value = self;
                $write
            }
        }
    )*};
}
pub(crate) use answers;

answers! {
    () => |_, out| out.ok();
    bool => |&flag, out| out.int(flag.into());
    i64 => |&number, out| out.int(number);
    u64 => |&number, out| out.int(number as i64);
    usize => |&number, out| out.count(number);
    f64 => |&number, out| out.double(number);
    Value => |bytes, out| out.bulk(bytes);
    &[u8] => |bytes, out| out.bulk(bytes);
    &str => |text, out| out.bulk(text.as_bytes());
    String => |text, out| out.bulk(text.as_bytes());
}

impl Answer for &dyn Answer {
    fn write(&self, out: &mut Writer) {
        (**self).write(out);
    }
}

impl<T: Answer> Answer for Option<T> {
    #[inline]
    fn write(&self, out: &mut Writer) {
        match self {
            Some(answer) => answer.write(out),
            None => out.null(),
        }
    }
}

impl<T: Answer> Answer for Vec<T> {
    fn write(&self, out: &mut Writer) {
        out.array(self.len());
        self.iter().for_each(|answer| answer.write(out));
    }
}

impl<A: Answer, B: Answer> Answer for (A, B) {
    fn write(&self, out: &mut Writer) {
        out.array(2);
        self.0.write(out);
        self.1.write(out);
    }
}

/// An array, or the null that stands for none.
pub(crate) struct OrNullArray<T>(pub Option<T>);

impl<T: Answer> Answer for OrNullArray<T> {
    fn write(&self, out: &mut Writer) {
        match &self.0 {
            Some(answer) => answer.write(out),
            None => out.null_array(),
        }
    }
}

pub(crate) fn write_map<I, K: Answer, V: Answer>(out: &mut Writer, pairs: I)
where
    I: IntoIterator<Item = (K, V), IntoIter: ExactSizeIterator>,
{
    let pairs = pairs.into_iter();
    out.map(pairs.len());
    pairs.for_each(|(name, value)| (name.write(out), value.write(out)).1);
}

/// Writes a map whose values have different types.
pub(crate) fn write_facts(out: &mut Writer, facts: &[(&str, &dyn Answer)]) {
    write_map(out, facts.iter().copied());
}

/// Writes names, each with its score or value if `with_seconds`.
#[inline]
pub(crate) fn write_pairs(
    out: &mut Writer,
    pairs: impl ExactSizeIterator<Item = (impl Answer, impl Answer)>,
    with_seconds: bool,
) {
    if with_seconds {
        out.pairs(pairs.len())
    } else {
        out.array(pairs.len())
    }
    pairs.for_each(|(name, second)| {
        if with_seconds {
            out.pair();
        }
        name.write(out);
        if with_seconds {
            second.write(out);
        }
    });
}
