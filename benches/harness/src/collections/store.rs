//! What a contender offers for collections, and the loops that drive it.

use std::hint::black_box;

use anyhow::Result;

use super::Op;
use super::workload::{Batch, PAGE, Request};

/// Opens an empty store.
pub type Open = fn() -> Result<Box<dyn Driver>>;

/// A store that takes requests a batch at a time.
pub trait Driver: Sync {
    /// Returns how many strings and numbers the answers held, not counting a "no".
    fn run(&self, batch: &Batch) -> usize;

    /// Deletes every key.
    fn clear(&self);

    /// The process that holds the data.
    fn pid(&self) -> u32 {
        std::process::id()
    }
}

/// An in-process store. Each method is Redis's command for one element. It passes every string in
/// the answer to [`touch`](crate::touch); those that return a `usize` say how many elements it had.
#[expect(missing_docs, reason = "the methods are Redis's commands")]
pub trait Collections: Sync {
    fn hset(&self, key: &[u8], field: &[u8], value: &[u8]);
    fn hget(&self, key: &[u8], field: &[u8]) -> bool;
    fn hgetall(&self, key: &[u8]) -> usize;
    fn hincrby(&self, key: &[u8], field: &[u8], by: i64) -> i64;
    fn zadd(&self, key: &[u8], member: &[u8], score: f64);
    fn zincrby(&self, key: &[u8], member: &[u8], by: f64) -> f64;
    fn zscore(&self, key: &[u8], member: &[u8]) -> Option<f64>;
    fn zrank(&self, key: &[u8], member: &[u8]) -> Option<usize>;
    fn zrange(&self, key: &[u8], first: i64, last: i64) -> usize;
    fn zrange_by_score(&self, key: &[u8], min: f64, max: f64) -> usize;
    fn zpopmin(&self, key: &[u8]) -> usize;
    fn lpush(&self, key: &[u8], element: &[u8]);
    fn rpop(&self, key: &[u8]) -> usize;
    fn lrange(&self, key: &[u8], first: i64, last: i64) -> usize;
    fn sadd(&self, key: &[u8], member: &[u8]);
    fn sismember(&self, key: &[u8], member: &[u8]) -> bool;
    fn sinter(&self, keys: [&[u8]; 2]) -> usize;
    fn flushall(&self);
}

impl<C: Collections> Driver for C {
    fn run(&self, batch: &Batch) -> usize {
        #[inline(never)]
        fn sum(batch: &Batch, items: impl Fn(&Request) -> usize) -> usize {
            batch.requests.iter().map(items).sum()
        }
        fn one<T>(answer: T) -> usize {
            black_box(answer);
            1
        }
        let page = |it: &Request| (it.number as i64, it.number as i64 + PAGE as i64 - 1);
        match batch.op {
            Op::Hset => sum(batch, |it| {
                self.hset(&it.key, &it.name, &batch.value);
                1
            }),
            Op::Hget => sum(batch, |it| self.hget(&it.key, &it.name).into()),
            Op::Hgetall => sum(batch, |it| 2 * self.hgetall(&it.key)),
            Op::Hincrby => sum(batch, |it| one(self.hincrby(&it.key, &it.name, it.number as i64))),
            Op::Zadd => sum(batch, |it| {
                self.zadd(&it.key, &it.name, it.number);
                1
            }),
            Op::Zincrby => sum(batch, |it| one(self.zincrby(&it.key, &it.name, it.number))),
            Op::Zscore => sum(batch, |it| self.zscore(&it.key, &it.name).map_or(0, one)),
            Op::Zrank => sum(batch, |it| self.zrank(&it.key, &it.name).map_or(0, one)),
            Op::Zrange => sum(batch, |it| 2 * self.zrange(&it.key, page(it).0, page(it).1)),
            Op::Zrangebyscore => sum(batch, |it| {
                2 * self.zrange_by_score(&it.key, it.number, it.number + batch.score_span)
            }),
            Op::Zpopmin => sum(batch, |it| 2 * self.zpopmin(&it.key)),
            Op::Lpush => sum(batch, |it| {
                self.lpush(&it.key, &it.name);
                1
            }),
            Op::Rpop => sum(batch, |it| self.rpop(&it.key)),
            Op::Lrange => sum(batch, |it| self.lrange(&it.key, page(it).0, page(it).1)),
            Op::Sadd => sum(batch, |it| {
                self.sadd(&it.key, &it.name);
                1
            }),
            Op::Sismember => sum(batch, |it| self.sismember(&it.key, &it.name).into()),
            Op::Sinter => sum(batch, |it| self.sinter([&it.key, &it.name])),
        }
    }

    fn clear(&self) {
        self.flushall();
    }
}
