//! `EVAL` and `SCRIPT`.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use shardis_keyspace::{Access, Room};
use shardis_resp::Protocol;
use shardis_script::{Flags, Server, Sha};
use shardis_wire::Caller;
use shardis_wire::args::{Args, choice, int};
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::*;

use super::{help, needs_subcommand};
use crate::busy::Running;
use crate::context::{Command, Context, spec};

const ALONE: u16 = ANY_KEY | NOT_IN_SCRIPT;
const UNKNOWN_SCRIPT: Failure = Failure::Said("NOSCRIPT No matching script. Please use EVAL.");
const KILLED: &str = "Script killed by user with SCRIPT KILL...";
const OUT_OF_TIME: &str = "Script stopped at the server's limit on time";
/// The memory that is reserved for a script's writes, on top of the size of its arguments.
const SPARE_BYTES: usize = 1024;
/// A script reads the clock once in this many steps. A step is a loop iteration or a call.
const STEPS_PER_CHECK: u32 = 16;
/// How often a busy script lets its thread answer other clients.
const PAUSE_PERIOD: Duration = Duration::from_millis(1);

pub(super) static SPECS: &[Command] = &[
    spec("eval", -3, ALONE | MAY_WRITE, counted(2), |cx, a| eval(cx, a, None, true)),
    spec("eval_ro", -3, ALONE, counted(2), |cx, a| eval(cx, a, None, false)),
    spec("evalsha", -3, ALONE | MAY_WRITE, counted(2), |cx, a| eval(cx, a, Some(sha(a[1])?), true)),
    spec("evalsha_ro", -3, ALONE, counted(2), |cx, a| eval(cx, a, Some(sha(a[1])?), false)),
    spec("script", -2, 0, NO_KEY, needs_subcommand),
    spec("script|load", 3, ALONE, NO_KEY, |cx, a| {
        let sha = alone(cx, |cx| {
            cx.host.scripts.with_engine(|engine| engine.load(a[2], true).map_err(general))
        })?;
        cx.reply(sha.to_string())
    }),
    spec("script|exists", -3, ALONE, NO_KEY, |cx, a| {
        let known = alone(cx, |cx| {
            cx.host.scripts.with_engine(|engine| {
                Ok(a[2..]
                    .iter()
                    .map(|name| Sha::parse(name).and_then(|sha| engine.flags(sha)).is_some())
                    .collect::<Vec<_>>())
            })
        })?;
        cx.reply(known)
    }),
    spec("script|flush", -2, ALONE, NO_KEY, |cx, a| {
        if a.len() > 3
            || a.get(2).is_some_and(|mode| choice(mode, &[("sync", ()), ("async", ())]).is_err())
        {
            return Err("ERR SCRIPT FLUSH only support SYNC|ASYNC option".into());
        }
        alone(cx, |cx| {
            cx.host.scripts.flush();
            cx.reply(())
        })
    }),
    spec("script|kill", 2, NOT_IN_SCRIPT | WHILE_BUSY, NO_KEY, |cx, _| {
        cx.reply(cx.host.script_state.kill()?)
    }),
    spec("script|debug", 3, NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        match choice(a[2], &[("no", false), ("yes", true), ("sync", true)]) {
            Ok(false) => cx.reply(()),
            Ok(true) => Err("ERR there is no debugger for scripts".into()),
            Err(_) => Err("ERR Use SCRIPT DEBUG YES/SYNC/NO".into()),
        }
    }),
    spec("script|help", 2, 0, NO_KEY, help),
];

fn general(why: String) -> Failure {
    format!("ERR {why}").into()
}

fn sha(arg: &[u8]) -> Outcome<Sha> {
    Sha::parse(arg).ok_or(UNKNOWN_SCRIPT)
}

/// Runs `work` with every shard locked. If `work` fails for lack of memory that eviction can free,
/// it runs again after the eviction.
fn alone<T>(
    cx: &mut Context<'_, '_>,
    mut work: impl FnMut(&mut Context<'_, '_>) -> Outcome<T>,
) -> Outcome<T> {
    let Context { access, out, host, client, pause } = cx;
    access.lock_all(|access: &mut Access<'_>| {
        match work(&mut Context { access, out, host, client, pause }) {
            Err(Failure::Store(error)) => Err(error),
            outcome => Ok(outcome),
        }
    })?
}

fn eval(cx: &mut Context<'_, '_>, a: Args<'_>, sha: Option<Sha>, may_write: bool) -> Outcome {
    let (keys, args) = match int(a[2])? {
        ..0 => return Err("ERR Number of keys can't be negative".into()),
        count => a[3..]
            .split_at_checked(count as usize)
            .ok_or("ERR Number of keys can't be greater than number of args")?,
    };
    // Whether the script may start even though the store is full. It is set once the script's flags
    // are known.
    let runs_when_full = Cell::new(false);
    let run = |cx: &mut Context<'_, '_>, room: usize| {
        cx.host.scripts.with_engine(|engine| {
            let sha = sha.map_or_else(|| engine.load(a[1], false).map_err(general), Ok)?;
            let flags = check_flags(cx, engine.flags(sha).ok_or(UNKNOWN_SCRIPT)?, may_write)?;
            runs_when_full.set(!flags.has_shebang || flags.runs_when_full);
            cx.access.commit_to(Room::bytes(if flags.is_read_only { 0 } else { room }))?;
            // From here on the script must not start again, whatever fails.
            runs_when_full.set(false);
            let mut out = std::mem::take(cx.out);
            engine.run(sha, [keys, args], &mut Calls::new(cx, flags), &mut out);
            *cx.out = out;
            Ok(())
        })
    };
    // Nothing can be evicted while a script runs, so room is made for its arguments first.
    let room = a[3..].iter().map(|arg| arg.len()).sum::<usize>() + SPARE_BYTES;
    match alone(cx, |cx| run(cx, room)) {
        Err(Failure::Store(error)) if error.is_full() && runs_when_full.get() => {
            alone(cx, |cx| run(cx, 0))
        }
        outcome => outcome,
    }
}

