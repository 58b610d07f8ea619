//! How long commands take: the figures of `INFO commandstats`, and the slow log.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardis_keyspace::{Value, coarse_ms};
use shardis_wire::args::Args;

/// A command that takes this many microseconds is sure to see the coarse clock move.
const LONGEST_TICK_MICROS: u64 = 10_000;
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

/// Consecutive uses of one command, which are timed as a whole.
pub(crate) struct Run {
    name: &'static str,
    started: Instant,
}

/// Times a client's commands. Reading the exact clock takes a tenth of a short command, so it is
/// read once for a [`Run`], which lasts until the command changes or the coarse clock moves.
#[derive(Default)]
pub(crate) struct Stopwatch {
    /// The run that the next command may continue.
    open: Option<Run>,
    last_tick_ms: u64,
}

impl Stopwatch {
    /// Starts a command. Its run must then be given to [`Self::end`].
    #[inline]
    pub fn start(&mut self, name: &'static str, tallies: &mut Tallies) -> Run {
        let same = self.open.take_if(|run| std::ptr::eq(run.name, name));
        same.unwrap_or_else(|| Run { name, started: self.now(tallies) })
    }

    /// Ends a command, and returns the time of its run unless that is left open. `is_exact` asks
    /// for the time in any case.
    #[inline]
    pub fn end(&mut self, run: Run, is_exact: bool, tallies: &mut Tallies) -> Option<Duration> {
        if !is_exact {
            let tick_ms = coarse_ms();
            if std::mem::replace(&mut self.last_tick_ms, tick_ms) == tick_ms {
                self.open = Some(run);
                return None;
            }
        }
        let time = self.now(tallies) - run.started;
        tallies.of(run.name).time += time;
        Some(time)
    }

    /// Ends any open run, when the client has no further command ready.
    #[inline]
    pub fn stop(&mut self, tallies: &mut Tallies) {
        if self.open.is_some() {
            self.now(tallies);
        }
    }

    /// Reads the exact clock, and ends any open run at that time.
    pub fn now(&mut self, tallies: &mut Tallies) -> Instant {
        let now = Instant::now();
        if let Some(run) = self.open.take() {
            tallies.of(run.name).time += now - run.started;
        }
        now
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

    /// Whether the threshold is so low that a slow command could pass unseen by the coarse clock.
    #[inline]
    pub fn needs_exact_times(&self) -> bool {
        u64::try_from(self.threshold.load(Relaxed)).is_ok_and(|it| it < LONGEST_TICK_MICROS)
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

#[test]
fn each_command_gets_the_time_of_its_runs_and_a_slow_one_is_seen() {
    let (mut stopwatch, mut tallies) = (Stopwatch::default(), Tallies::default());
    let (first, second, began) = ("first", "second", Instant::now());
    let mut run = |name, micros| {
        let run = stopwatch.start(name, &mut tallies);
        std::thread::sleep(Duration::from_micros(micros));
        stopwatch.end(run, false, &mut tallies)
    };
    (0..20).for_each(|_| _ = run(first, 50));
    assert!(run(second, 25_000) >= Some(Duration::from_millis(25)));
    (0..20).for_each(|_| _ = run(first, 50));
    stopwatch.stop(&mut tallies);
    let [first, second] = [first, second].map(|name| tallies.of(name).time);
    assert!(first >= Duration::from_millis(2) && second >= Duration::from_millis(25));
    assert!(first + second <= began.elapsed());
}
