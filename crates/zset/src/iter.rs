//! Walking entries in order, from either end.

use std::fmt;
use std::iter::FusedIterator;

use shardis_listpack::Rows;
use shardis_table::Table;

use crate::skiplist::Handles;
use crate::{indexed, packed};

/// An iterator over members and their scores, lowest first.
#[derive(Clone)]
pub struct Iter<'a>(pub(crate) Source<'a>);

#[derive(Clone)]
pub(crate) enum Source<'a> {
    Packed(Rows<'a, 2>),
    Indexed(&'a Table, Handles<'a>),
}

impl<'a> Iterator for Iter<'a> {
    type Item = (&'a [u8], f64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Source::Packed(rows) => rows.next().map(packed::entry),
            Source::Indexed(table, handles) => Some(indexed::entry(table.record(handles.next()?))),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        match &self.0 {
            Source::Packed(rows) => rows.size_hint(),
            Source::Indexed(_, handles) => handles.size_hint(),
        }
    }
}

impl DoubleEndedIterator for Iter<'_> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<Self::Item> {
        match &mut self.0 {
            Source::Packed(rows) => rows.next_back().map(packed::entry),
            Source::Indexed(table, handles) => {
                Some(indexed::entry(table.record(handles.next_back()?)))
            }
        }
    }
}

impl ExactSizeIterator for Iter<'_> {}
impl FusedIterator for Iter<'_> {}

impl fmt::Debug for Iter<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |(member, score): (&[u8], f64)| (member.escape_ascii().to_string(), score);
        f.debug_map().entries(self.clone().map(escaped)).finish()
    }
}
