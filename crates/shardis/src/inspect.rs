//! Where a store's memory goes, and which keys are too big.

use std::cmp::Reverse;
use std::collections::HashMap;

use bstr::BStr;
use shardis_keyspace::{DATABASES, Entry, Kind, Result, Value};

use crate::Store;

/// Bounds how long a shard is held.
const KEYS_PER_VISIT: usize = 128;
/// Keys that all start differently would otherwise take as much memory again.
const MAX_PREFIXES: usize = 10_000;
const SHOWN_BYTES: usize = 200;

/// What [`Store::inspect_with`] looks for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InspectOptions {
    /// How many entries each list has. The default is 10.
    pub top: usize,
    /// How many parts of a name, each ending in `:`, make its prefix. The default is 1.
    pub prefix_parts: usize,
    /// A longer string gets a warning. The default is 10 KiB.
    pub max_value_bytes: usize,
    /// A collection with more gets a warning. The default is 1,000.
    pub max_elements: usize,
    /// A longer name gets a warning. The default is 44.
    pub max_key_bytes: usize,
}

impl Default for InspectOptions {
    fn default() -> Self {
        Self {
            top: 10,
            prefix_parts: 1,
            max_value_bytes: 10 << 10,
            max_elements: 1000,
            max_key_bytes: 44,
        }
    }
}

/// What a store holds. Names are cut at 200 bytes, and whatever is not printable text is escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// All the keys.
    pub total: Group,
    /// The keys that take the most memory.
    pub biggest_by_bytes: Vec<KeySize>,
    /// The collections with the most elements.
    pub biggest_by_elements: Vec<KeySize>,
    /// The keys with no time to live that take the most memory.
    pub biggest_without_ttl: Vec<KeySize>,
    /// The prefixes that take the most memory, and then the rest together.
    pub by_prefix: Vec<Group>,
    /// Each type that there is.
    pub by_type: Vec<Group>,
    /// Each shard, in order.
    pub by_shard: Vec<Group>,
    /// Each limit that some key is over.
    pub warnings: Vec<Warning>,
}

/// Some keys together.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Group {
    /// What they have in common.
    pub name: String,
    /// How many there are.
    pub keys: usize,
    /// How many of them have no time to live.
    pub without_ttl: usize,
    /// The sum of their `MEMORY USAGE`.
    pub bytes: usize,
}

/// One key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeySize {
    /// Its database.
    pub db: usize,
    /// Its name.
    pub key: String,
    /// The name of its type.
    pub kind: &'static str,
    /// The figure that it is listed for.
    pub size: usize,
}

/// The keys that are over one limit.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Warning {
    /// What is measured: `value bytes`, `elements` or `name bytes`.
    pub measure: &'static str,
    /// The limit.
    pub limit: usize,
    /// How many keys are over it.
    pub keys: usize,
    /// Those that are furthest over.
    pub worst: Vec<KeySize>,
}

fn shown(name: &[u8]) -> String {
    let quoted = format!("{:?}", BStr::new(&name[..name.len().min(SHOWN_BYTES)]));
    quoted[1..quoted.len() - 1].to_owned() + if name.len() > SHOWN_BYTES { "..." } else { "" }
}

impl Group {
    fn named(name: impl ToString) -> Self {
        Self { name: name.to_string(), ..Self::default() }
    }

    fn add(&mut self, other: &Self) {
        self.keys += other.keys;
        self.without_ttl += other.without_ttl;
        self.bytes += other.bytes;
    }
}

/// Keeps `list` the `top` largest.
fn rank(list: &mut Vec<KeySize>, top: usize, (db, entry): (usize, Entry<'_>), size: usize) {
    if list.len() < top || list.last().is_some_and(|least| least.size < size) {
        let at = list.partition_point(|other| other.size >= size);
        list.insert(at, KeySize { db, key: shown(entry.key()), kind: entry.kind().name(), size });
        list.truncate(top);
    }
}

struct Survey<'a> {
    options: &'a InspectOptions,
    report: Report,
    prefixes: HashMap<Value, Group>,
    other_prefixes: Group,
}

