//! shardis as a contender, through its public API. With `OWNED`, reads copy rather than borrow.

use std::hint::black_box;
use std::time::Duration;

use anyhow::Result;
use harness::bloom::Filter;
use harness::collections::{Collections, Driver};
use harness::strings::cache_path::read_lines;
use harness::strings::{Cache, Setup};
use harness::touch;
use shardis::{BloomOptions, Eviction, Store, ZRange, prelude::*};
use shardis_bloom::BloomFilter;

struct Ours<const OWNED: bool> {
    store: Store,
    ttl: Option<Duration>,
}

fn open_store(Setup { limit, .. }: Setup) -> Result<Store> {
    let Some(limit) = limit else { return Ok(Store::new()) };
    Ok(Store::builder().max_memory(limit.bytes.try_into()?, Eviction::AllKeys).open()?)
}

pub fn open_strings<const OWNED: bool>(setup: Setup) -> Result<Box<dyn Cache>> {
    Ok(Box::new(Ours::<OWNED> { store: open_store(setup)?, ttl: setup.ttl }))
}

pub fn open_cache(setup: Setup) -> Result<Box<dyn Cache>> {
    Ok(Box::new(WholeReads(open_store(setup)?)))
}

struct WholeReads(Store);

impl Cache for WholeReads {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        self.0.get(key).unwrap().map(|value| read_lines(&value)).is_some()
    }

    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        self.0.set(key, value).unwrap();
    }

    fn keys(&self) -> usize {
        self.0.dbsize().unwrap()
    }
}

pub fn open_collections<const OWNED: bool>() -> Result<Box<dyn Driver>> {
    Ok(Box::new(Ours::<OWNED> { store: Store::new(), ttl: None }))
}

impl<const OWNED: bool> Cache for Ours<OWNED> {
    #[inline]
    fn get(&self, key: &[u8]) -> bool {
        if OWNED {
            return self.store.get(key).unwrap().map(|value| touch(&value)).is_some();
        }
        self.store.get_with(key, touch).unwrap().is_some()
    }

    #[inline]
    fn mget(&self, keys: &[&[u8]]) -> usize {
        if OWNED {
            return touch_all(self.store.mget(keys).unwrap().iter().flatten());
        }
        let mut found = 0;
        self.store
            .mget_with(keys, |value| found += usize::from(value.map(touch).is_some()))
            .unwrap();
        found
    }

    #[inline]
    fn insert(&self, key: &[u8], value: &[u8]) {
        match self.ttl {
            None => self.store.set(key, value).unwrap(),
            Some(ttl) => self.store.set_ex(key, value, ttl).unwrap(),
        }
    }

    fn keys(&self) -> usize {
        self.store.dbsize().unwrap()
    }

    fn counted_bytes(&self) -> Option<u64> {
        Some(self.store.stats().unwrap().bytes as u64)
    }
}

#[inline]
fn count<T, R>(items: impl IntoIterator<Item = T>, visit: impl Fn(T) -> R) -> usize {
    items.into_iter().map(visit).fold(0, |count, _| count + 1)
}

