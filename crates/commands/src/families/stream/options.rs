//! The options and ranges that the stream commands take.

use std::ops::{RangeBounds, RangeInclusive};
use std::time::Duration;

use shardis_stream::{Entries, Entry, Id, NewId, Stream, Trim};

/// Identifies an entry, so that `XADD` can recognize it when a producer sends it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dedup<'a> {
    /// The producer's name.
    pub producer: &'a [u8],
    /// `IDMP`: the producer's name for the entry. With `None`, which is `IDMPAUTO`, the entry is
    /// identified by its fields.
    pub name: Option<&'a [u8]>,
}

/// The options of `XADD`. The default takes the id from the clock, makes the stream if need be, and
/// trims nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct XAddOptions<'a> {
    /// How the entry gets its id.
    pub id: NewId,
    /// How to trim the stream afterwards.
    pub trim: Option<Trim>,
    /// `NOMKSTREAM`: adds nothing unless the stream exists.
    pub must_exist: bool,
    /// If the producer has recently sent the same entry, `XADD` adds nothing and returns the
    /// earlier entry's id.
    pub dedup: Option<Dedup<'a>>,
}

impl<'a> XAddOptions<'a> {
    /// Returns the default options.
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

/// The options of `XSETID`. By default the stream keeps both of its current values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct XSetIdOptions {
    /// `ENTRIESADDED`: how many entries have ever been added to the stream.
    pub entries_added: Option<u64>,
    /// `MAXDELETEDID`: the greatest id that has been deleted.
    pub max_deleted_id: Option<Id>,
}

/// Which entries of a stream to read. Any range of ids, such as `..` or `id..`, converts to an
/// `XRange`.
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
    /// Selects all the entries in a range of ids, oldest first.
    #[inline]
    pub fn new(ids: impl RangeBounds<Id>) -> Self {
        Self { ids: Id::span(ids), count: usize::MAX, is_reversed: false }
    }

    /// Selects the entries after `id`. Pass the last id of one page to get the next page.
    pub fn after(id: Id) -> Self {
        Self::new((std::ops::Bound::Excluded(id), std::ops::Bound::Unbounded))
    }

    /// `COUNT`: limits the range to `count` entries.
    #[must_use]
    pub fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Reverses the order, so that the newest entry comes first.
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
    /// The capacity to reserve for the entries: the count if it is small, and otherwise zero.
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
    /// Starts after this id.
    After(Id),
    /// `$`: starts after every entry that the stream has now. This is for a read that waits.
    End,
    /// `+`: starts at the stream's last entry.
    Last,
}

/// Where a group starts reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupStart {
    /// The group reads the entries after this id. With `None`, it reads only entries that are added
    /// from now on.
    pub after: Option<Id>,
    /// `ENTRIESREAD`: how many entries the group counts as already read, for computing its lag.
    pub entries_read: Option<u64>,
}

impl GroupStart {
    /// `0`: starts before every entry.
    pub const BEGINNING: Self = Self::after(Id::MIN);
    /// `$`: starts after every entry that the stream has now.
    pub const END: Self = Self { after: None, entries_read: None };

    /// Starts after this id.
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
    /// The maximum number of entries to list.
    pub count: usize,
    /// `IDLE`: lists only entries that were delivered at least this long ago.
    pub min_idle: Duration,
    /// Lists only the entries that this consumer holds.
    pub consumer: Option<&'a [u8]>,
}

impl PendingRange<'_> {
    /// Selects up to `count` pending entries in a range of ids.
    pub fn new(ids: impl RangeBounds<Id>, count: usize) -> Self {
        Self { ids: Id::span(ids), count, min_idle: Duration::ZERO, consumer: None }
    }
}
