//! Moving pending entries from one consumer to another, or to none.

use std::time::Duration;

use crate::block::Entry;
use crate::change::{Change, Observer};
use crate::delivery::{MAX_DELIVERIES, Reader, Turn, millis, one_more};
use crate::error::Error;
use crate::group::{Group, GroupPosition, Pending};
use crate::id::Id;
use crate::stream::{State, Stream};

/// `auto_claim` looks at up to this many pending entries for each entry that it may claim.
const SCANNED_PER_CLAIM: usize = 10;

/// How entries are claimed. The default takes any pending entry, and counts the claim as a
/// delivery.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClaimOptions {
    /// Skip an entry that was delivered to its current consumer less than this long ago.
    pub min_idle: Duration,
    /// `JUSTID`: do not count a delivery, since only the ids are wanted.
    pub just_id: bool,
    /// `FORCE`: also take an entry that is not pending.
    pub force: bool,
    /// `TIME`: the delivery time to record instead of now, in milliseconds since the Unix epoch.
    pub delivered_ms: Option<u64>,
    /// `RETRYCOUNT`: the entry's new delivery count.
    pub deliveries: Option<u64>,
    /// `LASTID`: advance the group's last id to this id, unless the group is already past it.
    pub last_id: Id,
}

impl ClaimOptions {
    /// The default options, for entries that have been idle this long.
    pub fn idle_for(min_idle: Duration) -> Self {
        Self { min_idle, ..Self::default() }
    }
}

/// A step of a scan that claims idle entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoClaim {
    /// Skip an entry that was delivered to its current consumer less than this long ago.
    pub min_idle: Duration,
    /// The first id to look at.
    pub start: Id,
    /// `COUNT`: the most entries to claim. The scan looks at no more than ten times as many.
    pub count: usize,
    /// `JUSTID`: do not count a delivery, since only the ids are wanted.
    pub just_id: bool,
}

impl AutoClaim {
    /// The first step, for up to 100 entries that have been idle this long.
    pub fn idle_for(min_idle: Duration) -> Self {
        Self { min_idle, start: Id::MIN, count: 100, just_id: false }
    }
}

/// What happens to an entry's delivery count when the entry is released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Release {
    /// `SILENT`: the last delivery no longer counts.
    Silent,
    /// `FAIL`: the count is unchanged.
    #[default]
    Fail,
    /// `FATAL`: the count becomes `i64::MAX`.
    Fatal,
    /// `RETRYCOUNT`: the count becomes this value.
    Count(u64),
}

enum Claimed<'a> {
    Taken(Entry<'a>),
    /// The entry was pending, but is no longer in the stream.
    Gone,
    Left,
}

impl<'a, O: Observer> Turn<'a, O> {
    #[inline]
    fn claim(&mut self, id: Id, options: &ClaimOptions) -> Claimed<'a> {
        let (group, now_ms) = (self.reader.group, self.reader.now_ms);
        let deliveries = match (self.group.pending(id), options.force) {
            (Some(pending), _) => pending.deliveries,
            (None, true) => 1,
            (None, false) => return Claimed::Left,
        };
        let Some((_, entry)) = self.history.blocks.find(id) else {
            if !self.group.remove_pending(id) {
                return Claimed::Left;
            }
            self.observer.see(Change::Acknowledged { group, id });
            return Claimed::Gone;
        };
        let is_busy = |it: Pending<'_>| {
            it.consumer.is_some()
                && now_ms.saturating_sub(it.delivered_ms) < millis(options.min_idle)
        };
        if self.group.pending(id).is_some_and(is_busy) {
            return Claimed::Left;
        }
        let counted = if options.just_id { deliveries } else { one_more(deliveries) };
        let delivered_ms = options.delivered_ms.unwrap_or(now_ms).min(now_ms);
        self.deliver(id, delivered_ms, options.deliveries.unwrap_or(counted).min(MAX_DELIVERIES));
        self.is_active = true;
        Claimed::Taken(entry)
    }
}

impl Stream {
    /// Transfers these pending entries to the consumer, and calls `visit` with each. An id whose
    /// entry has been deleted is removed from the pending list instead.
    pub fn claim(
        &mut self,
        reader: Reader<'_>,
        (ids, options): (&[Id], ClaimOptions),
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>),
    ) -> Result<(), Error> {
        self.take_turn(reader, observer, |turn| {
            let position = turn.group.position;
            turn.move_to(GroupPosition {
                last_id: position.last_id.max(options.last_id),
                ..position
            });
            for &id in ids {
                if let Claimed::Taken(entry) = turn.claim(id, &options) {
                    visit(entry);
                }
            }
        })
    }

    /// As [`Self::claim`], for the entries that a scan finds. Returns the cursor for the next step
    /// (`0-0` at the end), and the pending ids whose entries turned out to be deleted.
    pub fn auto_claim(
        &mut self,
        reader: Reader<'_>,
        scan: AutoClaim,
        observer: &mut impl Observer,
        mut visit: impl FnMut(Entry<'_>),
    ) -> Result<(Id, Vec<Id>), Error> {
        let options =
            ClaimOptions { just_id: scan.just_id, ..ClaimOptions::idle_for(scan.min_idle) };
        let first_from =
            |group: &Group, id: Option<Id>| group.pending_from(id?).next().map(|it| it.id);
        self.take_turn(reader, observer, |turn| {
            let mut next = first_from(turn.group, Some(scan.start));
            let mut left = scan.count;
            let mut deleted = Vec::new();
            for _ in 0..scan.count.saturating_mul(SCANNED_PER_CLAIM) {
                let Some(id) = next.filter(|_| left > 0) else { break };
                next = first_from(turn.group, id.next());
                match turn.claim(id, &options) {
                    Claimed::Taken(entry) => visit(entry),
                    Claimed::Gone => deleted.push(id),
                    Claimed::Left => continue,
                }
                left -= 1;
            }
            (next.unwrap_or(Id::MIN), deleted)
        })
    }

    /// Takes pending entries from their consumers, so that any consumer can claim them at once, and
    /// returns how many. With `force`, an entry that is not pending is made pending.
    pub fn release(
        &mut self,
        group: &[u8],
        ids: &[Id],
        (release, force): (Release, bool),
        observer: &mut impl Observer,
    ) -> Result<usize, Error> {
        let State { history, groups, .. } = self.0.make_mut();
        groups.edit(group, |it| {
            let mut release_one = |id| {
                let forced = || (force && history.blocks.find(id).is_some()).then_some(0);
                let before = it.pending(id).map(|pending| pending.deliveries).or_else(forced)?;
                let deliveries = match release {
                    Release::Silent => before.saturating_sub(1),
                    Release::Fail => before,
                    Release::Fatal => MAX_DELIVERIES,
                    Release::Count(count) => count.min(MAX_DELIVERIES),
                };
                let pending = Pending { id, consumer: None, delivered_ms: 0, deliveries };
                it.set_pending(pending);
                observer.see(Change::Pending { group, pending });
                Some(())
            };
            ids.iter().filter_map(|&id| release_one(id)).count()
        })
    }
}
