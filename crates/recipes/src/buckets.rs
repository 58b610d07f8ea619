//! One huge hash, kept as many small ones.

use std::fmt::Display;
use std::sync::Arc;

use shardis_commands::prelude::*;
use shardis_commands::{SetOptions, ToValue, cmd};
use shardis_keyspace::{KeyProblem, Result, Value};

use crate::state::{Key, delete_all, escaped, naming, numbers, require};

const MAX_BUCKETS: u32 = 1 << 24;
const BUCKETS_PER_BATCH: usize = 1024;

/// A hash spread over buckets by the CRC-32 of each field modulo their number, so that it stays packed
/// and off any one shard. Aim for about a hundred fields a bucket.
#[derive(Clone, Debug)]
pub struct BucketedHash<B> {
    backend: B,
    /// It holds the number of buckets, and their keys start with it.
    key: Arc<str>,
    buckets: u32,
}

impl<B: Backend> BucketedHash<B> {
    /// The hash of this name, which is made if it is new. Fails if it has another number of buckets.
    pub fn open(backend: &B, name: impl Display, buckets: u32) -> Result<Self> {
        let key = format!("shardis:buckets:{}", escaped(name));
        require(
            (1..=MAX_BUCKETS).contains(&buckets),
            &key,
            "there must be from 1 to 16,777,216 buckets",
        )?;
        backend.check_never_evicts(key.as_bytes())?;
        let old = backend.getset(&key, buckets, SetOptions::new().nx()).map_err(naming(&key))?;
        match old.map_or(Ok([buckets]), |old| numbers(&old, &key))? {
            [stored] if stored != buckets => {
                Err(KeyProblem::OtherBucketCount { stored, asked: buckets }.at(key))
            }
            _ => Ok(Self { backend: backend.clone(), key: key.into(), buckets }),
        }
    }

    #[inline]
    fn bucket(&self, number: u32) -> Key {
        let mut key = Key::from(self.key.as_bytes());
        key.push(b':');
        key.extend_from_slice_copy(&number.to_bytes());
        key
    }

    #[inline]
    fn in_bucket<T>(
        &self,
        field: impl ToValue,
        run: impl FnOnce(&[u8], &[u8]) -> Result<T>,
    ) -> Result<T> {
        let field = &*field.to_bytes();
        let key = self.bucket(crc32fast::hash(field) % self.buckets);
        run(&key, field).map_err(naming(&key))
    }

    /// Sets a field, and returns whether it is new.
    pub fn set(&self, field: impl ToValue, value: impl ToValue) -> Result<bool> {
        self.in_bucket(field, |key, field| self.backend.hset(key, field, value))
    }

    /// The value of a field.
    pub fn get(&self, field: impl ToValue) -> Result<Option<Value>> {
        self.in_bucket(field, |key, field| self.backend.hget(key, field))
    }

    /// Whether a field exists.
    pub fn contains(&self, field: impl ToValue) -> Result<bool> {
        self.in_bucket(field, |key, field| self.backend.hexists(key, field))
    }

    /// Removes a field, and returns whether it existed.
    pub fn remove(&self, field: impl ToValue) -> Result<bool> {
        self.in_bucket(field, |key, field| self.backend.hdel(key, field))
    }

    /// How many fields there are. It visits every bucket, each at its own instant.
    pub fn len(&self) -> Result<usize> {
        let count_from = |first| {
            let mut batch = self.backend.batch();
            let numbers = (first..self.buckets).take(BUCKETS_PER_BATCH);
            let lens: Vec<_> =
                numbers.map(|number| batch.push(cmd::hlen(self.bucket(number)))).collect();
            batch.run().and_then(|()| lens.into_iter().map(|len| len.take()).sum::<Result<usize>>())
        };
        (0..self.buckets).step_by(BUCKETS_PER_BATCH).map(count_from).sum()
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.iter().next().transpose()?.is_none())
    }

    /// Every field with its value, a bucket at a time.
    pub fn iter(&self) -> impl Iterator<Item = Result<(Value, Value)>> {
        (0..self.buckets).flat_map(|number| self.backend.hscan(self.bucket(number), "*"))
    }

    /// Removes every field. The number of buckets stays.
    pub fn clear(&self) -> Result<()> {
        delete_all(&self.backend, (0..self.buckets).map(|number| Ok(self.bucket(number)))).map(drop)
    }
}
