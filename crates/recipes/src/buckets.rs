//! One huge hash, kept as many small ones.

use std::fmt::Display;
use std::sync::Arc;

use shardis_commands::prelude::*;
use shardis_commands::{SetOptions, ToValue, cmd};
use shardis_keyspace::{KeyProblem, Result, Value};

use crate::io::Mode;
use crate::state::{Key, check_never_evicts, escaped, numbers, require};

const MAX_BUCKETS: u32 = 1 << 24;
const BUCKETS_PER_BATCH: usize = 1024;

/// A large hash stored as many small hashes, called buckets. Each bucket stays in the compact
/// encoding, and the load spreads over all shards. A field's bucket is its CRC-32 modulo the number
/// of buckets. Aim for about a hundred fields a bucket.
#[derive(Clone, Debug)]
pub struct BucketedHash<B> {
    backend: B,
    /// The key that holds the number of buckets. It is also the prefix of the buckets' keys.
    key: Arc<str>,
    buckets: u32,
}

impl<B: Backend> BucketedHash<B> {
    /// Opens the hash called `name`, and creates it if it is new. Fails if it already exists with a
    /// different number of buckets.
    pub fn open(backend: &B, name: impl Display, buckets: u32) -> Result<Self> {
        let key = format!("shardis:buckets:{}", escaped(name));
        require(
            (1..=MAX_BUCKETS).contains(&buckets),
            &key,
            "there must be from 1 to 16,777,216 buckets",
        )?;
        check_never_evicts(backend, &key)?;
        let old = backend.getset(&key, buckets, SetOptions::new().nx())?;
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
    fn bucket_of(&self, field: &impl ToValue) -> Key {
        self.bucket(crc32fast::hash(&field.to_bytes()) % self.buckets)
    }

    two_forms! {
        /// Sets a field, and returns whether it is new.
        fn set, set_async(field: impl ToValue, value: impl ToValue) -> Result<bool> = put;

        /// The value of a field.
        fn get, get_async(field: impl ToValue) -> Result<Option<Value>> = find;

        /// Whether a field exists.
        fn contains, contains_async(field: impl ToValue) -> Result<bool> = has;

        /// Removes a field, and returns whether it existed.
        fn remove, remove_async(field: impl ToValue) -> Result<bool> = delete;

        /// How many fields there are. The buckets are counted one by one, so the total is not
        /// atomic.
        fn len, len_async() -> Result<usize> = count;

        /// Removes every field. The number of buckets stays.
        fn clear, clear_async() -> Result<()> = delete_all;
    }

    #[inline]
    fn put(
        &self,
        mode: Mode,
        field: impl ToValue,
        value: impl ToValue,
    ) -> impl Future<Output = Result<bool>> {
        mode.on(&self.backend).run(cmd::hset(self.bucket_of(&field), field, value))
    }

    #[inline]
    fn find(&self, mode: Mode, field: impl ToValue) -> impl Future<Output = Result<Option<Value>>> {
        mode.on(&self.backend).run(cmd::hget(self.bucket_of(&field), field))
    }

    #[inline]
    fn has(&self, mode: Mode, field: impl ToValue) -> impl Future<Output = Result<bool>> {
        mode.on(&self.backend).run(cmd::hexists(self.bucket_of(&field), field))
    }

    #[inline]
    fn delete(&self, mode: Mode, field: impl ToValue) -> impl Future<Output = Result<bool>> {
        mode.on(&self.backend).run(cmd::hdel(self.bucket_of(&field), field))
    }

    /// The keys of one batch of buckets, starting at bucket number `first`.
    fn buckets_from(&self, first: u32) -> Vec<Key> {
        (first..self.buckets).take(BUCKETS_PER_BATCH).map(|number| self.bucket(number)).collect()
    }

    async fn count(&self, mode: Mode) -> Result<usize> {
        let mut total = 0;
        for first in (0..self.buckets).step_by(BUCKETS_PER_BATCH) {
            let mut batch = self.backend.batch();
            let lens: Vec<_> = self
                .buckets_from(first)
                .into_iter()
                .map(|key| batch.push(cmd::hlen(key)))
                .collect();
            mode.on(&self.backend).run_batch(batch).await?;
            total += lens.into_iter().map(|len| len.take()).sum::<Result<usize>>()?;
        }
        Ok(total)
    }

    async fn delete_all(&self, mode: Mode) -> Result<()> {
        for first in (0..self.buckets).step_by(BUCKETS_PER_BATCH) {
            mode.on(&self.backend).delete_all(&self.buckets_from(first)).await?;
        }
        Ok(())
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.iter().next().transpose()?.is_none())
    }

    /// Every field with its value, a bucket at a time.
    pub fn iter(&self) -> impl Iterator<Item = Result<(Value, Value)>> {
        (0..self.buckets).flat_map(|number| self.backend.hscan(self.bucket(number), "*"))
    }
}
