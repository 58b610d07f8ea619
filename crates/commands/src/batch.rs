//! Commands queued to run later, and the slots that their replies arrive in.

use std::cell::RefCell;
use std::fmt;
use std::rc::Rc;

use shardis_keyspace::{Access, Error, Keyspace, Result, Target};

use crate::{Command, Footprint, Frame, Link, Request};

/// How many commands have their keys prefetched together.
const GROUP: usize = 32;

/// Fills a command's slot from its reply. Returns a copy of its error, if it failed.
pub(crate) type Receive<'c> = Box<dyn FnOnce(Frame) -> Result<()> + 'c>;

pub(crate) trait Queued<'c> {
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>);

    /// Runs the command and fills its slot. Returns a copy of its error, if it failed.
    fn run(self: Box<Self>, access: &mut Access<'_>) -> Result<()>;

    fn send(self: Box<Self>, link: &dyn Link) -> (Result<Request>, Receive<'c>);
}

struct Pending<C: Command> {
    command: C,
    reply: Reply<C::Output>,
}

impl<'c, C: Command + 'c> Queued<'c> for Pending<C> {
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>) {
        self.command.footprint(footprint);
    }

    fn run(self: Box<Self>, access: &mut Access<'_>) -> Result<()> {
        self.reply.fill(self.command.apply(access))
    }

    fn send(self: Box<Self>, link: &dyn Link) -> (Result<Request>, Receive<'c>) {
        let Self { command, reply } = *self;
        let (request, read) = Request::of(command, link.is_valkey());
        (request, Box::new(move |frame| reply.fill(read(frame))))
    }
}

pub(crate) fn enqueue<'a, C: Command + 'a>(
    command: C,
) -> (Box<dyn Queued<'a> + 'a>, Reply<C::Output>) {
    let slot = Rc::new(RefCell::new(Err(Error::NotRun)));
    (Box::new(Pending { command, reply: Reply(slot.clone()) }), Reply(slot))
}

/// Where the reply of a queued command arrives.
pub struct Reply<T>(Rc<RefCell<Result<T>>>);

impl<T> Reply<T> {
    #[inline]
    fn fill(&self, result: Result<T>) -> Result<()> {
        let outcome = result.as_ref().map(drop).map_err(Error::clone);
        *self.0.borrow_mut() = result;
        outcome
    }

    /// The command's reply, or [`Error::NotRun`] if its batch or transaction has not run.
    pub fn take(self) -> Result<T> {
        self.0.replace(Err(Error::NotRun))
    }
}

impl<T: fmt::Debug> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.borrow().fmt(f)
    }
}

/// A pipeline: commands that run in order, each atomic on its own. Their keys are prefetched
/// together, so on a big store their cache misses overlap.
#[must_use = "a batch does nothing until it is run"]
pub struct Batch<'a> {
    place: Place<'a>,
    commands: Vec<Box<dyn Queued<'a> + 'a>>,
}

enum Place<'a> {
    Local(&'a Keyspace),
    Remote(&'a dyn Link),
}

impl<'a> Batch<'a> {
    #[doc(hidden)]
    pub fn new(keyspace: &'a Keyspace) -> Self {
        Self { place: Place::Local(keyspace), commands: Vec::with_capacity(GROUP) }
    }

    #[doc(hidden)]
    pub fn remote(link: &'a dyn Link) -> Self {
        Self { place: Place::Remote(link), commands: Vec::with_capacity(GROUP) }
    }

    /// Adds a command, and returns the slot for its reply.
    pub fn push<C: Command + 'a>(&mut self, command: C) -> Reply<C::Output> {
        let (queued, reply) = enqueue(command);
        self.commands.push(queued);
        reply
    }

    /// Runs every command, even after one has failed, and returns the first error.
    ///
    /// In a persistent store the commands share one write to the log. If that fails, the error is
    /// [`Error::NotLogged`], whatever their slots say.
    pub fn run(self) -> Result<()> {
        match self.place {
            Place::Local(keyspace) => self.run_on(keyspace),
            Place::Remote(link) => self.send_to(link),
        }
    }

    fn send_to(self, link: &dyn Link) -> Result<()> {
        let mut requests = Vec::with_capacity(self.commands.len());
        let sent = self.commands.into_iter().map(|command| command.send(link));
        let sent: Vec<_> =
            sent.map(|(request, receive)| (request.map(|it| requests.push(it)), receive)).collect();
        let mut replies = link.exchange(&requests).into_iter();
        let outcomes = sent.into_iter().map(|(sent, receive)| {
            receive(sent.map_or_else(Frame::Failed, |()| replies.next().expect("each has a reply")))
        });
        outcomes.fold(Ok(()), Result::and)
    }

    fn run_on(self, keyspace: &Keyspace) -> Result<()> {
        let (mut commands, mut outcome) = (self.commands.into_iter(), Ok(()));
        let mut uncommitted = 0;
        while commands.len() > 0 {
            let mut footprint = Footprint::default();
            commands.as_slice().iter().take(GROUP).for_each(|it| it.footprint(&mut footprint));
            keyspace
                .access()
                .prefetch(footprint.uses.iter().map(|used| Target { key: used.key, member: None }));
            drop(footprint);
            for command in commands.by_ref().take(GROUP) {
                let mut access = keyspace.access();
                access.defer_commit();
                outcome = outcome.and(command.run(&mut access));
                uncommitted = access.uncommitted().max(uncommitted);
            }
        }
        keyspace.commit(uncommitted).and(outcome)
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.commands.len()).finish()
    }
}
