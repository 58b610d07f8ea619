//! Delivering entries to a group's consumers, and taking their acknowledgements.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::block::{Entry, Fields};
use crate::change::{Change, Observer};
use crate::error::Error;
use crate::group::{Group, GroupPosition, Pending};
use crate::id::Id;
use crate::stream::{History, State, Stream};

/// A consumer at one instant. It is added to its group when it first reads or claims.
#[derive(Clone, Copy, Debug)]
pub struct Reader<'a> {
    /// The group's name.
    pub group: &'a [u8],
    /// The consumer's name.
    pub consumer: &'a [u8],
    /// The time, in milliseconds since the Unix epoch.
    pub now_ms: u64,
}

/// How a consumer reads. The default takes every new entry, and keeps each pending.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ReadOptions {
    /// `COUNT`: the most entries to take.
    pub count: Option<usize>,
    /// `NOACK`: new entries need no acknowledgement.
    pub no_ack: bool,
    /// `CLAIM`: first take over the pending entries that have been idle this long, longest first.
    pub claim_after: Option<Duration>,
}

impl ReadOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`count`](field@Self::count).
    #[must_use]
    pub fn count(self, count: usize) -> Self {
        Self { count: Some(count), ..self }
    }

    /// Sets [`no_ack`](field@Self::no_ack).
    #[must_use]
    pub fn no_ack(self) -> Self {
        Self { no_ack: true, ..self }
    }

    /// Sets [`claim_after`](field@Self::claim_after).
    #[must_use]
    pub fn claim_after(self, idle: Duration) -> Self {
        Self { claim_after: Some(idle), ..self }
    }
}

/// The greatest count of deliveries, as Redis's protocol has only signed numbers.
pub(crate) const MAX_DELIVERIES: u64 = i64::MAX as u64;

pub(crate) fn one_more(deliveries: u64) -> u64 {
    deliveries.saturating_add(1).min(MAX_DELIVERIES)
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// A reader at work in its group.
pub(crate) struct Turn<'a, O> {
    pub reader: Reader<'a>,
    pub history: &'a History,
    pub group: &'a mut Group,
    pub observer: &'a mut O,
    /// Whether the consumer has been given an entry that it did not ask to see again.
    pub is_active: bool,
}

impl<O: Observer> Turn<'_, O> {
    /// Makes an entry the consumer's.
    #[inline]
    pub fn deliver(&mut self, id: Id, delivered_ms: u64, deliveries: u64) {
        let pending =
            Pending { id, consumer: Some(self.reader.consumer), delivered_ms, deliveries };
        self.group.set_pending(pending);
        self.observer.see(Change::Pending { group: self.reader.group, pending });
    }

    #[inline]
    pub fn move_to(&mut self, position: GroupPosition) {
        if std::mem::replace(&mut self.group.position, position) != position {
            self.observer.see(Change::GroupMoved { group: self.reader.group, position });
        }
    }

    /// Takes over up to `count` idle entries, and returns how many.
    fn claim_idle(
        &mut self,
        idle: Duration,
        count: usize,
        visit: &mut impl FnMut(Entry<'_>, Option<Pending<'_>>),
    ) -> usize {
        let (blocks, now_ms) = (&self.history.blocks, self.reader.now_ms);
        let Some(latest_ms) = now_ms.checked_sub(millis(idle)) else { return 0 };
        let idle = self.group.delivered_by(latest_ms).filter_map(|id| blocks.find(id));
        let entries: Vec<_> = idle.take(count).collect();
        for (_, entry) in &entries {
            let pending = self.group.pending(entry.id);
            let deliveries = one_more(pending.map_or(0, |it| it.deliveries));
            visit(entry.clone(), pending);
            self.deliver(entry.id, now_ms, deliveries);
            self.is_active = true;
        }
        entries.len()
    }
}

impl History {
    /// Where a group at `position` is once it has read `id`, the next entry.
    #[inline]
    fn advance(
        &self,
        GroupPosition { last_id, entries_read }: GroupPosition,
        id: Id,
    ) -> GroupPosition {
        let is_countable = last_id >= self.first_id() && !self.has_gaps_from(last_id);
        let counted = entries_read.filter(|_| is_countable).map(|read| read.saturating_add(1));
        GroupPosition { last_id: id, entries_read: counted.or_else(|| self.added_up_to(id)) }
    }
}

