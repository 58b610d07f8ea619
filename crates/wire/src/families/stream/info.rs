//! `XINFO STREAM`.

use shardis_keyspace::Error;
use shardis_resp::Writer;
use shardis_stream::{Consumer, Group, Id, Pending, Stream};

use super::parse::has_stream;
use crate::answer::{Answer, write_facts};
use crate::args::{Args, int, is};
use crate::context::Context;
use crate::failure::{Failure, Outcome};

const DEFAULT_COUNT: usize = 10;

/// A part of a reply that a function writes.
struct Part<F>(F);

impl<F: Fn(&mut Writer)> Answer for Part<F> {
    fn write(&self, out: &mut Writer) {
        self.0(out);
    }
}

pub(super) fn stream(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    if !has_stream(cx, a[2])? {
        return Err(Error::NoSuchKey.into());
    }
    let full_count = match a[3..] {
        [] => None,
        [full] if is(full, "full") => Some(DEFAULT_COUNT),
        [full, word, count] if is(full, "full") && is(word, "count") => Some(match int(count)? {
            ..0 => DEFAULT_COUNT,
            0 => usize::MAX,
            count => count as usize,
        }),
        _ => return Err(Failure::misused(a)),
    };
    let now_ms = cx.access.now_ms();
    Ok(cx.access.view::<Stream, _>(a[2], |stream| {
        write_stream(cx.out, stream.ok_or(Error::NoSuchKey)?, full_count, now_ms);
        Ok(())
    })?)
}

fn write_stream(out: &mut Writer, stream: &Stream, full_count: Option<usize>, now_ms: u64) {
    let marks = stream.marks();
    let blocks = stream.blocks().len();
    let idempotence = stream.idempotence();
    let retention = idempotence.map(|it| it.retention()).unwrap_or_default();
    let names: Vec<_> = idempotence
        .iter()
        .flat_map(|it| it.producers(now_ms))
        .map(|(_, names)| names.len())
        .collect();
    let (added, duplicates) = idempotence.map_or((0, 0), |it| (it.added, it.duplicates));
    let common: &[(&str, &dyn Answer)] = &[
        ("length", &stream.len()),
        ("radix-tree-keys", &blocks),
        ("radix-tree-nodes", &(blocks + 1)),
        ("last-generated-id", &marks.last_id),
        ("max-deleted-entry-id", &marks.max_deleted_id),
        ("entries-added", &marks.entries_added),
        ("recorded-first-entry-id", &stream.first_id()),
        ("idmp-duration", &retention.seconds),
        ("idmp-maxsize", &retention.names),
        ("pids-tracked", &names.len()),
        ("iids-tracked", &names.iter().sum::<usize>()),
        ("iids-added", &added),
        ("iids-duplicates", &duplicates),
    ];
    let mut write = |rest: &[(&str, &dyn Answer)]| write_facts(out, &[common, rest].concat());
    let Some(count) = full_count else {
        let (first, last) = (stream.range(..).next(), stream.range(..).next_back());
        return write(&[
            ("groups", &stream.group_count()),
            ("first-entry", &first),
            ("last-entry", &last),
        ]);
    };
    let groups = stream
        .groups()
        .map(|group| Part(move |out: &mut Writer| write_group(out, stream, group, count)));
    write(&[
        ("entries", &stream.range(..).take(count).collect::<Vec<_>>()),
        ("groups", &groups.collect::<Vec<_>>()),
    ]);
}

fn pending_list<'a>(
    pending: impl Iterator<Item = Pending<'a>>,
    with_consumer: bool,
) -> Vec<impl Answer> {
    let write = move |out: &mut Writer, it: Pending<'_>| {
        out.array(3 + usize::from(with_consumer));
        it.id.write(out);
        if with_consumer {
            out.bulk(it.consumer.unwrap_or_default());
        }
        it.delivered_ms.write(out);
        it.deliveries.write(out);
    };
    pending.map(|it| Part(move |out: &mut Writer| write(out, it))).collect()
}

fn write_group(out: &mut Writer, stream: &Stream, (name, group): (&[u8], &Group), count: usize) {
    let consumers = group
        .consumers()
        .map(|it| Part(move |out: &mut Writer| write_consumer(out, group, it, count)));
    write_facts(
        out,
        &[
            ("name", &name),
            ("last-delivered-id", &group.position.last_id),
            ("entries-read", &group.position.entries_read),
            ("lag", &stream.lag(group)),
            ("pel-count", &group.pending_len()),
            ("nacked-count", &group.released().len()),
            ("pending", &pending_list(group.pending_from(Id::MIN).take(count), true)),
            ("consumers", &consumers.collect::<Vec<_>>()),
        ],
    );
}

fn write_consumer(
    out: &mut Writer,
    group: &Group,
    (name, consumer): (&[u8], &Consumer),
    count: usize,
) {
    let pending = consumer.pending_from(Id::MIN).filter_map(|id| group.pending(id));
    write_facts(
        out,
        &[
            ("name", &name),
            ("seen-time", &consumer.seen_ms),
            ("active-time", &consumer.active_ms.map_or(-1, |ms| ms as i64)),
            ("pel-count", &consumer.pending_len()),
            ("pending", &pending_list(pending.take(count), false)),
        ],
    );
}
