//! A stream: adding and reading entries, and making and removing groups.

use std::fmt;
use std::ops::RangeBounds;

use shardis_heap::{Defragment, HeapBox, Shared};

use crate::block::{Entry, Pair};
use crate::blocks::{Blocks, Entries, Limits};
use crate::change::{Change, Marks, Observer};
use crate::error::Error;
use crate::group::{Group, GroupPosition};
use crate::id::{Id, NewId};
use crate::idempotence::{Idempotence, Retention};
use crate::name::Name;
use crate::sorted::Sorted;

/// A log of entries with rising ids, and the groups that read it. Clones share their memory until written.
#[derive(Clone)]
pub struct Stream(pub(crate) Shared<State>);

#[derive(Clone, Default)]
pub(crate) struct State {
    pub history: History,
    pub groups: Groups,
    idempotence: Option<HeapBox<Idempotence>>,
}

/// The entries, and the marks that outlast them.
#[derive(Clone, Default)]
pub(crate) struct History {
    pub blocks: Blocks,
    pub marks: Marks,
}

#[derive(Clone, Default)]
pub(crate) struct Groups {
    pub by_name: Sorted<Name, Group>,
    /// The heap bytes of the groups and their names.
    bytes: usize,
}

impl Groups {
    #[inline]
    pub fn edit<T>(&mut self, name: &[u8], edit: impl FnOnce(&mut Group) -> T) -> Result<T, Error> {
        let (_, group) = self.by_name.get_mut(name).ok_or(Error::NoSuchGroup)?;
        let before = group.heap_bytes();
        let result = edit(group);
        self.bytes = self.bytes + group.heap_bytes() - before;
        Ok(result)
    }
}

impl History {
    #[inline]
    pub fn first_id(&self) -> Id {
        self.blocks.front().map_or(Id::MIN, |(id, _)| id)
    }

    /// Whether an entry from `id` on may have been deleted.
    #[inline]
    pub fn has_gaps_from(&self, id: Id) -> bool {
        self.blocks.len() > 0 && self.marks.max_deleted_id >= id.max(Id::new(0, 1))
    }

    /// How many entries were added up to and including `id`, if the marks determine that count.
    pub fn added_up_to(&self, id: Id) -> Option<u64> {
        let Marks { last_id, entries_added, max_deleted_id } = self.marks;
        let gone = entries_added.saturating_sub(self.blocks.len() as u64);
        let first = self.first_id();
        if entries_added == 0 || self.blocks.len() == 0 && id <= last_id {
            Some(entries_added)
        } else if id != Id::MIN && id < max_deleted_id || id > last_id {
            None
        } else if id == last_id {
            Some(entries_added)
        } else {
            (id <= first && max_deleted_id < first).then(|| gone + u64::from(id == first))
        }
    }

    /// Caps `entries_read`, since no group can have read more entries than were added.
    fn bound(&self, position: GroupPosition) -> GroupPosition {
        GroupPosition {
            entries_read: position.entries_read.map(|it| it.min(self.marks.entries_added)),
            ..position
        }
    }
}

impl Stream {
    /// The end address of the stream's state (its counts and its lists of blocks and groups), for
    /// the stream's owner to prefetch.
    #[doc(hidden)]
    #[inline]
    pub fn state_end(&self) -> usize {
        std::ptr::from_ref::<State>(&self.0).addr() + size_of::<State>()
    }

    /// An empty stream.
    pub fn new() -> Self {
        Self(Shared::new(State::default()))
    }

