//! `XREAD` and `XREADGROUP`.

use std::time::Duration;

use shardis_commands::{
    Command, Delivery, ReadFrom, StreamEntry, claim_period, cmd, stream_reader,
};
use shardis_keyspace::{Access, Kind, Result, Value};
use shardis_resp::{Writer, parse_i64};
use shardis_stream::{Id, ReadOptions};

use super::parse::{self, check_group, has_stream};
use super::replies::ByStream;
use crate::answer::{Answer, OrNullArray};
use crate::args::{Args, Options, int, timeout_ms};
use crate::context::Context;
use crate::failure::{Failure, Outcome, SYNTAX};
use crate::families::blocking::{Waiting, wait_until};

#[derive(Default)]
struct Request<'a> {
    keys: Args<'a>,
    ids: Args<'a>,
    /// The group and the consumer.
    names: Option<Args<'a>>,
    options: ReadOptions,
    /// `None` without `BLOCK`, and `Some(None)` to block for ever.
    timeout: Option<Option<Duration>>,
}

fn request<'a>(cx: &Context<'_, '_>, a: Args<'a>, is_grouped: bool) -> Outcome<Request<'a>> {
    let mut request = Request::default();
    let mut options = Options(&a[1..]);
    let only_grouped = |option: &str| match is_grouped {
        true => Ok(()),
        false => Err(format!(
            "ERR The {option} option is only supported by XREADGROUP. You called XREAD instead."
        )),
    };
    loop {
        match (&*options.next_keyword().ok_or(SYNTAX)?, options.0) {
            (b"streams", [_, ..]) => break,
            (b"block", [_, ..]) => {
                request.timeout = Some(timeout_ms(options.value()?, cx.access.now_ms())?)
            }
            (b"count", [_, ..]) => {
                request.options.count = int(options.value()?)?.try_into().ok().filter(|&it| it > 0)
            }
            (b"group", [_, _, ..]) => {
                only_grouped("GROUP")?;
                request.names = Some(options.values(2)?);
            }
            (b"noack", _) => {
                only_grouped("NOACK")?;
                request.options.no_ack = true;
            }
            (b"claim", [_, ..]) => {
                only_grouped("CLAIM")?;
                let ms = parse_i64(options.value()?)
                    .ok_or("ERR min-idle-time is not an integer or out of range")?;
                let ms = ms.try_into().or(Err("ERR min-idle-time must be a positive integer"))?;
                request.options.claim_after = Some(Duration::from_millis(ms));
            }
            _ => return Err(SYNTAX),
        }
    }
    (request.keys, request.ids) = options.0.split_at(options.0.len() / 2);
    if request.keys.len() != request.ids.len() {
        let (name, ids) =
            if is_grouped { ("xreadgroup", "ID or '>'") } else { ("xread", "ID, '+', or '$'") };
        return Err(format!("ERR Unbalanced '{name}' list of streams: for each stream key an {ids} must be specified.").into());
    }
    Ok(request)
}

