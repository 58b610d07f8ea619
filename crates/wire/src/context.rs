//! The context in which the handler of a data command runs.

use std::time::Duration;

use shardis_commands::{Command, Footprint};
use shardis_keyspace::{Access, Kind, Result};
use shardis_resp::Writer;

use crate::answer::Answer;
use crate::args::Args;
use crate::failure::Outcome;
use crate::spec::{ANY_KEY, Keys, MAY_WRITE, Spec, WRITES};
use crate::table::Entry;

/// Parses a request for a data command, runs the typed command, and writes its reply.
pub type Handler = fn(&mut Context<'_, '_>, Args<'_>) -> Outcome;

pub(crate) type DataCommand = Entry<Handler>;

/// One row of a family's table.
pub(crate) const fn spec(
    name: &'static str,
    arity: i32,
    flags: u16,
    keys: Keys,
    handler: Handler,
) -> DataCommand {
    Entry { spec: Spec { name, arity, flags, keys }, handler }
}

/// Who has sent a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// A client, outside any transaction. No other caller is ever made to wait.
    Client,
    /// `EXEC`.
    Transaction,
    /// A script.
    Script,
    /// A log that is being replayed.
    Log,
}

/// Tries a blocking command once. If it can be answered, this writes the reply and returns true.
pub type Attempt = Box<dyn FnMut(&mut Access<'_>, &mut Writer) -> Result<bool> + Send + Sync>;

/// What a blocking command waits for, when it could not be answered at once.
pub struct Blocking {
    /// The keys to wait on. A change to any of them may let the command be answered.
    pub keys: Vec<Box<[u8]>>,
    /// The type of value that the command waits for.
    pub kind: Kind,
    /// How long to wait, or `None` for ever.
    pub timeout: Option<Duration>,
    /// How often to retry even though no key has changed.
    pub retry: Option<Duration>,
    /// The command, to be tried again on each wake-up.
    pub attempt: Attempt,
}

/// A request's arguments, with its command's spec.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'c> {
    spec: &'c Spec,
    args: Args<'c>,
}

impl Declared<'_> {
    /// Runs the typed command that the request was parsed into.
    #[inline(always)]
    pub fn run<C: Command>(self, command: C, access: &mut Access<'_>) -> Outcome<C::Output> {
        if cfg!(debug_assertions) {
            let mut footprint = Footprint::default();
            command.footprint(&mut footprint);
            self.assert_covers(&footprint);
        }
        Ok(command.apply(access)?)
    }

    /// Panics unless the spec allows every key and write in the typed command's footprint. The two
    /// must agree, since `EXEC` locks by the spec and a typed transaction by the footprint.
    fn assert_covers(self, footprint: &Footprint<'_>) {
        let Self { spec, args } = self;
        let name = spec.name;
        let may_write = spec.has(WRITES) || spec.has(MAY_WRITE);
        assert!(may_write || !footprint.writes(), "{name} writes, and its spec does not say so");
        if !spec.has(ANY_KEY) {
            assert!(
                !footprint.is_unbounded(),
                "{name} may use any key, and its spec does not say so"
            );
            let declared: ahash::AHashSet<_> = spec.keys_in(args).collect();
            let is_covered = footprint.keys().all(|key| declared.contains(key));
            assert!(is_covered, "{name} uses a key that its spec does not name");
        }
    }
}

/// The keyspace and the reply buffer, for one request.
pub struct Context<'c, 'a> {
    pub(crate) access: &'c mut Access<'a>,
    pub(crate) out: &'c mut Writer,
    pub(crate) caller: Caller,
    pub(crate) declared: Declared<'c>,
    /// Set by a handler that has written no reply, because its caller must wait for one.
    pub(crate) blocking: Option<Box<Blocking>>,
}

/// Runs a request whose number of arguments has been checked. If the caller has to wait for its
/// reply, this returns what to wait for.
#[inline]
pub fn execute(
    (spec, handler): (&Spec, Handler),
    args: Args<'_>,
    caller: Caller,
    access: &mut Access<'_>,
    out: &mut Writer,
) -> Outcome<Option<Box<Blocking>>> {
    let mut cx = Context { access, out, caller, declared: Declared { spec, args }, blocking: None };
    handler(&mut cx, args)?;
    Ok(cx.blocking)
}

impl Context<'_, '_> {
    #[inline(always)]
    pub(crate) fn run<C: Command>(&mut self, command: C) -> Outcome<C::Output> {
        self.declared.run(command, self.access)
    }

    /// Runs a command, and replies with its output in the usual form for that type.
    #[inline(always)]
    pub(crate) fn answer<C: Command<Output: Answer>>(&mut self, command: C) -> Outcome {
        let output = self.run(command)?;
        self.reply(output)
    }

    /// Replies with whatever `write` writes.
    #[inline(always)]
    pub(crate) fn reply_with(&mut self, write: impl FnOnce(&mut Writer)) -> Outcome {
        write(self.out);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn reply(&mut self, answer: impl Answer) -> Outcome {
        self.reply_with(|out| answer.write(out))
    }
}

#[cfg(test)]
mod tests {
    use shardis_commands::cmd;

    use super::*;
    use crate::spec::{KEY, READS};

    fn check(flags: u16, command: impl Command) {
        let spec = Spec { name: "test", arity: 3, flags, keys: KEY };
        let mut footprint = Footprint::default();
        command.footprint(&mut footprint);
        Declared { spec: &spec, args: &[b"test", b"from", b"to"] }.assert_covers(&footprint);
    }

    #[test]
    #[should_panic = "uses a key that its spec does not name"]
    fn a_key_that_the_spec_lacks_is_noticed() {
        check(WRITES, cmd::rename("from", "to"));
    }

    #[test]
    #[should_panic = "writes, and its spec does not say so"]
    fn a_write_that_the_spec_lacks_is_noticed() {
        check(READS, cmd::del("from"));
    }
}
