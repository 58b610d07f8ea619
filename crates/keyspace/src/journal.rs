//! Tells a log what each call did, as the Redis commands that would do it again.
//!
//! These are effects, not requests: deadlines are absolute, a random pop is a removal by name, and
//! expiry and eviction are deletions. So they give the same data whenever they are replayed.

use std::cell::Cell;
use std::ops::Range;

use shardis_resp::{Mark, Writer};

use crate::call::Call;
use crate::keyspace::Shared;
use crate::{DataRef, Result};

/// Keeps a command of many elements well within what a reader will take.
const MAX_ARGS: usize = 1024;
const MAX_COMMAND_BYTES: usize = 1 << 20;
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
    out: Writer,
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
    fn begin(&mut self, db: usize) -> &mut Writer {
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

/// An argument of a logged command.
#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    /// Bytes as they are.
    Bytes(&'a [u8]),
    /// An integer.
    Int(i64),
    /// A score, in digits that read back as the same number.
    Score(f64),
}

impl Arg<'_> {
    #[inline(always)]
    fn write(self, out: &mut Writer) {
        match self {
            Self::Bytes(bytes) => out.bulk(bytes),
            Self::Int(number) => out.bulk_int(number),
            Self::Score(score) => out.double(score),
        }
    }
}

/// Where an edit says what it did to its key. In a store with no log, each call is one branch.
pub struct Log<'a> {
    effects: Option<&'a mut Effects>,
    db: usize,
    key: &'a [u8],
    /// A command that more elements may join.
    open: Option<Open>,
    /// How much of a string a replay will have.
    string_len: usize,
}

struct Open {
    name: &'static str,
    start: Mark,
    end_by: usize,
    args: usize,
}

impl<'a> Log<'a> {
    #[inline(always)]
    pub(crate) fn new(effects: Option<&'a mut Effects>, db: usize, key: &'a [u8]) -> Self {
        Self { effects, db, key, open: None, string_len: 0 }
    }

