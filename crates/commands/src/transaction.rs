//! Reading and writing several keys as one step.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use ahash::{AHashMap, AHashSet};
use shardis_keyspace::{Access, Error, Keyspace, Kind, Result, Room};

use crate::arena::{Arena, Shared};
use crate::batch::{QUEUED_BYTES, Queued, enqueue};
use crate::{Command, Effect, Footprint, Key, Link, Reply, Request, Watching};

/// A transaction under way, with its keys locked. Reads answer at once. Writes are queued, and run
/// only if the closure returns `Ok`, so an error or a panic changes nothing.
pub struct Transaction<'t, 'a> {
    place: Place<'t, 'a>,
    /// Each declared key, and whether a write to it is queued.
    keys: AHashMap<&'t [u8], bool>,
    arena: Arena,
    queue: Vec<Shared<dyn Queued<'a> + 'a>>,
    mistake: Option<Error>,
    admission: Admission,
}

/// How the queued commands ask for room.
#[derive(Clone, Copy)]
enum Admission {
    /// Together beforehand, and then each for what it really adds.
    Each,
    Once,
    Never,
}

enum Place<'t, 'a> {
    Local(&'t mut Access<'a>),
    Remote(&'a dyn Link, &'t mut dyn Watching),
}

impl<'t, 'a> Transaction<'t, 'a> {
    fn new(place: Place<'t, 'a>, keys: &'t [impl Key]) -> Self {
        let keys = keys.iter().map(|key| (key.as_ref(), false)).collect();
        Self {
            place,
            keys,
            arena: Arena::with_capacity(4 * QUEUED_BYTES),
            queue: Vec::new(),
            mistake: None,
            admission: Admission::Each,
        }
    }

    /// Runs a command that only reads. A key to which a write is queued cannot be read.
    pub fn read<C: Command>(&mut self, command: C) -> Result<C::Output> {
        let mut footprint = Footprint::default();
        command.footprint(&mut footprint);
        self.check_declared(&footprint)?;
        if footprint.uses.iter().any(|used| used.writes()) {
            return Err(Error::WriteInRead);
        }
        if footprint.uses.iter().any(|used| self.keys[used.key]) {
            return Err(Error::ReadAfterWrite);
        }
        drop(footprint);
        match &mut self.place {
            Place::Local(access) => command.apply(access),
            Place::Remote(link, watching) => {
                let (request, read) = Request::of(command, link.is_valkey());
                read(watching.read(&request?))
            }
        }
    }

    /// Queues a command to run at the commit, and returns the slot for its reply. If it uses a key
    /// that was not declared, the transaction fails.
    pub fn queue<C: Command + 'a>(&mut self, command: C) -> Reply<C::Output> {
        let (queued, reply) = enqueue(&self.arena, command);
        let mut footprint = Footprint::default();
        queued.footprint(&mut footprint);
        self.mistake = self.mistake.take().or(self.check_declared(&footprint).err());
        for used in &footprint.uses {
            if let Some(is_written) = self.keys.get_mut(used.key) {
                *is_written |= used.writes();
            }
        }
        drop(footprint);
        self.queue.push(queued);
        reply
    }

    /// Says that the queued commands only rearrange what is stored, so that a full store runs them.
    #[doc(hidden)]
    pub fn needs_no_room(&mut self) {
        self.admission = Admission::Never;
    }

    /// Says that the queued commands add little and must not be parted, so that a nearly full store
    /// refuses all of them or none.
    #[doc(hidden)]
    pub fn asks_for_room_once(&mut self) {
        self.admission = Admission::Once;
    }

    /// Leaves its reads out of a store's hits and misses.
    #[doc(hidden)]
    pub fn stop_counting(&mut self) {
        if let Place::Local(access) = &mut self.place {
            access.stop_counting();
        }
    }

    /// The instant that the transaction sees, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        match &self.place {
            Place::Local(access) => access.now_ms(),
            Place::Remote(_, watching) => watching.now_ms(),
        }
    }

    fn check_declared(&self, footprint: &Footprint<'_>) -> Result<()> {
        let is_declared = footprint.uses.iter().all(|used| self.keys.contains_key(used.key));
        if is_declared && !footprint.is_unbounded { Ok(()) } else { Err(Error::UndeclaredKey) }
    }

    /// Returns false if nothing ran, since a server says that what was read has changed.
    fn commit(self) -> Result<bool> {
        let mut footprint = Footprint::default();
        self.queue.iter().for_each(|command| command.footprint(&mut footprint));
        let writes = footprint.uses.iter().any(|used| used.writes());
        let need = self.mistake.map_or_else(|| rehearse(&self.place, &footprint), Err);
        drop(footprint);
        let partly = |(index, outcome): (usize, Result<()>)| {
            outcome.map_err(|cause| Error::PartlyApplied { index, cause: cause.into() })
        };
        let (link, watching) = match self.place {
            Place::Local(access) => {
                let need = need?;
                writes.then(|| access.check_writable()).transpose()?;
                match self.admission {
                    Admission::Each => access.commit_to(need),
                    Admission::Once => access.admit(need),
                    Admission::Never => access.admit(Room::default()),
                }?;
                // A panic in one command's arguments is like an error there: the others still run.
                let mut panic = None;
                let outcomes = self.queue.into_iter().map(|mut command| {
                    let run = AssertUnwindSafe(|| {
                        let outcome = command.as_mut().run(access);
                        drop(command);
                        outcome
                    });
                    catch_unwind(run).unwrap_or_else(|payload| {
                        panic.get_or_insert(payload);
                        Ok(())
                    })
                });
                let outcome = outcomes.enumerate().map(partly).fold(Ok(()), Result::and);
                return panic.map_or(outcome.map(|()| true), |payload| resume_unwind(payload));
            }
            Place::Remote(link, watching) => (link, watching),
        };
        let (requests, receivers): (Vec<_>, Vec<_>) =
            self.queue.into_iter().map(|mut it| it.as_mut().send(link)).unzip();
        let replies = match need.and_then(|_| requests.into_iter().collect::<Result<Vec<_>>>()) {
            Ok(requests) => watching.commit(&requests)?,
            Err(error) => return watching.commit(&[])?.map_or(Ok(false), |_| Err(error)),
        };
        let Some(replies) = replies else { return Ok(false) };
        let outcomes = receivers.into_iter().zip(replies).map(|(receive, reply)| receive(reply));
        outcomes.enumerate().map(partly).fold(Ok(()), Result::and).map(|()| true)
    }
}

