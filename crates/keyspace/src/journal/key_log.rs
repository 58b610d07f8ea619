//! Encodes a change to one key as commands for the log.

use std::ops::Range;

use shardis_resp::Mark;
use shardis_stream::{Change, Observer};
use shardis_types::Value;

use super::effects::{Arg, Effects};
use super::stream_log::stream_command;
use crate::record::DataRef;

/// These two limits keep a command of many elements well within what a reader of the log accepts.
const MAX_ARGS: usize = 1024;
const MAX_COMMAND_BYTES: usize = 1 << 20;

/// Records what an edit did to its key. In a store with no log, each call costs one branch.
pub struct Log<'a> {
    log: Option<KeyLog<'a>>,
    /// Whether `WATCH` should ignore the edit, as it does for an edit of a stream's consumer
    /// groups.
    pub is_unwatched: bool,
}

struct KeyLog<'a> {
    effects: &'a mut Effects,
    db: usize,
    key: &'a [u8],
    /// The last command, while more elements can still be appended to it.
    open: Option<Open>,
    /// The length that the string will have after replaying what has been logged so far.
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
    pub(crate) fn off() -> Self {
        Self { log: None, is_unwatched: false }
    }

    #[inline]
    pub(crate) fn on(effects: &'a mut Effects, db: usize, key: &'a [u8]) -> Self {
        Self {
            log: Some(KeyLog { effects, db, key, open: None, string_len: 0 }),
            is_unwatched: false,
        }
    }

    /// Whether the store has a log.
    #[inline(always)]
    pub fn is_on(&self) -> bool {
        self.log.is_some()
    }

    #[inline(always)]
    fn if_on(&mut self, write: impl FnOnce(&mut KeyLog<'a>)) {
        if let Some(log) = &mut self.log {
            std::hint::cold_path();
            write(log);
        }
    }

    /// Logs `name key args`.
    #[inline(always)]
    pub fn command<const N: usize>(&mut self, name: &'static str, args: [Arg<'_>; N]) {
        self.if_on(move |log| log.command(name, &{ args }));
    }

    /// As [`Self::command`], for a variadic command: consecutive calls are merged into one command.
    #[inline(always)]
    pub fn element<const N: usize>(&mut self, name: &'static str, args: [Arg<'_>; N]) {
        self.if_on(move |log| log.element(name, &{ args }));
    }

    /// Marks the reply as carrying data that the store no longer holds, such as a popped element.
    /// The reply is then returned even if the log cannot be written, since the data would otherwise
    /// be lost.
    #[inline(always)]
    pub fn hand_over(&mut self) {
        self.if_on(|log| log.effects.hands_over = true);
    }

    /// Logs that a hash has this field now.
    #[inline(always)]
    pub fn field(&mut self, entry: shardis_hash::Entry<'_>) {
        self.element("HSET", [Arg::Bytes(entry.field), Arg::Bytes(entry.value)]);
        if entry.deadline.is_some() {
            self.field_deadline(entry.field, entry.deadline);
        }
    }

    /// Logs that a field has this deadline now.
    #[inline]
    pub fn field_deadline(&mut self, field: &[u8], deadline: Option<u64>) {
        let (fields, one, field) = (Arg::Bytes(b"FIELDS"), Arg::Int(1), Arg::Bytes(field));
        match deadline {
            Some(at) => self.command("HPEXPIREAT", [Arg::Int(at as i64), fields, one, field]),
            None => self.command("HPERSIST", [fields, one, field]),
        }
    }

    /// Logs that this part of `string` may have changed.
    #[inline(always)]
    pub fn range(&mut self, string: &[u8], range: Range<usize>) {
        self.if_on(|log| log.range(string, range));
    }

    /// Runs `edit` on a string that has already been extended with zeros, and logs the extension if
    /// the edit's own commands do not cover it. `old_len` is the length before, or `None` if the
    /// key was absent.
    #[inline(always)]
    pub(crate) fn edit_string<R>(
        mut self,
        (string, old_len): (&mut [u8], Option<usize>),
        edit: impl FnOnce(&mut [u8], &mut Self) -> R,
    ) -> R {
        self.if_on(|log| log.string_len = old_len.unwrap_or(0));
        let result = edit(string, &mut self);
        self.if_on(|log| match string.len() {
            0 if old_len.is_none() => log.command("SET", &[Arg::Bytes(b"")]),
            len if len > log.string_len => {
                log.command("SETRANGE", &[Arg::Int(len as i64 - 1), Arg::Bytes(&[0])]);
            }
            _ => {}
        });
        result
    }

    /// Logs that the key has this value and deadline now, whatever it had.
    #[inline]
    pub(crate) fn value(&mut self, data: DataRef<'_>, deadline: Option<u64>) {
        match (data, deadline) {
            (DataRef::String(bytes), None) => self.command("SET", [Arg::Bytes(bytes)]),
            (DataRef::String(bytes), Some(at)) => {
                self.command("SET", [Arg::Bytes(bytes), Arg::Bytes(b"PXAT"), Arg::Int(at as i64)]);
            }
            _ => self.collection(data, deadline),
        }
    }

    /// As [`Self::value`], for a string that the log shares with the store until it is written.
    pub(crate) fn long_string(&mut self, value: Value, deadline: Option<u64>) {
        self.if_on(|log| {
            log.close();
            let out = log.effects.begin(log.db);
            out.array(3);
            out.bulk(b"SET");
            out.bulk(log.key);
            out.raw(format!("${}\r\n\r\n", value.len()).as_bytes());
            let offset = out.as_bytes().len() - b"\r\n".len();
            log.effects.insertions.push((offset, Box::new(value)));
        });
        if deadline.is_some() {
            self.deadline(deadline);
        }
    }

    fn collection(&mut self, data: DataRef<'_>, deadline: Option<u64>) {
        self.command("DEL", []);
        match data {
            DataRef::String(_) => unreachable!("the caller checked"),
            DataRef::Hash(hash) => hash.iter().for_each(|entry| self.field(entry)),
            DataRef::Stream(stream) => stream.rebuild(self),
            DataRef::List(list) => {
                list.iter().for_each(|element| self.element("RPUSH", [Arg::Bytes(element)]));
            }
            DataRef::Set(set) => set.iter().for_each(|member| {
                member.with_bytes(|member| self.element("SADD", [Arg::Bytes(member)]));
            }),
            DataRef::ZSet(zset) => zset.iter().for_each(|(member, score)| {
                self.element("ZADD", [Arg::Score(score), Arg::Bytes(member)]);
            }),
        }
        if deadline.is_some() {
            self.deadline(deadline);
        }
    }

    #[inline]
    pub(crate) fn deadline(&mut self, deadline: Option<u64>) {
        match deadline {
            Some(at) => self.command("PEXPIREAT", [Arg::Int(at as i64)]),
            None => self.command("PERSIST", []),
        }
    }
}

