//! Reading a hash in any of its forms.

use std::fmt;

use either::Either::{Left, Right};
use rand::{Rng, RngExt};
use shardis_listpack::{IndexedPairs, PairsRef};

use crate::hashed::Hashed;
use crate::timed::{self, TimedRef};
use crate::{Encoding, Entry};

/// A borrowed hash, with all the methods for reading one.
#[derive(Clone, Copy)]
pub struct HashRef<'a> {
    form: FormRef<'a>,
    /// Fields that have expired at this instant are hidden.
    now: Option<u64>,
}

#[derive(Clone, Copy)]
pub(crate) enum FormRef<'a> {
    Packed(PairsRef<'a>),
    Indexed(&'a IndexedPairs),
    Timed(TimedRef<'a>),
    Hashed(&'a Hashed),
}

impl<'a> HashRef<'a> {
    #[inline]
    pub(crate) fn new(form: FormRef<'a>) -> Self {
        Self { form, now: None }
    }

    /// Views bytes that [`Hash::as_packed`](crate::Hash::as_packed) gave. Other bytes may make
    /// readers panic.
    #[inline]
    #[doc(hidden)]
    pub fn from_packed(bytes: &'a [u8]) -> Self {
        Self::new(match TimedRef::from_bytes(bytes) {
            Some(timed) => FormRef::Timed(timed),
            None => FormRef::Packed(PairsRef::from_bytes(bytes)),
        })
    }

    /// The same hash without the fields whose deadline is `now` or earlier.
    #[inline]
    #[doc(hidden)]
    pub fn at(self, now: u64) -> Self {
        Self { now: Some(now), ..self }
    }

    /// The number of fields.
    #[inline]
    pub fn len(self) -> usize {
        match self.form {
            FormRef::Packed(pairs) => pairs.len(),
            FormRef::Indexed(pairs) => pairs.view().len(),
            FormRef::Timed(timed) => timed.live_rows(self.now).len(),
            FormRef::Hashed(hashed) => hashed.len() - self.now.map_or(0, |now| hashed.expired(now)),
        }
    }

    /// Whether there are no fields. It takes constant time however many have expired.
    #[inline]
    pub fn is_empty(self) -> bool {
        match (self.form, self.now) {
            (FormRef::Hashed(hashed), Some(now)) => !hashed.has_live(now),
            (FormRef::Timed(timed), _) => {
                let last = timed.len().checked_sub(1).and_then(|last| timed.get(last));
                !last.is_some_and(|entry| self.shows(&entry))
            }
            _ => self.len() == 0,
        }
    }

    /// The underlying table, keyed by field, so that a caller can prefetch from it. A packed hash
    /// has none.
    #[inline]
    #[doc(hidden)]
    pub fn table(self) -> Option<&'a shardis_table::Table> {
        if let FormRef::Hashed(hashed) = self.form { Some(&hashed.table) } else { None }
    }

    /// How the hash is stored.
    #[doc(hidden)]
    pub fn encoding(self) -> Encoding {
        match self.form {
            FormRef::Packed(_) | FormRef::Indexed(_) => Encoding::Listpack,
            FormRef::Timed(_) => Encoding::ListpackEx,
            FormRef::Hashed(_) => Encoding::Hashtable,
        }
    }

    /// The earliest deadline of any stored field, hidden ones included.
    #[inline(always)]
    #[doc(hidden)]
    pub fn earliest_deadline(self) -> Option<u64> {
        match self.form {
            FormRef::Packed(_) | FormRef::Indexed(_) => None,
            FormRef::Timed(timed) => timed.get(0)?.deadline,
            FormRef::Hashed(hashed) => hashed.earliest_deadline(),
        }
    }

    /// The value of `field`.
    #[inline(always)]
    pub fn get(self, field: &[u8]) -> Option<&'a [u8]> {
        self.entry(field).map(|entry| entry.value)
    }

    /// The value and deadline of `field`.
    #[inline(always)]
    pub fn entry(self, field: &[u8]) -> Option<Entry<'a>> {
        let entry = match self.form {
            FormRef::Packed(pairs) => Entry::lasting(pairs.find(field)?.1),
            FormRef::Indexed(pairs) => Entry::lasting(pairs.find(field)?.1),
            FormRef::Timed(timed) => timed.find(field)?.1,
            FormRef::Hashed(hashed) => hashed.get(field)?,
        };
        self.shows(&entry).then_some(entry)
    }

    /// Every field, in the order that [`Encoding`] describes.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Entry<'a>> {
        let lasting = |pairs: PairsRef<'a>| pairs.iter().map(Entry::lasting);
        match self.form {
            FormRef::Packed(pairs) => Left(lasting(pairs)),
            FormRef::Indexed(pairs) => Left(lasting(pairs.view())),
            FormRef::Timed(timed) => Right(Left(timed.live_rows(self.now).map(timed::entry))),
            FormRef::Hashed(hashed) => {
                Right(Right(hashed.iter().filter(move |entry| self.shows(entry))))
            }
        }
    }

    /// Visits a few fields, or all of a packed hash, and returns the cursor to go on from.
    ///
    /// A scan starts and ends at cursor 0. It visits every field that is present throughout, whatever
    /// edits happen between its steps.
    #[doc(hidden)]
    pub fn scan(self, cursor: u32, mut visit: impl FnMut(Entry<'_>)) -> u32 {
        let FormRef::Hashed(hashed) = self.form else {
            self.iter().for_each(visit);
            return 0;
        };
        hashed.scan(cursor, |entry| {
            if self.shows(&entry) {
                visit(entry);
            }
        })
    }

    /// A field chosen uniformly.
    #[doc(hidden)]
    pub fn random(self, rng: &mut impl Rng) -> Option<Entry<'a>> {
        if self.is_empty() {
            return None;
        }
        match self.form {
            FormRef::Packed(pairs) => {
                pairs.get(rng.random_range(0..pairs.len())).map(Entry::lasting)
            }
            FormRef::Indexed(pairs) => Self::new(FormRef::Packed(pairs.view())).random(rng),
            FormRef::Timed(timed) => {
                timed.get(rng.random_range(timed.len() - self.len()..timed.len()))
            }
            FormRef::Hashed(hashed) => {
                std::iter::from_fn(|| hashed.random(rng)).find(|entry| self.shows(entry))
            }
        }
    }

    #[inline]
    fn shows(self, entry: &Entry<'_>) -> bool {
        !self.now.is_some_and(|now| entry.is_expired(now))
    }
}

impl Default for HashRef<'_> {
    /// The empty hash.
    #[inline]
    fn default() -> Self {
        Self::from_packed(&[])
    }
}

impl fmt::Debug for HashRef<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |bytes: &[u8]| bytes.escape_ascii().to_string();
        f.debug_map().entries(self.iter().map(|e| (text(e.field), text(e.value)))).finish()
    }
}