#[inline]
fn touch_all(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> usize {
    count(items, |item| touch(item.as_ref()))
}

#[inline]
fn touch_scored(members: impl IntoIterator<Item = (impl AsRef<[u8]>, f64)>) -> usize {
    count(members, |(member, score)| (touch(member.as_ref()), black_box(score)))
}

#[inline]
fn touch_pairs(pairs: impl IntoIterator<Item = (impl AsRef<[u8]>, impl AsRef<[u8]>)>) -> usize {
    count(pairs, |(field, value)| (touch(field.as_ref()), touch(value.as_ref())))
}

impl<const OWNED: bool> Ours<OWNED> {
    #[inline]
    fn range(&self, key: &[u8], range: ZRange<'_>) -> usize {
        if OWNED {
            return touch_scored(self.store.zrange_opts(key, range).unwrap());
        }
        self.store.zrange_with(key, range, |members| touch_scored(members)).unwrap()
    }
}

impl<const OWNED: bool> Collections for Ours<OWNED> {
    fn hset(&self, key: &[u8], field: &[u8], value: &[u8]) {
        self.store.hset(key, field, value).unwrap();
    }
    fn hget(&self, key: &[u8], field: &[u8]) -> bool {
        if OWNED {
            return self.store.hget(key, field).unwrap().map(|value| touch(&value)).is_some();
        }
        self.store.hget_with(key, field, touch).unwrap().is_some()
    }
    fn hgetall(&self, key: &[u8]) -> usize {
        if OWNED {
            return touch_pairs(self.store.hgetall(key).unwrap());
        }
        let read = |hash: shardis::hash::HashRef<'_>| {
            touch_pairs(hash.iter().map(|it| (it.field, it.value)))
        };
        self.store.hgetall_with(key, read).unwrap()
    }
    fn hincrby(&self, key: &[u8], field: &[u8], by: i64) -> i64 {
        self.store.hincr_by(key, field, by).unwrap()
    }
    fn zadd(&self, key: &[u8], member: &[u8], score: f64) {
        self.store.zadd(key, member, score).unwrap();
    }
    fn zincrby(&self, key: &[u8], member: &[u8], by: f64) -> f64 {
        self.store.zincr_by(key, member, by).unwrap()
    }
    fn zscore(&self, key: &[u8], member: &[u8]) -> Option<f64> {
        self.store.zscore(key, member).unwrap()
    }
    fn zrank(&self, key: &[u8], member: &[u8]) -> Option<usize> {
        self.store.zrank(key, member).unwrap()
    }
    fn zrange(&self, key: &[u8], first: i64, last: i64) -> usize {
        self.range(key, ZRange::ranks(first..=last))
    }
    fn zrange_by_score(&self, key: &[u8], min: f64, max: f64) -> usize {
        self.range(key, ZRange::scores(min..=max))
    }
    fn zpopmin(&self, key: &[u8]) -> usize {
        self.store
            .zpopmin(key)
            .unwrap()
            .map_or(0, |(member, score)| touch_scored([(&*member, score)]))
    }
    fn lpush(&self, key: &[u8], element: &[u8]) {
        self.store.lpush(key, element).unwrap();
    }
    fn rpop(&self, key: &[u8]) -> usize {
        self.store.rpop(key).unwrap().map_or(0, |element| touch_all([&*element]))
    }
    fn lrange(&self, key: &[u8], first: i64, last: i64) -> usize {
        if OWNED {
            return touch_all(self.store.lrange(key, first..=last).unwrap());
        }
        self.store.lrange_with(key, first..=last, |elements| touch_all(elements)).unwrap()
    }
    fn sadd(&self, key: &[u8], member: &[u8]) {
        self.store.sadd(key, member).unwrap();
    }
    fn sismember(&self, key: &[u8], member: &[u8]) -> bool {
        self.store.sismember(key, member).unwrap()
    }
    fn sinter(&self, keys: [&[u8]; 2]) -> usize {
        if OWNED {
            return touch_all(self.store.sinter(&keys).unwrap());
        }
        let mut found = 0;
        self.store.sinter_with(&keys, |member| found += touch_all([member])).unwrap();
        found
    }
    fn flushall(&self) {
        self.store.flushall().unwrap();
    }
}

struct OurFilter(BloomFilter);

pub fn open_filter(capacity: usize, error_rate: f64) -> Result<Box<dyn Filter>> {
    let options = BloomOptions::new(capacity as u64, error_rate).non_scaling();
    Ok(Box::new(OurFilter(BloomFilter::new(options)?)))
}

impl Filter for OurFilter {
    #[inline]
    fn add(&mut self, item: &[u8]) {
        self.0.insert(item).unwrap();
    }
    #[inline]
    fn contains(&self, item: &[u8]) -> bool {
        self.0.contains(item)
    }
    fn bytes(&self) -> usize {
        self.0.as_bytes().len()
    }
}
