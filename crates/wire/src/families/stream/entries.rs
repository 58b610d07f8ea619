//! Adding, ranging over and removing entries.

use shardis_commands::{Dedup, XAddOptions, XRange, XSetIdOptions, cmd};
use shardis_keyspace::Error;
use shardis_stream::{Deletion, Error as StreamError, Id, NewId, Retention, Threshold, Trim};

use super::parse::{self, has_stream, peek};
use crate::answer::Answer;
use crate::args::{Args, Options, int, is, keyword, not_negative, pairs};
use crate::context::{Caller, Context};
use crate::failure::{Failure, Outcome, SYNTAX};

/// The trimming options that `XADD` and `XTRIM` share, filled in as they are parsed.
#[derive(Default)]
struct Trimming {
    trim: Option<Trim>,
    limit: Option<u64>,
    references: Option<shardis_stream::References>,
}

impl Trimming {
    /// Parses the option that starts with `word`. Returns false if it is not a trimming option.
    fn take(&mut self, word: &[u8], options: &mut Options<'_>) -> Outcome<bool> {
        match (&*keyword(word), options.0) {
            (b"maxlen" | b"minid", [_, ..]) if self.trim.is_some() => {
                return Err("ERR syntax error, MAXLEN and MINID options at the same time are not compatible".into());
            }
            (strategy @ (b"maxlen" | b"minid"), [_, ..]) => {
                let is_approximate =
                    matches!(options.0, [b"~" | b"=", _, ..]) && options.value()? == b"~";
                let trim = Trim::to(match strategy {
                    b"minid" => Threshold::MinId(parse::id(options.value()?)?),
                    _ => Threshold::MaxLen(not_negative(
                        options.value()?,
                        "ERR The MAXLEN argument must be >= 0.",
                    )?),
                });
                self.trim = Some(if is_approximate { trim.approximate() } else { trim });
            }
            (b"limit", [_, ..]) => {
                self.limit =
                    Some(not_negative(options.value()?, "ERR The LIMIT argument must be >= 0.")?)
            }
            (b"keepref" | b"delref" | b"acked", _) if self.references.is_none() => {
                self.references = Some(parse::references(word)?)
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Checks the options against each other. A replayed command may have `LIMIT` without `~`,
    /// since Redis logs an approximate trim as an exact one but leaves its `LIMIT` in.
    fn finish(self, is_replayed: bool) -> Outcome<Option<Trim>> {
        let is_approximate = self.trim.is_some_and(|trim| trim.is_approximate);
        match (self.trim, self.limit) {
            (None, Some(1..)) => {
                Err("ERR syntax error, LIMIT cannot be used without specifying a trimming strategy"
                    .into())
            }
            (_, Some(_)) if !is_approximate && !is_replayed => {
                Err("ERR syntax error, LIMIT cannot be used without the special ~ option".into())
            }
            (trim, limit) => Ok(trim.map(|mut trim| {
                trim.limit = limit.filter(|_| is_approximate);
                trim.references(self.references.unwrap_or_default())
            })),
        }
    }
}

fn new_id(arg: &[u8]) -> Outcome<NewId> {
    Ok(match arg.strip_suffix(b"-*") {
        Some(ms) if !ms.contains(&b'-') => NewId::InMs(parse::id(ms)?.ms),
        _ => NewId::Exact(parse::id(arg)?),
    })
}

fn dedup<'a>(option: &str, names: Args<'a>) -> Outcome<Dedup<'a>> {
    match (names[0], names.get(1).copied()) {
        ([], _) => {
            Err(format!("ERR syntax error, {option} requires a non-empty producer ID").into())
        }
        (_, Some([])) => Err("ERR syntax error, IDMP requires a non-empty idempotent ID".into()),
        (producer, name) => Ok(Dedup { producer, name }),
    }
}

pub(super) fn add(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let mut wanted = XAddOptions::new();
    let mut trimming = Trimming::default();
    let mut options = Options(&a[2..]);
    while let Ok(word) = options.value()
        && word != b"*"
    {
        let dedup_option = [("IDMPAUTO", 1), ("IDMP", 2)]
            .into_iter()
            .find(|&(it, len)| is(word, it) && len <= options.0.len());
        if let Some((option, len)) = dedup_option {
            if wanted.dedup.is_some() {
                return Err("ERR syntax error, IDMP/IDMPAUTO specified multiple times".into());
            }
            wanted.dedup = Some(dedup(option, options.values(len)?)?);
        } else if is(word, "nomkstream") {
            wanted.must_exist = true;
        } else if !trimming.take(word, &mut options)? {
            wanted.id = new_id(word)?;
            break;
        }
    }
    // A logged `XADD` has the id that was generated, in place of `*`.
    if wanted.dedup.is_some() && wanted.id != NewId::Auto && cx.caller != Caller::Log {
        return Err(
            "ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs".into()
        );
    }
    wanted.trim = trimming.finish(cx.caller == Caller::Log)?;
    match pairs(options.0)? {
        fields if fields.is_empty() => Err(Failure::Arity),
        _ if wanted.id == NewId::Exact(Id::MIN) => Err(Error::Stream(StreamError::IdIsZero).into()),
        fields => cx.answer(cmd::xadd_opts(a[1], &fields, wanted)),
    }
}

pub(super) fn trim(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let mut trimming = Trimming::default();
    let mut options = Options(&a[2..]);
    while let Ok(word) = options.value() {
        if !trimming.take(word, &mut options)? {
            return Err(SYNTAX);
        }
    }
    if trimming.trim.is_none() {
        trimming.limit.take_if(|limit| *limit == 0);
    }
    let trim = trimming.finish(cx.caller == Caller::Log)?;
    cx.answer(cmd::xtrim(
        a[1],
        trim.ok_or("ERR syntax error, XTRIM must be called with a trimming strategy")?,
    ))
}

pub(super) fn range(cx: &mut Context<'_, '_>, a: Args<'_>, is_reversed: bool) -> Outcome {
    let range = match is_reversed {
        false => XRange::new(parse::interval(a[2], a[3])?),
        true => XRange::new(parse::interval(a[3], a[2])?).rev(),
    };
    let mut count = usize::MAX;
    let mut options = Options(&a[4..]);
    while let Ok(word) = options.value() {
        if !is(word, "count") {
            return Err(SYNTAX);
        }
        count = int(options.value()?)?.max(0) as usize;
    }
    if count == 0 && has_stream(cx, a[1])? {
        return cx.reply_with(|out| out.null_array());
    }
    let out = &mut *cx.out;
    let write_all = cmd::xrange_with(a[1], range.count(count), |entries| {
        let start = out.mark();
        let len = entries.map(|entry| entry.write(out)).count();
        out.insert_at(start, |out| out.array(len));
    });
    cx.declared.run(write_all, cx.access)
}

pub(super) fn delete(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match parse::ids(&a[2..]) {
        Ok(ids) => cx.answer(cmd::xdel_many(a[1], &ids)),
        Err(failure) if has_stream(cx, a[1])? => Err(failure),
        Err(_) => cx.reply(0usize),
    }
}

pub(super) fn delete_with_references(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let exists = has_stream(cx, a[1])?;
    let (ids, references) = parse::deletion(&a[2..])?;
    if !exists {
        return cx.reply(vec![Deletion::Missing; ids.len()]);
    }
    cx.answer(cmd::xdelex(a[1], &parse::ids(ids)?, references))
}

pub(super) fn set_id(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let last_id = parse::id(a[2])?;
    let mut wanted = XSetIdOptions::default();
    let mut options = Options(&a[3..]);
    while let Some(word) = options.next_keyword() {
        match &*word {
            b"entriesadded" => {
                wanted.entries_added =
                    Some(not_negative(options.value()?, "ERR entries_added must be positive")?)
            }
            b"maxdeletedid" => wanted.max_deleted_id = Some(parse::id(options.value()?)?),
            _ => return Err(SYNTAX),
        }
        if wanted.max_deleted_id > Some(last_id) {
            return Err(
                "ERR The ID specified in XSETID is smaller than the provided max_deleted_entry_id"
                    .into(),
            );
        }
    }
    cx.answer(cmd::xsetid(a[1], last_id, wanted))
}

pub(super) fn configure(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let old = peek(cx, a[1], |stream| {
        Ok(stream.ok_or(Error::NoSuchKey)?.idempotence().map(|it| it.retention()))
    })?;
    let mut seconds = None;
    let mut names = None;
    let mut options = Options(&a[2..]);
    while let Some(word) = options.next_keyword() {
        let (setting, name, most, unit) = match &*word {
            b"idmp-duration" => (&mut seconds, "IDMP-DURATION", Retention::MAX.seconds, "seconds"),
            b"idmp-maxsize" => (&mut names, "IDMP-MAXSIZE", Retention::MAX.names, "entries"),
            _ => return Err(SYNTAX),
        };
        let value = options.value()?;
        if setting.is_some() {
            return Err(format!("ERR {name} specified multiple times").into());
        }
        let value = int(value)? as u64;
        if !(1..=most).contains(&value) {
            return Err(format!("ERR {name} must be between 1 and {most} {unit}").into());
        }
        *setting = Some(value);
    }
    if seconds.is_none() && names.is_none() {
        return Err("ERR At least one parameter must be specified".into());
    }
    let old = old.unwrap_or_default();
    cx.answer(cmd::xcfgset(
        a[1],
        Retention { seconds: seconds.unwrap_or(old.seconds), names: names.unwrap_or(old.names) },
    ))
}

pub(super) fn record_name(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match (parse::id(a[4])?, a[2], a[3]) {
        (_, [], _) => Err("ERR producer ID must be non-empty".into()),
        (_, _, []) => Err("ERR idempotent ID must be non-empty".into()),
        (id, producer, name) => cx.answer(cmd::xidmprecord(a[1], producer, name, id)),
    }
}
