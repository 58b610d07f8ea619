//! What the blocking commands share.

use std::time::Duration;

use shardis_commands::LongDouble;
use shardis_keyspace::{Access, Kind, Result};

use crate::answer::Answer;
use crate::args::{Args, Options, at_least, choice, is};
use crate::context::{Attempt, Blocking, Caller, Context};
use crate::failure::{Outcome, SYNTAX};

/// Reads a timeout in seconds, where zero means for ever.
pub(super) fn timeout(cx: &Context<'_, '_>, arg: &[u8]) -> Outcome<Option<Duration>> {
    let seconds = LongDouble::parse(arg).ok_or("ERR timeout is not a float or out of range")?;
    match (seconds.to_f64() * 1000.0).ceil() {
        ms if ms + cx.access.now_ms() as f64 >= i64::MAX as f64 => {
            Err("ERR timeout is out of range".into())
        }
        ..0.0 => Err("ERR timeout is negative".into()),
        ms => Ok((seconds > LongDouble::default()).then(|| Duration::from_millis(ms as u64))),
    }
}

/// What a command waits for.
pub(super) struct Waiting<'a> {
    pub keys: Args<'a>,
    pub kind: Kind,
    pub timeout: Option<Duration>,
    /// How often to retry even though no key has changed.
    pub retry: Option<Duration>,
}

/// As [`wait_until`], for a pop, which needs no periodic retry.
pub(super) fn wait<A: Answer>(
    cx: &mut Context<'_, '_>,
    (keys, kind): (Args<'_>, Kind),
    timeout: Option<Duration>,
    attempt: impl Fn(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<A>> + Send + Sync + 'static,
) -> Outcome<bool> {
    wait_until(cx, Waiting { keys, kind, timeout, retry: None }, attempt)
}

/// Replies with the result of `attempt`, at once or after blocking the client until there is one. A
/// caller that may not block, such as a script, gets one try. If that finds nothing, this writes no
/// reply and returns false.
pub(super) fn wait_until<A: Answer>(
    cx: &mut Context<'_, '_>,
    Waiting { keys, kind, timeout, retry }: Waiting<'_>,
    mut attempt: impl FnMut(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<A>> + Send + Sync + 'static,
) -> Outcome<bool> {
    let keys: Vec<Box<[u8]>> = keys.iter().map(|&key| key.into()).collect();
    let found = match cx.caller {
        Caller::Client => cx.access.try_unless_awaited(&keys, kind, |it| attempt(it, &keys))?,
        _ => attempt(cx.access, &keys)?,
    };
    match found {
        Some(answer) => answer.write(cx.out),
        None if cx.caller != Caller::Client => return Ok(false),
        None => {
            let awaited = keys.clone();
            let attempt: Attempt = Box::new(move |access, out| {
                Ok(attempt(access, &keys)?.inspect(|answer| answer.write(out)).is_some())
            });
            cx.blocking = Some(Box::new(Blocking { keys: awaited, kind, timeout, retry, attempt }));
        }
    }
    Ok(true)
}

/// As [`wait`], for a command whose reply is an array.
pub(super) fn wait_for_array<A: Answer>(
    cx: &mut Context<'_, '_>,
    keys: (Args<'_>, Kind),
    timeout: Option<Duration>,
    attempt: impl Fn(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<A>> + Send + Sync + 'static,
) -> Outcome {
    if !wait(cx, keys, timeout, attempt)? {
        cx.out.null_array();
    }
    Ok(())
}

/// Reads the arguments of `LMPOP` or `ZMPOP`, starting at the number of keys. Returns the keys, the
/// end to pop from, and the count.
pub(super) fn multi_pop<'a, E: Copy>(
    args: Args<'a>,
    ends: &[(&str, E)],
) -> Outcome<(Args<'a>, E, usize)> {
    let mut options = Options(&args[1..]);
    let keys = options.values(at_least(args[0], 1, "ERR numkeys should be greater than 0")?)?;
    let end = choice(options.value()?, ends)?;
    let count = match options.0 {
        [] => return Ok((keys, end, 1)),
        [word, count, ..] if is(word, "count") => {
            at_least(count, 1, "ERR count should be greater than 0")?
        }
        _ => return Err(SYNTAX),
    };
    if options.0.len() == 2 { Ok((keys, end, count)) } else { Err(SYNTAX) }
}
