//! Requests for strings, made before the clock starts.
//!
//! A batch holds its keys end to end in request order, so fetching the next key is a sequential
//! read and the only cache misses are the store's own.

use std::iter;
use std::ops::Range;

use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const BATCH_LEN: usize = 512;
const KEY_DIGITS: usize = 12;
const KEY_PREFIX: &[u8; 32] = b"key:eu-west:storefront:sessions:";
static VALUE: [u8; 1400] = [b'v'; 1400];

/// The sizes of keys and values.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// 16-byte keys, and values of this many bytes.
    Fixed(u16),
    /// Keys of 20 to 44 bytes, and values log-uniform from 8 to 1,000, drawn anew for each write.
    Mixed,
    /// Keys of 26 to 36 bytes, each with a length of value of its own, uniform from the first to the second.
    Uniform(u16, u16),
}

/// Appends a name of `len` bytes, 12 to 44, that ends in the digits of `id`.
pub fn push_name(name: &mut Vec<u8>, id: usize, len: usize) {
    let mut digits = itoa::Buffer::new();
    let digits = digits.format(id).as_bytes();
    name.extend_from_slice(&KEY_PREFIX[..len - KEY_DIGITS]);
    name.extend(iter::repeat_n(b'0', KEY_DIGITS - digits.len()));
    name.extend_from_slice(digits);
}

#[derive(Clone, Copy, Debug)]
struct Sizes {
    key_len: u8,
    value_len: u16,
    lot: u8,
}

/// One request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) value: &'a [u8],
    /// Drawn from 0 to 99, to choose which requests write.
    pub(crate) lot: u8,
}

/// A few hundred requests: what a thread does between two looks at the clock.
#[derive(Debug)]
pub struct Batch {
    keys: Vec<u8>,
    sizes: Vec<Sizes>,
}

impl Batch {
    pub(crate) fn len(&self) -> usize {
        self.sizes.len()
    }

    pub(crate) fn payload_bytes(&self) -> usize {
        self.requests().map(|request| request.key.len() + request.value.len()).sum()
    }

    #[inline]
    pub(crate) fn requests(&self) -> impl Iterator<Item = Request<'_>> {
        let mut keys = &self.keys[..];
        self.sizes.iter().map(move |sizes| {
            let key;
            (key, keys) = keys.split_at(sizes.key_len.into());
            let value = &VALUE[..sizes.value_len.into()];
            Request { key, value, lot: sizes.lot }
        })
    }
}

impl Shape {
    /// Requests for the keys numbered `ids`, made as they are asked for.
    pub(crate) fn batches(self, ids: impl Iterator<Item = usize>) -> impl Iterator<Item = Batch> {
        let (mut ids, mut rng) = (ids.peekable(), SmallRng::seed_from_u64(0));
        iter::from_fn(move || {
            ids.peek()?;
            let mut keys = Vec::with_capacity(BATCH_LEN * self.key_len(0));
            let mut sizes = Vec::with_capacity(BATCH_LEN);
            for id in ids.by_ref().take(BATCH_LEN) {
                push_name(&mut keys, id, self.key_len(id));
                sizes.push(Sizes {
                    key_len: self.key_len(id) as u8,
                    value_len: self.value_len(id, &mut rng),
                    lot: rng.random_range(0..100),
                });
            }
            Some(Batch { keys, sizes })
        })
    }

    /// Each of `ids` once. The order is random, so that hot keys do not end up side by side.
    pub(crate) fn shuffled(self, ids: Range<usize>) -> Vec<Batch> {
        let mut ids: Vec<_> = ids.collect();
        ids.shuffle(&mut SmallRng::seed_from_u64(1));
        self.batches(ids.into_iter()).collect()
    }

    pub(crate) fn uniform(self, keys: usize, requests: usize, seed: u64) -> Vec<Batch> {
        let mut rng = SmallRng::seed_from_u64(seed);
        self.batches((0..requests).map(|_| rng.random_range(0..keys))).collect()
    }

    pub(crate) fn zipf(
        self,
        (keys, exponent): (usize, f64),
        requests: usize,
        seed: u64,
    ) -> Vec<Batch> {
        let ranks = Zipf::new(keys as f64, exponent).expect("there are keys");
        let ids = SmallRng::seed_from_u64(seed).sample_iter(ranks).map(|rank| rank as usize - 1);
        self.batches(ids.take(requests)).collect()
    }

    fn key_len(self, id: usize) -> usize {
        match self {
            Self::Fixed(_) => 16,
            Self::Mixed => 20 + (id + 12) % 25,
            Self::Uniform(..) => 26 + id % 11,
        }
    }

    fn value_len(self, id: usize, rng: &mut SmallRng) -> u16 {
        match self {
            Self::Fixed(len) => len,
            Self::Mixed => (8.0 * 125_f32.powf(rng.random())).round() as u16,
            Self::Uniform(least, most) => {
                least + (id * 7919 % usize::from(most - least + 1)) as u16
            }
        }
    }
}
