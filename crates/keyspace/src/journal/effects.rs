//! The commands of one call, and the log that takes them.

use std::cell::Cell;
use std::ops::Deref;

use std::task::{Poll, Waker};

use shardis_resp::{Mark, Writer};

use shardis_types::Result;

const KEPT_BYTES: usize = 16 << 10;
/// From this length on, bytes pass to the journal without being copied.
pub(crate) const LONG_BYTES: usize = 256 << 10;

/// Many bytes that belong at an offset among others.
pub type Insertion = (usize, Box<dyn Deref<Target = [u8]> + Send>);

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
    fn append(&self, effects: &mut Effects) -> u64;

    /// Returns once all before `position` is safe. No shard is locked.
    fn commit(&self, position: u64) -> Result<()>;

    /// Whether a commit waits for the disk.
    fn commits_slowly(&self) -> bool {
        false
    }

    /// As [`Self::commit`], but if that would be slow, `waker` is woken when it may have ended.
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
    /// Writes it as one word of a request.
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

/// Commands in RESP.
#[derive(Default)]
pub struct Effects {
    pub(super) out: Writer,
    pub(super) insertions: Vec<Insertion>,
    pub(crate) hands_over: bool,
    commands: usize,
    first_db: usize,
    last_db: usize,
}

/// How far some [`Effects`] had got.
#[derive(Clone, Copy)]
pub(crate) struct Checkpoint {
    end: Mark,
    insertions: usize,
    commands: usize,
    last_db: usize,
}

impl Effects {
    /// Takes the long parts out, each with its offset in what [`Self::as_bytes`] then gives.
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

    /// The database that must be selected before them, and the one that they leave selected.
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
        (self.commands, self.last_db) = (self.commands + 1, db);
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
        (self.commands, self.last_db) = (checkpoint.commands, checkpoint.last_db);
    }

    /// Hands any commands to `journal`, and returns the position of their end.
    pub(crate) fn submit(&mut self, journal: &dyn Journal) -> Option<u64> {
        (self.commands > 0).then(|| {
            assert!(!self.out.overflowed(), "no memory for the log");
            let position = journal.append(self);
            self.commands = 0;
            self.out.clear(usize::MAX);
            position
        })
    }

    /// Adds a command whose arguments have any key that it needs.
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