impl Observer for Log<'_> {
    #[inline(always)]
    fn see(&mut self, change: Change<'_>) {
        self.if_on(|log| {
            log.close();
            let (name, args) = stream_command(log.key, change);
            log.effects.command(log.db, name, &args);
        });
    }
}

impl Drop for Log<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.if_on(KeyLog::close);
    }
}

impl KeyLog<'_> {
    fn command(&mut self, name: &'static str, args: &[Arg<'_>]) {
        self.close();
        let out = self.effects.begin(self.db);
        out.array(2 + args.len());
        out.bulk(name.as_bytes());
        out.bulk(self.key);
        args.iter().for_each(|arg| arg.write(out));
    }

    fn element(&mut self, name: &'static str, args: &[Arg<'_>]) {
        let len = self.effects.as_bytes().len();
        let has_room = |open: &Open| open.name == name && open.args < MAX_ARGS && len < open.end_by;
        if !self.open.as_ref().is_some_and(has_room) {
            self.close();
        }
        let open = self.open.get_or_insert_with(|| {
            let out = self.effects.begin(self.db);
            let start = out.mark();
            out.bulk(name.as_bytes());
            out.bulk(self.key);
            Open { name, start, end_by: out.as_bytes().len() + MAX_COMMAND_BYTES, args: 2 }
        });
        open.args += args.len();
        args.iter().for_each(|arg| arg.write(&mut self.effects.out));
    }

    fn range(&mut self, string: &[u8], Range { start, mut end }: Range<usize>) {
        // Trailing zeros past the old end need no logging, since extending a string pads it with
        // zeros.
        while end > start.max(self.string_len) && string[end - 1] == 0 {
            end -= 1;
        }
        if start < end {
            self.command("SETRANGE", &[Arg::Int(start as i64), Arg::Bytes(&string[start..end])]);
            self.string_len = self.string_len.max(end);
        }
    }

    fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.effects.out.insert_at(open.start, |out| out.array(open.args));
        }
    }
}
