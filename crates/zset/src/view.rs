//! Reading a sorted set. Every kind of range is first turned into a range of ranks.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};

use rand::{Rng, RngExt};
use shardis_listpack::PairsRef;

use crate::indexed::{self, Indexed};
use crate::iter::{Iter, Source};
use crate::order::{self, Place, partition_point};
use crate::packed;

/// The form that a sorted set has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// One run of bytes.
    Listpack,
    /// A skiplist and a hash table.
    Skiplist,
}

impl Encoding {
    /// The name that `OBJECT ENCODING` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::Listpack => "listpack",
            Self::Skiplist => "skiplist",
        }
    }
}

/// A borrowed [`ZSet`](crate::ZSet). The lowest member has rank 0.
#[derive(Clone, Copy)]
pub struct ZSetRef<'a>(pub(crate) FormRef<'a>);

#[derive(Clone, Copy)]
pub(crate) enum FormRef<'a> {
    Packed(PairsRef<'a>),
    Indexed(&'a Indexed),
}

impl<'a> ZSetRef<'a> {
    /// Views bytes that came from [`ZSet::as_packed`](crate::ZSet::as_packed). Other bytes may make
    /// readers panic.
    #[inline]
    pub fn from_packed(bytes: &'a [u8]) -> Self {
        Self(FormRef::Packed(PairsRef::from_bytes(bytes)))
    }

    /// The number of members.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            FormRef::Packed(rows) => rows.len(),
            FormRef::Indexed(set) => set.list.len(),
        }
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// The underlying table, keyed by member, so that a caller can prefetch from it. A packed set
    /// has none.
    #[inline]
    pub fn table(self) -> Option<&'a shardis_table::Table> {
        if let FormRef::Indexed(set) = self.0 { Some(&set.table) } else { None }
    }

    /// The form that the set has.
    pub fn encoding(self) -> Encoding {
        match self.0 {
            FormRef::Packed(_) => Encoding::Listpack,
            FormRef::Indexed(_) => Encoding::Skiplist,
        }
    }

    /// The score of `member`.
    #[inline(always)]
    pub fn score(self, member: &[u8]) -> Option<f64> {
        match self.0 {
            FormRef::Packed(rows) => rows.find(member).map(|(_, row)| packed::entry(row).1),
            FormRef::Indexed(set) => set.table.get(member).map(|record| indexed::entry(record).1),
        }
    }

    /// The rank and the score of `member`.
    #[inline]
    pub fn rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self.0 {
            FormRef::Packed(rows) => {
                rows.find(member).map(|(position, row)| (position.index(), packed::entry(row).1))
            }
            FormRef::Indexed(set) => set.rank(member),
        }
    }

    /// The member that has `rank`, and its score.
    #[inline]
    pub fn get(self, rank: usize) -> Option<(&'a [u8], f64)> {
        self.range(rank..rank.saturating_add(1)).next()
    }

    /// All members and their scores.
    #[inline]
    pub fn iter(self) -> Iter<'a> {
        self.range(0..usize::MAX)
    }

    /// The members that have these ranks, and their scores. Ranks past the end are ignored.
    #[inline]
    pub fn range(self, ranks: Range<usize>) -> Iter<'a> {
        let ranks = self.clamp(ranks);
        Iter(match self.0 {
            FormRef::Packed(rows) => Source::Packed(rows.range(ranks)),
            FormRef::Indexed(set) => {
                Source::Indexed(&set.table, set.list.prefetched_handles(&set.table, ranks))
            }
        })
    }

    /// The ranks of the members whose scores are in `scores`. A NaN bound matches nothing.
    #[inline]
    pub fn ranks_by_score(self, scores: impl RangeBounds<f64>) -> Range<usize> {
        let bounds = (scores.start_bound().cloned(), scores.end_bound().cloned());
        let is_nan = |b| matches!(b, Bound::Included(s) | Bound::Excluded(s) if f64::is_nan(s));
        if is_nan(bounds.0) || is_nan(bounds.1) {
            return 0..0;
        }
        self.ranks_between(bounds, |score, or_equal| {
            self.count_before(&Place::before_key(order::key(score) + u64::from(or_equal)))
        })
    }

    /// The ranks of the members whose bytes are in `members`.
    ///
    /// The result is meaningful only if the members are in byte order, as they are when all scores
    /// are equal. Otherwise it is an unspecified range, which is the same in both encodings.
    pub fn ranks_by_lex<'m>(self, members: impl RangeBounds<&'m [u8]>) -> Range<usize> {
        let (Some((_, lowest)), Some((_, highest))) = (self.get(0), self.iter().next_back()) else {
            return 0..0;
        };
        let member_at = |rank| self.get(rank).map(|(member, _)| member);
        let bounds = (members.start_bound().cloned(), members.end_bound().cloned());
        self.ranks_between(bounds, |member, or_equal| {
            let below = if lowest == highest {
                self.count_before(&Place::of(lowest, member))
            } else {
                partition_point(self.len(), |rank| member_at(rank) < Some(member))
            };
            below + usize::from(or_equal && member_at(below) == Some(member))
        })
    }

    /// A member chosen uniformly, and its score.
    pub fn random(self, rng: &mut impl Rng) -> Option<(&'a [u8], f64)> {
        if self.is_empty() { None } else { self.get(rng.random_range(0..self.len())) }
    }

    /// Visits a few members, or all of a packed set, and returns the cursor to go on from.
    ///
    /// A scan starts and ends at cursor 0. It visits every member that is present throughout,
    /// whatever is written between calls.
    pub fn scan(self, cursor: u32, mut visit: impl FnMut(&'a [u8], f64)) -> u32 {
        match self.0 {
            FormRef::Packed(_) => {
                self.iter().for_each(|(member, score)| visit(member, score));
                0
            }
            FormRef::Indexed(set) => set.table.scan(cursor, |_, record| {
                let (member, score) = indexed::entry(record);
                visit(member, score);
            }),
        }
    }

    /// Checks the order, spans, links, block sizes and the agreement of list and table, in O(n).
    ///
    /// # Panics
    /// If the structure is damaged.
    pub fn check_invariants(self) {
        let entries = || self.iter().map(|(member, score)| (score, member));
        assert!(entries().is_sorted_by(|a, b| a < b), "entries out of order");
        for (rank, (score, member)) in entries().enumerate() {
            assert_eq!(self.rank(member), Some((rank, score)), "lookup disagrees with the order");
        }
        if let FormRef::Indexed(set) = self.0 {
            assert_eq!(set.table.len(), set.list.len(), "table and list differ in length");
            set.list.check(&set.table);
        }
    }

    #[inline]
    pub(crate) fn clamp(self, ranks: Range<usize>) -> Range<usize> {
        let end = ranks.end.min(self.len());
        ranks.start.min(end)..end
    }

    fn count_before(self, place: &Place<'_>) -> usize {
        match self.0 {
            FormRef::Packed(rows) => packed::count_before(rows, place),
            FormRef::Indexed(set) => set.list.count_before(&set.table, place),
        }
    }

    /// Turns a pair of bounds into a range of ranks. `count_below(bound, or_equal)` must count the
    /// members below `bound`, and also those equal to it if `or_equal` is set.
    #[inline]
    fn ranks_between<T>(
        self,
        (start, end): (Bound<T>, Bound<T>),
        count_below: impl Fn(T, bool) -> usize,
    ) -> Range<usize> {
        let start = match start {
            Bound::Included(bound) => count_below(bound, false),
            Bound::Excluded(bound) => count_below(bound, true),
            Bound::Unbounded => 0,
        };
        let end = match end {
            Bound::Included(bound) => count_below(bound, true),
            Bound::Excluded(bound) => count_below(bound, false),
            Bound::Unbounded => self.len(),
        };
        start..end.max(start)
    }
}

impl Default for ZSetRef<'_> {
    #[inline]
    fn default() -> Self {
        Self::from_packed(&[])
    }
}

impl<'a> IntoIterator for ZSetRef<'a> {
    type Item = (&'a [u8], f64);
    type IntoIter = Iter<'a>;

    #[inline]
    fn into_iter(self) -> Iter<'a> {
        self.iter()
    }
}

impl fmt::Debug for ZSetRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().fmt(f)
    }
}