impl Place<'_, '_> {
    /// A key's kind and size. A server looks after its own memory.
    fn look(&self, key: &[u8]) -> Result<Option<(Kind, usize)>> {
        match self {
            Self::Local(access) => {
                access.peek(key, |entry| Ok(entry.map(|it| (it.kind(), it.memory_usage()))))
            }
            Self::Remote(_, watching) => Ok(watching.kind(key)?.map(|kind| (kind, 0))),
        }
    }
}

/// Follows each key's kind through the queued commands, and returns the room that they may need.
/// A collection that a command might empty is taken to remain.
fn rehearse(place: &Place<'_, '_>, footprint: &Footprint<'_>) -> Result<Room> {
    let mut kinds = AHashMap::<&[u8], Option<Kind>>::new();
    let (mut need, mut counted) = (Room::default(), AHashSet::new());
    for used in &footprint.uses {
        let kind_of = |key| match kinds.get(key) {
            Some(&kind) => Ok(kind),
            None => place.look(key).map(|found| found.map(|(kind, _)| kind)),
        };
        let (old, mut bytes) = (kind_of(used.key)?, used.bytes);
        if let Effect::Reads(Some(expected)) | Effect::Grows(expected) | Effect::Edits(expected) =
            used.effect
            && let Some(found) = old.filter(|&found| found != expected)
        {
            return Err(Error::WrongType { expected, found });
        }
        let new = match used.effect {
            Effect::Reads(_) | Effect::Edits(_) | Effect::Retimes => old,
            Effect::Grows(kind) | Effect::Replaces(kind) => Some(kind),
            Effect::Creates(kind) => old.or(Some(kind)),
            Effect::Removes => None,
            Effect::Copies(source) => {
                bytes += place.look(source)?.map_or(0, |(_, bytes)| bytes);
                kind_of(source)?.or(old)
            }
            Effect::Takes(source) => {
                let kind = kind_of(source)?.ok_or(Error::NoSuchKey)?;
                kinds.insert(source, None);
                counted.insert(used.key);
                Some(kind)
            }
        };
        let is_new = old.is_none() && new.is_some() && counted.insert(used.key);
        need += if is_new { Room::new_key(used.key, bytes) } else { Room::bytes(bytes) };
        kinds.insert(used.key, new);
    }
    Ok(need)
}

/// Runs `body` with `keys` locked, and then what it queued. If room has to be made first, `body`
/// is run again.
pub fn transact<'a, R, E: From<Error>>(
    keyspace: &'a Keyspace,
    keys: &[impl Key],
    mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    keyspace.access().lock(keys, |access| {
        let mut transaction = Transaction::new(Place::Local(access), keys);
        match body(&mut transaction) {
            Ok(result) => transaction.commit().map(|_| Ok(result)),
            Err(error) => Ok(Err(error)),
        }
    })?
}

/// Runs `body` with `keys` watched, and then what it queued, again until they have not changed meanwhile.
pub fn transact_remotely<'a, R, E: From<Error>>(
    link: &'a dyn Link,
    keys: &[impl Key],
    mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    let (names, start): (Vec<_>, _) =
        (keys.iter().map(AsRef::as_ref).collect(), std::time::Instant::now());
    let mut tries = 0;
    loop {
        let mut watching = link.watch(&names)?;
        let mut transaction = Transaction::new(Place::Remote(link, &mut *watching), keys);
        let outcome = body(&mut transaction);
        // Reads that straddle a change can make the closure fail, so even its error is checked.
        if outcome.is_err() {
            (transaction.queue, transaction.mistake) = (Vec::new(), None);
        }
        if transaction.commit()? {
            return outcome;
        }
        drop(watching);
        tries += 1;
        link.back_off(start, tries)?;
    }
}
