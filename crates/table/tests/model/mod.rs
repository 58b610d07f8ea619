//! Runs operations decoded from bytes on a table and on a `BTreeMap`. The fuzzer shares this file.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use shardis_table::{Handle, KeyHasher, Table};

#[derive(Clone)]
struct Pair {
    table: Table,
    plain: BTreeMap<Vec<u8>, (Handle, u8, Vec<u8>)>,
}

pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let mut pair = Pair { table: Table::with_hasher(KeyHasher::seeded(7)), plain: BTreeMap::new() };
    let mut clone = pair.clone();
    while !input.is_empty() && step(&mut pair, &mut clone, &mut input).is_ok() {}
    pair.check();
    clone.check();
}

fn step(pair: &mut Pair, clone: &mut Pair, input: &mut Unstructured) -> Result<()> {
    let first: u16 = input.int_in_range(0..=4000)?;
    let (operation, byte) = (input.int_in_range(0..=14)?, input.arbitrary::<u8>()?);
    let len = usize::from(byte) * [0, 1, 1, 9, 20][input.choose_index(5)?];
    let run = first..first + u16::from(byte) * 12;
    match operation {
        0..6 => pair.put(&key(first), len, byte),
        6..9 => pair.remove(&key(first)),
        9 | 10 => run.for_each(|number| pair.put(&key(number), len % 24, byte)),
        11 | 12 => run.step_by(1 + len % 2).for_each(|number| pair.remove(&key(number))),
        13 => *clone = pair.clone(),
        _ => std::mem::swap(pair, clone),
    }
    Ok(())
}

/// Mostly short keys, with every length up to the long header's among them.
fn key(number: u16) -> Vec<u8> {
    let mut key =
        vec![b'k'; if number.is_multiple_of(8) { usize::from(number / 8) % 300 } else { 6 }];
    if number != 0 {
        key.splice(key.len() / 2..key.len() / 2, number.to_le_bytes());
    }
    key
}

fn follow_move(
    plain: &mut BTreeMap<Vec<u8>, (Handle, u8, Vec<u8>)>,
    table: &Table,
    from: Handle,
    to: Handle,
) {
    assert_eq!(table.record(from).key(), table.record(to).key());
    let (handle, ..) = plain.get_mut(table.record(to).key()).unwrap();
    assert_eq!(std::mem::replace(handle, to), from);
}

impl Pair {
    fn put(&mut self, key: &[u8], len: usize, byte: u8) {
        let (hash, flags) = (self.table.hash(key), byte & 15);
        let found = self.table.find(hash, key).map(|(handle, _)| handle);
        assert_eq!(found, self.plain.get(key).map(|entry| entry.0));
        let mut value = self.plain.get(key).map_or(Vec::new(), |entry| entry.2.clone());
        let kept = value.len().min(len);
        value.resize(len, byte);
        let handle = match found {
            Some(handle) => self.table.resize(hash, handle, len, len).unwrap(),
            None => self.table.insert(hash, key, !flags, len).unwrap().0,
        };
        self.table.value_mut(handle)[kept..].fill(byte);
        self.table.set_flags(handle, flags);
        self.plain.insert(key.to_vec(), (handle, flags, value));
        self.table.compact(|table, from, to| follow_move(&mut self.plain, table, from, to));
    }

    fn remove(&mut self, key: &[u8]) {
        if let Some((handle, ..)) = self.plain.remove(key) {
            self.table.remove(self.table.hash(key), handle);
            self.table.compact(|table, from, to| follow_move(&mut self.plain, table, from, to));
        }
        assert!(self.table.get(key).is_none());
    }

    fn check(&self) {
        assert_eq!(self.table.len(), self.plain.len());
        for (key, (handle, flags, value)) in &self.plain {
            let (found, record) = self.table.find(self.table.hash(key), key).unwrap();
            assert_eq!(
                (found, record.key(), record.flags(), record.value()),
                (*handle, &key[..], *flags, &value[..])
            );
        }
        let mut handles: Vec<_> = self.plain.values().map(|entry| entry.0).collect();
        handles.sort();
        assert!(self.table.iter().map(|(handle, _)| handle).eq(handles.iter().copied()));

        let (mut scanned, mut cursor) = (Vec::new(), 0);
        while {
            cursor = self.table.scan(cursor, |handle, _| scanned.push(handle));
            cursor != 0
        } {}
        scanned.sort();
        assert_eq!(scanned, handles);
        assert_eq!(self.table.heap_bytes() == 0, self.plain.is_empty());
    }
}
