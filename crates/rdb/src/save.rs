//! Writing values, and whole snapshots.
//!
//! Values are nearly always written as the plain (unpacked) types, uncompressed. Those are the
//! fastest to produce, and every reader packs them according to its own thresholds.

use std::io::{self, BufWriter, Seek, SeekFrom, Write};

use shardis_hash::HashRef;
use shardis_keyspace::{DATABASES, DataRef, Item, Snapshot};
use shardis_resp::DoubleText;
use shardis_zset::ZSetRef;

use crate::format::{self, COMMON_VERSION, FIELD_DEADLINES_VERSION, opcode, types};
use crate::listpack::Listpack;
use crate::stream;

const BUFFER_BYTES: usize = 256 << 10;

/// Writes a snapshot to the start of `file`.
pub fn save(mut snapshot: Snapshot<'_>, file: &mut (impl Write + Seek + ?Sized)) -> io::Result<()> {
    let magic = |version| format!("REDIS{version:04}").into_bytes();
    file.write_all(&magic(COMMON_VERSION))?;
    let body = Summed { file, sum: format::checksum() };
    let mut encoder = Encoder::new(BufWriter::with_capacity(BUFFER_BYTES, body));
    encoder.note("shardis-ver", env!("CARGO_PKG_VERSION"))?;
    encoder.note("ctime", &(snapshot.taken_ms() / 1000).to_string())?;
    let mut selected = None;
    let mut was_selected = [false; DATABASES];
    while let Some(records) = snapshot.next_records().map_err(io::Error::other)? {
        let db = records.db();
        // Shards are written in turn, so a database may come many times.
        if selected.replace(db) != Some(db) {
            encoder.opcode(opcode::SELECT, &[db])?;
        }
        if !std::mem::replace(&mut was_selected[db], true) {
            let counts = snapshot.counts()[db];
            encoder.opcode(opcode::SIZE_HINT, &[counts.keys, counts.with_deadline])?;
        }
        records.try_for_each(|item| encoder.entry(item))?;
    }
    drop(snapshot);
    encoder.opcode(opcode::END, &[])?;

    // The version in the magic is known only now, so combine the checksums of the magic and the
    // body.
    let magic = magic(encoder.version);
    let mut sum = format::checksum();
    sum.update(&magic);
    let Summed { file, sum: body } = encoder.out.into_inner().map_err(|it| it.into_error())?;
    sum.combine(&body);
    file.write_all(&sum.finalize().to_le_bytes())?;
    file.seek(SeekFrom::Start(0))?;
    file.write_all(&magic)
}

struct Summed<W> {
    file: W,
    sum: crc_fast::Digest,
}

