//! Builds a collection from elements that arrive one by one.
//!
//! Elements are buffered in runs. A small collection fits in one run and is packed in one step. For
//! a big collection, a run allows prefetching, so that the cache misses of its inserts overlap.

use shardis_hash::{Deadline, Hash, MAX_DEADLINE_MS};
use shardis_keyspace::{Data, Error, Kind, Thresholds};
use shardis_set::{Member, Set};
use shardis_zset::ZSet;

use crate::Fault;

const RUN_ROWS: usize = 1024;
const RUN_BYTES: usize = 256 << 10;
const PREFETCH_AHEAD: usize = 12;

pub(crate) struct Builder {
    limits: Thresholds,
    /// The value's offset in the input, for error messages.
    pub offset: u64,
    kind: Kind,
    /// The expected number of elements: the declared count capped by the input's size, or zero if
    /// unknown.
    expected: usize,
    /// The collection so far. `None` until the first run is added.
    data: Option<Data>,
    bytes: Vec<u8>,
    rows: Vec<Row>,
    start: usize,
}

/// One buffered element. In `Builder::bytes`, its name is `start..middle` and its value is
/// `middle..end`.
#[derive(Clone, Copy)]
struct Row {
    start: usize,
    middle: usize,
    end: usize,
    extra: Extra,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Extra {
    None,
    Score(f64),
    Deadline(u64),
}

impl Builder {
    pub fn new(limits: Thresholds) -> Self {
        Self {
            limits,
            offset: 0,
            kind: Kind::Set,
            expected: 0,
            data: None,
            bytes: Vec::new(),
            rows: Vec::new(),
            start: 0,
        }
    }

    pub fn begin(&mut self, kind: Kind, expected: usize) {
        self.kind = kind;
        self.expected = expected;
    }

    /// Adds a name or a value to the element under way, and returns where it ends.
    #[inline(always)]
    pub fn text(&mut self, bytes: &[u8]) -> usize {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len()
    }

    /// Ends an element, whose name ends at `middle`.
    #[inline(always)]
    pub fn end_element(&mut self, middle: usize, extra: Extra) -> Result<(), Fault> {
        let end = self.bytes.len();
        self.rows.push(Row { start: std::mem::replace(&mut self.start, end), middle, end, extra });
        if self.rows.len() == RUN_ROWS || end >= RUN_BYTES { self.add_run() } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<Data, Fault> {
        if self.data.is_none()
            && let Some(data) = self.pack()
        {
            self.clear_run();
            return Ok(data);
        }
        self.add_run()?;
        Ok(self.data.take().expect("a run was added"))
    }

    fn clear_run(&mut self) {
        self.bytes.clear();
        self.rows.clear();
        self.start = 0;
    }

    #[inline(always)]
    fn texts(&self, row: &Row) -> [&[u8]; 2] {
        [&self.bytes[row.start..row.middle], &self.bytes[row.middle..row.end]]
    }

    fn pack(&self) -> Option<Data> {
        let rows = self.rows.iter();
        let limits = &self.limits;
        match self.kind {
            Kind::Hash if rows.clone().all(|row| row.extra == Extra::None) => {
                Hash::pack(rows.map(|row| self.texts(row)), &limits.hash).map(Data::Hash)
            }
            Kind::Set => Set::pack(rows.map(|row| self.texts(row)[0]), &limits.set).map(Data::Set),
            Kind::ZSet => {
                let scored = rows.map(|row| (self.texts(row)[0], row.extra.score()));
                ZSet::pack(scored, limits.zset).map(Data::ZSet)
            }
            _ => None,
        }
    }

    fn add_run(&mut self) -> Result<(), Fault> {
        let mut data = self.data.take().unwrap_or_else(|| self.empty());
        for (at, row) in self.rows.iter().enumerate() {
            if let Some((table, later)) =
                data.member_table().zip(self.rows.get(at + PREFETCH_AHEAD))
            {
                table.prefetch(table.hash(self.texts(later)[0]));
            }
            match self.add(&mut data, row) {
                Ok(true) => {}
                Ok(false) => {
                    return Err(Fault::damaged(self.offset, "a value has an element twice"));
                }
                Err(Error::ScoreIsNan) => {
                    return Err(Fault::damaged(self.offset, "a score is not a number"));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.data = Some(data);
        self.clear_run();
        Ok(())
    }

    fn empty(&self) -> Data {
        let len = self.expected.max(self.rows.len());
        let limits = &self.limits;
        match self.kind {
            Kind::Hash => Hash::for_len(len, &limits.hash).into(),
            Kind::Set => Set::for_len(len, &limits.set).into(),
            _ => ZSet::for_len(len, limits.zset).into(),
        }
    }

    /// Returns whether the element is new.
    #[inline(always)]
    fn add(&self, data: &mut Data, row: &Row) -> Result<bool, Error> {
        let [name, value] = self.texts(row);
        let limits = &self.limits;
        Ok(match (data, row.extra) {
            (Data::Hash(hash), Extra::Deadline(at)) => {
                hash.update(name, Deadline::At(at.min(MAX_DEADLINE_MS)), &limits.hash, |_| {
                    Some(value)
                })?
            }
            (Data::Hash(hash), _) => hash.insert(name, value, &limits.hash)?,
            (Data::Set(set), _) => set.insert(Member::Bytes(name), &limits.set)?,
            (Data::ZSet(zset), extra) => zset.insert(name, extra.score(), limits.zset)?.is_none(),
            _ => unreachable!("strings and lists are built as they are read"),
        })
    }
}

impl Extra {
    fn score(self) -> f64 {
        if let Self::Score(score) = self { score } else { f64::NAN }
    }
}
