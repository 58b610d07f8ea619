//! What the stream commands are given.

use std::ops::{RangeBounds, RangeInclusive};
use std::time::Duration;

use shardis_stream::{Entries, Entry, Id, NewId, Stream, Trim};

/// What makes an entry that a producer sends again count as the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dedup<'a> {
    /// The producer's name.
    pub producer: &'a [u8],
    /// `IDMP`: its name for the entry. With none, which is `IDMPAUTO`, the fields stand for it.
    pub name: Option<&'a [u8]>,
}

/// The options of `XADD`. The default takes the id from the clock, makes the stream if need be, and trims nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct XAddOptions<'a> {
    /// How the entry gets its id.
    pub id: NewId,
    /// How to trim the stream afterwards.
    pub trim: Option<Trim>,
    /// `NOMKSTREAM`: add nothing unless the stream exists.
    pub must_exist: bool,
    /// Add nothing if the producer has lately sent the same entry, and return the id of that.
    pub dedup: Option<Dedup<'a>>,
}

impl<'a> XAddOptions<'a> {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives the entry this id.
    #[must_use]
    pub fn id(self, id: Id) -> Self {
        Self { id: NewId::Exact(id), ..self }
    }

    /// Sets [`trim`](field@Self::trim).
    #[must_use]
    pub fn trim(self, trim: Trim) -> Self {
        Self { trim: Some(trim), ..self }
    }

    /// Adds the entry only once for this producer and name.
    #[must_use]
    pub fn once(self, producer: &'a str, name: &'a str) -> Self {
        Self {
            dedup: Some(Dedup { producer: producer.as_bytes(), name: Some(name.as_bytes()) }),
            ..self
        }
    }
}

/// The options of `XSETID`. By default both stay as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct XSetIdOptions {
    /// `ENTRIESADDED`: how many entries the stream has ever been given.
    pub entries_added: Option<u64>,
    /// `MAXDELETEDID`: the greatest id that has been deleted.
    pub max_deleted_id: Option<Id>,
}

/// Which entries of a stream to read. Any range of ids converts to one, such as `..` or `id..`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct XRange {
    pub(crate) ids: RangeInclusive<Id>,
    pub(crate) count: usize,
    pub(crate) is_reversed: bool,
}

impl<R: RangeBounds<Id>> From<R> for XRange {
    #[inline]
    fn from(ids: R) -> Self {
        Self::new(ids)
    }
}

impl XRange {
    /// All the entries in a range of ids, oldest first.
    #[inline]
    pub fn new(ids: impl RangeBounds<Id>) -> Self {
        Self { ids: Id::span(ids), count: usize::MAX, is_reversed: false }
    }

    /// The entries after `id`, as for the next page.
    pub fn after(id: Id) -> Self {
        Self::new((std::ops::Bound::Excluded(id), std::ops::Bound::Unbounded))
    }

    /// `COUNT`: no more than this many.
    #[must_use]
    pub fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Newest first.
    #[must_use]
    pub fn rev(self) -> Self {
        Self { is_reversed: true, ..self }
    }

    #[inline]
    pub(crate) fn of<'a>(&self, stream: Option<&'a Stream>) -> XIter<'a> {
        let entries = stream.map(|stream| stream.range(self.ids.clone())).unwrap_or_default();
        XIter { entries, left: self.count, is_reversed: self.is_reversed }
    }
}

/// The entries that an [`XRange`] picks, borrowed from their stream.
#[derive(Clone, Debug)]
pub struct XIter<'a> {
    entries: Entries<'a>,
    left: usize,
    is_reversed: bool,
}

impl XIter<'_> {
    /// How many entries to make room for: the count, if that is small.
    pub(crate) fn usual_len(&self) -> usize {
        if self.left <= 128 { self.left } else { 0 }
    }
}

impl<'a> Iterator for XIter<'a> {
    type Item = Entry<'a>;

    #[inline]
    fn next(&mut self) -> Option<Entry<'a>> {
        self.left = self.left.checked_sub(1)?;
        if self.is_reversed { self.entries.next_back() } else { self.entries.next() }
    }
}

/// Where `XREAD` starts in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadFrom {
    /// After this id.
    After(Id),
    /// `$`: after all that the stream has now, for a read that waits.
    End,
    /// `+`: at its last entry.
    Last,
}

/// Where a group starts reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStart {
    /// It reads what follows this id, or with none what is added from now on.
    pub after: Option<Id>,
    /// `ENTRIESREAD`: how many entries it counts as having read, for its lag.
    pub entries_read: Option<u64>,
}

impl GroupStart {
    /// `0`: before every entry.
    pub const BEGINNING: Self = Self::after(Id::MIN);
    /// `$`: after all that the stream has now.
    pub const END: Self = Self { after: None, entries_read: None };

    /// After this id.
    pub const fn after(id: Id) -> Self {
        Self { after: Some(id), entries_read: None }
    }
}

/// Which of a group's pending entries to list.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingRange<'a> {
    /// The first and the last id.
    pub ids: RangeInclusive<Id>,
    /// The most to list.
    pub count: usize,
    /// `IDLE`: only those that were delivered at least this long ago.
    pub min_idle: Duration,
    /// Only those of this consumer.
    pub consumer: Option<&'a [u8]>,
}

impl PendingRange<'_> {
    /// Up to `count` in a range of ids.
    pub fn new(ids: impl RangeBounds<Id>, count: usize) -> Self {
        Self { ids: Id::span(ids), count, min_idle: Duration::ZERO, consumer: None }
    }
}
