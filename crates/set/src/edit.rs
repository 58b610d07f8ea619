//! Owning and editing a set, and moving it from form to form as Redis does.
//!
//! ```text
//! Integers -> Packed   on a non-integer member, within the limits
//! either   -> Hashed   past the limits
//! ```
//! A new set is an empty listpack, which becomes `Integers` if its first member is an integer.

use std::{fmt, mem};

use rand::Rng;
use shardis_heap::{Defragment, HeapBox, HeapVec, block_bytes};
use shardis_listpack::Members;
use shardis_table::Table;

use crate::integers::Integers;
use crate::view::{FormRef, SetRef};
use crate::{Full, Limits, Member};

/// Distinct byte strings.
#[derive(Clone)]
pub struct Set(Form);

#[derive(Clone)]
enum Form {
    Integers(Integers),
    Packed(Members),
    Hashed(HeapBox<Table>),
}

const _: () = assert!(size_of::<Set>() <= 32);

impl Set {
    /// An empty set, which allocates nothing.
    #[inline]
    pub fn new() -> Self {
        Self(Form::Packed(Members::new()))
    }

    /// An empty set that `len` members are about to be added to.
    pub fn for_len(len: usize, limits: &Limits) -> Self {
        let may_be_packed = len <= limits.max_intset_entries || limits.allow_listpack(len, 0);
        if may_be_packed {
            Self::new()
        } else {
            Self(Form::Hashed(Table::with_fixed_values(len, 0).into()))
        }
    }

