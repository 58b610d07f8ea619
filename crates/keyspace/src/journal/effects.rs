//! Tells a log what each call did, as the Redis commands that would do it again.
//!
//! These are effects, not requests: deadlines are absolute, a random pop is a removal by name, and
//! expiry and eviction are deletions. So they give the same data whenever they are replayed.

use std::cell::Cell;

use shardis_resp::Writer;

use crate::handle::keyspace::Shared;
use crate::shard::call::Call;
use crate::{Arg, Result};

const KEPT_BYTES: usize = 16 << 10;

thread_local! {
    /// The buffer of this thread's last call.
    static SPARE: Cell<Writer> = Cell::default();
}

/// Where a keyspace sends its changes. A position counts what has been appended.
pub trait Journal: Send + Sync + 'static {
    /// The position of the end, or why no write may start now. Shards are locked meanwhile.
    fn admit(&self) -> Result<u64>;

    /// Queues effects that stand or fall together, and returns the position of their end. Shards
    /// are locked meanwhile, so it must do no I/O.
    fn append(&self, effects: &Effects) -> u64;

    /// Returns once all before `position` is safe. No shard is locked.
    fn commit(&self, position: u64) -> Result<()>;
}

/// Commands in RESP.
#[derive(Default)]
pub struct Effects {
    pub(crate) out: Writer,
    commands: usize,
    first_db: usize,
    last_db: usize,
}

impl Effects {
    /// The commands, with any `SELECT` between them.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.out.as_bytes()
    }

    /// Whether there is more than one command.
    #[inline]
    pub fn is_compound(&self) -> bool {
        self.commands > 1
    }

    /// The database that must be selected before them, and the one that they leave selected.
    #[inline]
    pub fn dbs(&self) -> (usize, usize) {
        (self.first_db, self.last_db)
    }

    #[inline]
    pub(crate) fn begin(&mut self, db: usize) -> &mut Writer {
        if self.commands == 0 {
            self.first_db = db;
            if self.out.capacity() == 0 {
                self.out = SPARE.try_with(Cell::take).unwrap_or_default();
            }
        } else if db != self.last_db {
            self.out.array(2);
            self.out.bulk(b"SELECT");
            self.out.bulk_int(db);
        }
        (self.commands, self.last_db) = (self.commands + 1, db);
        &mut self.out
    }

    /// Adds a command that has no key.
    pub(crate) fn command(&mut self, db: usize, name: &str, args: &[Arg<'_>]) {
        let out = self.begin(db);
        out.array(1 + args.len());
        out.bulk(name.as_bytes());
        args.iter().for_each(|arg| arg.write(out));
    }
}

impl Drop for Effects {
    #[inline]
    fn drop(&mut self) {
        if self.out.capacity() > 0 {
            self.out.clear(KEPT_BYTES);
            let _ = SPARE.try_with(|spare| spare.set(std::mem::take(&mut self.out)));
        }
    }
}

impl Shared {
    /// Refuses a write while the log has failed. A call that holds several shards is asked once,
    /// so that it is never refused half way.
    pub(crate) fn admit_to_log(&self, call: &mut Call) -> Result<()> {
        let Some(journal) = self.journal.get() else { return Ok(()) };
        let is_held = call.is_held;
        let later = call.later();
        if !is_held {
            later.log_admission = None;
        }
        // A write that changes nothing waits too, since its reply rests on the writes before it.
        let end = later.log_admission.get_or_insert_with(|| journal.admit()).clone()?;
        later.log_position = later.log_position.max(end);
        Ok(())
    }

    /// Hands the log what a call has done, unless more of the same step is to come. The shards
    /// that it changed must still be locked.
    pub(crate) fn submit(&self, call: &mut Call) {
        if let (false, Some(later), Some(journal)) =
            (call.is_held, &mut call.later, self.journal.get())
            && later.effects.commands > 0
        {
            assert!(!later.effects.out.overflowed(), "no memory for the log");
            later.log_position = journal.append(&later.effects);
            later.effects.commands = 0;
            later.effects.out.clear(usize::MAX);
        }
    }

    pub(crate) fn commit(&self, position: u64) -> Result<()> {
        self.journal.get().filter(|_| position > 0).map_or(Ok(()), |it| it.commit(position))
    }
}
