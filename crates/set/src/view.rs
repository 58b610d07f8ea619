//! Reading a set in any of its forms.

use std::fmt;

use either::Either::{Left, Right};
use rand::{Rng, RngExt};
use shardis_listpack::MembersRef;
use shardis_table::Table;

use crate::integers::IntegersRef;
use crate::{Encoding, Member};

/// A borrowed set, with all the methods for reading one.
#[derive(Clone, Copy)]
pub struct SetRef<'a>(pub(crate) FormRef<'a>);

#[derive(Clone, Copy)]
pub(crate) enum FormRef<'a> {
    Integers(IntegersRef<'a>),
    Packed(MembersRef<'a>),
    Hashed(&'a Table),
}

impl<'a> SetRef<'a> {
    /// Views bytes that [`Set::as_packed`](crate::Set::as_packed) gave. Other bytes may make readers
    /// panic.
    #[inline]
    #[doc(hidden)]
    pub fn from_packed(bytes: &'a [u8]) -> Self {
        Self(match IntegersRef::from_bytes(bytes) {
            Some(integers) => FormRef::Integers(integers),
            None => FormRef::Packed(MembersRef::from_bytes(bytes)),
        })
    }

    /// The number of members.
    #[inline]
    pub fn len(self) -> usize {
        match self.0 {
            FormRef::Integers(integers) => integers.len(),
            FormRef::Packed(members) => members.len(),
            FormRef::Hashed(table) => table.len(),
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
    #[doc(hidden)]
    pub fn table(self) -> Option<&'a shardis_table::Table> {
        if let FormRef::Hashed(table) = self.0 { Some(table) } else { None }
    }

    /// How the set is stored.
    #[doc(hidden)]
    pub fn encoding(self) -> Encoding {
        match self.0 {
            FormRef::Integers(_) => Encoding::Intset,
            FormRef::Packed(_) => Encoding::Listpack,
            FormRef::Hashed(_) => Encoding::Hashtable,
        }
    }

    /// Whether `member`, which may be plain bytes, is in the set.
    #[inline(always)]
    pub fn contains<'m>(self, member: impl Into<Member<'m>>) -> bool {
        let member = member.into();
        match self.0 {
            FormRef::Integers(integers) => {
                member.to_integer().is_some_and(|integer| integers.search(integer).is_ok())
            }
            FormRef::Packed(members) => member.with_bytes(
                #[inline(always)]
                |bytes| members.find(bytes).is_some(),
            ),
            FormRef::Hashed(table) => member.with_bytes(
                #[inline(always)]
                |bytes| table.get(bytes).is_some(),
            ),
        }
    }

    /// Every member, in the order that [`Encoding`] describes.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Member<'a>> {
        match self.0 {
            FormRef::Integers(integers) => Left(Left(integers.iter().map(Member::Integer))),
            FormRef::Packed(members) => Left(Right(members.iter().map(|[bytes]| bytes.into()))),
            FormRef::Hashed(table) => Right(table.iter().map(|(_, record)| record.key().into())),
        }
    }

    /// Visits a few members, or all of a packed set, and returns the cursor to go on from.
    ///
    /// A scan starts and ends at cursor 0. It visits every member that is present throughout,
    /// whatever edits happen between its steps.
    #[doc(hidden)]
    pub fn scan(self, cursor: u32, mut visit: impl FnMut(Member<'_>)) -> u32 {
        let FormRef::Hashed(table) = self.0 else {
            self.iter().for_each(visit);
            return 0;
        };
        table.scan(cursor, |_, record| visit(record.key().into()))
    }

    /// A member chosen uniformly.
    #[doc(hidden)]
    pub fn random(self, rng: &mut impl Rng) -> Option<Member<'a>> {
        let mut index = || (!self.is_empty()).then(|| rng.random_range(0..self.len()));
        Some(match self.0 {
            FormRef::Integers(integers) => Member::Integer(integers.get(index()?)),
            FormRef::Packed(members) => members.get(index()?)?[0].into(),
            FormRef::Hashed(table) => table.random(rng)?.1.key().into(),
        })
    }
}

impl Default for SetRef<'_> {
    /// The empty set.
    #[inline]
    fn default() -> Self {
        Self::from_packed(&[])
    }
}

impl fmt::Debug for SetRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |member: Member<'_>| member.with_bytes(|bytes| bytes.escape_ascii().to_string());
        f.debug_set().entries(self.iter().map(text)).finish()
    }
}
