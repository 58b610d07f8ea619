//! Commands that run one after another, in one call.

use std::fmt;

use shardis_keyspace::{Keyspace, Result, Target};

use crate::run::queued::{Progress, Queue, enqueue};
use crate::{Command, Place, Reply};
#[cfg(feature = "client")]
use crate::{Frame, Request};

/// How many commands have their keys prefetched together.
const GROUP: usize = 32;

/// A pipeline: commands that run in order, each atomic on its own. Their keys are prefetched
/// together, so on a big store their cache misses overlap.
#[must_use = "a batch does nothing until it is run"]
pub struct Batch<'a> {
    place: Place<'a>,
    commands: Queue<'a>,
}

impl<'a> Batch<'a> {
    pub(crate) fn new(place: Place<'a>) -> Self {
        Self { place, commands: Queue::with_capacity(GROUP) }
    }

    /// Adds a command, and returns the [`Reply`] that will hold its result.
    #[inline(always)]
    pub fn push<C: Command<Output: Send> + Send + 'a>(&mut self, command: C) -> Reply<C::Output> {
        enqueue(&mut self.commands, command)
    }

    /// Runs every command, even after one has failed, and returns the first error.
    ///
    /// In a persistent store the commands share one write to the log. If that write fails, the
    /// error is [`NotLogged`](shardis_keyspace::Error::NotLogged), whatever the commands' replies
    /// say. The replies still hold any elements that were popped.
    pub fn run(mut self) -> Result<()> {
        match self.place {
            Place::Local(keyspace) => {
                let Progress { uncommitted, first_error } = self.run_on(keyspace);
                keyspace.commit(uncommitted).and(first_error.map_or(Ok(()), Err))
            }
            Place::Server(link) => on_server!(link => {
                let (requests, receive) = self.send(link.is_valkey());
                receive(link.exchange(&requests))
            }),
        }
    }

    /// Works like [`Self::run`], but does not block the thread on a server or a disk sync. If the
    /// future is dropped after it has started, each command is applied whole or not at all, and
    /// elements that were popped on a server are lost.
    pub async fn run_async(mut self) -> Result<()> {
        match self.place {
            Place::Local(keyspace) => {
                let Progress { uncommitted, first_error } = self.run_on(keyspace);
                keyspace.commit_async(uncommitted).await.and(first_error.map_or(Ok(()), Err))
            }
            Place::Server(link) => on_server!(link => {
                let (requests, receive) = self.send(link.is_valkey());
                receive(link.exchange_async(requests, None).await)
            }),
        }
    }

    /// As [`Self::run`] on a store, but the log is left to be written in the background.
    pub(crate) fn run_uncommitted(mut self, keyspace: &Keyspace) -> Result<()> {
        self.run_on(keyspace).first_error.map_or(Ok(()), Err)
    }

    /// Returns the requests, and a function that passes each of the server's replies to its
    /// command.
    #[cfg(feature = "client")]
    fn send(
        &mut self,
        is_for_valkey: bool,
    ) -> (Vec<Request>, impl FnOnce(Vec<Frame>) -> Result<()> + Send) {
        let mut requests = Vec::with_capacity(self.commands.len());
        let mut receivers = Vec::with_capacity(self.commands.len());
        for command in self.commands.iter_mut(0) {
            let (request, receive) = command.send(is_for_valkey);
            // A command whose request cannot be built is not sent, and gets that error as its
            // reply.
            let sent = request.map(|request| requests.push(request));
            receivers.push((sent, receive));
        }
        let receive = |replies: Vec<Frame>| {
            let mut replies = replies.into_iter();
            let outcomes = receivers.into_iter().map(|(sent, receive)| match sent {
                Ok(()) => receive(replies.next().expect("each has a reply")),
                Err(error) => receive(Frame::Failed(error)),
            });
            outcomes.fold(Ok(()), Result::and)
        };
        (requests, receive)
    }

    fn run_on(&mut self, keyspace: &Keyspace) -> Progress {
        // If converting a command's argument panics, the earlier commands are still logged.
        let mut progress =
            scopeguard::guard(Progress::default(), |it| _ = keyspace.commit(it.uncommitted));
        for first in (0..self.commands.len()).step_by(GROUP) {
            let keys = self.commands.iter(first).take(GROUP).filter_map(|it| it.first_key());
            keyspace.access().prefetch(keys.map(|key| Target { key, member: None }));
            for command in self.commands.iter_mut(first).take(GROUP) {
                command.run_alone(keyspace, &mut progress);
            }
        }
        scopeguard::ScopeGuard::into_inner(progress)
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.commands.len()).finish()
    }
}