    /// How many entries it has.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.history.blocks.len()
    }

    /// Whether it has no entries. It may still have groups.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The heap memory that the stream holds. The groups' share is an estimate.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        let State { history, groups, idempotence } = &*self.0;
        let names = idempotence.as_ref().map_or(0, |it| size_of::<Idempotence>() + it.heap_bytes());
        Shared::<State>::HEAP_BYTES
            + history.blocks.heap_bytes()
            + groups.by_name.heap_bytes()
            + groups.bytes
            + names
    }

    /// The stream's last id, count of entries ever added, and greatest deleted id.
    #[inline]
    pub fn marks(&self) -> Marks {
        self.0.history.marks
    }

    /// The id of its first entry, or `0-0`.
    pub fn first_id(&self) -> Id {
        self.0.history.first_id()
    }

    /// The entry with this id.
    #[inline]
    pub fn get(&self, id: Id) -> Option<Entry<'_>> {
        self.0.history.blocks.find(id).map(|(_, entry)| entry)
    }

    /// The entries in a range of ids.
    #[inline]
    pub fn range(&self, range: impl RangeBounds<Id>) -> Entries<'_> {
        self.0.history.blocks.range(range)
    }

    /// The entries of each block.
    pub fn blocks(&self) -> impl ExactSizeIterator<Item = impl Iterator<Item = Entry<'_>> + Clone> {
        let blocks = &self.0.history.blocks;
        (0..blocks.count()).map(|index| {
            let block = blocks.block(index).expect("the index is in range");
            (0..block.len()).filter_map(|at| block.get(at))
        })
    }

    /// Appends an entry. [`NewId::after`] makes its id.
    #[inline]
    pub fn add(
        &mut self,
        id: Id,
        fields: &[Pair<'_>],
        limits: Limits,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        NewId::Exact(id).after(self.marks().last_id, || 0)?;
        if fields.is_empty() {
            return Err(Error::NoFields);
        }
        let History { blocks, marks } = &mut self.0.make_mut().history;
        blocks.push(id, fields, limits);
        marks.last_id = id;
        marks.entries_added = marks.entries_added.saturating_add(1);
        observer.see(Change::Added { id, fields });
        Ok(())
    }

    /// Sets the marks. A `max_deleted_id` of `0-0` keeps the current `max_deleted_id`.
    pub fn set_marks(
        &mut self,
        mut marks: Marks,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let old = self.marks().max_deleted_id;
        // No entry is past the current last id, so only a lower one needs the last block read.
        let is_lowered = marks.last_id < self.marks().last_id;
        if marks.last_id < old.max(marks.max_deleted_id) {
            return Err(Error::BelowDeleted);
        } else if is_lowered && self.range(marks.last_id..).any(|it| marks.last_id < it.id) {
            return Err(Error::BelowLastEntry);
        } else if marks.entries_added < self.len() as u64 {
            return Err(Error::TooFewAdded);
        }
        observer.see(Change::Marked(marks));
        if marks.max_deleted_id == Id::MIN {
            marks.max_deleted_id = old;
        }
        self.0.make_mut().history.marks = marks;
        Ok(())
    }

    /// The group of this name.
    #[inline]
    pub fn group(&self, name: &[u8]) -> Option<&Group> {
        self.0.groups.by_name.get(name)
    }

    /// How many groups it has.
    pub fn group_count(&self) -> usize {
        self.0.groups.by_name.len()
    }

    /// Its groups, in order of name.
    pub fn groups(&self) -> impl Iterator<Item = (&[u8], &Group)> + Clone {
        self.0.groups.by_name.iter().map(|(name, group)| (&**name, group))
    }

    /// How many entries were added up to and including `id`, or `None` if that is unknown, as it
    /// can be after deletions.
    pub fn added_up_to(&self, id: Id) -> Option<u64> {
        self.0.history.added_up_to(id)
    }

    /// How many entries a group has yet to read, or `None` if that is unknown, as it can be after
    /// deletions.
    pub fn lag(&self, group: &Group) -> Option<u64> {
        let history = &self.0.history;
        let GroupPosition { last_id, entries_read } = group.position;
        if self.is_empty() || last_id.max(history.marks.max_deleted_id) < history.first_id() {
            return Some(self.len() as u64);
        }
        let read = entries_read.filter(|_| !history.has_gaps_from(last_id));
        read.or_else(|| history.added_up_to(last_id))
            .map(|read| history.marks.entries_added.wrapping_sub(read))
    }

    /// Adds a group that was built separately, as when a file is read.
    pub fn insert_group(&mut self, name: &[u8], group: Group) -> Result<(), Error> {
        if self.group(name).is_some() {
            return Err(Error::GroupExists);
        }
        let groups = &mut self.0.make_mut().groups;
        groups.bytes += Name::heap_bytes_for(name) + group.heap_bytes();
        groups.by_name.insert(Name::new(name), group);
        Ok(())
    }

    /// Makes a group.
    pub fn create_group(
        &mut self,
        group: &[u8],
        position: GroupPosition,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let position = self.0.history.bound(position);
        self.insert_group(group, Group::new(position))?;
        observer.see(Change::GroupCreated { group, position });
        Ok(())
    }

    /// Sets how far a group has read.
    pub fn move_group(
        &mut self,
        group: &[u8],
        position: GroupPosition,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let position = self.0.history.bound(position);
        self.0.make_mut().groups.edit(group, |group| group.position = position)?;
        observer.see(Change::GroupMoved { group, position });
        Ok(())
    }

    /// Removes a group, and returns whether there was one.
    pub fn destroy_group(&mut self, group: &[u8], observer: &mut impl Observer) -> bool {
        let groups = &mut self.0.make_mut().groups;
        let Some(removed) = groups.by_name.remove(group) else { return false };
        groups.bytes -= Name::heap_bytes_for(group) + removed.heap_bytes();
        observer.see(Change::GroupDestroyed { group });
        true
    }

    /// The state that detects duplicate entries. It is `None` until a producer names an entry or
    /// the retention is set.
    pub fn idempotence(&self) -> Option<&Idempotence> {
        self.0.idempotence.as_deref()
    }

    /// As [`Self::idempotence`], but mutable and created if absent. No observer sees these changes.
    pub fn idempotence_mut(&mut self) -> &mut Idempotence {
        self.0.make_mut().idempotence.get_or_insert_default()
    }

    /// Sets how long, and how many of, each producer's entry names are kept. A retention that
    /// differs from the current one drops all the names.
    pub fn set_retention(
        &mut self,
        retention: Retention,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        let mut new = Idempotence::new(retention)?;
        if retention != self.idempotence().map_or_else(Retention::default, Idempotence::retention) {
            let old = self.idempotence_mut();
            (new.added, new.duplicates) = (old.added, old.duplicates);
            *old = new;
            observer.see(Change::Retained(retention));
        }
        Ok(())
    }

    /// Records the name (the idempotent id) that a producer gave an entry.
    pub fn name_entry(
        &mut self,
        id: Id,
        (producer, name): Pair<'_>,
        now_ms: u64,
        observer: &mut impl Observer,
    ) -> Result<(), Error> {
        if producer.is_empty() || name.is_empty() {
            return Err(Error::EmptyName);
        }
        self.get(id).ok_or(Error::NoSuchEntry)?;
        let idempotence = self.idempotence_mut();
        if let Some(named) = idempotence.find(producer, name, now_ms) {
            return if named == id { Ok(()) } else { Err(Error::NameInUse) };
        }
        idempotence.sweep(now_ms);
        idempotence.insert(producer, name, id);
        idempotence.added = idempotence.added.wrapping_add(1);
        observer.see(Change::Named { producer, name, id });
        Ok(())
    }
}

