//! Batches of keys and values outside any keyspace: the output of a snapshot and the input of a
//! load.
//!
//! ```text
//! | kind | key length: u32 | value length: u32 | deadline: u64, or all ones | key | value |
//! ```
//! Strings and packed collections lie one after another in that form. Bigger values are held as
//! they are, and share their memory with the keyspace.

use shardis_types::{Kind, Value};

use crate::expiry::NEVER;
use crate::record::{Data, DataRef, Stored};

const HEADER_BYTES: usize = 17;
/// The most that one value adds to a batch's weight. A big value shares its memory with the
/// keyspace, and must not fill the queue by itself.
const MAX_WEIGHT_BYTES: usize = 64 << 10;

/// A key with its value and deadline.
#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    /// The key.
    pub key: &'a [u8],
    /// The value, with any fields that have expired but were not yet reclaimed.
    pub data: DataRef<'a>,
    /// When the key expires, which may be in the past.
    pub deadline: Option<u64>,
}

/// Some keys of one database.
#[derive(Debug, Default)]
pub struct Records {
    pub(crate) db: usize,
    flat: Vec<u8>,
    pub(crate) big: Vec<(Value, Data, Option<u64>)>,
    big_weight: usize,
}

/// A key whose value is one run of bytes.
#[derive(Clone, Copy)]
pub(crate) struct Flat<'a> {
    pub key: &'a [u8],
    pub kind: Kind,
    pub bytes: &'a [u8],
    pub deadline: Option<u64>,
}

impl Records {
    pub(crate) fn new(db: usize, capacity: usize) -> Self {
        Self { db, flat: Vec::with_capacity(capacity), ..Self::default() }
    }

    /// The database that the keys belong to.
    pub fn db(&self) -> usize {
        self.db
    }

    /// Visits every key.
    #[inline]
    pub fn try_for_each<E>(
        &self,
        mut visit: impl FnMut(Item<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        for Flat { key, kind, bytes, deadline } in self.flat() {
            visit(Item { key, data: DataRef::from_packed(kind, bytes), deadline })?;
        }
        let mut big = self.big.iter();
        big.try_for_each(|(key, data, at)| visit(Item { key, data: data.view(), deadline: *at }))
    }

    pub(crate) fn reserve(&mut self, bytes: usize) {
        self.flat.reserve(bytes);
    }

    /// An estimate of the batch's memory in bytes, which also stands for the time that it took to
    /// copy.
    #[inline]
    pub(crate) fn weight(&self) -> usize {
        self.flat.len() + self.big_weight
    }

    #[inline]
    pub(crate) fn flat(&self) -> impl Iterator<Item = Flat<'_>> + Clone {
        let mut rest = &self.flat[..];
        std::iter::from_fn(move || {
            let (&[kind, k0, k1, k2, k3, v0, v1, v2, v3, deadline @ ..], body) =
                rest.split_first_chunk::<HEADER_BYTES>()?;
            let (key, body) = body.split_at(u32::from_ne_bytes([k0, k1, k2, k3]) as usize);
            let bytes;
            (bytes, rest) = body.split_at(u32::from_ne_bytes([v0, v1, v2, v3]) as usize);
            let deadline = Some(u64::from_ne_bytes(deadline)).filter(|&at| at != NEVER);
            Some(Flat { key, kind: Kind::ALL[usize::from(kind)], bytes, deadline })
        })
    }

    #[inline]
    pub(crate) fn push_flat(&mut self, Flat { key, kind, bytes, deadline }: Flat<'_>) {
        let mut header = [kind as u8; HEADER_BYTES];
        header[1..5].copy_from_slice(&(key.len() as u32).to_ne_bytes());
        header[5..9].copy_from_slice(&(bytes.len() as u32).to_ne_bytes());
        header[9..].copy_from_slice(&deadline.unwrap_or(NEVER).to_ne_bytes());
        self.flat.extend_from_slice(&header);
        self.flat.extend_from_slice(key);
        self.flat.extend_from_slice(bytes);
    }

    pub(crate) fn push_big(&mut self, key: &[u8], data: Data, deadline: Option<u64>) {
        self.big_weight += key.len() + data.heap_bytes().min(MAX_WEIGHT_BYTES);
        self.big.push((key.into(), data, deadline));
    }

    #[inline]
    pub(crate) fn push_stored(&mut self, stored: Stored<'_>) {
        let (key, deadline) = (stored.key(), stored.deadline());
        if stored.raw_outside().is_some() {
            self.push_big(key, stored.to_data(), deadline);
        } else {
            self.push_flat(Flat { key, kind: stored.kind(), bytes: stored.payload(), deadline });
        }
    }
}
