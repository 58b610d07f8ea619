//! Commands queued to run later, and the slots that their replies arrive in.

use std::cell::RefCell;
use std::fmt;
use std::mem::ManuallyDrop;

use shardis_keyspace::{Access, Error, Keyspace, Result, Target};

use crate::arena::{Arena, Shared};
use crate::{Command, Footprint, Frame, Link, Request};

/// How many commands have their keys prefetched together.
const GROUP: usize = 32;
/// About what a command and its reply take.
pub(crate) const QUEUED_BYTES: usize = 160;

/// Fills a command's slot from its reply. Returns a copy of its error, if it failed.
pub(crate) type Receive<'c> = Box<dyn FnOnce(Frame) -> Result<()> + 'c>;

/// What the commands of a batch have left for its end.
#[derive(Default)]
pub(crate) struct Progress {
    uncommitted: u64,
    first_error: Option<Error>,
}

/// A command that is run or sent once.
pub(crate) trait Queued<'c> {
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>);

    fn first_key(&self) -> Option<&[u8]>;

    /// Runs the command and fills its slot. Returns a copy of its error, if it failed.
    fn run(&mut self, access: &mut Access<'_>) -> Result<()>;

    /// As [`Self::run`], with an access of its own, which can then stay in registers. It leaves
    /// the wait for the log, and any error, in `progress`.
    fn run_alone(&mut self, keyspace: &Keyspace, progress: &mut Progress);

    fn send(&mut self, link: &dyn Link) -> (Result<Request>, Receive<'c>);
}

impl<'c, C: Command + 'c> Queued<'c> for Option<(C, Reply<C::Output>)> {
    #[inline]
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>) {
        self.iter().for_each(|(command, _)| command.footprint(footprint));
    }

    fn first_key(&self) -> Option<&[u8]> {
        let mut footprint = Footprint::default();
        self.footprint(&mut footprint);
        footprint.uses.first().map(|used| used.key)
    }

    fn run(&mut self, access: &mut Access<'_>) -> Result<()> {
        let (command, reply) = self.take().ok_or(Error::NotRun)?;
        reply.fill(command.apply(access))
    }

    fn run_alone(&mut self, keyspace: &Keyspace, progress: &mut Progress) {
        let Some((command, reply)) = self.take() else { return };
        let mut access = keyspace.access();
        access.defer_commit();
        let result = command.apply(&mut access);
        progress.uncommitted = access.uncommitted().max(progress.uncommitted);
        if let Err(error) = reply.fill(access.finish(result)) {
            progress.first_error.get_or_insert(error);
        }
    }

    fn send(&mut self, link: &dyn Link) -> (Result<Request>, Receive<'c>) {
        let (command, reply) = self.take().expect("it is sent once");
        let (request, read) = Request::of(command, link.is_valkey());
        (request, Box::new(move |frame| reply.fill(read(frame))))
    }
}

#[inline(always)]
pub(crate) fn enqueue<'a, C: Command + 'a>(
    arena: &Arena,
    command: C,
) -> (Shared<dyn Queued<'a> + 'a>, Reply<C::Output>) {
    // Whatever had to be dropped if the arena could not grow would be copied through the stack.
    let command = ManuallyDrop::new(command);
    let slot = ManuallyDrop::new(arena.add(|| RefCell::new(Err(Error::NotRun)), |it| it));
    let queued = || Some((ManuallyDrop::into_inner(command), Reply(Shared::clone(&slot))));
    (arena.add(queued, |it| it), Reply(ManuallyDrop::into_inner(slot)))
}

/// Where the reply of a queued command arrives.
pub struct Reply<T>(Shared<RefCell<Result<T>>>);

impl<T> Reply<T> {
    #[inline(always)]
    fn fill(&self, result: Result<T>) -> Result<()> {
        let (result, mut slot) = (ManuallyDrop::new(result), self.0.borrow_mut());
        // What it replaces is `NotRun`, which owns nothing.
        std::mem::forget(std::mem::replace(&mut *slot, ManuallyDrop::into_inner(result)));
        slot.as_ref().map(drop).map_err(Error::clone)
    }

    /// The command's reply, or [`Error::NotRun`] if its batch or transaction has not run.
    #[inline(always)]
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
    arena: Arena,
    commands: Vec<Shared<dyn Queued<'a> + 'a>>,
}

enum Place<'a> {
    Local(&'a Keyspace),
    Remote(&'a dyn Link),
}

impl<'a> Batch<'a> {
    #[doc(hidden)]
    pub fn new(keyspace: &'a Keyspace) -> Self {
        Self::at(Place::Local(keyspace))
    }

    #[doc(hidden)]
    pub fn remote(link: &'a dyn Link) -> Self {
        Self::at(Place::Remote(link))
    }

    fn at(place: Place<'a>) -> Self {
        Self {
            place,
            arena: Arena::with_capacity(GROUP * QUEUED_BYTES),
            commands: Vec::with_capacity(GROUP),
        }
    }

    /// Adds a command, and returns the slot for its reply.
    #[inline(always)]
    #[allow(unsafe_code)]
    pub fn push<C: Command + 'a>(&mut self, command: C) -> Reply<C::Output> {
        self.commands.reserve(1);
        let (queued, reply) = enqueue(&self.arena, command);
        let room = self.commands.spare_capacity_mut().first_mut();
        // SAFETY: there was room for one more, which is now written.
        unsafe {
            room.unwrap_unchecked().write(queued);
            self.commands.set_len(self.commands.len() + 1);
        }
        reply
    }

    /// Runs every command, even after one has failed, and returns the first error.
    ///
    /// In a persistent store the commands share one write to the log. If that fails, the error is
    /// [`Error::NotLogged`], whatever their slots say. The slots still have what was popped.
    pub fn run(self) -> Result<()> {
        match self.place {
            Place::Local(keyspace) => self.run_on(keyspace),
            Place::Remote(link) => self.send_to(link),
        }
    }

    fn send_to(self, link: &dyn Link) -> Result<()> {
        let mut requests = Vec::with_capacity(self.commands.len());
        let sent = self.commands.into_iter().map(|mut command| command.as_mut().send(link));
        let sent: Vec<_> =
            sent.map(|(request, receive)| (request.map(|it| requests.push(it)), receive)).collect();
        let mut replies = link.exchange(&requests).into_iter();
        let outcomes = sent.into_iter().map(|(sent, receive)| {
            receive(sent.map_or_else(Frame::Failed, |()| replies.next().expect("each has a reply")))
        });
        outcomes.fold(Ok(()), Result::and)
    }

    fn run_on(self, keyspace: &Keyspace) -> Result<()> {
        let mut commands = self.commands.into_iter();
        // If a command's argument panics, those before it are still logged.
        let mut progress =
            scopeguard::guard(Progress::default(), |it| _ = keyspace.commit(it.uncommitted));
        while commands.len() > 0 {
            let keys = commands.as_slice().iter().take(GROUP).filter_map(|it| it.first_key());
            keyspace.access().prefetch(keys.map(|key| Target { key, member: None }));
            for mut command in commands.by_ref().take(GROUP) {
                command.as_mut().run_alone(keyspace, &mut progress);
            }
        }
        let progress = scopeguard::ScopeGuard::into_inner(progress);
        keyspace.commit(progress.uncommitted).and(progress.first_error.map_or(Ok(()), Err))
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("len", &self.commands.len()).finish()
    }
}
