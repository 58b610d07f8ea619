use std::ops::Deref;

use crate::{Error, Filter, Options};

/// A Bloom filter that owns its bytes and extends them as it scales.
///
/// Lookups, [`info`](Filter::info) and [`as_bytes`](Filter::as_bytes) come from [`Filter`].
#[derive(Clone, Debug)]
pub struct BloomFilter(Filter<Vec<u8>>);

impl BloomFilter {
    /// An empty filter.
    pub fn new(options: Options) -> Result<Self, Error> {
        let mut bytes = Vec::new();
        extend(&mut bytes, options.bytes()?)?;
        Filter::create(bytes, options).map(Self)
    }

    /// Takes over a filter that was stored from [`as_bytes`](Filter::as_bytes).
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Filter::open(bytes).map(Self)
    }

    /// Adds `item`, and says whether it was new: `false` means that it was probably there already.
    #[inline]
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        self.with_room(|filter| filter.insert(&item))
    }

    /// Passes `answer` the result of [`insert`](Self::insert) for each item in turn, overlapping
    /// their cache misses. It stops at the first item that fails; those before it stay added.
    pub fn insert_many(
        &mut self,
        items: &[impl AsRef<[u8]>],
        mut answer: impl FnMut(bool),
    ) -> Result<(), Error> {
        let mut done = 0;
        self.with_room(|filter| {
            filter.insert_many(&items[done..], |is_new| {
                done += 1;
                answer(is_new);
            })
        })
    }

    #[inline]
    fn with_room<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Filter<Vec<u8>>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        loop {
            match attempt(&mut self.0) {
                Err(Error::NeedsRoom { total_bytes }) => extend(&mut self.0.bytes, total_bytes)?,
                outcome => return outcome,
            }
        }
    }
}

impl Deref for BloomFilter {
    type Target = Filter<Vec<u8>>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

fn extend(bytes: &mut Vec<u8>, total_bytes: usize) -> Result<(), Error> {
    bytes.try_reserve_exact(total_bytes - bytes.len()).map_err(|_| Error::TooLarge)?;
    bytes.resize(total_bytes, 0);
    Ok(())
}
