//! Runs operations decoded from bytes on a `FifoTable` and on a `BTreeMap`. The fuzzer shares this file.

use std::collections::BTreeMap;

use arbitrary::{Result, Unstructured};
use shardis_table::{FifoTable, KeyHasher, Location, Placement, QUEUES, Record};

struct Entry {
    at: Location,
    queue: usize,
    flags: u8,
    value: Vec<u8>,
}

type Plain = BTreeMap<Vec<u8>, Entry>;

struct Pair {
    table: FifoTable,
    plain: Plain,
}

pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let mut pair =
        Pair { table: FifoTable::with_hasher(KeyHasher::seeded(7)), plain: Plain::new() };
    while !input.is_empty() && step(&mut pair, &mut input).is_ok() {}
    pair.check();
}

fn step(pair: &mut Pair, input: &mut Unstructured) -> Result<()> {
    let first: u16 = input.int_in_range(0..=2000)?;
    let (operation, byte) = (input.int_in_range(0..=15)?, input.arbitrary::<u8>()?);
    let len = usize::from(byte) * [0, 1, 1, 9, 90][input.choose_index(5)?];
    let (run, queue) = (first..first + u16::from(byte) * 4, input.choose_index(QUEUES)?);
    let placement = Placement { queue, is_ordered: byte % 4 > 0, mark: 0 };
    match operation {
        0..4 => pair.put(&key(first), len, byte, (operation < 2).then_some(placement)),
        4 | 5 => pair.remove(&key(first)),
        6..10 => run.for_each(|number| {
            let len = (len + usize::from(number) * 7) % 200;
            pair.put(&key(number), len, byte, (operation < 8).then_some(placement));
        }),
        10 | 11 => run.step_by(1 + len % 3).for_each(|number| pair.remove(&key(number))),
        12 | 13 => (0..first % 40).for_each(|_| pair.clear_front(queue, len % 40, byte)),
        14 => while pair.table.tighten(64, follow_moves(&mut pair.plain)) {},
        _ => pair.regroup(queue),
    }
    Ok(())
}

/// Mostly short keys, with every length up to the long header's among them.
fn key(number: u16) -> Vec<u8> {
    let padding = if number.is_multiple_of(8) { usize::from(number / 6) } else { 3 };
    [&vec![b'k'; padding][..], &number.to_le_bytes()].concat()
}

fn follow_moves(plain: &mut Plain) -> impl FnMut(Location, Location, Record<'_, true>) {
    |from, to, record| {
        assert_eq!(std::mem::replace(&mut plain.get_mut(record.key()).unwrap().at, to), from);
    }
}

impl Pair {
    fn put(&mut self, key: &[u8], len: usize, byte: u8, placement: Option<Placement>) {
        let (mut cursor, flags) = (self.table.cursor(self.table.hash(key), key), byte & 15);
        let old = self.plain.remove(key);
        assert_eq!(cursor.get().map(|(at, _)| at), old.as_ref().map(|entry| entry.at));
        let queue = placement.map(|it| it.queue).or(old.as_ref().map(|it| it.queue)).unwrap_or(0);
        let mut value = old.map_or(Vec::new(), |entry| entry.value);
        let kept = value.len().min(len);
        value.resize(len, byte);
        let at = cursor.put(key, flags, (len, kept), placement).unwrap();
        cursor.value_mut()[kept..].fill(byte);
        self.plain.insert(key.to_vec(), Entry { at, queue, flags, value });
        cursor.compact(follow_moves(&mut self.plain));
    }

    fn remove(&mut self, key: &[u8]) {
        let mut cursor = self.table.cursor(self.table.hash(key), key);
        assert_eq!(cursor.get().is_some(), self.plain.remove(key).is_some());
        cursor.remove();
        cursor.compact(follow_moves(&mut self.plain));
    }

    /// Takes up to `most` records from a queue, and keeps those that have a bit in `pattern`.
    fn clear_front(&mut self, queue: usize, most: usize, pattern: u8) {
        let (mut offered, to) = (Vec::new(), usize::from(pattern) % QUEUES);
        let mut front = self.table.front(queue, 0, |_, record| {
            let is_kept =
                (offered.len() < most).then_some(pattern >> (offered.len() % 8) & 1 != 0)?;
            offered.push((record.key().to_vec(), is_kept));
            Some(is_kept)
        });
        let leaving = offered.iter().filter(|(_, is_kept)| !is_kept).map(|(key, _)| &key[..]);
        assert!(front.leaving().map(|(_, (_, record))| record.key()).eq(leaving));
        front.clear(to, follow_moves(&mut self.plain));
        for (key, is_kept) in offered {
            let entry = self.plain.remove(&key).unwrap();
            assert_eq!(entry.queue, queue);
            self.plain.extend(is_kept.then_some((key, Entry { queue: to, ..entry })));
        }
    }

    fn regroup(&mut self, shift: usize) {
        let choose = |queue, flags: u8| (queue + shift * usize::from(flags % 2)) % QUEUES;
        self.plain.values_mut().for_each(|entry| entry.queue = choose(entry.queue, entry.flags));
        self.table.regroup(|queue, it| choose(queue, it.flags()), follow_moves(&mut self.plain));
    }

    fn check(&self) {
        let (table, mut queues) = (&self.table, [(0, 0); QUEUES]);
        for (key, entry) in &self.plain {
            let (at, record) = table.find(table.hash(key), key).unwrap();
            assert_eq!((at, table.queue_of(at)), (entry.at, entry.queue));
            assert_eq!((record.flags(), record.value()), (entry.flags, &entry.value[..]));
            queues[entry.queue].0 += 1;
            queues[entry.queue].1 += FifoTable::record_bytes(key.len(), entry.value.len());
        }
        assert_eq!(queues, std::array::from_fn(|it| (table.queue(it).len, table.queue(it).bytes)));
        assert_eq!(table.live_bytes(), queues.iter().map(|(_, bytes)| bytes).sum());

        let mut walked: Vec<_> = table.iter().map(|(_, record)| record.key()).collect();
        let (mut scanned, mut cursor) = (Vec::new(), 0);
        while {
            cursor = table.scan(cursor, |record| scanned.push(record.key()));
            cursor != 0
        } {}
        for keys in [&mut walked, &mut scanned] {
            keys.sort();
            assert!(keys.iter().eq(self.plain.keys()));
        }
        assert_eq!((table.len(), table.heap_bytes() == 0), (self.plain.len(), walked.is_empty()));
    }
}
