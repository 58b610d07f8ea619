//! A consumer group: how far it has read, its consumers, and the entries that they have not acknowledged.

use std::fmt;

use crate::id::Id;
use crate::name::Name;
use crate::sorted::Sorted;

/// How far a group has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupPosition {
    /// The last id that the group has delivered.
    pub last_id: Id,
    /// How many entries had been added to the stream up to `last_id`, if that is known.
    pub entries_read: Option<u64>,
}

impl GroupPosition {
    /// The position of a group that will read what follows `last_id`.
    pub fn after(last_id: Id) -> Self {
        Self { last_id, entries_read: None }
    }
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending<'a> {
    /// The entry's id.
    pub id: Id,
    /// The consumer that owns the entry, or `None` if the entry has been released.
    pub consumer: Option<&'a [u8]>,
    /// When the entry was last delivered, or zero once it has been released.
    pub delivered_ms: u64,
    /// How many times the entry has been delivered.
    pub deliveries: u64,
}

#[derive(Clone)]
struct Delivery {
    consumer: Option<Name>,
    delivered_ms: u64,
    /// Orders deliveries that were made in the same millisecond.
    serial: u64,
    count: u64,
}

impl Delivery {
    #[inline]
    fn of(&self, id: Id) -> Pending<'_> {
        let consumer = self.consumer.as_deref();
        Pending { id, consumer, delivered_ms: self.delivered_ms, deliveries: self.count }
    }

    fn age(&self) -> (u64, u64) {
        (self.delivered_ms, self.serial)
    }
}

/// A reader in a group.
#[derive(Clone)]
pub struct Consumer {
    /// When the consumer last tried to read or claim.
    pub seen_ms: u64,
    /// When a read or a claim last gave the consumer an entry.
    pub active_ms: Option<u64>,
    pending: Sorted<Id, ()>,
}

impl Consumer {
    /// How many pending entries it has.
    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    /// The ids of its pending entries, from `first` on.
    pub fn pending_from(&self, first: Id) -> impl Iterator<Item = Id> {
        self.pending.iter_from(&first).map(|&(id, ())| id)
    }
}

/// Consumers that share out a stream's entries.
#[derive(Clone, Default)]
pub struct Group {
    /// How far the group has read.
    pub position: GroupPosition,
    pending: Sorted<Id, Delivery>,
    /// An index of the pending ids, longest idle first. It is built on first use.
    by_age: Option<Sorted<(u64, u64), Id>>,
    next_serial: u64,
    consumers: Sorted<Name, Consumer>,
    /// The heap bytes of the consumers' names and pending lists.
    consumer_bytes: usize,
}

impl Group {
    /// A group with no consumers.
    pub fn new(position: GroupPosition) -> Self {
        Self { position, ..Self::default() }
    }

    #[inline]
    pub(crate) fn heap_bytes(&self) -> usize {
        let by_age = self.by_age.as_ref().map_or(0, Sorted::heap_bytes);
        self.pending.heap_bytes() + by_age + self.consumers.heap_bytes() + self.consumer_bytes
    }

    /// How many pending entries it has.
    #[inline]
    pub fn pending_len(&self) -> usize {
        self.pending.len()
    }