/// Replies with the result of `attempt`. With `BLOCK`, a client waits until there is one.
fn answer<T: Answer>(
    cx: &mut Context<'_, '_>,
    request: &Request<'_>,
    mut attempt: impl FnMut(&mut Access<'_>, &[Box<[u8]>]) -> Result<Option<ByStream<T>>>
    + Send
    + Sync
    + 'static,
) -> Outcome {
    let Some(timeout) = request.timeout else {
        let keys: Vec<_> = request.keys.iter().map(|&key| key.into()).collect();
        let found = attempt(cx.access, &keys)?;
        return cx.reply(OrNullArray(found));
    };
    let waiting = Waiting {
        keys: request.keys,
        kind: Kind::Stream,
        timeout,
        retry: claim_period(request.options),
    };
    if !wait_until(cx, waiting, attempt)? {
        cx.out.null_array();
    }
    Ok(())
}

fn read_start(id: &[u8]) -> Outcome<ReadFrom> {
    match id {
        b"$" => Ok(ReadFrom::End),
        b"+" => Ok(ReadFrom::Last),
        b">" => Err(Failure::Said(
            "ERR The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
        )),
        id => parse::id(id).map(ReadFrom::After),
    }
}

pub(super) fn read(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let request = request(cx, a, false)?;
    // Redis checks each key before its id.
    let check_keys = |last: usize| {
        request.keys[..=last].iter().try_for_each(|key| has_stream(cx, key).map(drop))
    };
    let start = |(at, id): (usize, &&[u8])| {
        read_start(id).or_else(|failure| check_keys(at).and(Err(failure)))
    };
    let starts = request.ids.iter().enumerate().map(start).collect::<Outcome<_>>()?;
    let mut reader = stream_reader(
        request.keys.iter().map(|&key| key.into()).collect(),
        starts,
        request.options.count,
    );
    answer(cx, &request, move |access, _| Ok(reader(access)?.map(ByStream)))
}

/// An entry in the reply to `XREADGROUP`. With `CLAIM`, an entry that is read with `>` also has its
/// idle time and its number of earlier deliveries.
enum Given {
    Entry(StreamEntry),
    WithHistory(Delivery),
}

impl Answer for Given {
    fn write(&self, out: &mut Writer) {
        match self {
            Self::Entry(entry) => entry.write(out),
            Self::WithHistory(delivery) => delivery.write(out),
        }
    }
}

/// Reads an id of `XREADGROUP`. Returns the id after which to list the consumer's pending entries,
/// or `None` to read new entries.
fn group_start(id: &[u8]) -> Outcome<Option<Id>> {
    match id {
        b">" => Ok(None),
        &[sign @ (b'$' | b'+')] => Err(format!(
            "ERR The {0} ID is meaningless in the context of XREADGROUP: you want to read the history of this consumer by \
             specifying a proper ID, or use the > ID to get new messages. The {0} ID would just return an empty result set.",
            char::from(sign)
        )
        .into()),
        id => parse::id(id).map(|id| (id != Id::MAX).then_some(id)),
    }
}

pub(super) fn read_group(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let request = request(cx, a, true)?;
    let names = request.names.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    let options = request.options;
    let start =
        |(key, id): (&&[u8], &&[u8])| check_group(cx, key, names[0]).and_then(|()| group_start(id));
    let starts = request.keys.iter().zip(request.ids).map(start).collect::<Outcome<Vec<_>>>()?;
    let (group, consumer) = (Value::new(names[0]), Value::new(names[1]));
    let read_new = move |access: &mut Access<'_>,
                         keys: &[Box<[u8]>],
                         [group, consumer]: [&Value; 2]|
          -> Result<Vec<_>> {
        let given = |it: Delivery| {
            if options.claim_after.is_some() {
                Given::WithHistory(it)
            } else {
                Given::Entry(it.entry)
            }
        };
        let read = cmd::xreadgroup(keys, group, consumer, options).apply(access)?;
        Ok(read.into_iter().map(|(key, all)| (key, all.into_iter().map(given).collect())).collect())
    };
    answer(cx, &request, move |access, keys| {
        let read: Vec<_> = match starts.iter().any(Option::is_some) {
            false => read_new(access, keys, [&group, &consumer])?,
            true => access.lock(keys, |access| {
                access.admit(Default::default())?;
                let mut read = Vec::new();
                for (key, start) in keys.iter().zip(&starts) {
                    let Some(after) = *start else {
                        read.extend(read_new(
                            access,
                            std::slice::from_ref(key),
                            [&group, &consumer],
                        )?);
                        continue;
                    };
                    let own = cmd::xreadgroup_pending(key, &group, &consumer, after, options.count)
                        .apply(access)?;
                    read.push((Value::new(key), own.into_iter().map(Given::Entry).collect()));
                }
                Ok(read)
            })?,
        };
        Ok((!read.is_empty()).then_some(ByStream(read)))
    })
}
