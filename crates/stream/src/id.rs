//! The ids of entries.

use std::fmt;
use std::ops::{Bound, RangeBounds, RangeInclusive};
use std::str::FromStr;

use crate::error::Error;

/// An entry's place in its stream, written as `1700000000000-0`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id {
    /// Usually the time when the entry was added, in milliseconds since the Unix epoch.
    pub ms: u64,
    /// The entry's sequence number within that millisecond.
    pub seq: u64,
}

impl Id {
    /// `0-0`, which comes before every entry.
    pub const MIN: Self = Self::new(0, 0);
    /// The greatest id.
    pub const MAX: Self = Self::new(u64::MAX, u64::MAX);

    /// The id with these parts.
    #[inline]
    pub const fn new(ms: u64, seq: u64) -> Self {
        Self { ms, seq }
    }

    /// Reads `ms-seq`, or `ms` alone, which gets `default_seq`.
    pub fn parse(text: &[u8], default_seq: u64) -> Option<Self> {
        let text = str::from_utf8(text).ok()?;
        let number = |digits: &str| digits.trim_ascii_start().parse().ok();
        Some(match text.split_once('-') {
            Some((ms, seq)) => Self::new(number(ms)?, number(seq)?),
            None => Self::new(number(text)?, default_seq),
        })
    }

    /// The id just after this one.
    #[inline]
    pub fn next(self) -> Option<Self> {
        u128::from(self).checked_add(1).map(Self::from)
    }

    /// The id just before this one.
    #[inline]
    pub fn previous(self) -> Option<Self> {
        u128::from(self).checked_sub(1).map(Self::from)
    }

    /// The first and the last id in `range`. If the range is empty, the first is the greater.
    #[inline]
    pub fn span(range: impl RangeBounds<Self>) -> RangeInclusive<Self> {
        let end = |bound: Bound<&Self>, step: fn(Self) -> Option<Self>, limit| match bound {
            Bound::Included(&id) => Some(id),
            Bound::Excluded(&id) => step(id),
            Bound::Unbounded => Some(limit),
        };
        let first = end(range.start_bound(), Self::next, Self::MIN);
        match (first, end(range.end_bound(), Self::previous, Self::MAX)) {
            (Some(first), Some(last)) => first..=last,
            _ => Self::MAX..=Self::MIN,
        }
    }

    /// Calls `read` with the id as `ms-seq` text, without allocating.
    #[inline]
    pub fn with_text<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let (mut ms, mut seq) = (itoa::Buffer::new(), itoa::Buffer::new());
        let (ms, seq) = (ms.format(self.ms).as_bytes(), seq.format(self.seq).as_bytes());
        let len = ms.len() + 1 + seq.len();
        let mut text = [b'-'; 41];
        text[..ms.len()].copy_from_slice(ms);
        text[ms.len() + 1..len].copy_from_slice(seq);
        read(&text[..len])
    }
}

impl From<Id> for u128 {
    #[inline]
    fn from(id: Id) -> Self {
        Self::from(id.ms) << 64 | Self::from(id.seq)
    }
}

impl From<u128> for Id {
    #[inline]
    fn from(bits: u128) -> Self {
        Self::new((bits >> 64) as u64, bits as u64)
    }
}

impl FromStr for Id {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::parse(text.as_bytes(), 0).ok_or(Error::InvalidId)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.ms, self.seq)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// How a new entry gets its id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewId {
    /// `*`: from the clock, or just after the last id if the clock is behind the last id.
    #[default]
    Auto,
    /// `ms-*`: the next sequence number in this millisecond.
    InMs(u64),
    /// Exactly this id.
    Exact(Id),
}

impl NewId {
    /// The id for an entry that follows `last`.
    #[inline]
    pub fn after(self, last: Id, now_ms: impl FnOnce() -> u64) -> Result<Id, Error> {
        if self == Self::Exact(Id::MIN) {
            return Err(Error::IdIsZero);
        }
        let next = last.next().ok_or(Error::IdsExhausted)?;
        let id = match self {
            Self::Auto => next.max(Id::new(now_ms(), 0)),
            Self::InMs(ms) if ms == next.ms => next,
            Self::InMs(ms) => Id::new(ms, 0),
            Self::Exact(id) => id,
        };
        if id > last { Ok(id) } else { Err(Error::IdTooSmall) }
    }
}