impl<W: Write> Write for Summed<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&len| self.sum.update(&bytes[..len]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(crate) struct Encoder<W> {
    pub out: W,
    /// The oldest RDB version that can hold everything written so far.
    pub version: u16,
}

impl<W: Write> Encoder<W> {
    pub fn new(out: W) -> Self {
        Self { out, version: COMMON_VERSION }
    }

    pub fn opcode(&mut self, opcode: u8, lengths: &[usize]) -> io::Result<()> {
        self.out.write_all(&[opcode])?;
        lengths.iter().try_for_each(|&len| self.length(len as u64))
    }

    fn note(&mut self, name: &str, text: &str) -> io::Result<()> {
        self.opcode(opcode::NOTE, &[])?;
        [name, text].iter().try_for_each(|it| self.string(it.as_bytes()))
    }

    #[inline(always)]
    fn entry(&mut self, Item { key, data, deadline }: Item<'_>) -> io::Result<()> {
        if let Some(deadline) = deadline {
            self.out.write_all(&[opcode::DEADLINE_MS])?;
            self.out.write_all(&deadline.to_le_bytes())?;
        }
        self.out.write_all(&[type_of(data)])?;
        self.string(key)?;
        self.value(data)
    }

    #[inline(always)]
    pub fn value(&mut self, data: DataRef<'_>) -> io::Result<()> {
        match data {
            DataRef::String(bytes) => self.string(bytes),
            _ => self.collection(data),
        }
    }

    fn collection(&mut self, data: DataRef<'_>) -> io::Result<()> {
        match data {
            DataRef::String(_) => unreachable!("the caller checked"),
            DataRef::Hash(hash) => self.hash(hash),
            DataRef::Stream(it) => stream::write(self, it),
            DataRef::List(list) => {
                self.length(list.len() as u64)?;
                list.iter().try_for_each(|element| self.string(element))
            }
            DataRef::Set(set) => {
                self.length(set.len() as u64)?;
                set.iter().try_for_each(|member| member.with_bytes(|bytes| self.string(bytes)))
            }
            DataRef::ZSet(zset) if has_negative_zero(zset) => {
                let mut listpack = Listpack::default();
                listpack.start();
                for (member, score) in zset.iter() {
                    listpack.text(member);
                    listpack.text(DoubleText::new(score).as_bytes());
                }
                listpack.finish();
                self.string(&listpack.bytes)
            }
            // Highest score first, the order that Redis inserts into its skiplist fastest.
            DataRef::ZSet(zset) => {
                self.length(zset.len() as u64)?;
                zset.iter().rev().try_for_each(|(member, score)| {
                    self.string(member)?;
                    self.out.write_all(&score.to_le_bytes())
                })
            }
        }
    }

    fn hash(&mut self, hash: HashRef<'_>) -> io::Result<()> {
        let earliest = earliest_deadline(hash);
        if let Some(earliest) = earliest {
            self.version = self.version.max(FIELD_DEADLINES_VERSION);
            self.out.write_all(&earliest.to_le_bytes())?;
        }
        self.length(hash.len() as u64)?;
        hash.iter().try_for_each(|entry| {
            if let Some(earliest) = earliest {
                self.length(entry.deadline.map_or(0, |deadline| deadline - earliest + 1))?;
            }
            self.string(entry.field)?;
            self.string(entry.value)
        })
    }

    #[inline(always)]
    pub fn string(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length(bytes.len() as u64)?;
        self.out.write_all(bytes)
    }

    #[inline(always)]
    pub fn length(&mut self, len: u64) -> io::Result<()> {
        match len {
            ..0x40 => self.out.write_all(&[len as u8]),
            0x40..0x4000 => self.out.write_all(&(0x4000 | len as u16).to_be_bytes()),
            0x4000..=0xFFFF_FFFF => self.out.write_all(&(0x80 << 32 | len).to_be_bytes()[3..]),
            _ => self.out.write_all(&(0x81 << 64 | u128::from(len)).to_be_bytes()[7..]),
        }
    }
}

/// Whether a packed sorted set has a score of -0, which can only have come from a file. Redis keeps
/// the sign only if the set is written as a listpack.
fn has_negative_zero(zset: ZSetRef<'_>) -> bool {
    let is_packed = zset.table().is_none();
    is_packed
        && zset
            .iter()
            .take_while(|(_, score)| *score <= 0.0)
            .any(|(_, score)| score.to_bits() == (-0.0f64).to_bits())
}

/// The earliest deadline among the visible fields. `HashRef::earliest_deadline` also counts hidden
/// fields, so it serves only as a quick check.
fn earliest_deadline(hash: HashRef<'_>) -> Option<u64> {
    hash.earliest_deadline().and_then(|_| hash.iter().filter_map(|entry| entry.deadline).min())
}

#[inline(always)]
pub(crate) fn type_of(data: DataRef<'_>) -> u8 {
    match data {
        DataRef::String(_) => types::STRING,
        DataRef::List(_) => types::LIST,
        DataRef::Stream(it) => stream::type_of(it),
        DataRef::Set(_) => types::SET,
        DataRef::ZSet(zset) if has_negative_zero(zset) => types::ZSET_LISTPACK,
        DataRef::ZSet(_) => types::ZSET,
        DataRef::Hash(hash) if earliest_deadline(hash).is_some() => types::HASH_RELATIVE_DEADLINES,
        DataRef::Hash(_) => types::HASH,
    }
}
