//! Writing a stream, in the oldest version that has all of it.

use std::io::{self, Write};

use shardis_resp::parse_i64;
use shardis_stream::{Entry, Group, Id, Idempotence, Stream, Text};

use super::{SAME_NAMES, UNKNOWN};
use crate::format::{RELEASED_ENTRIES_VERSION, types};
use crate::save::Encoder;

/// Whether it has what only Redis's newest version holds, which Valkey does not read.
fn needs_newest(stream: &Stream) -> bool {
    stream.idempotence().is_some() || stream.groups().any(|(_, group)| !group.released().is_empty())
}

pub(crate) fn type_of(stream: &Stream) -> u8 {
    types::STREAMS[if needs_newest(stream) { 4 } else { 2 }]
}

pub(crate) fn write(encoder: &mut Encoder<impl Write>, stream: &Stream) -> io::Result<()> {
    let (is_newest, marks, mut listpack) =
        (needs_newest(stream), stream.marks(), Listpack::default());
    encoder.length(stream.blocks().len() as u64)?;
    for entries in stream.blocks() {
        let base = listpack.fill(entries);
        encoder.string(&u128::from(base).to_be_bytes())?;
        encoder.string(&listpack.bytes)?;
    }
    encoder.length(stream.len() as u64)?;
    [marks.last_id, stream.first_id(), marks.max_deleted_id]
        .into_iter()
        .try_for_each(|id| encoder.id(id))?;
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
        let (retention, producers) =
            (idempotence.retention(), idempotence.producers(0).collect::<Vec<_>>());
        [retention.seconds, retention.names, producers.len() as u64]
            .into_iter()
            .try_for_each(|it| self.length(it))?;
        for (producer, names) in producers {
            self.string(producer)?;
            self.length(names.len() as u64)?;
            names
                .into_iter()
                .try_for_each(|(name, id)| self.string(name).and_then(|()| self.id(id)))?;
        }
        self.length(idempotence.added).and_then(|()| self.length(idempotence.duplicates))
    }
}

/// A listpack in Redis's layout, which `containers` describes.
#[derive(Default)]
struct Listpack {
    bytes: Vec<u8>,
    count: usize,
}

impl Listpack {
    /// Makes it a block of these entries, and returns the first one's id.
    fn fill<'a>(&mut self, entries: impl Iterator<Item = Entry<'a>> + Clone) -> Id {
        let first = entries.clone().next().expect("no block is empty");
        let names = || first.fields.clone().map(|(name, _)| name);
        self.bytes.clear();
        self.bytes.resize(6, 0);
        self.count = 0;
        [entries.clone().count(), 0, names().len()]
            .into_iter()
            .for_each(|it| self.integer(it as i64));
        names().for_each(|name| self.text(name));
        self.integer(0);
        for Entry { id, fields } in entries {
            let (start, has_same_names) =
                (self.count, fields.clone().map(|(name, _)| name).eq(names()));
            self.integer(if has_same_names { SAME_NAMES } else { 0 });
            self.integer(id.ms.wrapping_sub(first.id.ms) as i64);
            self.integer(id.seq.wrapping_sub(first.id.seq) as i64);
            if !has_same_names {
                self.integer(fields.len() as i64);
            }
            for (name, value) in fields {
                if !has_same_names {
                    self.text(name);
                }
                self.text(value);
            }
            self.integer((self.count - start) as i64);
        }
        self.bytes.push(0xFF);
        let (len, count) = (self.bytes.len() as u32, u16::try_from(self.count).unwrap_or(u16::MAX));
        self.bytes[..4].copy_from_slice(&len.to_le_bytes());
        self.bytes[4..6].copy_from_slice(&count.to_le_bytes());
        first.id
    }

    fn integer(&mut self, number: i64) {
        let bytes = number.to_le_bytes();
        match number {
            0..128 => self.element(&bytes[..1], &[]),
            -4096..4096 => self.element(&[0xC0 | bytes[1] & 0x1F], &bytes[..1]),
            -0x8000..0x8000 => self.element(&[0xF1], &bytes[..2]),
            -0x80_0000..0x80_0000 => self.element(&[0xF2], &bytes[..3]),
            -0x8000_0000..0x8000_0000 => self.element(&[0xF3], &bytes[..4]),
            _ => self.element(&[0xF4], &bytes),
        }
    }

    fn text(&mut self, text: Text<'_>) {
        text.with_bytes(|bytes| match (parse_i64(bytes), (bytes.len() as u32).to_le_bytes()) {
            (Some(number), _) => self.integer(number),
            (_, [len @ ..0x40, 0, 0, 0]) => self.element(&[0x80 | len], bytes),
            (_, [low, high @ ..0x10, 0, 0]) => self.element(&[0xE0 | high, low], bytes),
            (_, [a, b, c, d]) => self.element(&[0xF0, a, b, c, d], bytes),
        });
    }

    /// Each element ends with its own length, seven bits to a byte, to be read backwards.
    #[inline]
    fn element(&mut self, head: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(head);
        self.bytes.extend_from_slice(body);
        let len = head.len() + body.len();
        let width = len.ilog2() / 7 + 1;
        let digit =
            |at: u32| (len >> (7 * at)) as u8 & 0x7F | if at + 1 < width { 0x80 } else { 0 };
        self.bytes.extend((0..width).rev().map(digit));
        self.count += 1;
    }
}
