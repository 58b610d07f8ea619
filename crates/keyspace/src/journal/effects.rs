//! The commands of one call, and the log that takes them.

use std::cell::Cell;
use std::ops::Deref;

use std::task::{Poll, Waker};

use shardis_resp::{Mark, Writer};

use shardis_types::Result;

const KEPT_BYTES: usize = 16 << 10;
/// From this length on, bytes pass to the journal without being copied.
pub(crate) const LONG_BYTES: usize = 256 << 10;

/// An offset into the bytes of some [`Effects`], and a long run of bytes to insert there. Keeping
/// the run separate saves copying it.
pub type Insertion = (usize, Box<dyn Deref<Target = [u8]> + Send>);

thread_local! {
    /// The buffer of this thread's last call, kept for reuse.
    static SPARE: Cell<Writer> = Cell::default();
}

/// Where a keyspace sends its changes. A position counts what has been appended.
pub trait Journal: Send + Sync + 'static {
    /// Returns the position of the log's end, or the error for which writes are now refused. It is
    /// called with shards locked.
    fn admit(&self) -> Result<u64>;

    /// Queues effects as one atomic unit, and returns the position of their end. It is called with
    /// shards locked, so it must do no I/O.
    fn append(&self, effects: &mut Effects) -> u64;

    /// Returns once everything before `position` is safely in the log. It is called with no shard
    /// locked.
    fn commit(&self, position: u64) -> Result<()>;

    /// Whether a commit waits for the disk.
    fn commits_slowly(&self) -> bool {
        false
    }

    /// As [`Self::commit`], but instead of waiting for the disk it returns `Pending`, and wakes
    /// `waker` when the commit may have finished.
    fn poll_commit(&self, position: u64, _waker: &Waker) -> Poll<Result<()>> {
        Poll::Ready(self.commit(position))
    }
}

/// An argument of a logged command.
#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    /// Bytes as they are.
    Bytes(&'a [u8]),
    /// An integer.
    Int(i64),
    /// A score, in digits that read back as the same number.
    Score(f64),
    /// A stream's id.
    Id(shardis_stream::Id),
}

impl Arg<'_> {
    /// Writes the argument as one bulk string of a request.
    #[inline(always)]
    pub fn write(self, out: &mut Writer) {
        match self {
            Self::Bytes(bytes) => out.bulk(bytes),
            Self::Int(number) => out.bulk_int(number),
            Self::Score(score) => out.double(score),
            Self::Id(id) => id.with_text(|text| out.bulk(text)),
        }
    }
}

/// The commands that a call has produced for the log, encoded in RESP.
#[derive(Default)]
pub struct Effects {
    pub(super) out: Writer,
    pub(super) insertions: Vec<Insertion>,
    /// Set by [`Log::hand_over`](super::Log::hand_over).
    pub(crate) hands_over: bool,
    commands: usize,
    first_db: usize,
    last_db: usize,
}

/// A position in an [`Effects`] to roll back to.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    end: Mark,
    insertions: usize,
    commands: usize,
    last_db: usize,
}

impl Effects {
    /// Removes and returns the long runs of bytes, each with its offset in what [`Self::as_bytes`]
    /// returns afterwards.
    #[inline]
    pub fn take_insertions(&mut self) -> Vec<Insertion> {
        if self.insertions.is_empty() && self.as_bytes().len() >= LONG_BYTES {
            return vec![(0, Box::new(std::mem::take(&mut self.out).into_bytes()))];
        }
        std::mem::take(&mut self.insertions)
    }

    /// The commands, with any `SELECT` between them, but without their insertions.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.out.as_bytes()
    }

    /// Whether there is more than one command.
    #[inline]
    pub fn is_compound(&self) -> bool {
        self.commands > 1
    }

    /// The database that must be selected before the commands, and the database that they leave
    /// selected.
    #[inline]
    pub fn dbs(&self) -> (usize, usize) {
        (self.first_db, self.last_db)
    }

    #[inline]
    pub(super) fn begin(&mut self, db: usize) -> &mut Writer {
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
        self.commands += 1;
        self.last_db = db;
        &mut self.out
    }

    pub(crate) fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            end: self.out.mark(),
            insertions: self.insertions.len(),
            commands: self.commands,
            last_db: self.last_db,
        }
    }

    /// Takes back the commands that were added since `checkpoint`.
    pub(crate) fn roll_back(&mut self, checkpoint: Checkpoint) {
        self.out.rewind(checkpoint.end);
        self.insertions.truncate(checkpoint.insertions);
        self.commands = checkpoint.commands;
        self.last_db = checkpoint.last_db;
    }

    /// Hands any commands to `journal`, and returns the position of their end.
    pub(crate) fn submit(&mut self, journal: &dyn Journal) -> Option<u64> {
        if self.commands == 0 {
            return None;
        }
        assert!(!self.out.overflowed(), "no memory for the log");
        let position = journal.append(self);
        self.commands = 0;
        self.out.clear(usize::MAX);
        Some(position)
    }

    /// Adds a command. No key is added for it, so `args` must include any key.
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
