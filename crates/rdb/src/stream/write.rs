//! Writing a stream: in version 3, or in version 5 if the stream needs it.

use std::io::{self, Write};

use shardis_stream::{Entry, Group, Id, Idempotence, Stream};

use super::{SAME_NAMES, UNKNOWN};
use crate::format::{RELEASED_ENTRIES_VERSION, types};
use crate::listpack::Listpack;
use crate::save::Encoder;

/// Whether the stream has producers or released entries. Those are written in Redis's newest stream
/// version, which Valkey does not read.
fn needs_newest(stream: &Stream) -> bool {
    stream.idempotence().is_some() || stream.groups().any(|(_, group)| !group.released().is_empty())
}

pub(crate) fn type_of(stream: &Stream) -> u8 {
    types::STREAMS[if needs_newest(stream) { 4 } else { 2 }]
}

pub(crate) fn write(encoder: &mut Encoder<impl Write>, stream: &Stream) -> io::Result<()> {
    let is_newest = needs_newest(stream);
    let marks = stream.marks();
    let mut listpack = Listpack::default();
    encoder.length(stream.blocks().len() as u64)?;
    for entries in stream.blocks() {
        let base = fill(&mut listpack, entries);
        encoder.string(&u128::from(base).to_be_bytes())?;
        encoder.string(&listpack.bytes)?;
    }
    encoder.length(stream.len() as u64)?;
    encoder.id(marks.last_id)?;
    encoder.id(stream.first_id())?;
    encoder.id(marks.max_deleted_id)?;
    encoder.length(marks.entries_added)?;
    encoder.length(stream.group_count() as u64)?;
    for (name, group) in stream.groups() {
        encoder.string(name)?;
        encoder.group(group, is_newest)?;
    }
    if is_newest {
        encoder.version = RELEASED_ENTRIES_VERSION;
        encoder.producers(stream.idempotence().unwrap_or(&Idempotence::default()))?;
    }
    Ok(())
}

impl<W: Write> Encoder<W> {
    fn id(&mut self, id: Id) -> io::Result<()> {
        self.length(id.ms).and_then(|()| self.length(id.seq))
    }

    fn raw_id(&mut self, id: Id) -> io::Result<()> {
        self.out.write_all(&u128::from(id).to_be_bytes())
    }

    fn group(&mut self, group: &Group, is_newest: bool) -> io::Result<()> {
        self.id(group.position.last_id)?;
        self.length(group.position.entries_read.unwrap_or(UNKNOWN))?;
        self.length(group.pending_len() as u64)?;
        for pending in group.pending_from(Id::MIN) {
            self.raw_id(pending.id)?;
            self.out.write_all(&pending.delivered_ms.to_le_bytes())?;
            self.length(pending.deliveries)?;
        }
        self.length(group.consumer_count() as u64)?;
        for (name, consumer) in group.consumers() {
            self.string(name)?;
            self.out.write_all(
                [consumer.seen_ms, consumer.active_ms.unwrap_or(UNKNOWN)]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            )?;
            self.length(consumer.pending_len() as u64)?;
            consumer.pending_from(Id::MIN).try_for_each(|id| self.raw_id(id))?;
        }
        if is_newest {
            let released = group.released();
            self.length(released.len() as u64)?;
            released.iter().try_for_each(|pending| self.raw_id(pending.id))?;
        }
        Ok(())
    }

    fn producers(&mut self, idempotence: &Idempotence) -> io::Result<()> {
        let retention = idempotence.retention();
        let producers = idempotence.producers(0).collect::<Vec<_>>();
        self.length(retention.seconds)?;
        self.length(retention.names)?;
        self.length(producers.len() as u64)?;
        for (producer, names) in producers {
            self.string(producer)?;
            self.length(names.len() as u64)?;
            for (name, id) in names {
                self.string(name)?;
                self.id(id)?;
            }
        }
        self.length(idempotence.added).and_then(|()| self.length(idempotence.duplicates))
    }
}

/// Encodes `entries` into `listpack` as one block, and returns the first entry's id.
fn fill<'a>(listpack: &mut Listpack, entries: impl Iterator<Item = Entry<'a>> + Clone) -> Id {
    let first = entries.clone().next().expect("no block is empty");
    let names = || first.fields.clone().map(|(name, _)| name);
    listpack.start();
    let (live, deleted) = (entries.clone().count(), 0);
    listpack.integer(live as i64);
    listpack.integer(deleted);
    listpack.integer(names().len() as i64);
    names().for_each(|name| name.with_bytes(|it| listpack.text(it)));
    listpack.integer(0);
    for Entry { id, fields } in entries {
        let start = listpack.count;
        let has_same_names = fields.clone().map(|(name, _)| name).eq(names());
        listpack.integer(if has_same_names { SAME_NAMES } else { 0 });
        listpack.integer(id.ms.wrapping_sub(first.id.ms) as i64);
        listpack.integer(id.seq.wrapping_sub(first.id.seq) as i64);
        if !has_same_names {
            listpack.integer(fields.len() as i64);
        }
        for (name, value) in fields {
            if !has_same_names {
                name.with_bytes(|it| listpack.text(it));
            }
            value.with_bytes(|it| listpack.text(it));
        }
        listpack.integer((listpack.count - start) as i64);
    }
    listpack.finish();
    first.id
}
