//! Delivering entries to a group's consumers, and taking their acknowledgements.

use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use crate::block::{Entry, Fields};
use crate::change::{Change, Observer};
use crate::error::Error;
use crate::group::{Group, GroupPosition, Pending};
use crate::id::Id;
use crate::stream::{History, State, Stream};

/// The consumer that is making a call, and the time of the call. A consumer is added to its group
/// when it first reads or claims.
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

/// The greatest delivery count, since Redis's protocol has only signed integers.
pub(crate) const MAX_DELIVERIES: u64 = i64::MAX as u64;

pub(crate) fn one_more(deliveries: u64) -> u64 {
    deliveries.saturating_add(1).min(MAX_DELIVERIES)
}

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// The state that one read or claim by one consumer works on.
pub(crate) struct Turn<'a, O> {
    pub reader: Reader<'a>,
    pub history: &'a History,
    pub group: &'a mut Group,
    pub observer: &'a mut O,
    /// Whether the consumer got a new pending entry or claimed one, which updates its `active_ms`.
    /// Rereading its own pending entries does not count.
    pub is_active: bool,
}

impl<O: Observer> Turn<'_, O> {
    /// Makes an entry pending for this consumer, and tells the observer.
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
    /// A group's new position after it reads its next entry, `id`.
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
        let State { history, groups, .. } = self.0.make_mut();
        let Reader { consumer, now_ms, .. } = reader;
        groups.edit(reader.group, |group| {
            if group.add_consumer(consumer, now_ms, None) {
                observer.see(Change::ConsumerCreated { group: reader.group, consumer });
            }
            let mut turn = Turn { reader, history, group, observer, is_active: false };
            let result = work(&mut turn);
            let is_active = turn.is_active;
            group.edit_consumer(consumer, |_, consumer| {
                consumer.seen_ms = now_ms;
                if is_active {
                    consumer.active_ms = Some(now_ms);
                }
            });
            result
        })
    }

    /// Gives `visit` the entries that the group has not read. An entry that is claimed through
    /// `claim_after` comes with its pending state from before the claim.
    #[inline]
    pub fn read_new(
        &mut self,
        reader: Reader<'_>,
        options: ReadOptions,
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>, Option<Pending<'_>>),
    ) -> Result<(), Error> {
        self.take_turn(reader, observer, |turn| {
            let mut count = options.count.unwrap_or(usize::MAX);
            let mut position = turn.group.position;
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

    /// Redelivers up to `count` of the consumer's own pending entries with ids above `after`. An
    /// entry that has been deleted is visited with no fields.
    pub fn read_pending(
        &mut self,
        reader: Reader<'_>,
        (after, count): (Id, usize),
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>),
    ) -> Result<(), Error> {
        self.take_turn(reader, observer, |turn| {
            let ids: Vec<_> = match (turn.group.consumer(reader.consumer), after.next()) {
                (Some(consumer), Some(first)) => consumer.pending_from(first).take(count).collect(),
                _ => Vec::new(),
            };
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

    /// Removes these entries from the group's pending list, and returns how many were pending.
    #[inline]
    pub fn acknowledge(&mut self, group: &[u8], ids: &[Id], observer: &mut impl Observer) -> usize {
        let acknowledge = |it: &mut Group| {
            let mut count = 0;
            for &id in ids {
                if it.remove_pending(id) {
                    observer.see(Change::Acknowledged { group, id });
                    count += 1;
                }
            }
            count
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

    /// Removes a consumer and its pending entries, and returns how many entries it had.
    pub fn delete_consumer(
        &mut self,
        group: &[u8],
        consumer: &[u8],
        observer: &mut impl Observer,
    ) -> Result<usize, Error> {
        let removed = self.0.make_mut().groups.edit(group, |it| it.remove_consumer(consumer))?;
        if removed.is_some() {
            observer.see(Change::ConsumerDeleted { group, consumer });
        }
        Ok(removed.unwrap_or(0))
    }
}
