//! A filter that works in place, on bytes that someone else owns.

use std::ops::Range;

use crate::format::{HEADER_BYTES, Header, Layer, Layers, MAX_LAYERS, SHAPE_BYTES, Shape};
use crate::hash::ItemHash;
use crate::{Error, Options, sizing};

/// How many items are hashed and prefetched before any is looked up: enough to keep the memory bus
/// busy.
const BATCH: usize = 32;

/// A Bloom filter over `B`: a `&[u8]` to look items up, or a `&mut [u8]` to add them too.
///
/// A filter never allocates. When it must scale and the buffer is too short, it reports the length
/// needed, so that the owner can check a budget first.
#[derive(Clone)]
pub struct Filter<B> {
    pub(crate) bytes: B,
    header: Header,
    /// The sum of the layers' capacities.
    capacity: u64,
    /// The layer that takes new items.
    newest: Shape,
    /// Where the newest layer ends.
    end: usize,
}

/// A filter's settings and how full it is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Info {
    /// How many items the filter holds before it next scales or, if non-scaling, is full.
    pub capacity: u64,
    /// The filter's length in bytes, headers included.
    pub bytes: usize,
    /// The number of layers.
    pub layers: u32,
    /// How many insertions found their item new.
    pub items: u64,
    /// How much bigger each layer is than the last; `None` if non-scaling.
    pub expansion: Option<u32>,
    /// The error rate asked for.
    pub error_rate: f64,
}

impl<B: AsRef<[u8]>> Filter<B> {
    /// Checks that `bytes` hold a filter, in time proportional to its layers. No later call panics,
    /// whatever the bytes were.
    #[inline]
    pub fn open(bytes: B) -> Result<Self, Error> {
        let header = Header::read(bytes.as_ref())?;
        let mut layers = Layers::of(bytes.as_ref());
        let mut capacity = 0_u64;
        let mut newest = Shape::default();
        let mut end = HEADER_BYTES;
        for _ in 0..header.layers {
            newest = layers.next().ok_or(Error::Damaged)?.shape;
            capacity = capacity.checked_add(newest.capacity).ok_or(Error::Damaged)?;
            end = newest.end_if_placed_at(end)?;
        }
        if header.items > capacity {
            return Err(Error::Damaged);
        }
        Ok(Self { bytes, header, capacity, newest, end })
    }

    /// The filter's bytes, without any spare room after them.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes.as_ref()[..self.end]
    }

    /// The filter's settings and how full it is.
    pub fn info(&self) -> Info {
        let Header { error_rate, items, expansion, layers } = self.header;
        Info { capacity: self.capacity, bytes: self.end, layers, items, expansion, error_rate }
    }

    /// Whether `item` may have been added. `false` is certain.
    #[inline]
    pub fn contains(&self, item: impl AsRef<[u8]>) -> bool {
        self.contains_hash(ItemHash::of(item.as_ref()))
    }

    /// Passes `answer` the result of [`contains`](Self::contains) for each item in turn. Their cache
    /// misses overlap, so it is faster on a big filter.
    pub fn contains_many(&self, items: &[impl AsRef<[u8]>], mut answer: impl FnMut(bool)) {
        let mut hashes = [ItemHash::default(); BATCH];
        for batch in items.chunks(BATCH) {
            for &hash in self.prefetch(batch, &mut hashes) {
                answer(self.contains_hash(hash));
            }
        }
    }

    /// The length that the buffer needs if `new_items` more items all turn out to be new.
    /// A non-scaling filter never needs more than it has.
    pub fn bytes_after(&self, new_items: u64) -> Result<usize, Error> {
        let shortfall = new_items.saturating_sub(self.capacity - self.header.items);
        end_after_scaling(self.header, self.newest, self.end, shortfall)
    }

    /// Passes `visit` each byte range that adding `items` may have changed, so that the owner can
    /// log the changes. `old_len` is the filter's length before they were added, without any spare
    /// room.
    pub fn changed_by(
        &self,
        items: &[impl AsRef<[u8]>],
        old_len: usize,
        mut visit: impl FnMut(Range<usize>),
    ) {
        visit(0..HEADER_BYTES);
        let mut end = HEADER_BYTES;
        for Layer { shape, words } in self.layers() {
            let start = end + SHAPE_BYTES;
            end = start + size_of_val(words);
            if start > old_len {
                visit(start - SHAPE_BYTES..end);
            } else if end == old_len && words.len() <= items.len() * shape.rows as usize * 8 {
                visit(start..end);
            } else if end == old_len {
                for hash in items.iter().map(|item| ItemHash::of(item.as_ref())) {
                    for row in 0..shape.rows {
                        let at = start + hash.probe(row, shape.row_words).word * 8;
                        visit(at..at + 8);
                    }
                }
            }
        }
    }

    #[inline]
    fn layers(&self) -> impl Iterator<Item = Layer<'_>> {
        Layers::of(self.as_bytes())
    }

    #[inline]
    fn contains_hash(&self, hash: ItemHash) -> bool {
        self.layers().any(|layer| layer.contains(hash))
    }

    /// Hashes a batch and starts loading the words that its lookups are likely to read.
    #[inline]
    fn prefetch<'h>(
        &self,
        batch: &[impl AsRef<[u8]>],
        hashes: &'h mut [ItemHash; BATCH],
    ) -> &'h [ItemHash] {
        let hashes = &mut hashes[..batch.len()];
        for (hash, item) in hashes.iter_mut().zip(batch) {
            *hash = ItemHash::of(item.as_ref());
        }
        for layer in self.layers().filter(Layer::outgrows_cache) {
            for hash in &*hashes {
                layer.prefetch(*hash);
            }
        }
        hashes
    }
}

