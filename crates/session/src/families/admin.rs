//! The server's role, its slow log, and shutting it down.

use shardis_resp::{Writer, parse_i64};
use shardis_wire::answer::Answer;
use shardis_wire::args::{Args, keyword};
use shardis_wire::failure::{Failure, Outcome, SYNTAX};
use shardis_wire::spec::*;

use super::{help, needs_subcommand};
use crate::busy::BUSY_ERROR;
use crate::context::{Command, Context, spec};
use crate::timing::SlowCommand;

const NO_CLUSTER: Failure = Failure::Said("ERR This instance has cluster support disabled");

pub(super) static SPECS: &[Command] = &[
    spec("role", 1, NOT_IN_SCRIPT, NO_KEY, |cx, _| {
        cx.reply(vec![&"master" as &dyn Answer, &0usize, &Vec::<bool>::new()])
    }),
    spec("readonly", 1, 0, NO_KEY, |_, _| Err(NO_CLUSTER)),
    spec("readwrite", 1, 0, NO_KEY, |_, _| Err(NO_CLUSTER)),
    spec("cluster", -2, NOT_IN_SCRIPT, NO_KEY, |_, _| Err(NO_CLUSTER)),
    spec("shutdown", -1, NOT_IN_MULTI | NOT_IN_SCRIPT | WHILE_BUSY, NO_KEY, shutdown),
    spec("slowlog", -2, 0, NO_KEY, needs_subcommand),
    spec("slowlog|get", -2, 0, NO_KEY, |cx, a| {
        let count = match a[2..] {
            [] => 10,
            [count] => parse_i64(count)
                .filter(|&it| it >= -1)
                .ok_or("ERR count should be greater than or equal to -1")?,
            _ => return Err(Failure::misused(a)),
        };
        let state = cx.host.slow_log.state.lock();
        cx.reply(state.list.iter().take(count as usize).collect::<Vec<_>>())
    }),
    spec("slowlog|len", 2, 0, NO_KEY, |cx, _| {
        let len = cx.host.slow_log.state.lock().list.len();
        cx.reply(len)
    }),
    spec("slowlog|reset", 2, 0, NO_KEY, |cx, _| {
        cx.host.slow_log.state.lock().list.clear();
        cx.reply(())
    }),
    spec("slowlog|help", 2, 0, NO_KEY, help),
];

impl Answer for &SlowCommand {
    fn write(&self, out: &mut Writer) {
        let (seconds, micros) = (self.at_ms / 1000, self.time.as_micros() as u64);
        vec![
            &self.id as &dyn Answer,
            &seconds,
            &micros,
            &self.args,
            &self.address,
            &self.client_name,
        ]
        .write(out);
    }
}

fn shutdown(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let words = ["save", "nosave", "abort", "now", "force"];
    let has = |word: &str| a[1..].iter().any(|arg| *keyword(arg) == *word.as_bytes());
    let are_all_known =
        a[1..].iter().all(|arg| words.iter().any(|word| *keyword(arg) == *word.as_bytes()));
    let is_busy = cx.host.script_state.is_busy();
    match words.map(has) {
        _ if !are_all_known => return Err(SYNTAX),
        [false, false, true, false, false] => return Err("ERR No shutdown in progress.".into()),
        [true, true, ..] | [_, _, true, ..] => return Err(SYNTAX),
        [_, false, ..] if is_busy => return Err(BUSY_ERROR),
        _ => {}
    }
    let stop = cx.client.peer.shutdown.clone();
    let stop =
        stop.ok_or("ERR this server is part of an application, which alone can shut it down")?;
    if let Some(folder) = &cx.host.folder
        && has("save")
    {
        folder.save().or_else(|error| if has("force") { Ok(()) } else { Err(error) })?;
    }
    // As in Redis, the end of the connection is the only reply.
    cx.client.is_closing = true;
    stop(is_busy);
    Ok(())
}
