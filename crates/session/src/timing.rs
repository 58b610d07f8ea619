//! How long commands take: the figures of `INFO commandstats`, and the slow log.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use shardis_keyspace::Value;
use shardis_wire::args::Args;

const MAX_LOGGED_ARGS: usize = 32;
const MAX_LOGGED_ARG_BYTES: usize = 128;

/// The statistics of one command.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub calls: u64,
    pub time: Duration,
    pub rejected: u64,
    pub failed: u64,
}

/// A tally for each command that has been used. A client uses few commands, so a linear search is
/// the quickest.
#[derive(Clone, Default)]
pub(crate) struct Tallies(pub Vec<(&'static str, Tally)>);

impl Tallies {
    /// The tally of a command. `name` must come from the command table, since names are compared by
    /// address.
    #[inline]
    pub fn of(&mut self, name: &'static str) -> &mut Tally {
        let at =
            self.0.iter().position(|(known, _)| std::ptr::eq(*known, name)).unwrap_or_else(|| {
                self.0.push((name, Tally::default()));
                self.0.len() - 1
            });
        &mut self.0[at].1
    }

    pub fn add(&mut self, others: &Self) {
        for &(name, other) in &others.0 {
            let own = self.of(name);
            own.calls += other.calls;
            own.time += other.time;
            own.rejected += other.rejected;
            own.failed += other.failed;
        }
    }
}

pub(crate) struct SlowCommand {
    pub id: u64,
    pub at_ms: u64,
    pub time: Duration,
    pub args: Vec<Value>,
    pub address: String,
    pub client_name: Value,
}

pub(crate) struct SlowLog {
    /// The least duration that is logged, in microseconds. Nothing is logged if it is negative.
    pub threshold: AtomicI64,
    pub state: Mutex<SlowCommands>,
}

pub(crate) struct SlowCommands {
    /// Newest first.
    pub list: VecDeque<SlowCommand>,
    pub max_len: usize,
    next_id: u64,
}

impl Default for SlowLog {
    fn default() -> Self {
        Self {
            threshold: 10_000.into(),
            state: SlowCommands { list: VecDeque::new(), max_len: 128, next_id: 0 }.into(),
        }
    }
}

impl SlowLog {
    #[inline]
    pub fn wants(&self, time: Duration) -> bool {
        u64::try_from(self.threshold.load(Relaxed))
            .is_ok_and(|micros| time >= Duration::from_micros(micros))
    }

    /// Adds the entry that `command` builds from the next id.
    pub fn push(&self, command: impl FnOnce(u64) -> SlowCommand) {
        let state = &mut *self.state.lock();
        state.list.push_front(command(state.next_id));
        state.list.truncate(state.max_len);
        state.next_id += 1;
    }
}

/// The arguments as the slow log keeps them: passwords are redacted, and long arguments and long
/// lists of arguments are cut short.
pub(crate) fn abridged(command: &str, args: Args<'_>) -> Vec<Value> {
    let is_secret = |at: usize| match command {
        "auth" => at > 0,
        "hello" => at > 2 && args[at - 2..at].iter().any(|word| word.eq_ignore_ascii_case(b"auth")),
        _ => false,
    };
    let shortened = |(at, arg): (usize, &&[u8])| match arg.split_at_checked(MAX_LOGGED_ARG_BYTES) {
        _ if is_secret(at) => "(redacted)".into(),
        Some((start, rest @ [_, ..])) => {
            Value::new(&[start, format!("... ({} more bytes)", rest.len()).as_bytes()].concat())
        }
        _ => Value::new(arg),
    };
    let kept = if args.len() > MAX_LOGGED_ARGS { MAX_LOGGED_ARGS - 1 } else { args.len() };
    let note = (kept < args.len())
        .then(|| Value::new(format!("... ({} more arguments)", args.len() - kept).as_bytes()));
    args[..kept].iter().enumerate().map(shortened).chain(note).collect()
}