impl<B: AsRef<[u8]> + AsMut<[u8]>> Filter<B> {
    /// Writes an empty filter over the start of `bytes`, which must be at least
    /// [`Options::bytes`] long.
    pub fn create(bytes: B, options: Options) -> Result<Self, Error> {
        let (header, first) = options.first_layer()?;
        let mut filter = Self { bytes, header, capacity: 0, newest: first, end: HEADER_BYTES };
        filter.push_layer(first)?;
        Ok(filter)
    }

    /// Adds `item`, and says whether it was new: `false` means that it was probably there already.
    ///
    /// After [`Error::NeedsRoom`], extend the buffer, open it again and repeat the call.
    #[inline]
    pub fn insert(&mut self, item: impl AsRef<[u8]>) -> Result<bool, Error> {
        self.insert_hash(ItemHash::of(item.as_ref()))
    }

    /// Passes `answer` the result of [`insert`](Self::insert) for each item in turn, overlapping
    /// their cache misses. It stops at the first item that fails; those before it stay added.
    pub fn insert_many(
        &mut self,
        items: &[impl AsRef<[u8]>],
        mut answer: impl FnMut(bool),
    ) -> Result<(), Error> {
        let mut hashes = [ItemHash::default(); BATCH];
        for batch in items.chunks(BATCH) {
            for &hash in self.prefetch(batch, &mut hashes) {
                answer(self.insert_hash(hash)?);
            }
        }
        Ok(())
    }

    #[inline]
    fn insert_hash(&mut self, hash: ItemHash) -> Result<bool, Error> {
        if self.header.items == self.capacity {
            return self.insert_when_full(hash);
        }
        let older_layers = self.header.layers as usize - 1;
        if self.layers().take(older_layers).any(|layer| layer.contains(hash)) {
            return Ok(false);
        }
        Ok(self.set_in_newest(hash))
    }

    #[cold]
    fn insert_when_full(&mut self, hash: ItemHash) -> Result<bool, Error> {
        if self.contains_hash(hash) {
            return Ok(false);
        }
        self.push_layer(layer_after(&self.header, &self.newest)?)?;
        Ok(self.set_in_newest(hash))
    }

    /// Sets the item's bits in the newest layer, and counts the item if any bit was clear. No
    /// branch depends on the words loaded, so the cache misses of successive calls overlap.
    #[inline]
    fn set_in_newest(&mut self, hash: ItemHash) -> bool {
        let bytes = self.bytes.as_mut();
        let start = self.end - self.newest.words() as usize * 8;
        let (words, _) = bytes[start..self.end].as_chunks_mut();
        let mut were_clear = 0;
        for row in 0..self.newest.rows {
            let probe = hash.probe(row, self.newest.row_words);
            let word = u64::from_le_bytes(words[probe.word]);
            were_clear |= probe.mask & !word;
            words[probe.word] = (word | probe.mask).to_le_bytes();
        }
        self.header.items += u64::from(were_clear != 0);
        self.header.write(bytes);
        were_clear != 0
    }

    fn push_layer(&mut self, shape: Shape) -> Result<(), Error> {
        let capacity = self.capacity.checked_add(shape.capacity).ok_or(Error::TooLarge)?;
        let end = shape.end_if_placed_at(self.end)?;
        let bytes = self.bytes.as_mut();
        let room = bytes.get_mut(self.end..end).ok_or(Error::NeedsRoom { total_bytes: end })?;
        shape.write_empty_layer(room);
        self.header.layers += 1;
        self.header.write(bytes);
        self.capacity = capacity;
        self.newest = shape;
        self.end = end;
        Ok(())
    }
}

impl<B: AsRef<[u8]>> std::fmt::Debug for Filter<B> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Filter").field(&self.info()).finish()
    }
}

/// Where a filter ends once it has added the layers to hold `shortfall` more items.
#[inline]
pub(crate) fn end_after_scaling(
    mut header: Header,
    mut newest: Shape,
    mut end: usize,
    mut shortfall: u64,
) -> Result<usize, Error> {
    while shortfall > 0 && header.expansion.is_some() {
        newest = layer_after(&header, &newest)?;
        shortfall = shortfall.saturating_sub(newest.capacity);
        end = newest.end_if_placed_at(end)?;
        header.layers += 1;
    }
    Ok(end)
}

/// The layer that scaling adds after `newest`.
fn layer_after(header: &Header, newest: &Shape) -> Result<Shape, Error> {
    let expansion = header.expansion.ok_or(Error::Full)?;
    if header.layers >= MAX_LAYERS {
        return Err(Error::TooLarge);
    }
    let capacity = newest.capacity.checked_mul(expansion.into()).ok_or(Error::TooLarge)?;
    sizing::next_layer(header, capacity)
}
