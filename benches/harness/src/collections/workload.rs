//! Requests for collections, made before the clock starts.

use std::ops::Deref;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use super::Op;
use crate::strings::push_name;

/// Elements that a range by rank, index or distinct score returns.
pub const PAGE: usize = 10;
const BATCH_LEN: usize = 512;

/// A short string held in place. Its length is not a constant, as in a real caller.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Name<const N: usize = 16> {
    bytes: [u8; N],
    len: u8,
}

impl<const N: usize> Name<N> {
    pub(crate) fn new(text: &[u8]) -> Self {
        let mut bytes = [0; N];
        bytes[..text.len()].copy_from_slice(text);
        Self { bytes, len: text.len() as u8 }
    }
}

impl<const N: usize> Deref for Name<N> {
    type Target = [u8];
    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len.into()]
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub(crate) key: Name,
    /// A field, a member, an element, or a second key.
    pub(crate) name: Name<40>,
    /// A score, an increment, or the start of a range.
    pub(crate) number: f64,
}

/// What a thread does between two looks at the clock.
#[derive(Debug)]
pub struct Batch {
    pub(crate) op: Op,
    pub(crate) requests: Vec<Request>,
    /// What `HSET` stores.
    pub(crate) value: Name,
    /// How far past its start a range of scores ends.
    pub(crate) score_span: f64,
    /// How many strings and numbers a correct store answers with, not counting a "no".
    pub(crate) items: usize,
}

/// Some collections of one size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Population {
    pub(crate) keys: usize,
    pub(crate) len: usize,
    /// How many different scores each has.
    pub(crate) scores: usize,
}

/// Makes requests for a population. Collection `k` holds the members numbered from `k * len / 2`,
/// so that each shares half with the next.
pub(crate) struct Workload {
    population: Population,
    rng: SmallRng,
    text: Vec<u8>,
}

impl Workload {
    pub(crate) fn new(population: Population) -> Self {
        Self { population, rng: SmallRng::seed_from_u64(0), text: Vec::new() }
    }

    pub(crate) fn name<const N: usize>(&mut self, id: usize) -> Name<N> {
        self.text.clear();
        push_name(&mut self.text, id, 16);
        Name::new(&self.text)
    }

    /// The request that adds a collection's `index`th member.
    pub(crate) fn element(&mut self, key: usize, index: usize) -> Request {
        let Population { len, scores, .. } = self.population;
        // The factor is coprime to every length, so this permutes them: score order is not name order.
        let number = (index * 7919 % scores) as f64;
        Request { key: self.name(key), name: self.name(key * len / 2 + index), number }
    }

    /// `op` once for each element of each collection, in random order.
    pub(crate) fn once_each(&mut self, op: Op, value: &[u8]) -> Vec<Batch> {
        let Population { keys, len, .. } = self.population;
        let mut order: Vec<_> = (0..keys * len).collect();
        order.shuffle(&mut self.rng);
        let batch = |ids: &[usize]| {
            let requests = ids.iter().map(|id| self.element(id / len, id % len)).collect();
            Batch { value: Name::new(value), ..self.batch(op, requests) }
        };
        order.chunks(BATCH_LEN).map(batch).collect()
    }

    /// Random requests that leave the collections as big as they were, and their scores as tied.
    pub(crate) fn steady(&mut self, op: Op) -> Vec<Batch> {
        let Population { keys, len, .. } = self.population;
        let batch_len = (BATCH_LEN * 4 * PAGE / self.items(op)).clamp(1, BATCH_LEN);
        let batches = ((keys * len).max(1 << 16) / BATCH_LEN).max(1);
        let batch = |_| match op {
            Op::Zincrby => {
                let mut requests: Vec<_> = (0..batch_len / 2).map(|_| self.random(op)).collect();
                requests.extend_from_within(..);
                requests[batch_len / 2..].iter_mut().for_each(|undo| undo.number = -undo.number);
                self.batch(op, requests)
            }
            Op::Sismember => {
                let mut requests: Vec<_> = (0..batch_len).map(|_| self.random(op)).collect();
                requests[batch_len / 2..].iter_mut().for_each(|it| it.name.bytes[0] = b'?');
                requests.shuffle(&mut self.rng);
                Batch { items: batch_len / 2, ..self.batch(op, requests) }
            }
            _ => {
                let requests = (0..batch_len).map(|_| self.random(op)).collect();
                self.batch(op, requests)
            }
        };
        (0..batches).map(batch).collect()
    }

    fn random(&mut self, op: Op) -> Request {
        let Population { keys, len, scores } = self.population;
        let key = self.rng.random_range(0..keys - usize::from(op == Op::Sinter));
        let index = self.rng.random_range(0..len);
        let mut request = self.element(key, index);
        request.number = match op {
            Op::Zrange | Op::Lrange => self.rng.random_range(0..=len - PAGE) as f64,
            Op::Zrangebyscore => self.rng.random_range(0..=scores - self.scores_in_range()) as f64,
            // To a random other place: onto a tie if there are ties, else between two scores.
            Op::Zincrby => {
                let between = if scores == len { 0.5 } else { 0.0 };
                let step = self.rng.random_range(1..scores) as f64;
                (request.number + step) % scores as f64 + between - request.number
            }
            _ => 1.0,
        };
        if op == Op::Sinter {
            request.name = self.name(key + 1);
        }
        request
    }

    pub(crate) fn batch(&self, op: Op, requests: Vec<Request>) -> Batch {
        let (items, score_span) = (requests.len() * self.items(op), self.scores_in_range() - 1);
        Batch { op, requests, value: Name::new(super::VALUE), score_span: score_span as f64, items }
    }

    /// A range of scores covers a page of distinct ones, or one whole tie.
    fn scores_in_range(&self) -> usize {
        if self.population.scores == self.population.len { PAGE } else { 1 }
    }

    fn items(&self, op: Op) -> usize {
        let Population { len, scores, .. } = self.population;
        match op {
            Op::Hgetall => 2 * len,
            Op::Zrange => 2 * PAGE,
            Op::Zrangebyscore => 2 * self.scores_in_range() * len / scores,
            Op::Zpopmin => 2,
            Op::Lrange => PAGE,
            Op::Sinter => len / 2,
            _ => 1,
        }
    }
}
