//! `DUMP` and `RESTORE`.

use shardis_commands::{Expiry, cmd};
use shardis_keyspace::Error;

use crate::args::{Args, Options, int};
use crate::context::{Context, DataCommand, spec};
use crate::failure::{Outcome, SYNTAX};
use crate::spec::*;

pub(super) static SPECS: &[DataCommand] = &[
    spec("dump", 2, READS, KEY, |cx, a| {
        cx.run(cmd::dump(a[1])).and_then(|it| cx.reply(it.as_deref()))
    }),
    spec("restore", -4, GROWS, KEY, restore),
];

fn restore(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let [mut replace, mut is_absolute, mut has_idle_time, mut has_frequency] = [false; 4];
    let mut options = Options(&a[4..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"replace" => replace = true,
            b"absttl" => is_absolute = true,
            // `IDLETIME` and `FREQ` are validated and ignored, since the eviction policy tracks
            // neither.
            b"idletime" if !has_frequency => match int(options.value()?)? {
                0.. => has_idle_time = true,
                _ => return Err("ERR Invalid IDLETIME value, must be >= 0".into()),
            },
            b"freq" if !has_idle_time => match int(options.value()?)? {
                0..=255 => has_frequency = true,
                _ => return Err("ERR Invalid FREQ value, must be >= 0 and <= 255".into()),
            },
            _ => return Err(SYNTAX),
        }
    }
    if !replace && cx.run(cmd::exists(a[1]))? {
        return Err(Error::KeyExists.into());
    }
    let expiry = match int(a[2])? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        ms if is_absolute => Some(Expiry::AtMs(ms as u64)),
        ms => Some(Expiry::InMs(ms as u64)),
    };
    cx.answer(cmd::restore(a[1], a[3], expiry, replace))
}