impl Stream {
    #[inline]
    pub(crate) fn take_turn<O: Observer, T>(
        &mut self,
        reader: Reader<'_>,
        observer: &mut O,
        work: impl FnOnce(&mut Turn<'_, O>) -> T,
    ) -> Result<T, Error> {
        let (State { history, groups, .. }, Reader { consumer, now_ms, .. }) =
            (self.0.make_mut(), reader);
        groups.edit(reader.group, |group| {
            if group.add_consumer(consumer, now_ms, None) {
                observer.see(Change::ConsumerCreated { group: reader.group, consumer });
            }
            let mut turn = Turn { reader, history, group, observer, is_active: false };
            let (result, is_active) = (work(&mut turn), turn.is_active);
            group.edit_consumer(consumer, |_, consumer| {
                consumer.seen_ms = now_ms;
                consumer.active_ms = is_active.then_some(now_ms).or(consumer.active_ms);
            });
            result
        })
    }

    /// Gives `visit` the entries that the group has not read. One that is claimed comes with how it was pending.
    #[inline]
    pub fn read_new(
        &mut self,
        reader: Reader<'_>,
        options: ReadOptions,
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>, Option<Pending<'_>>),
    ) -> Result<(), Error> {
        self.take_turn(reader, observer, |turn| {
            let (mut count, mut position) =
                (options.count.unwrap_or(usize::MAX), turn.group.position);
            if let Some(idle) = options.claim_after {
                count -= turn.claim_idle(idle, count, &mut visit);
            }
            for entry in
                turn.history.blocks.range((Excluded(position.last_id), Unbounded)).take(count)
            {
                position = turn.history.advance(position, entry.id);
                if !options.no_ack {
                    turn.deliver(entry.id, reader.now_ms, 1);
                    turn.is_active = true;
                }
                visit(entry, None);
            }
            turn.move_to(position);
        })
    }

    /// Delivers up to `count` of the consumer's own pending entries again, from after `after`. One that has been deleted
    /// has no fields.
    pub fn read_pending(
        &mut self,
        reader: Reader<'_>,
        (after, count): (Id, usize),
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>),
    ) -> Result<(), Error> {
        self.take_turn(reader, observer, |turn| {
            let own = turn.group.consumer(reader.consumer).zip(after.next());
            let ids: Vec<_> = own
                .into_iter()
                .flat_map(|(own, first)| own.pending_from(first))
                .take(count)
                .collect();
            for id in ids {
                let Some(((_, entry), pending)) =
                    turn.history.blocks.find(id).zip(turn.group.pending(id))
                else {
                    visit(Entry { id, fields: Fields::default() });
                    continue;
                };
                turn.deliver(id, reader.now_ms, one_more(pending.deliveries));
                visit(entry);
            }
        })
    }

    /// Ends the deliveries of these entries, and returns how many were pending.
    #[inline]
    pub fn acknowledge(&mut self, group: &[u8], ids: &[Id], observer: &mut impl Observer) -> usize {
        let acknowledge = |it: &mut Group| {
            let removed = ids.iter().filter(|&&id| it.remove_pending(id));
            removed.map(|&id| observer.see(Change::Acknowledged { group, id })).count()
        };
        self.0.make_mut().groups.edit(group, acknowledge).unwrap_or(0)
    }

    /// Adds a consumer, and returns whether it is new.
    pub fn create_consumer(
        &mut self,
        Reader { group, consumer, now_ms }: Reader<'_>,
        observer: &mut impl Observer,
    ) -> Result<bool, Error> {
        let is_new =
            self.0.make_mut().groups.edit(group, |it| it.add_consumer(consumer, now_ms, None))?;
        if is_new {
            observer.see(Change::ConsumerCreated { group, consumer });
        }
        Ok(is_new)
    }

    /// Removes a consumer with its pending entries, and returns how many those were.
    pub fn delete_consumer(
        &mut self,
        group: &[u8],
        consumer: &[u8],
        observer: &mut impl Observer,
    ) -> Result<usize, Error> {
        let removed = self.0.make_mut().groups.edit(group, |it| it.remove_consumer(consumer))?;
        Ok(removed
            .inspect(|_| observer.see(Change::ConsumerDeleted { group, consumer }))
            .unwrap_or(0))
    }
}
