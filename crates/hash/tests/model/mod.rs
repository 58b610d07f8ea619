//! Random edits applied to a hash and to a `Vec` of entries. The fuzz target shares this file.

use arbitrary::{Arbitrary, Unstructured};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use shardis_hash::{Deadline, Encoding, Entry, Hash, HashRef, Limits};

#[derive(Arbitrary, Debug)]
enum Op {
    Insert(u8, u8),
    InsertRun { first: u8, count: u8, deadline: Option<u8> },
    AppendKeepingDeadline(u8),
    Decline(u8),
    SetDeadline(u8, Option<u8>),
    Remove(u8),
    RemoveRun { first: u8, count: u8 },
    RemoveExpired { now: u8, max: u8 },
    Repack,
    Snapshot,
    Read { now: u8 },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Field {
    name: Vec<u8>,
    value: Vec<u8>,
    deadline: Option<u64>,
}

impl From<Entry<'_>> for Field {
    fn from(entry: Entry<'_>) -> Self {
        Self { name: entry.field.into(), value: entry.value.into(), deadline: entry.deadline }
    }
}

fn name(seed: u8) -> Vec<u8> {
    vec![seed; usize::from(seed % 7) + usize::from(seed > 0)]
}

fn value(seed: u8) -> Vec<u8> {
    vec![!seed; if seed == 255 { 300 } else { usize::from(seed % 20) }]
}

/// The hash, and its fields in the order that a packed hash keeps.
#[derive(Clone)]
struct Both {
    hash: Hash,
    model: Vec<Field>,
    limits: Limits,
    outgrown: bool,
    /// Without deadlines a hash stays in its plain packed forms.
    uses_deadlines: bool,
}

/// Panics if the hash disagrees with the model.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let mut both = Both {
        hash: Hash::new(),
        model: Vec::new(),
        limits: Limits {
            max_listpack_entries: *input.choose(&[512, 0, 5, 200]).unwrap(),
            max_listpack_value: *input.choose(&[400, 18, 64]).unwrap(),
        },
        outgrown: false,
        uses_deadlines: input.ratio(2, 3).unwrap(),
    };
    let mut snapshot = both.clone();
    while !input.is_empty() {
        match input.arbitrary().expect("any bytes make an operation") {
            Op::Snapshot => snapshot = both.clone(),
            op => both.apply(op),
        }
        assert_eq!(both.hash.len(), both.model.len());
        assert_eq!(both.hash.view().encoding() == Encoding::Hashtable, both.outgrown);
        let earliest = both.model.iter().filter_map(|field| field.deadline).min();
        assert_eq!(both.hash.view().earliest_deadline(), earliest);
    }
    both.check(None);
    snapshot.check(None);
}

impl Both {
    fn apply(&mut self, op: Op) {
        let uses_deadlines = self.uses_deadlines;
        let allowed = |deadline: Option<u8>| deadline.filter(|_| uses_deadlines).map(u64::from);
        match op {
            Op::Insert(field, seed) => self.write(name(field), value(seed), Deadline::Clear),
            Op::InsertRun { first, count, deadline } => {
                for i in 0..count / 2 {
                    let deadline = allowed(deadline.map(|at| at.wrapping_add(i / 3)));
                    let deadline = deadline.map_or(Deadline::Clear, Deadline::At);
                    self.write(name(first.wrapping_add(i)), value(i ^ count), deadline);
                }
            }
            Op::AppendKeepingDeadline(field) => {
                let old = self.find(&name(field)).map(|at| self.model[at].value.clone());
                self.write(
                    name(field),
                    [old.unwrap_or_default(), vec![1]].concat(),
                    Deadline::Keep,
                );
            }
            Op::Decline(field) => {
                let decline = |_: Option<Entry<'_>>| None::<&[u8]>;
                let added = self.hash.update(&name(field), Deadline::Clear, &self.limits, decline);
                assert!(!added.unwrap());
            }
            Op::SetDeadline(field, deadline) => {
                let (at, deadline) = (self.find(&name(field)), allowed(deadline));
                assert_eq!(self.hash.set_deadline(&name(field), deadline).unwrap(), at.is_some());
                if let Some(at) = at {
                    self.put(Field { deadline, ..self.model[at].clone() });
                }
            }
            Op::Remove(field) => self.remove(&name(field)),
            Op::RemoveRun { first, count } => {
                (0..count / 2).for_each(|i| self.remove(&name(first.wrapping_add(i))));
            }
            Op::RemoveExpired { now, max } => self.remove_expired(now.into(), max.into()),
            Op::Repack => {
                if let Some(bytes) = self.hash.as_packed() {
                    assert!(HashRef::from_packed(bytes).iter().eq(self.hash.view().iter()));
                    self.hash = Hash::from_packed(self.hash.clone().into_packed().unwrap());
                }
            }
            Op::Read { now } => self.check(Some(now.into())),
            Op::Snapshot => unreachable!("the caller takes snapshots"),
        }
    }