/// Returns the flags that a script runs with. A script whose shebang allows writes is refused if it
/// could not write: under `EVAL_RO` or `EVALSHA_RO`, or when the log has failed.
fn check_flags(cx: &mut Context<'_, '_>, mut flags: Flags, may_write: bool) -> Outcome<Flags> {
    if flags.has_shebang && !flags.is_read_only {
        if !may_write {
            return Err("ERR Can not execute a script with write flag using *_ro command.".into());
        }
        cx.access.check_writable()?;
    }
    flags.is_read_only |= !may_write;
    Ok(flags)
}

/// Runs the commands that a script calls. Their replies go to the script, not to the client.
struct Calls<'s, 'c, 'a> {
    cx: &'s mut Context<'c, 'a>,
    running: Running<'c>,
    flags: Flags,
    protocol: Protocol,
    /// The client's database and caller, which are restored when the script ends.
    db: usize,
    caller: Caller,
    started: Instant,
    steps: u32,
    /// When to call `pause` next. It is `None` until the script is busy.
    next_pause: Option<Instant>,
    is_out_of_time: bool,
}

impl<'s, 'c, 'a> Calls<'s, 'c, 'a> {
    fn new(cx: &'s mut Context<'c, 'a>, flags: Flags) -> Self {
        let db = cx.client.db;
        let caller = std::mem::replace(&mut cx.client.caller, Caller::Script);
        cx.out.set_limit(cx.host.scripts.limits.max_bytes);
        let running = cx.host.script_state.start();
        let started = Instant::now();
        Self {
            cx,
            running,
            flags,
            protocol: Protocol::Resp2,
            db,
            caller,
            started,
            steps: 0,
            next_pause: None,
            is_out_of_time: false,
        }
    }

    fn check(&self, args: Args<'_>) -> Outcome<&'static Command> {
        let found = self.cx.client.table.find(args);
        match found.ok_or("ERR Unknown Redis command called from script")? {
            spec if !spec.takes(args.len()) => {
                Err("ERR Wrong number of args calling Redis command from script".into())
            }
            _ if args.iter().map(|arg| arg.len()).sum::<usize>()
                > self.cx.host.scripts.limits.max_bytes =>
            {
                Err("ERR the command is larger than a script's memory".into())
            }
            spec if spec.has(NOT_IN_SCRIPT) => {
                Err("ERR This Redis command is not allowed from script".into())
            }
            spec if self.flags.is_read_only && (spec.has(WRITES) || spec.has(MAY_WRITE)) => {
                Err("ERR Write commands are not allowed from read-only scripts.".into())
            }
            spec if spec.has(WRITES) && !self.running.begin_writing() => {
                Err(general(KILLED.into()))
            }
            spec => Ok(spec),
        }
    }

    fn check_time(&mut self, now: Instant) {
        let host = self.cx.host;
        if self.is_out_of_time {
            return;
        }
        self.is_out_of_time = now - self.started > host.scripts.limits.max_time;
        if self.is_out_of_time {
            tracing::warn!("a script has reached the limit on time, and is stopped");
        }
        let busy_after = Duration::from_millis(host.script_state.busy_after_ms.load(Relaxed));
        if self.next_pause.is_none() && !busy_after.is_zero() && now - self.started > busy_after {
            tracing::warn!("a script is slow, so other clients are told that the server is busy");
            self.running.become_busy();
            self.next_pause = Some(now);
        }
        if self.next_pause.is_some_and(|at| at <= now) {
            (self.cx.pause)();
            self.next_pause = Some(now + PAUSE_PERIOD);
        }
    }
}

impl Server for Calls<'_, '_, '_> {
    fn call(&mut self, args: &[&[u8]]) -> &[u8] {
        self.cx.out.clear(usize::MAX);
        self.cx.out.set_protocol(self.protocol);
        match self.check(args) {
            Ok(spec) if self.flags.runs_when_full => {
                let Context { access, out, host, client, pause } = self.cx;
                access.as_upkeep(|access| {
                    Context { access, out, host, client, pause }.execute(spec, args)
                });
            }
            Ok(spec) => self.cx.execute(spec, args),
            Err(failure) => failure.write("", self.cx.out),
        }
        // The script's own time is not part of the command's, which may have been long.
        let now = self.cx.client.stopwatch.now(&mut self.cx.client.tallies);
        self.check_time(now);
        self.cx.out.as_bytes()
    }

    fn knows(&self, args: &[&[u8]]) -> bool {
        self.cx.client.table.find(args).is_some()
    }

    fn protocol(&mut self) -> &mut Protocol {
        &mut self.protocol
    }

    fn interruption(&mut self) -> Option<&'static str> {
        self.steps += 1;
        if self.steps == STEPS_PER_CHECK {
            self.steps = 0;
            self.check_time(Instant::now());
        }
        if self.is_out_of_time {
            return Some(OUT_OF_TIME);
        }
        self.running.is_killed().then_some(KILLED)
    }
}

impl Drop for Calls<'_, '_, '_> {
    fn drop(&mut self) {
        self.cx.client.db = self.db;
        self.cx.client.caller = self.caller;
        self.cx.access.select(self.db).expect("it was selected before");
    }
}
