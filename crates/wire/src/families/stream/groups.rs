//! `XGROUP CREATE` and `XGROUP SETID`.

use shardis_commands::{GroupStart, cmd, existing_group};
use shardis_keyspace::Error;
use shardis_stream::Id;

use super::parse::{self, has_stream, peek};
use crate::args::{Args, Options, int};
use crate::context::Context;
use crate::failure::{Failure, Outcome};

/// Reads the options. Returns the value of `ENTRIESREAD`, and whether `MKSTREAM` was given.
fn options(a: Args<'_>, may_make: bool) -> Outcome<(Option<u64>, bool)> {
    let mut entries_read = None;
    let mut makes_stream = false;
    let mut options = Options(&a[5..]);
    while let Some(word) = options.next_keyword() {
        match (&*word, options.0) {
            (b"mkstream", _) if may_make => makes_stream = true,
            (b"entriesread", [_, ..]) => match int(options.value()?)? {
                ..-1 => return Err("ERR value for ENTRIESREAD must be positive or -1".into()),
                count => entries_read = count.try_into().ok(),
            },
            _ => return Err(Failure::misused(a)),
        }
    }
    Ok((entries_read, makes_stream))
}

fn start(
    arg: &[u8],
    entries_read: Option<u64>,
    parse: impl Fn(&[u8]) -> Outcome<Id>,
) -> Outcome<GroupStart> {
    let mut start = if arg == b"$" { GroupStart::END } else { GroupStart::after(parse(arg)?) };
    start.entries_read = entries_read;
    Ok(start)
}

pub(super) fn create(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let (entries_read, makes_stream) = options(a, true)?;
    if !has_stream(cx, a[2])? && !makes_stream {
        return Err(Error::NoSuchKey.into());
    }
    if a.len() > 8 {
        return Err(Failure::misused(a));
    }
    cx.answer(cmd::xgroup_create(a[2], a[3], start(a[4], entries_read, parse::id)?, makes_stream))
}

pub(super) fn set_id(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let (entries_read, _) = options(a, false)?;
    peek(cx, a[2], |stream| {
        existing_group(Some(stream.ok_or(Error::NoSuchKey)?), a[2], a[3]).map(drop)
    })?;
    if a.len() > 7 {
        return Err(Failure::misused(a));
    }
    cx.answer(cmd::xgroup_setid(
        a[2],
        a[3],
        start(a[4], entries_read, |arg| parse::id_or_end(arg, 0))?,
    ))
}