impl Survey<'_> {
    fn note(&mut self, db: usize, shard: usize, entry: Entry<'_>) {
        let (report, top, key) = (&mut self.report, self.options.top, entry.key());
        let (bytes, is_lasting) = (entry.memory_usage(), entry.deadline().is_none());
        let one = Group { name: String::new(), keys: 1, without_ttl: is_lasting.into(), bytes };
        let colons = key.iter().take(SHOWN_BYTES).enumerate().filter(|(_, byte)| **byte == b':');
        let prefix =
            &key[..colons.take(self.options.prefix_parts).last().map_or(0, |(at, _)| at + 1)];
        if self.prefixes.len() < MAX_PREFIXES && !self.prefixes.contains_key(prefix) {
            let name = if prefix.is_empty() { "(none)".into() } else { shown(prefix) };
            self.prefixes.insert(prefix.into(), Group::named(name));
        }
        self.prefixes.get_mut(prefix).unwrap_or(&mut self.other_prefixes).add(&one);
        report.total.add(&one);
        report.by_type[entry.kind() as usize].add(&one);
        report.by_shard[shard].add(&one);

        let (value_bytes, elements) = match entry.string() {
            Ok(string) => (string.len(), 0),
            Err(_) => (0, entry.data().elements()),
        };
        rank(&mut report.biggest_by_bytes, top, (db, entry), bytes);
        if elements > 0 {
            rank(&mut report.biggest_by_elements, top, (db, entry), elements);
        }
        if is_lasting {
            rank(&mut report.biggest_without_ttl, top, (db, entry), bytes);
        }
        for (warning, size) in report.warnings.iter_mut().zip([value_bytes, elements, key.len()]) {
            if size > warning.limit {
                warning.keys += 1;
                rank(&mut warning.worst, top, (db, entry), size);
            }
        }
    }

    fn finish(mut self) -> Report {
        let mut prefixes: Vec<_> = self.prefixes.into_values().collect();
        prefixes.sort_by(|a, b| (b.bytes, &a.name).cmp(&(a.bytes, &b.name)));
        let rest = prefixes.split_off(self.options.top.min(prefixes.len()));
        rest.iter().for_each(|group| self.other_prefixes.add(group));
        prefixes.extend(Some(self.other_prefixes).filter(|others| others.keys > 0));
        self.report.by_type.retain(|group| group.keys > 0);
        self.report.by_type.sort_by_key(|group| Reverse(group.bytes));
        self.report.warnings.retain(|warning| warning.keys > 0);
        Report { by_prefix: prefixes, ..self.report }
    }
}

impl Store {
    /// Finds where the memory of all its databases goes. It is a scan, so writers go on.
    pub fn inspect(&self) -> Result<Report> {
        self.inspect_with(&InspectOptions::default())
    }

    /// As [`Self::inspect`], with options.
    pub fn inspect_with(&self, options: &InspectOptions) -> Result<Report> {
        let limits = [
            ("value bytes", options.max_value_bytes),
            ("elements", options.max_elements),
            ("name bytes", options.max_key_bytes),
        ];
        let report = Report {
            total: Group::named("total"),
            by_type: Kind::ALL.map(Group::named).into(),
            by_shard: (0..self.shard_count()).map(Group::named).collect(),
            warnings: limits
                .map(|(measure, limit)| Warning { measure, limit, keys: 0, worst: Vec::new() })
                .into(),
            ..Report::default()
        };
        let other_prefixes = Group::named("(others)");
        let mut survey = Survey { options, report, prefixes: HashMap::new(), other_prefixes };
        for db in 0..DATABASES {
            let (keyspace, mut cursor) = (self.keyspace.db(db)?, None);
            while cursor != Some(0) {
                cursor =
                    Some(keyspace.access().scan(cursor.unwrap_or(0), KEYS_PER_VISIT, |entry| {
                        survey.note(db, keyspace.shard_of(entry.key()), entry);
                        Ok(())
                    })?);
            }
        }
        Ok(survey.finish())
    }
}