impl Default for Stream {
    fn default() -> Self {
        Self::new()
    }
}

/// Compares entries, last ids, groups and pending entries. It ignores times, the counts of entries
/// added and read, the greatest deleted id, and producers' entry names.
impl PartialEq for Stream {
    fn eq(&self, other: &Self) -> bool {
        let same_group = |(a_name, a): (&[u8], &Group), (b_name, b): (&[u8], &Group)| {
            (a_name, a.position.last_id) == (b_name, b.position.last_id)
                && a.consumers().map(|(name, _)| name).eq(b.consumers().map(|(name, _)| name))
                && deliveries(a).eq(deliveries(b))
        };
        let shape = |it: &Self| (it.len(), it.group_count(), it.marks().last_id);
        shape(self) == shape(other)
            && self
                .range(..)
                .zip(other.range(..))
                .all(|(a, b)| a.id == b.id && a.fields.eq(b.fields))
            && self.groups().zip(other.groups()).all(|(a, b)| same_group(a, b))
    }
}

fn deliveries(group: &Group) -> impl Iterator<Item = (Id, Option<&[u8]>, u64)> {
    group.pending_from(Id::MIN).map(|it| (it.id, it.consumer, it.deliveries))
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream")
            .field("len", &self.len())
            .field("marks", &self.marks())
            .finish_non_exhaustive()
    }
}

impl Defragment for Stream {
    fn defragment(&mut self) -> bool {
        self.0.defragment()
            | self.0.get_mut().is_some_and(|state| state.history.blocks.defragment())
    }
}
