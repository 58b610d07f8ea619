//! A whole counter: its header, and the operations on its registers in dense or sparse form.

use std::ops::Range;

use crate::estimate::{estimate, histogram};
use crate::register::{REGISTERS, Register};
use crate::sparse::Run;
use crate::{DENSE_BYTES, Error, Limits, dense, sparse};

/// The length of a counter's header.
pub const HEADER_BYTES: usize = 16;
const MAGIC: &[u8] = b"HYLL";
const FORM_AT: usize = 4;
const DENSE: u8 = 0;
const SPARSE: u8 = 1;
const CACHE: Range<usize> = 8..16;
const STALE: u8 = 0x80;

/// A counter that has no items.
pub fn empty() -> Vec<u8> {
    let mut bytes = [MAGIC, &[SPARSE], &[0; 11]].concat();
    bytes.extend(Run { value: 0, len: REGISTERS }.bytes());
    mark_stale(&mut bytes);
    bytes
}

#[inline]
fn mark_stale(bytes: &mut [u8]) {
    bytes[CACHE.end - 1] |= STALE;
}

/// Caches a count in a counter's header. The next change marks the count as stale.
pub fn cache(bytes: &mut [u8], count: u64) {
    bytes[CACHE].copy_from_slice(&count.to_le_bytes());
}

/// A counter, borrowed.
#[derive(Clone, Copy, Debug)]
pub struct Counter<'a>(&'a [u8]);

impl<'a> Counter<'a> {
    /// Checks the header. Damage to the registers shows only when they are read.
    #[inline]
    pub fn open(bytes: &'a [u8]) -> Result<Self, Error> {
        let is_valid = bytes.len() >= HEADER_BYTES
            && bytes.starts_with(MAGIC)
            && (bytes[FORM_AT] == SPARSE || bytes[FORM_AT] == DENSE && bytes.len() == DENSE_BYTES);
        if is_valid { Ok(Self(bytes)) } else { Err(Error::NotACounter) }
    }

    /// Whether the counter has the dense form, whose length never changes.
    #[inline]
    pub fn is_dense(self) -> bool {
        self.0[FORM_AT] == DENSE
    }

    /// Whether adding the item would change nothing.
    #[inline]
    pub fn covers(self, Register { index, value }: Register) -> Result<bool, Error> {
        let current = if self.is_dense() {
            dense::get(&self.0[HEADER_BYTES..], index)
        } else {
            sparse::find(self.0, index)?.run.value
        };
        Ok(value <= current)
    }

    /// The count cached in the header, unless it is stale.
    #[inline]
    pub fn cached_count(self) -> Option<u64> {
        let count = u64::from_le_bytes(self.0[CACHE].try_into().expect("it has eight bytes"));
        (self.0[CACHE.end - 1] & STALE == 0).then_some(count)
    }

    /// About how many distinct items have been added.
    #[inline]
    pub fn count(self) -> Result<u64, Error> {
        self.cached_count().map_or_else(|| self.recount(), Ok)
    }

    fn recount(self) -> Result<u64, Error> {
        let registers = &self.0[HEADER_BYTES..];
        if self.is_dense() {
            return Ok(estimate(&histogram(dense::unpacked(registers))));
        }
        let mut histogram = [0; 64];
        sparse::for_each(registers, |_, run| histogram[usize::from(run.value)] += run.len as u32)?;
        Ok(estimate(&histogram))
    }
}

/// Adds items to a counter, and returns whether the counter changed. After an error, some of the
/// items may have been added.
pub fn add(
    bytes: &mut Vec<u8>,
    items: impl IntoIterator<Item = Register>,
    limits: Limits,
) -> Result<bool, Error> {
    let mut is_dense = Counter::open(bytes)?.is_dense();
    let mut has_changed = false;
    for item in items {
        if !is_dense {
            if let Some(was_lower) = sparse::raise(bytes, item, limits.max_sparse_bytes)? {
                has_changed |= was_lower;
                continue;
            }
            let mut union = Union::default();
            union.add(Counter(bytes))?;
            union.write_dense(bytes);
            is_dense = true;
        }
        has_changed |= dense::raise(&mut bytes[HEADER_BYTES..], item);
    }
    if has_changed {
        mark_stale(bytes);
    }
    Ok(has_changed)
}

/// Adds an item to a [dense](Counter::is_dense) counter in place. If a register changed, returns
/// the range of bytes that holds it. The header then changes too, outside that range.
#[inline]
pub fn add_to_dense(bytes: &mut [u8], item: Register) -> Option<Range<usize>> {
    if !dense::raise(&mut bytes[HEADER_BYTES..], item) {
        return None;
    }
    let Range { start, end } = dense::span(item.index);
    mark_stale(bytes);
    Some(HEADER_BYTES + start..HEADER_BYTES + end)
}

/// The items of several counters together.
#[derive(Clone, Debug)]
pub struct Union {
    registers: [u8; REGISTERS],
    has_dense_part: bool,
}

impl Default for Union {
    fn default() -> Self {
        Self { registers: [0; _], has_dense_part: false }
    }
}

impl Union {
    /// Adds a counter's items.
    pub fn add(&mut self, counter: Counter<'_>) -> Result<(), Error> {
        let bytes = &counter.0[HEADER_BYTES..];
        if !counter.is_dense() {
            return sparse::for_each(bytes, |first, Run { value, len }| {
                if value > 0 {
                    self.registers[first..first + len]
                        .iter_mut()
                        .for_each(|it| *it = value.max(*it));
                }
            });
        }
        self.has_dense_part = true;
        for (own, other) in
            self.registers.as_chunks_mut::<8>().0.iter_mut().zip(dense::unpacked(bytes))
        {
            *own = std::array::from_fn(|at| own[at].max(other[at]));
        }
        Ok(())
    }

    /// About how many distinct items it has.
    pub fn count(&self) -> u64 {
        let eights = self.registers.as_chunks::<8>().0.iter().copied();
        let mut histogram = histogram(eights.filter(|eight| *eight != [0; 8]));
        histogram[0] += REGISTERS as u32 - histogram.iter().sum::<u32>();
        estimate(&histogram)
    }

    /// Writes the union into the counter in `bytes`, which must be empty or already in the union.
    pub fn write_to(&self, bytes: &mut Vec<u8>, limits: Limits) -> Result<(), Error> {
        if self.has_dense_part {
            self.write_dense(bytes);
        } else {
            let eights = self
                .registers
                .as_chunks::<8>()
                .0
                .iter()
                .enumerate()
                .filter(|(_, it)| **it != [0; 8]);
            let all = eights.flat_map(|(at, eight)| (at * 8..).zip(*eight));
            add(
                bytes,
                all.filter(|(_, value)| *value > 0).map(|(index, value)| Register { index, value }),
                limits,
            )?;
        }
        mark_stale(bytes);
        Ok(())
    }

    fn write_dense(&self, bytes: &mut Vec<u8>) {
        bytes.resize(DENSE_BYTES, 0);
        bytes[FORM_AT] = DENSE;
        dense::pack(&self.registers, &mut bytes[HEADER_BYTES..]);
    }
}