    /// Whether the store has a log.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.effects.is_some()
    }

    /// Logs `name key args`.
    #[inline(always)]
    pub fn command(&mut self, name: &'static str, args: &[Arg<'_>]) {
        if self.is_on() {
            std::hint::cold_path();
            self.write_command(name, args);
        }
    }

    /// As [`Self::command`], for one that takes many elements: calls in a row make one command.
    #[inline(always)]
    pub fn element(&mut self, name: &'static str, args: &[Arg<'_>]) {
        if self.is_on() {
            std::hint::cold_path();
            self.write_element(name, args);
        }
    }

    /// Logs that a hash has this field now.
    #[inline(always)]
    pub fn field(&mut self, entry: shardis_hash::Entry<'_>) {
        self.element("HSET", &[Arg::Bytes(entry.field), Arg::Bytes(entry.value)]);
        if entry.deadline.is_some() {
            self.field_deadline(entry.field, entry.deadline);
        }
    }

    /// Logs that a field has this deadline now.
    pub fn field_deadline(&mut self, field: &[u8], deadline: Option<u64>) {
        let (fields, one, field) = (Arg::Bytes(b"FIELDS"), Arg::Int(1), Arg::Bytes(field));
        match deadline {
            Some(at) => self.command("HPEXPIREAT", &[Arg::Int(at as i64), fields, one, field]),
            None => self.command("HPERSIST", &[fields, one, field]),
        }
    }

    /// Logs that this part of `string` may have changed.
    #[inline(always)]
    pub fn range(&mut self, string: &[u8], range: Range<usize>) {
        if self.is_on() {
            std::hint::cold_path();
            self.write_range(string, range);
        }
    }

    #[inline(never)]
    fn write_range(&mut self, string: &[u8], Range { start, mut end }: Range<usize>) {
        // Zeros past the end come of themselves when the string is extended.
        while end > start.max(self.string_len) && string[end - 1] == 0 {
            end -= 1;
        }
        if start < end {
            self.write_command(
                "SETRANGE",
                &[Arg::Int(start as i64), Arg::Bytes(&string[start..end])],
            );
            self.string_len = self.string_len.max(end);
        }
    }

    /// Runs an edit of a string that had `old_len` bytes, or was absent, and has since been extended.
    #[inline(always)]
    pub(crate) fn edit_string<R>(
        mut self,
        (string, old_len): (&mut [u8], Option<usize>),
        edit: impl FnOnce(&mut [u8], &mut Self) -> R,
    ) -> R {
        self.string_len = old_len.unwrap_or(0);
        let result = edit(string, &mut self);
        if string.len() > self.string_len {
            self.command("SETRANGE", &[Arg::Int(string.len() as i64 - 1), Arg::Bytes(&[0])]);
        } else if string.is_empty() && old_len.is_none() {
            self.command("SET", &[Arg::Bytes(b"")]);
        }
        result
    }

    /// Logs that the key has this value and deadline now, whatever it had.
    #[inline]
    pub(crate) fn value(&mut self, data: DataRef<'_>, deadline: Option<u64>) {
        match (data, deadline) {
            (DataRef::String(bytes), None) => self.write_command("SET", &[Arg::Bytes(bytes)]),
            (DataRef::String(bytes), Some(at)) => self.write_command(
                "SET",
                &[Arg::Bytes(bytes), Arg::Bytes(b"PXAT"), Arg::Int(at as i64)],
            ),
            _ => self.collection(data, deadline),
        }
    }

    fn collection(&mut self, data: DataRef<'_>, deadline: Option<u64>) {
        self.command("DEL", &[]);
        match data {
            DataRef::String(_) => unreachable!("the caller checked"),
            DataRef::Hash(hash) => hash.iter().for_each(|entry| self.field(entry)),
            DataRef::List(list) => {
                list.iter().for_each(|element| self.element("RPUSH", &[Arg::Bytes(element)]));
            }
            DataRef::Set(set) => set.iter().for_each(|member| {
                member.with_bytes(|member| self.element("SADD", &[Arg::Bytes(member)]));
            }),
            DataRef::ZSet(zset) => zset.iter().for_each(|(member, score)| {
                self.element("ZADD", &[Arg::Score(score), Arg::Bytes(member)]);
            }),
        }
        if deadline.is_some() {
            self.deadline(deadline);
        }
    }

    pub(crate) fn deadline(&mut self, deadline: Option<u64>) {
        match deadline {
            Some(at) => self.command("PEXPIREAT", &[Arg::Int(at as i64)]),
            None => self.command("PERSIST", &[]),
        }
    }

    #[inline(never)]
    fn write_command(&mut self, name: &'static str, args: &[Arg<'_>]) {
        self.close();
        let Some(effects) = &mut self.effects else { return };
        let out = effects.begin(self.db);
        out.array(2 + args.len());
        out.bulk(name.as_bytes());
        out.bulk(self.key);
        args.iter().for_each(|arg| arg.write(out));
    }

    #[inline(never)]
    fn write_element(&mut self, name: &'static str, args: &[Arg<'_>]) {
        let len = self.effects.as_ref().map_or(0, |effects| effects.as_bytes().len());
        let has_room = |open: &Open| open.name == name && open.args < MAX_ARGS && len < open.end_by;
        if !self.open.as_ref().is_some_and(has_room) {
            self.close();
        }
        let Some(effects) = &mut self.effects else { return };
        let open = self.open.get_or_insert_with(|| {
            let out = effects.begin(self.db);
            let start = out.mark();
            out.bulk(name.as_bytes());
            out.bulk(self.key);
            Open { name, start, end_by: out.as_bytes().len() + MAX_COMMAND_BYTES, args: 2 }
        });
        open.args += args.len();
        args.iter().for_each(|arg| arg.write(&mut effects.out));
    }

    #[inline(always)]
    fn close(&mut self) {
        if let (Some(open), Some(effects)) = (self.open.take(), &mut self.effects) {
            effects.close(open);
        }
    }
}

impl Effects {
    #[inline(never)]
    fn close(&mut self, open: Open) {
        self.out.insert_at(open.start, |out| out.array(open.args));
    }
}

impl Drop for Log<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.close();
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
