//! Runs string and key commands, decoded from bytes, on a store and on plain maps.

use std::collections::BTreeMap;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use shardis::key::NewTtl;
use shardis::{Error, Eviction, ManualClock, SetOptions, Store, Ttl, prelude::*};

const DBS: usize = 3;

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Name(u8);

impl Name {
    /// Few names, so that commands collide, and one too long for a short record header.
    fn bytes(self) -> Vec<u8> {
        let id = self.0 % 24;
        vec![b'a' + id; if id == 23 { 300 } else { usize::from(id) * 2 }]
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Text(u8, u8);

impl Text {
    fn bytes(self) -> Vec<u8> {
        match self.0 % 8 {
            0 | 1 => (i16::from(self.1) - 100).to_string().into(),
            2 => i64::MAX.to_string().into(),
            scale => vec![self.1; usize::from(self.1) * [0, 1, 1, 7, 30][usize::from(scale) - 3]],
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Set {
        name: Name,
        text: Text,
        nx: bool,
        xx: bool,
        keep_ttl: bool,
        ttl_ms: Option<u8>,
    },
    MSet([(Name, Text); 3]),
    Get(Name),
    GetDel(Name),
    Del([Name; 2]),
    IncrBy(Name, i8),
    Append(Name, Text),
    SetRange(Name, u8, Text),
    Expire(Name, u8),
    Persist(Name),
    Rename(Name, Name),
    Copy(Name, Name, bool),
    Move(Name),
    /// Leaves keys of another kind in the way, with a field that expires.
    Hash(Name, u8),
    Select,
    Swap,
    Advance(u8),
    Flush(u8),
}

#[derive(Clone, Debug, PartialEq)]
enum Held {
    String(Vec<u8>),
    Hash { field_deadline: u64 },
}

type Db = BTreeMap<Vec<u8>, (Held, Option<u64>)>;

struct Pair {
    store: Store,
    clock: ManualClock,
    dbs: [Db; DBS],
    db: usize,
    now: u64,
}

/// Panics if the store and the model ever differ.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let (shards, is_limited): (u8, bool) = input.arbitrary().unwrap_or_default();
    let clock = ManualClock::at_ms(0);
    let mut builder = Store::builder().shards(usize::from(shards % 5) + 1).clock(clock.clone());
    // Limits that are never reached, so that the accounting and the policy run and evict nothing.
    if is_limited {
        builder = builder.max_memory(64 << 20, Eviction::WithTtl).max_keys(72, Eviction::AllKeys);
    }
    let store = builder.open().unwrap();
    let empty_bytes = store.stats().unwrap().bytes;
    let mut pair = Pair { store, clock, dbs: Default::default(), db: 0, now: 0 };
    while !input.is_empty()
        && let Ok(op) = input.arbitrary()
    {
        pair.step(op);
    }
    pair.check();
    pair.store.flushall().unwrap();
    assert_eq!(pair.store.stats().unwrap().bytes, empty_bytes);
}

fn string(db: &Db, key: &[u8]) -> Result<Option<Vec<u8>>, ()> {
    match db.get(key) {
        Some((Held::String(bytes), _)) => Ok(Some(bytes.clone())),
        Some(_) => Err(()),
        None => Ok(None),
    }
}

fn replace(db: &mut Db, key: Vec<u8>, bytes: Vec<u8>) -> usize {
    let (deadline, len) = (db.get(&key).and_then(|held| held.1), bytes.len());
    db.insert(key, (Held::String(bytes), deadline));
    len
}

impl Pair {
    fn step(&mut self, op: Op) {
        let (store, now, other) = (self.store.db(self.db).unwrap(), self.now, (self.db + 1) % DBS);
        let [db, other_db] = self.dbs.get_disjoint_mut([self.db, other]).unwrap();
        let ms = |ms: u8| Duration::from_millis(ms.into());
        match op {
            Op::Set { name, text, nx, xx, keep_ttl, ttl_ms } => {
                let (key, ttl_ms) = (name.bytes(), ttl_ms.filter(|&ms| ms > 0));
                let old = db.get(&key).map(|held| held.1);
                let (options, goes) = match (nx, xx) {
                    (true, false) => (SetOptions::new().nx(), old.is_none()),
                    (true, true) => (SetOptions::new().xx(), old.is_some()),
                    _ => (SetOptions::new(), true),
                };
                let (ttl, deadline) = match ttl_ms {
                    Some(ttl) => (ms(ttl).into(), Some(now + u64::from(ttl))),
                    None if keep_ttl => (NewTtl::Keep, old.flatten()),
                    None => (NewTtl::Clear, None),
                };
                assert_eq!(store.set_opts(&key, text.bytes(), options.ttl(ttl)), Ok(goes));
                db.extend(goes.then(|| (key, (Held::String(text.bytes()), deadline))));
            }
            Op::MSet(pairs) => {
                let pairs = pairs.map(|(name, text)| (name.bytes(), text.bytes()));
                store.mset(&pairs).unwrap();
                db.extend(pairs.map(|(key, bytes)| (key, (Held::String(bytes), None))));
            }
            Op::Get(name) => {
                assert_eq!(store.get_as(name.bytes()).map_err(drop), string(db, &name.bytes()));
            }
            Op::GetDel(name) => {
                let expected = string(db, &name.bytes()).inspect(|_| _ = db.remove(&name.bytes()));
                assert_eq!(
                    store.getdel(name.bytes()).map(|it| it.map(Vec::from)).map_err(drop),
                    expected
                );
            }
            Op::Del(names) => {
                let keys = names.map(Name::bytes);
                assert_eq!(
                    store.del_many(&keys),
                    Ok(keys.iter().filter_map(|it| db.remove(it)).count())
                );
            }
            Op::IncrBy(name, by) => {
                let expected = string(db, &name.bytes()).ok().and_then(|old| {
                    let text = String::from_utf8(old.unwrap_or(b"0".into())).ok()?;
                    let number = text.parse::<i64>().ok().filter(|it| it.to_string() == text)?;
                    number.checked_add(by.into())
                });
                assert_eq!(store.incr_by(name.bytes(), by.into()).ok(), expected);
                expected.map(|sum| replace(db, name.bytes(), sum.to_string().into()));
            }
            Op::Append(name, text) => {
                let joined = string(db, &name.bytes())
                    .map(|old| [old.unwrap_or_default(), text.bytes()].concat());
                let expected = joined.map(|joined| replace(db, name.bytes(), joined));
                assert_eq!(store.append(name.bytes(), text.bytes()).map_err(drop), expected);
            }
            Op::SetRange(name, offset, text) => {
                let (offset, patch) = (usize::from(offset) * 9, text.bytes());
                let expected =
                    string(db, &name.bytes()).map(Option::unwrap_or_default).map(|mut bytes| {
                        if patch.is_empty() {
                            return bytes.len();
                        }
                        bytes.resize(bytes.len().max(offset + patch.len()), 0);
                        bytes[offset..][..patch.len()].copy_from_slice(&patch);
                        replace(db, name.bytes(), bytes)
                    });
                assert_eq!(store.setrange(name.bytes(), offset, &patch).map_err(drop), expected);
            }
            Op::Expire(name, ttl) => {
                let held =
                    db.get_mut(&name.bytes()).map(|held| held.1 = Some(now + u64::from(ttl)));
                assert_eq!(store.expire(name.bytes(), ms(ttl)), Ok(held.is_some()));
            }
            Op::Persist(name) => {
                let had = db.get_mut(&name.bytes()).and_then(|held| held.1.take());
                assert_eq!(store.persist(name.bytes()), Ok(had.is_some()));
            }
            Op::Rename(from, to) => {
                let moved = db.remove(&from.bytes()).map(|held| _ = db.insert(to.bytes(), held));
                assert_eq!(store.rename(from.bytes(), to.bytes()), moved.ok_or(Error::NoSuchKey));
            }
            Op::Copy(from, to, replaces) if from.bytes() != to.bytes() => {
                let held = db
                    .get(&from.bytes())
                    .filter(|_| replaces || !db.contains_key(&to.bytes()))
                    .cloned();
                assert_eq!(store.copy(from.bytes(), to.bytes(), replaces), Ok(held.is_some()));
                db.extend(held.map(|held| (to.bytes(), held)));
            }
            Op::Copy(from, to, replaces) => {
                assert_eq!(store.copy(from.bytes(), to.bytes(), replaces), Err(Error::SameKey));
            }
            Op::Move(name) => {
                let key = name.bytes();
                let held = (!other_db.contains_key(&key)).then(|| db.remove_entry(&key)).flatten();
                assert_eq!(store.move_key(&key, other), Ok(held.is_some()));
                other_db.extend(held);
            }
            Op::Hash(name, ttl) => {
                store.del(name.bytes()).unwrap();
                let pairs = [("field", vec![0; usize::from(ttl)])];
                store.hsetex(name.bytes(), ms(ttl), Default::default(), &pairs).unwrap();
                db.insert(
                    name.bytes(),
                    (Held::Hash { field_deadline: now + u64::from(ttl) }, None),
                );
            }
            Op::Select => self.db = other,
            Op::Swap => {
                store.swapdb(self.db, other).unwrap();
                std::mem::swap(db, other_db);
            }
            Op::Advance(by) => {
                self.clock.advance(ms(by / 4));
                self.now += u64::from(by / 4);
            }
            Op::Flush(0..32) => store.flushdb().map(|()| db.clear()).unwrap(),
            Op::Flush(_) => self.check(),
        }
        for db in &mut self.dbs {
            db.retain(|_, (held, deadline)| {
                let has_fields =
                    !matches!(*held, Held::Hash { field_deadline } if field_deadline <= self.now);
                has_fields && deadline.is_none_or(|deadline| deadline > self.now)
            });
        }
    }

    fn check(&self) {
        for (index, db) in self.dbs.iter().enumerate() {
            let store = self.store.db(index).unwrap();
            let mut keys: Vec<_> = store.scan("*").map(|key| key.unwrap().to_vec()).collect();
            keys.sort();
            assert!(keys.iter().eq(db.keys()));
            assert_eq!(store.dbsize(), Ok(db.len()));
            for (key, (_, deadline)) in db {
                assert_eq!(store.get_as(key).map_err(drop), string(db, key));
                let left = deadline.map(|deadline| Duration::from_millis(deadline - self.now));
                assert_eq!(store.ttl(key), Ok(left.map_or(Ttl::Never, Ttl::In)));
            }
        }
        assert_eq!(self.store.stats().unwrap().evictions, 0);
    }
}
