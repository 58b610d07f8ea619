//! Where a store's memory goes, and which keys are too big.

use std::cmp::Reverse;
use std::collections::HashMap;

use bstr::BStr;
use shardis_keyspace::{DATABASES, Entry, Kind, Result, Value};

use crate::Store;

/// The keys in one step of the scan, which bounds how long a shard stays locked.
const KEYS_PER_VISIT: usize = 128;
/// The most prefixes that are tracked. Without a cap, keys that all have different prefixes would
/// double the memory in use.
const MAX_PREFIXES: usize = 10_000;
const SHOWN_BYTES: usize = 200;

/// What [`Store::inspect_with`] looks for.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct InspectOptions {
    /// How many entries each list has. The default is 10.
    pub top: usize,
    /// How many parts of a key's name, each ending in `:`, make its prefix. The default is 1.
    pub prefix_parts: usize,
    /// A string longer than this gets a warning. The default is 10 KiB.
    pub max_value_bytes: usize,
    /// A collection with more elements than this gets a warning. The default is 1,000.
    pub max_elements: usize,
    /// A key whose name is longer than this gets a warning. The default is 44 bytes.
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

/// A summary of what a store holds. Names are cut at 200 bytes, and anything but printable text is
/// escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Report {
    /// The totals for all keys.
    pub total: Group,
    /// The keys that take the most memory.
    pub biggest_by_bytes: Vec<KeySize>,
    /// The collections with the most elements.
    pub biggest_by_elements: Vec<KeySize>,
    /// The keys with no time to live that take the most memory.
    pub biggest_without_ttl: Vec<KeySize>,
    /// The prefixes that take the most memory, followed by one group for all other prefixes.
    pub by_prefix: Vec<Group>,
    /// The totals for each type that has any keys.
    pub by_type: Vec<Group>,
    /// The totals for each shard, in order.
    pub by_shard: Vec<Group>,
    /// A warning for each limit in [`InspectOptions`] that some key exceeds.
    pub warnings: Vec<Warning>,
}

/// The totals for a group of keys.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Group {
    /// What the keys have in common: a prefix, a type or a shard's number.
    pub name: String,
    /// The number of keys.
    pub keys: usize,
    /// The number of keys with no time to live.
    pub without_ttl: usize,
    /// The sum of the keys' `MEMORY USAGE`.
    pub bytes: usize,
}

/// A key and its size.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeySize {
    /// The key's database.
    pub db: usize,
    /// The key's name.
    pub key: String,
    /// The name of the key's type.
    pub kind: &'static str,
    /// The size by which the list is ranked, in bytes or in elements.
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
    /// The number of keys over the limit.
    pub keys: usize,
    /// The keys that are furthest over the limit.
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

/// Adds a key to `list` if it is among the `top` largest. The list stays sorted, largest first.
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
        let report = &mut self.report;
        let top = self.options.top;
        let key = entry.key();
        let bytes = entry.memory_usage();
        let is_lasting = entry.deadline().is_none();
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
        if self.other_prefixes.keys > 0 {
            prefixes.push(self.other_prefixes);
        }
        self.report.by_type.retain(|group| group.keys > 0);
        self.report.by_type.sort_by_key(|group| Reverse(group.bytes));
        self.report.warnings.retain(|warning| warning.keys > 0);
        Report { by_prefix: prefixes, ..self.report }
    }
}

impl Store {
    /// Reports where the memory of all the store's databases goes. It scans the keys in small
    /// steps, so writers continue meanwhile.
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
            let keyspace = self.keyspace.db(db)?;
            let mut cursor = 0;
            loop {
                cursor = keyspace.access().scan(cursor, KEYS_PER_VISIT, |entry| {
                    survey.note(db, keyspace.shard_of(entry.key()), entry);
                    Ok(())
                })?;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(survey.finish())
    }
}
