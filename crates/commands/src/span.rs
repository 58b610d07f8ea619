//! Ranges of indexes as Redis reads them.

use std::ops::{
    Bound, Range, RangeBounds, RangeFrom, RangeFull, RangeInclusive, RangeTo, RangeToInclusive,
};

/// A range of indexes, where -1 is the last. Any Rust range of integers converts to a `Span`: `..`
/// is everything, `0..10` is the first ten and `-3..` is the last three. Clippy mistakes `1..=-2`
/// for an empty range, so write `Span { start: 1, stop: -2 }` to avoid its warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The first index.
    pub start: i64,
    /// The last index, which is included.
    pub stop: i64,
}

macro_rules! spans {
    ($($range:ty),*) => {$(
        impl<T: Copy + Default + PartialOrd + TryInto<i64>> From<$range> for Span {
            #[inline]
            fn from(range: $range) -> Self {
                let index = |&at: &T| at.try_into().unwrap_or(if at < T::default() { i64::MIN } else { i64::MAX });
                Self::between(range.start_bound().map(index), range.end_bound().map(index))
            }
        }
    )*};
}

spans!(
    Range<T>,
    RangeInclusive<T>,
    RangeFrom<T>,
    RangeTo<T>,
    RangeToInclusive<T>,
    (Bound<T>, Bound<T>)
);

impl From<RangeFull> for Span {
    #[inline]
    fn from(_: RangeFull) -> Self {
        Self { start: 0, stop: -1 }
    }
}

impl Span {
    #[inline]
    fn between(start: Bound<i64>, end: Bound<i64>) -> Self {
        let start = match start {
            Bound::Included(start) => Some(start),
            Bound::Excluded(-1) => None,
            Bound::Excluded(start) => start.checked_add(1),
            Bound::Unbounded => Some(0),
        };
        let stop = match end {
            Bound::Included(stop) => Some(stop),
            Bound::Excluded(0) => None,
            Bound::Excluded(end) => end.checked_sub(1),
            Bound::Unbounded => Some(-1),
        };
        start.zip(stop).map_or(Self { start: 1, stop: 0 }, |(start, stop)| Self { start, stop })
    }

    /// The indexes that the span covers in a list or sorted set of `len` elements.
    #[inline]
    pub(crate) fn of_elements(self, len: usize) -> Range<usize> {
        let len = len as i64;
        let from_start = |index: i64| if index < 0 { index + len } else { index };
        let (start, stop) = (from_start(self.start).max(0), from_start(self.stop).min(len - 1));
        if start > stop { 0..0 } else { start as usize..stop as usize + 1 }
    }

    /// As [`Self::of_elements`], for a string. There Redis raises a `stop` that lies before the
    /// first byte to index 0.
    pub(crate) fn of_string(self, len: usize) -> Range<usize> {
        Self { stop: self.stop.max(-(len as i64)), ..self }.of_elements(len)
    }

    /// Whether both indexes are negative, and `stop` comes before `start`.
    pub(crate) fn is_reversed_from_end(self) -> bool {
        self.stop < self.start && self.start < 0
    }
}

/// The element that `index` names in a list of `len`, where -1 is the last.
#[inline]
pub(crate) fn position(index: i64, len: usize) -> Option<usize> {
    let from_start = if index < 0 { index + len as i64 } else { index };
    usize::try_from(from_start).ok().filter(|&at| at < len)
}
