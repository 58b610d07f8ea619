//! What a stream says of its own changes.

use crate::block::Pair;
use crate::group::{GroupPosition, Pending};
use crate::id::Id;
use crate::idempotence::Retention;

/// What a stream knows of entries that it may no longer have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Each new id must be greater than this.
    pub last_id: Id,
    /// How many entries it has ever been given.
    pub entries_added: u64,
    /// The greatest id that has been deleted, other than by trimming.
    pub max_deleted_id: Id,
}

/// What a deletion or a trim does about the groups that still need an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// `KEEPREF`: the entry goes, and stays pending where it is.
    #[default]
    Keep,
    /// `DELREF`: the entry goes, and is no longer pending.
    Delete,
    /// `ACKED`: the entry stays unless every group has read and acknowledged it.
    Respect,
}

/// One step of a change. Taking the same steps makes the same stream, but for when its consumers were last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are named as in the methods that make these")]
pub enum Change<'a> {
    /// An entry is added.
    Added { id: Id, fields: &'a [Pair<'a>] },
    /// An entry is deleted.
    Deleted(Id),
    /// The entries up to and including `last` are trimmed.
    Trimmed { last: Id, references: References },
    /// The marks are set. A `max_deleted_id` of `0-0` leaves that as it is.
    Marked(Marks),
    /// A group is made.
    GroupCreated { group: &'a [u8], position: GroupPosition },
    /// A group's position is set.
    GroupMoved { group: &'a [u8], position: GroupPosition },
    /// A group is removed.
    GroupDestroyed { group: &'a [u8] },
    /// A consumer is added.
    ConsumerCreated { group: &'a [u8], consumer: &'a [u8] },
    /// A consumer is removed, with its pending entries.
    ConsumerDeleted { group: &'a [u8], consumer: &'a [u8] },
    /// An entry is pending in this way now.
    Pending { group: &'a [u8], pending: Pending<'a> },
    /// An entry is no longer pending.
    Acknowledged { group: &'a [u8], id: Id },
    /// A producer has named an entry.
    Named { producer: &'a [u8], name: &'a [u8], id: Id },
    /// The retention is set, and all names are forgotten.
    Retained(Retention),
}

/// Hears of each change to a stream.
pub trait Observer {
    /// Called for each step, in order.
    fn see(&mut self, change: Change<'_>);
}

impl Observer for () {
    #[inline(always)]
    fn see(&mut self, _: Change<'_>) {}
}

impl<F: FnMut(Change<'_>)> Observer for F {
    #[inline]
    fn see(&mut self, change: Change<'_>) {
        self(change);
    }
}