    fn find(&self, name: &[u8]) -> Option<usize> {
        self.model.iter().position(|field| field.name == name)
    }

    fn write(&mut self, name: Vec<u8>, value: Vec<u8>, rule: Deadline) {
        let old = self.find(&name).map(|at| self.model[at].clone());
        let added = self.hash.update(&name, rule, &self.limits, |seen| {
            assert_eq!(seen.map(Field::from), old);
            Some(&value)
        });
        assert_eq!(added.unwrap(), old.is_none());
        let deadline = match rule {
            Deadline::Clear => None,
            Deadline::Keep => old.and_then(|field| field.deadline),
            Deadline::At(deadline) => Some(deadline),
        };
        self.outgrown |= value.len() > self.limits.max_listpack_value;
        self.put(Field { name, value, deadline });
        self.outgrown |= self.model.len() > self.limits.max_listpack_entries;
    }

    fn put(&mut self, new: Field) {
        match self.find(&new.name) {
            Some(at) if self.model[at].deadline == new.deadline => return self.model[at] = new,
            Some(at) => drop(self.model.remove(at)),
            None => {}
        }
        let at = new.deadline.map_or(self.model.len(), |deadline| {
            self.model.partition_point(|field| field.deadline.is_some_and(|at| at < deadline))
        });
        self.model.insert(at, new);
    }

    fn remove(&mut self, name: &[u8]) {
        let removed = self.find(name).map(|at| self.model.remove(at));
        assert_eq!(self.hash.remove(name), removed.is_some());
    }

    fn remove_expired(&mut self, now: u64, max: usize) {
        let due = self.model.iter().filter_map(|field| field.deadline).filter(|&at| at <= now);
        let expected: Vec<_> = due.take(max).collect();
        let mut removed = Vec::new();
        let count = self.hash.remove_expired_up_to(now, max, |name| {
            let at = self.model.iter().position(|field| field.name == name).unwrap();
            removed.push(self.model.remove(at).deadline.unwrap());
        });
        assert_eq!((count, removed), (expected.len(), expected));
    }

    fn check(&self, now: Option<u64>) {
        let view = now.map_or(self.hash.view(), |now| self.hash.view().at(now));
        let mut live = self.model.clone();
        live.retain(|field| field.deadline.is_none() || field.deadline > now);
        assert_eq!((view.len(), view.is_empty()), (live.len(), live.is_empty()));
        for name in (0..=255).map(name) {
            let expected = live.iter().find(|field| field.name == name);
            assert_eq!(view.entry(&name).map(Field::from).as_ref(), expected);
        }
        match view.random(&mut SmallRng::seed_from_u64(live.len() as u64)) {
            Some(entry) => assert!(live.contains(&entry.into())),
            None => assert!(live.is_empty()),
        }

        let mut listed: Vec<Field> = view.iter().map(Field::from).collect();
        let mut scanned = Vec::<Field>::new();
        let mut cursor = view.scan(0, |entry| scanned.push(entry.into()));
        while cursor != 0 {
            cursor = view.scan(cursor, |entry| scanned.push(entry.into()));
        }
        if self.outgrown {
            for fields in [&mut live, &mut listed, &mut scanned] {
                fields.sort();
            }
        }
        assert_eq!(listed, live);
        assert_eq!(scanned, live);
    }
}
