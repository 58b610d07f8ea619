use crate::Error;
use crate::format::{HEADER_BYTES, Header, Shape};
use crate::sizing;

/// What a new filter is asked to do. The default is Redis's: 100 items at 1%, doubling when full.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Options {
    /// How many items the first layer holds.
    pub capacity: u64,
    /// The highest chance that an item never added is reported present, however far the filter
    /// scales.
    pub error_rate: f64,
    /// Each layer holds this many times the items of the one before. `None` refuses new items once
    /// the first layer is full.
    pub expansion: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self::new(100, 0.01)
    }
}

impl Options {
    /// A filter for `capacity` items that adds a layer of twice the size whenever it is full.
    pub const fn new(capacity: u64, error_rate: f64) -> Self {
        Self { capacity, error_rate, expansion: Some(2) }
    }

    /// Makes each layer hold `factor` times the items of the one before.
    #[must_use]
    pub const fn expansion(self, factor: u32) -> Self {
        Self { expansion: Some(factor), ..self }
    }

    /// Refuses new items once `capacity` are held, which takes fewer bits per item.
    #[must_use]
    pub const fn non_scaling(self) -> Self {
        Self { expansion: None, ..self }
    }

    /// Checks the options and gives the length of the new filter. Allocates nothing.
    pub fn bytes(&self) -> Result<usize, Error> {
        self.bytes_after(0)
    }

    /// As [`Self::bytes`], once the filter has scaled to hold `items`.
    pub fn bytes_after(&self, items: u64) -> Result<usize, Error> {
        let (header, first) = self.first_layer()?;
        let end = first.end_if_placed_at(HEADER_BYTES)?;
        let shortfall = items.saturating_sub(self.capacity);
        crate::filter::end_after_scaling(Header { layers: 1, ..header }, first, end, shortfall)
    }

    /// Checks the options. Returns the header of a filter that has no layers yet, and the shape of
    /// its first layer.
    pub(crate) fn first_layer(&self) -> Result<(Header, Shape), Error> {
        if !sizing::is_rate(self.error_rate) {
            return Err(Error::BadErrorRate);
        }
        if self.capacity == 0 {
            return Err(Error::ZeroCapacity);
        }
        if self.expansion == Some(0) {
            return Err(Error::ZeroExpansion);
        }
        let header =
            Header { error_rate: self.error_rate, items: 0, expansion: self.expansion, layers: 0 };
        Ok((header, sizing::next_layer(&header, self.capacity)?))
    }
}
