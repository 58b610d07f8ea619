//! Reading and writing several keys as one step.

use ahash::{AHashMap, AHashSet};
use shardis_keyspace::{Access, Entry, Error, Keyspace, Kind, Result, Room};

use crate::batch::{Queued, enqueue};
use crate::{Command, Effect, Footprint, Key, Reply};

/// A transaction under way, with its keys locked. Reads answer at once. Writes are queued, and run
/// only if the closure returns `Ok`, so an error or a panic changes nothing.
pub struct Transaction<'t, 'a> {
    access: &'t mut Access<'a>,
    /// Each declared key, and whether a write to it is queued.
    keys: AHashMap<&'t [u8], bool>,
    queue: Vec<Box<dyn Queued + 'a>>,
    mistake: Option<Error>,
}

impl<'a> Transaction<'_, 'a> {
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
        command.apply(self.access)
    }

    /// Queues a command to run at the commit, and returns the slot for its reply. If it uses a key
    /// that was not declared, the transaction fails.
    pub fn queue<C: Command + 'a>(&mut self, command: C) -> Reply<C::Output> {
        let (queued, reply) = enqueue(command);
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

    /// The instant that the transaction sees, in milliseconds since the Unix epoch.
    pub fn now_ms(&self) -> u64 {
        self.access.now_ms()
    }

    fn check_declared(&self, footprint: &Footprint<'_>) -> Result<()> {
        let is_declared = footprint.uses.iter().all(|used| self.keys.contains_key(used.key));
        if is_declared && !footprint.is_unbounded { Ok(()) } else { Err(Error::UndeclaredKey) }
    }

    fn commit(self) -> Result<()> {
        self.mistake.map_or(Ok(()), Err)?;
        let mut footprint = Footprint::default();
        self.queue.iter().for_each(|command| command.footprint(&mut footprint));
        let need = rehearse(self.access, &footprint)?;
        if footprint.uses.iter().any(|used| used.writes()) {
            self.access.check_writable()?;
        }
        drop(footprint);
        self.access.commit_to(need)?;
        let outcomes = self.queue.into_iter().enumerate().map(|(index, command)| {
            command
                .run(self.access)
                .map_err(|cause| Error::PartlyApplied { index, cause: cause.into() })
        });
        outcomes.fold(Ok(()), Result::and)
    }
}

/// Follows each key's kind through the queued commands, and returns the room that they may need.
/// A collection that a command might empty is taken to remain.
fn rehearse(access: &Access<'_>, footprint: &Footprint<'_>) -> Result<Room> {
    let mut kinds = AHashMap::<&[u8], Option<Kind>>::new();
    let (mut need, mut counted) = (Room::default(), AHashSet::new());
    for used in &footprint.uses {
        let kind_of = |key| match kinds.get(key) {
            Some(&kind) => Ok(kind),
            None => access.peek(key, |entry| Ok(entry.map(Entry::kind))),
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
                bytes += access.peek(source, |entry| Ok(entry.map_or(0, Entry::memory_usage)))?;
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
        let keys = keys.iter().map(|key| (key.as_ref(), false)).collect();
        let mut transaction = Transaction { access, keys, queue: Vec::new(), mistake: None };
        match body(&mut transaction) {
            Ok(result) => transaction.commit().map(|()| Ok(result)),
            Err(error) => Ok(Err(error)),
        }
    })?
}
