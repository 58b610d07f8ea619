//! Drawing elements at random.

use ahash::AHashSet;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use shardis_keyspace::{Access, Error, Result, Value};

/// How many elements to draw.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    /// Draws this many different elements, or all of them if the collection has fewer.
    Distinct(usize),
    /// Draws exactly this many elements, which may repeat. The result may not be larger than the
    /// memory limit or 512 MiB.
    Repeating(usize),
}

pub(crate) struct Sampler {
    sample: Sample,
    max_bytes: usize,
}

impl Sampler {
    pub fn new(access: &Access<'_>, sample: Sample) -> Result<Self> {
        let is_repeating = matches!(sample, Sample::Repeating(_));
        Ok(Self { sample, max_bytes: if is_repeating { access.max_result_bytes()? } else { 0 } })
    }

    /// Samples a collection of `len` elements. Each is a name with a `T`, such as a score or a
    /// field's value, and `extra_bytes` gives the size of what that `T` holds.
    pub fn draw<T>(
        &self,
        (len, all): (usize, impl Iterator<Item = (Value, T)>),
        mut random: impl FnMut(&mut SmallRng) -> Option<(Value, T)>,
        extra_bytes: impl Fn(&T) -> usize,
    ) -> Result<Vec<(Value, T)>> {
        let mut rng = shardis_host::rng();
        let max_bytes = self.max_bytes;
        match self.sample {
            Sample::Distinct(count) if count >= len => Ok(all.collect()),
            // When the sample is a large part of the collection, most random draws would be
            // repeats.
            Sample::Distinct(count) if count > len / 3 => {
                let mut all: Vec<_> = all.collect();
                all.shuffle(&mut rng);
                all.truncate(count);
                Ok(all)
            }
            Sample::Distinct(count) => {
                let mut seen = AHashSet::with_capacity(count);
                let draws = std::iter::from_fn(|| random(&mut rng));
                Ok(draws.filter(|(name, _)| seen.insert(name.clone())).take(count).collect())
            }
            Sample::Repeating(count) => {
                let mut bytes = count.saturating_mul(size_of::<(Value, T)>());
                let checked = |(name, extra): (Value, T)| {
                    bytes = bytes.saturating_add(name.len() + extra_bytes(&extra));
                    if bytes > max_bytes {
                        Err(Error::TooLong { bytes, max_bytes })
                    } else {
                        Ok((name, extra))
                    }
                };
                std::iter::from_fn(|| random(&mut rng)).take(count).map(checked).collect()
            }
        }
    }
}
