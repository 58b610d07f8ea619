//! Reading and writing a stream in pieces.

use shardis_commands::prelude::*;
use shardis_commands::{
    GroupStart, PendingRange, StreamEntry, XAddOptions, XRange, XSetIdOptions, cmd,
};
use shardis_keyspace::{Result, Thresholds, Value};
use shardis_stream::{
    Change, ClaimOptions, Group, GroupPosition, Id, Pending, Release, Stream, Trim,
};

use super::held::{BIG_BYTES, PIECE_ELEMENTS};

/// Reads a stream with its groups. The record of recent idempotent adds from its producers is not
/// copied, since no command lists it.
pub(super) fn read_stream(from: &impl Backend, key: &Value) -> Result<Stream> {
    let (mut stream, limits) = (Stream::new(), Thresholds::default().stream);
    loop {
        let piece =
            from.xrange(key, XRange::after(stream.marks().last_id).count(PIECE_ELEMENTS))?;
        for entry in &piece {
            let fields: Vec<_> =
                entry.fields.iter().map(|(name, value)| (&**name, &**value)).collect();
            stream.add(entry.id, &fields, limits, &mut ())?;
        }
        if piece.len() < PIECE_ELEMENTS {
            break;
        }
    }
    stream.set_marks(from.xinfo_stream(key)?.marks, &mut ())?;
    for info in from.xinfo_groups(key)? {
        stream.insert_group(&info.name, read_group(from, key, &info.name, info.position)?)?;
    }
    Ok(stream)
}

fn read_group(
    from: &impl Backend,
    key: &Value,
    name: &Value,
    position: GroupPosition,
) -> Result<Group> {
    let (mut group, now_ms) = (Group::new(position), from.now_ms()?);
    let before_now = |time: std::time::Duration| now_ms.saturating_sub(time.as_millis() as u64);
    for consumer in from.xinfo_consumers(key, name)? {
        group.add_consumer(
            &consumer.name,
            before_now(consumer.idle),
            consumer.inactive.map(before_now),
        );
    }
    let mut next = Some(Id::MIN);
    while let Some(first) = next {
        let piece = from.xpending_range(key, name, PendingRange::new(first.., PIECE_ELEMENTS))?;
        for entry in &piece {
            let holder =
                entry.holder.as_ref().map(|(consumer, idle)| (&**consumer, before_now(*idle)));
            let (consumer, delivered_ms) = holder.unzip();
            group.set_pending(Pending {
                id: entry.id,
                consumer,
                delivered_ms: delivered_ms.unwrap_or(0),
                deliveries: entry.deliveries,
            });
        }
        next = piece.get(PIECE_ELEMENTS - 1).and_then(|last| last.id.next());
    }
    Ok(group)
}

/// Writes a stream with its groups, and calls `after_piece` after each batch of entries.
pub(super) fn write_stream(
    to: &impl Backend,
    key: &[u8],
    stream: &Stream,
    after_piece: impl Fn() -> Result<()>,
) -> Result<()> {
    let (mut piece, mut bytes) = (Vec::new(), 0);
    let mut outcome = Ok(());
    let mut write = |change: Change<'_>| {
        if let Change::Added { id, fields } = change {
            bytes += fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
            piece.push(StreamEntry {
                id,
                fields: fields.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
            });
            if piece.len() < PIECE_ELEMENTS && bytes < BIG_BYTES {
                return Ok(());
            }
        }
        if !piece.is_empty() {
            let mut batch = to.batch();
            for entry in &piece {
                batch.push(cmd::xadd_opts(key, &entry.fields, XAddOptions::new().id(entry.id)));
            }
            batch.run().and_then(|()| after_piece())?;
            (piece, bytes) = (Vec::new(), 0);
        }
        apply(to, key, change)
    };
    stream
        .rebuild(&mut |change: Change<'_>| outcome = outcome.clone().and_then(|()| write(change)));
    outcome
}

/// Applies one change from [`Stream::rebuild`]. Added entries are ignored here, since
/// `write_stream` writes them in batches.
fn apply(to: &impl Backend, key: &[u8], change: Change<'_>) -> Result<()> {
    match change {
        Change::Deleted(id) => to.xdel(key, id).map(drop),
        Change::Trimmed { last, .. } => {
            to.xtrim(key, last.next().map_or(Trim::max_len(0), Trim::min_id)).map(drop)
        }
        Change::Marked(marks) => {
            let mut options = XSetIdOptions::default();
            options.entries_added = Some(marks.entries_added);
            options.max_deleted_id = Some(marks.max_deleted_id);
            to.xsetid(key, marks.last_id, options)
        }
        Change::GroupCreated { group, .. } => {
            to.xgroup_create(key, group, GroupStart::BEGINNING, false)
        }
        Change::GroupMoved { group, position } => {
            let mut start = GroupStart::after(position.last_id);
            start.entries_read = position.entries_read;
            to.xgroup_setid(key, group, start)
        }
        Change::ConsumerCreated { group, consumer } => {
            to.xgroup_createconsumer(key, group, consumer).map(drop)
        }
        Change::Pending {
            group,
            pending: Pending { id, consumer: Some(consumer), delivered_ms, deliveries },
        } => {
            let mut options = ClaimOptions::default();
            options.force = true;
            options.just_id = true;
            options.delivered_ms = Some(delivered_ms);
            options.deliveries = Some(deliveries);
            to.xclaim(key, group, consumer, &[id], options).map(drop)
        }
        Change::Pending { group, pending } => {
            to.xnack(key, group, &[pending.id], Release::Count(pending.deliveries), true).map(drop)
        }
        Change::Named { producer, name, id } => to.xidmprecord(key, producer, name, id),
        Change::Retained(retention) => to.xcfgset(key, retention),
        _ => Ok(()),
    }
}
