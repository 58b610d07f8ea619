//! The [`Transaction`] that is passed to a transaction's closure.

use shardis_keyspace::{Access, Error, Kind, Result, Room};
use smallvec::SmallVec;

use super::rehearsal::rehearse;
use crate::run::queued::{Queue, enqueue};
use crate::{Command, Footprint, Key, Reply};
#[cfg(feature = "client")]
use crate::{Request, Watching};

/// A transaction in progress, with its keys locked on a store or watched on a server. Reads return
/// their results at once. Writes are queued, and run only if the closure returns `Ok`, so an error
/// or a panic in the closure changes nothing.
pub struct Transaction<'t, 'a> {
    pub(super) source: Source<'t, 'a>,
    /// The declared keys, sorted by [`order`] and without duplicates.
    keys: SmallVec<&'t [u8], 8>,
    /// For each key, whether a write to it is queued.
    is_written: SmallVec<bool, 8>,
    /// The queued commands, or `None` until the first is queued.
    pub(super) queue: Option<Queue<'a>>,
    /// The first misuse of `queue`, which fails the commit.
    mistake: Option<Error>,
    pub(super) admission: Admission,
}

/// How the queued commands ask for room.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Admission {
    /// Room is reserved for all of them beforehand, and each then asks for what it really adds.
    Each,
    /// Room is reserved for all of them beforehand, and none asks again.
    Once,
    /// No room is asked for.
    Never,
}

/// What answers a transaction's reads.
pub(super) enum Source<'t, 'a> {
    Local(&'t mut Access<'a>),
    #[cfg(feature = "client")]
    Server {
        watching: &'t mut dyn Watching,
        is_valkey: bool,
    },
}

impl<'a> Source<'_, 'a> {
    /// The access to a store, unless the transaction is on a server.
    #[inline]
    pub fn access(&mut self) -> Option<&mut Access<'a>> {
        match self {
            Self::Local(access) => Some(access),
            #[cfg(feature = "client")]
            Self::Server { .. } => None,
        }
    }

    /// Returns a key's kind and size. On a server the size is zero, since the server enforces its
    /// own memory limit.
    fn look(&self, key: &[u8]) -> Result<Option<(Kind, usize)>> {
        match self {
            Self::Local(access) => {
                access.peek(key, |entry| Ok(entry.map(|it| (it.kind(), it.memory_usage()))))
            }
            #[cfg(feature = "client")]
            Self::Server { watching, .. } => Ok(watching.kind(key)?.map(|kind| (kind, 0))),
        }
    }
}

impl<'t, 'a> Transaction<'t, 'a> {
    pub(super) fn new(source: Source<'t, 'a>, keys: &'t [impl Key]) -> Self {
        let mut keys: SmallVec<_, _> = keys.iter().map(AsRef::as_ref).collect();
        keys.sort_unstable_by(|a, b| order(a, b));
        keys.dedup();
        let mut is_written = SmallVec::new();
        is_written.resize(keys.len(), false);
        Self { source, keys, is_written, queue: None, mistake: None, admission: Admission::Each }
    }

    /// Runs a command that only reads. A key to which a write is queued cannot be read.
    pub fn read<C: Command>(&mut self, command: C) -> Result<C::Output> {
        let mut footprint = Footprint::default();
        command.footprint(&mut footprint);
        check_bounded(&footprint)?;
        for used in &footprint.uses {
            let number = number_of(&self.keys, used.key)?;
            if used.writes() {
                return Err(Error::WriteInRead);
            }
            if self.is_written[number] {
                return Err(Error::ReadAfterWrite);
            }
        }
        drop(footprint);
        match &mut self.source {
            Source::Local(access) => command.apply(access),
            #[cfg(feature = "client")]
            Source::Server { watching, is_valkey } => {
                let (request, read) = Request::of(command, *is_valkey);
                read(watching.read(request?))
            }
        }
    }

    /// Queues a command to run at the commit, and returns the [`Reply`] that will hold its result.
    /// If the command uses a key that was not declared, the transaction fails.
    pub fn queue<C: Command<Output: Send> + Send + 'a>(&mut self, command: C) -> Reply<C::Output> {
        let mut footprint = Footprint::default();
        command.footprint(&mut footprint);
        if let Err(mistake) = self.note_writes(&footprint) {
            self.mistake.get_or_insert(mistake);
        }
        drop(footprint);
        enqueue(self.queue.get_or_insert_with(|| Queue::with_capacity(4)), command)
    }

    fn note_writes(&mut self, footprint: &Footprint<'_>) -> Result<()> {
        for used in &footprint.uses {
            self.is_written[number_of(&self.keys, used.key)?] |= used.writes();
        }
        check_bounded(footprint)
    }

    /// Returns the time that the whole transaction sees, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        match &self.source {
            Source::Local(access) => access.now_ms(),
            #[cfg(feature = "client")]
            Source::Server { watching, .. } => watching.now_ms(),
        }
    }

    pub(super) fn writes(&self) -> bool {
        self.is_written.contains(&true)
    }

    /// Checks the queued commands against the keys' kinds, and returns the room that they may need.
    pub(super) fn check(&mut self) -> Result<Room> {
        if let Some(mistake) = self.mistake.take() {
            return Err(mistake);
        }
        let is_unlimited =
            matches!(&self.source, Source::Local(it) if it.is_limited() == Ok(false));
        if self.admission == Admission::Never || self.admission == Admission::Once && is_unlimited {
            return Ok(Room::default());
        }
        let mut footprint = Footprint::default();
        self.queue.iter().flat_map(|it| it.iter(0)).for_each(|it| it.footprint(&mut footprint));
        let number_of = |key: &[u8]| number_of(&self.keys, key);
        rehearse(&footprint, (self.keys.len(), number_of), |key| self.source.look(key))
    }
}

/// Orders keys by their lengths first, since keys often share a long prefix.
#[inline]
fn order(a: &[u8], b: &[u8]) -> std::cmp::Ordering {
    a.len().cmp(&b.len()).then_with(|| a.cmp(b))
}

/// The index of `key` among the declared `keys`.
fn number_of(keys: &[&[u8]], key: &[u8]) -> Result<usize> {
    // Most callers pass the very slice that they declared.
    if let Some(number) = keys.iter().take(8).position(|other| std::ptr::eq(*other, key)) {
        return Ok(number);
    }
    keys.binary_search_by(|other| order(other, key))
        .map_err(|_| Error::UndeclaredKey { key: Some(Error::boxed_key(key)) })
}

fn check_bounded(footprint: &Footprint<'_>) -> Result<()> {
    if footprint.is_unbounded { Err(Error::UndeclaredKey { key: None }) } else { Ok(()) }
}

/// Wraps the error of a queued command with that command's index.
pub(super) fn partly_applied((index, outcome): (usize, Result<()>)) -> Result<()> {
    outcome.map_err(|cause| Error::PartlyApplied { index, cause: cause.into() })
}
