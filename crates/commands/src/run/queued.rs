//! The commands of a batch or a transaction, while they wait to run.

use shardis_keyspace::{Access, Error, Keyspace, Result};

#[cfg(feature = "client")]
use crate::client::{Frame, Request, request::Reader};
use crate::run::arena::{Arena, Filler, Reply};
use crate::{Command, Footprint};

pub(crate) type Queue<'a> = Arena<dyn Queued + 'a>;

/// Stores a server's reply in its command's [`Reply`]. Returns a copy of the error, if the command
/// failed.
#[cfg(feature = "client")]
pub(crate) type Receive<'q> = Box<dyn FnOnce(Frame) -> Result<()> + Send + 'q>;

/// What a batch reports at its end: the log position to wait for, and the first error.
#[derive(Default)]
pub(crate) struct Progress {
    pub uncommitted: u64,
    pub first_error: Option<Error>,
}

/// A command that is run or sent once.
pub(crate) trait Queued: Send {
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>);

    fn first_key(&self) -> Option<&[u8]>;

    /// Runs the command and stores the result in its [`Reply`]. Returns a copy of the error, if the
    /// command failed.
    fn run(&mut self, access: &mut Access<'_>) -> Result<()>;

    /// As [`Self::run`], but creates its own `Access`, which the compiler can then keep in
    /// registers. Records the log position to wait for, and any error, in `progress`.
    fn run_alone(&mut self, keyspace: &Keyspace, progress: &mut Progress);

    #[cfg(feature = "client")]
    fn send(&mut self, is_for_valkey: bool) -> (Result<Request>, Receive<'_>);
}

impl<C: Command<Output: Send> + Send> Queued for Option<(C, Filler<C::Output>)> {
    #[inline]
    fn footprint<'a>(&'a self, footprint: &mut Footprint<'a>) {
        if let Some((command, _)) = self {
            command.footprint(footprint);
        }
    }

    fn first_key(&self) -> Option<&[u8]> {
        let mut footprint = Footprint::default();
        self.footprint(&mut footprint);
        footprint.uses.first().map(|used| used.key)
    }

    fn run(&mut self, access: &mut Access<'_>) -> Result<()> {
        let (command, filler) = self.take().ok_or(Error::NotRun)?;
        filler.fill(command.apply(access))
    }

    fn run_alone(&mut self, keyspace: &Keyspace, progress: &mut Progress) {
        let Some((command, filler)) = self.take() else { return };
        let mut access = keyspace.access();
        access.defer_commit();
        let result = command.apply(&mut access);
        progress.uncommitted = access.uncommitted().max(progress.uncommitted);
        if let Err(error) = filler.fill(access.finish(result)) {
            progress.first_error.get_or_insert(error);
        }
    }

    #[cfg(feature = "client")]
    fn send(&mut self, is_for_valkey: bool) -> (Result<Request>, Receive<'_>) {
        let (command, filler) = self.take().expect("it is sent once");
        let (request, reader) = Reader::of(command, is_for_valkey);
        (request, Box::new(move |frame| filler.fill(reader.read(frame))))
    }
}

#[inline(always)]
#[allow(unsafe_code)]
pub(crate) fn enqueue<'a, C>(queue: &mut Queue<'a>, command: C) -> Reply<C::Output>
where
    C: Command<Output: Send> + Send + 'a,
{
    // SAFETY: the filler is stored in its item. It leaves the item only to be used at once or in a
    // `Receive`, which borrows the item, so it cannot outlive the arena.
    unsafe { queue.push(|filler| Some((command, filler)), |it| it) }
}