    /// Builds a listpack set in one step. Returns `None` if there are no members, all of them are
    /// integers, a member repeats, or the set would pass `limits`.
    pub fn pack<'a>(
        members: impl ExactSizeIterator<Item = &'a [u8]> + Clone,
        limits: &Limits,
    ) -> Option<Self> {
        if members.clone().all(|member| Member::Bytes(member).to_integer().is_some()) {
            return None;
        }
        let longest = members.clone().map(<[u8]>::len).max()?;
        if !limits.allow_listpack(members.len(), longest) {
            return None;
        }
        Members::of_distinct(members.map(|member| [member])).map(|it| Self(Form::Packed(it)))
    }

    /// Takes over bytes that [`as_packed`](Self::as_packed) gave, or an empty vector of any capacity.
    /// Other bytes may make later calls panic.
    #[inline]
    pub fn from_packed(bytes: HeapVec<u8>) -> Self {
        Self(match Integers::from_bytes(bytes) {
            Ok(integers) => Form::Integers(integers),
            Err(bytes) => Form::Packed(Members::from_bytes(bytes)),
        })
    }

    /// The whole set as one self-contained run of bytes, unless it is a table.
    #[inline]
    pub fn as_packed(&self) -> Option<&[u8]> {
        match &self.0 {
            Form::Integers(integers) => Some(integers.bytes()),
            Form::Packed(members) => Some(members.as_bytes()),
            Form::Hashed(_) => None,
        }
    }

    /// Gives back the buffer that [`as_packed`](Self::as_packed) shows.
    #[inline]
    pub fn into_packed(self) -> Option<HeapVec<u8>> {
        match self.0 {
            Form::Integers(integers) => Some(integers.into_bytes()),
            Form::Packed(members) => Some(members.into_bytes()),
            Form::Hashed(_) => None,
        }
    }

    /// Borrows the set for reading.
    #[inline]
    pub fn view(&self) -> SetRef<'_> {
        SetRef(match &self.0 {
            Form::Integers(integers) => FormRef::Integers(integers.view()),
            Form::Packed(members) => FormRef::Packed(members.view()),
            Form::Hashed(table) => FormRef::Hashed(table),
        })
    }

    /// The number of members.
    #[inline]
    pub fn len(&self) -> usize {
        self.view().len()
    }

    /// Whether there are no members.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The heap memory held, including spare capacity.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match &self.0 {
            Form::Integers(integers) => integers.bytes().heap_bytes(),
            Form::Packed(members) => members.heap_bytes(),
            Form::Hashed(table) => block_bytes(size_of::<Table>()) + table.heap_bytes(),
        }
    }

    /// Adds `member`, which may be plain bytes, and returns whether it is new.
    #[inline]
    pub fn insert<'m>(
        &mut self,
        member: impl Into<Member<'m>>,
        limits: &Limits,
    ) -> Result<bool, Full> {
        self.insert_one_of(1, member.into(), limits)
    }

    /// Adds `member` as one of `batch` members that arrive together. If `batch` alone is past the
    /// limits, the set goes straight to the larger form, even if the batch repeats members. Redis
    /// does the same.
    #[inline]
    pub fn insert_one_of(
        &mut self,
        batch: usize,
        member: Member<'_>,
        limits: &Limits,
    ) -> Result<bool, Full> {
        match &mut self.0 {
            Form::Hashed(table) => insert_hashed(table, member),
            _ => self.insert_packed(batch, member, limits),
        }
    }

    /// Removes `member`, which may be plain bytes, and returns whether it was there.
    pub fn remove<'m>(&mut self, member: impl Into<Member<'m>>) -> bool {
        let member = member.into();
        match &mut self.0 {
            Form::Integers(integers) => {
                let Some(integer) = member.to_integer() else { return false };
                let Ok(index) = integers.view().search(integer) else { return false };
                integers.remove(index);
                true
            }
            Form::Packed(members) => member.with_bytes(|bytes| {
                let Some((position, _)) = members.view().find(bytes) else { return false };
                members.remove(position.index());
                true
            }),
            Form::Hashed(table) => member.with_bytes(|bytes| {
                let hash = table.hash(bytes);
                let Some((handle, _)) = table.find(hash, bytes) else { return false };
                table.remove(hash, handle);
                table.compact(|_, _, _| {});
                true
            }),
        }
    }

    /// Removes a member chosen uniformly, passes its bytes to `take`, and returns the result.
    /// `take` must return a copy of the bytes, which is then used to find the member and remove it.
    pub fn pop<T: AsRef<[u8]>>(
        &mut self,
        rng: &mut impl Rng,
        take: impl FnOnce(&[u8]) -> T,
    ) -> Option<T> {
        let member = self.view().random(rng)?.with_bytes(take);
        self.remove(member.as_ref());
        Some(member)
    }

    #[inline]
    fn insert_packed(
        &mut self,
        batch: usize,
        member: Member<'_>,
        limits: &Limits,
    ) -> Result<bool, Full> {
        if let Form::Packed(members) = &mut self.0
            && members.is_empty()
            && batch <= limits.max_intset_entries
            && member.to_integer().is_some()
        {
            self.0 = Form::Integers(Integers::new(mem::take(members).into_bytes()));
        }
        match &mut self.0 {
            Form::Integers(integers) if batch <= limits.max_intset_entries => {
                let Some(integer) = member.to_integer() else {
                    return self.leave_integers(member, limits);
                };
                let Err(index) = integers.view().search(integer) else { return Ok(false) };
                if integers.view().len() < limits.max_intset_entries {
                    integers.insert(index, integer);
                    return Ok(true);
                }
            }
            Form::Packed(members) if limits.allow_listpack(batch, 0) => {
                if let Some(added) =
                    member.with_bytes(|bytes| push_if_allowed(members, bytes, limits))
                {
                    return Ok(added);
                }
            }
            _ => {}
        }
        self.outgrow(member)
    }

    /// Adds a non-integer member to a set of integers, which becomes a listpack or a table.
    #[cold]
    fn leave_integers(&mut self, member: Member<'_>, limits: &Limits) -> Result<bool, Full> {
        let FormRef::Integers(integers) = self.view().0 else { unreachable!("the caller checked") };
        let longest = member.with_bytes(<[u8]>::len).max(integers.longest_text());
        if !limits.allow_listpack(integers.len() + 1, longest) {
            return self.outgrow(member);
        }
        let mut members = Members::new();
        for member in integers.iter().map(Member::Integer).chain([member]) {
            member.with_bytes(|bytes| members.push([bytes]));
        }
        self.0 = Form::Packed(members);
        Ok(true)
    }

    #[cold]
    fn outgrow(&mut self, member: Member<'_>) -> Result<bool, Full> {
        let mut table = Table::with_fixed_values(0, 0);
        for old in self.view().iter() {
            insert_hashed(&mut table, old)?;
        }
        let added = insert_hashed(&mut table, member)?;
        self.0 = Form::Hashed(table.into());
        Ok(added)
    }
}

/// Whether `member` was added, or `None` if it is new and the limits leave no room.
#[inline]
fn push_if_allowed(members: &mut Members, member: &[u8], limits: &Limits) -> Option<bool> {
    if members.view().find(member).is_some() {
        return Some(false);
    }
    if !limits.allow_listpack(members.len() + 1, member.len()) {
        return None;
    }
    members.push([member]);
    Some(true)
}

#[inline]
fn insert_hashed(table: &mut Table, member: Member<'_>) -> Result<bool, Full> {
    member.with_bytes(|bytes| {
        let hash = table.hash(bytes);
        if table.find(hash, bytes).is_some() {
            return Ok(false);
        }
        table.insert(hash, bytes, 0, 0).map(|_| true)
    })
}

impl Default for Set {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Set {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

impl Defragment for Set {
    fn defragment(&mut self) -> bool {
        match &mut self.0 {
            Form::Integers(integers) => integers.defragment(),
            Form::Packed(members) => members.defragment(),
            Form::Hashed(table) => table.defragment(),
        }
    }
}
