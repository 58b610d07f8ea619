//! What the blocking commands share.

use std::time::{Duration, Instant};

use shardis_commands::LongDouble;
use shardis_keyspace::{Access, Kind, Result};
use shardis_resp::{Writer, parse_i64};

use crate::args::{Args, Options, at_least, choice, is};
use crate::context::{Answer, Blocked, Context, Pop};
use crate::failure::{Outcome, SYNTAX};

/// A number of seconds, where zero is for ever.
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

/// A number of milliseconds, where zero is for ever.
pub(super) fn timeout_ms(cx: &Context<'_, '_>, arg: &[u8]) -> Outcome<Option<Duration>> {
    match parse_i64(arg).ok_or("ERR timeout is not an integer or out of range")? {
        ..0 => Err("ERR timeout is negative".into()),
        ms if ms.checked_add_unsigned(cx.access.now_ms()).is_none() => {
            Err("ERR timeout is out of range".into())
        }
        ms => Ok((ms > 0).then(|| Duration::from_millis(ms as u64))),
    }
}

/// What a command waits for.
pub(super) struct Waiting<'a> {
    pub keys: Args<'a>,
    pub kind: Kind,
    pub timeout: Option<Duration>,
    /// How often to try even though no key has changed.
    pub retry: Option<Duration>,
}

/// As [`wait_until`], for a pop.
pub(super) fn wait<A: Answer>(
    cx: &mut Context<'_, '_>,
    (keys, kind): (Args<'_>, Kind),
    timeout: Option<Duration>,
    attempt: impl Fn(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<A>> + Send + Sync + 'static,
) -> Outcome<bool> {
    wait_until(cx, Waiting { keys, kind, timeout, retry: None }, attempt)
}

/// Has the session wait until `attempt` gives a reply. Inside EXEC it is tried once, and this returns
/// false if it gave none.
pub(super) fn wait_until<A: Answer>(
    cx: &mut Context<'_, '_>,
    Waiting { keys, kind, timeout, retry }: Waiting<'_>,
    mut attempt: impl FnMut(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<A>> + Send + Sync + 'static,
) -> Outcome<bool> {
    let keys: Vec<Box<[u8]>> = keys.iter().map(|&key| key.into()).collect();
    // Most pops need not wait, and are spared the cost of a place in line.
    if cx.client.is_in_exec || !cx.access.is_awaited(&keys, kind)? {
        let is_answered = attempt(cx.access, &keys)?.map(|answer| answer.write(cx.out)).is_some();
        if is_answered || cx.client.is_in_exec {
            return Ok(is_answered);
        }
    }
    let (protocol, is_connected) = (cx.out.protocol(), cx.client.peer.is_connected.clone());
    let (keyspace, queues, mut has_waited) =
        (cx.host.keyspace.db(cx.client.db)?, keys.clone(), false);
    let reply = move |access: &mut Access<'_>| {
        // A client that has gone gets an empty reply, and so leaves the element for another.
        if std::mem::replace(&mut has_waited, true) && is_connected.as_ref().is_some_and(|it| !it())
        {
            return Ok(Some(Vec::new()));
        }
        let mut reply = Writer::new(protocol);
        Ok(attempt(access, &keys)?
            .map(|answer| answer.write(&mut reply))
            .map(|()| reply.as_bytes().to_vec()))
    };
    let pop = match cx.client.peer.is_connected {
        Some(_) => Pop::Remote(
            keyspace.wait(queues, kind, reply).retrying(retry),
            timeout.and_then(|it| Instant::now().checked_add(it)),
        ),
        None => Pop::Local(keyspace.wait_async(queues, kind, timeout, reply).retrying(retry)),
    };
    cx.client.blocked = Some(Blocked { pop, _token: cx.host.blocked_token.clone() });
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

/// The arguments of LMPOP or ZMPOP from the number of keys on: the keys, the end and the count.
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
