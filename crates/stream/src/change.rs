//! The changes that a stream reports to an observer.

use crate::block::Pair;
use crate::group::{GroupPosition, Pending};
use crate::id::Id;
use crate::idempotence::Retention;

/// A stream's ids and counter that outlast its entries. `XSETID` sets them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// Each new id must be greater than this.
    pub last_id: Id,
    /// How many entries have ever been added to the stream.
    pub entries_added: u64,
    /// The greatest id that has been deleted, other than by trimming.
    pub max_deleted_id: Id,
}

/// What a deletion or a trim does about the groups that still need an entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum References {
    /// `KEEPREF`: the entry is removed, but stays in the groups' pending lists.
    #[default]
    Keep,
    /// `DELREF`: the entry is removed from the stream and from every group's pending list.
    Delete,
    /// `ACKED`: the entry stays unless every group has read and acknowledged it.
    Respect,
}

/// One step of a change. Replaying the same steps rebuilds the same stream, except for the times
/// when its consumers were last seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are named as in the methods that make these")]
pub enum Change<'a> {
    /// An entry is added.
    Added { id: Id, fields: &'a [Pair<'a>] },
    /// An entry is deleted.
    Deleted(Id),
    /// The entries up to and including `last` are trimmed.
    Trimmed { last: Id, references: References },
    /// The marks are set. A `max_deleted_id` of `0-0` keeps the current `max_deleted_id`.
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
    /// An entry becomes pending, or its pending state is replaced by this one.
    Pending { group: &'a [u8], pending: Pending<'a> },
    /// An entry is no longer pending.
    Acknowledged { group: &'a [u8], id: Id },
    /// A producer has given an entry a name (an idempotent id), by which duplicates are detected.
    Named { producer: &'a [u8], name: &'a [u8], id: Id },
    /// The retention is set, and all the producers' entry names are forgotten.
    Retained(Retention),
}

/// Is notified of each change to a stream.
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