    /// The pending entry with this id.
    #[inline]
    pub fn pending(&self, id: Id) -> Option<Pending<'_>> {
        self.pending.get(&id).map(|delivery| delivery.of(id))
    }

    /// Its pending entries in order of id, from `first` on.
    #[inline]
    pub fn pending_from(&self, first: Id) -> impl Iterator<Item = Pending<'_>> {
        self.pending.iter_from(&first).map(|(id, delivery)| delivery.of(*id))
    }

    /// The greatest id that is pending.
    pub fn last_pending(&self) -> Option<Id> {
        self.pending.last().map(|(id, _)| *id)
    }

    /// The pending entries that no consumer has, in the order that they were released.
    pub fn released(&self) -> Vec<Pending<'_>> {
        let owned: usize = self.consumers.iter().map(|(_, it)| it.pending.len()).sum();
        if owned == self.pending.len() {
            return Vec::new();
        }
        let mut released: Vec<_> =
            self.pending.iter().filter(|(_, it)| it.consumer.is_none()).collect();
        released.sort_unstable_by_key(|(_, delivery)| delivery.serial);
        released.into_iter().map(|(id, delivery)| delivery.of(*id)).collect()
    }

    /// How many consumers it has.
    pub fn consumer_count(&self) -> usize {
        self.consumers.len()
    }

    /// The consumer of this name.
    #[inline]
    pub fn consumer(&self, name: &[u8]) -> Option<&Consumer> {
        self.consumers.get(name)
    }

    /// Its consumers, in order of name.
    pub fn consumers(&self) -> impl Iterator<Item = (&[u8], &Consumer)> + Clone {
        self.consumers.iter().map(|(name, consumer)| (&**name, consumer))
    }

    /// Adds a consumer, and returns false if there is one of that name.
    pub fn add_consumer(&mut self, name: &[u8], seen_ms: u64, active_ms: Option<u64>) -> bool {
        if self.consumer(name).is_some() {
            return false;
        }
        self.consumer_bytes += Name::heap_bytes_for(name);
        self.consumers
            .insert(Name::new(name), Consumer { seen_ms, active_ms, pending: Sorted::default() });
        true
    }

    /// Removes a consumer and its pending entries, and returns how many entries it had.
    pub(crate) fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(name)?;
        self.consumer_bytes -= Name::heap_bytes_for(name) + consumer.pending.heap_bytes();
        Some(consumer.pending_from(Id::MIN).filter(|&id| self.remove_pending(id)).count())
    }

    #[inline]
    pub(crate) fn edit_consumer<T>(
        &mut self,
        name: &[u8],
        edit: impl FnOnce(&Name, &mut Consumer) -> T,
    ) -> Option<T> {
        let (name, consumer) = self.consumers.get_mut(name)?;
        self.consumer_bytes -= consumer.pending.heap_bytes();
        let result = edit(name, consumer);
        self.consumer_bytes += consumer.pending.heap_bytes();
        Some(result)
    }

    /// Makes an entry pending, replacing any earlier delivery of it. If the group has no such
    /// consumer, the entry is pending with no owner.
    #[inline]
    pub fn set_pending(&mut self, Pending { id, consumer, delivered_ms, deliveries }: Pending<'_>) {
        let give = |name: &Name, consumer: &mut Consumer| {
            consumer.pending.insert(id, ());
            name.clone()
        };
        let owner = consumer.and_then(|name| self.edit_consumer(name, give));
        let delivery =
            Delivery { consumer: owner, delivered_ms, serial: self.next_serial, count: deliveries };
        self.next_serial += 1;
        if let Some(by_age) = &mut self.by_age {
            by_age.insert(delivery.age(), id);
        }
        if let Some(mut old) = self.pending.insert(id, delivery) {
            // If the owner is unchanged, the id must stay in that consumer's list.
            old.consumer.take_if(|name| Some(&**name) == consumer);
            self.unlist(id, &old);
        }
    }

    #[inline]
    pub(crate) fn remove_pending(&mut self, id: Id) -> bool {
        let Some(delivery) = self.pending.remove(&id) else { return false };
        self.unlist(id, &delivery);
        true
    }

    /// Removes an ended delivery from the `by_age` index and from its consumer's pending list.
    #[inline]
    fn unlist(&mut self, id: Id, delivery: &Delivery) {
        if let Some(by_age) = &mut self.by_age {
            by_age.remove(&delivery.age());
        }
        if let Some(name) = &delivery.consumer {
            self.edit_consumer(name, |_, consumer| consumer.pending.remove(&id));
        }
    }

    /// The pending ids that were last delivered at or before `latest_ms`, longest idle first.
    pub(crate) fn delivered_by(&mut self, latest_ms: u64) -> impl Iterator<Item = Id> {
        let by_age = self.by_age.get_or_insert_with(|| {
            let mut by_age = Sorted::default();
            for (id, delivery) in self.pending.iter() {
                by_age.insert(delivery.age(), *id);
            }
            by_age
        });
        by_age.iter().take_while(move |((at, _), _)| *at <= latest_ms).map(|(_, id)| *id)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("pending", &self.pending_len()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Group").field("position", &self.position).finish_non_exhaustive()
    }
}
