//! What the stream commands return.

use std::time::Duration;

use shardis_keyspace::Value;
use shardis_stream::{Entry, Fields, GroupPosition, Id, Marks};

/// An entry of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamEntry {
    /// The entry's id.
    pub id: Id,
    /// The entry's field names and values. The list is empty if only ids were requested, or if the
    /// entry is pending but has been deleted.
    pub fields: Vec<(Value, Value)>,
}

impl StreamEntry {
    /// Returns the value of the first field with this name.
    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<&Value> {
        self.fields.iter().find(|(other, _)| *other == name).map(|(_, value)| value)
    }

    #[inline]
    pub(crate) fn id_only(id: Id) -> Self {
        Self { id, fields: Vec::new() }
    }
}

#[inline]
fn owned(fields: Fields<'_>) -> Vec<(Value, Value)> {
    crate::convert::collect(fields, |(name, value)| {
        (name.with_bytes(Value::new), value.with_bytes(Value::new))
    })
}

impl From<Entry<'_>> for StreamEntry {
    #[inline]
    fn from(Entry { id, fields }: Entry<'_>) -> Self {
        Self { id, fields: owned(fields) }
    }
}

/// An entry that a group has given to a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Delivery {
    /// The entry.
    pub entry: StreamEntry,
    /// How long the entry had been pending if it was claimed, and otherwise zero.
    pub idle: Duration,
    /// How many times the entry had been delivered if it was claimed, and otherwise zero.
    pub earlier_deliveries: u64,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEntry {
    /// The entry's id.
    pub id: Id,
    /// The consumer that holds the entry, and how long it has held it. This is `None` once the
    /// entry has been released with `xnack`.
    pub holder: Option<(Value, Duration)>,
    /// How many times the entry has been delivered.
    pub deliveries: u64,
}

/// How many entries are pending in a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSummary {
    /// The total number of pending entries.
    pub count: usize,
    /// The least and the greatest id of the pending entries.
    pub ids: Option<(Id, Id)>,
    /// Each consumer that has pending entries, with how many it has.
    pub consumers: Vec<(Value, usize)>,
}

/// What a step of `XAUTOCLAIM` has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoClaimed {
    /// The id at which the next step starts, or `None` if the scan has finished.
    pub next: Option<Id>,
    /// The entries that this step claimed.
    pub entries: Vec<StreamEntry>,
    /// The ids of entries that had been deleted from the stream, and are now no longer pending.
    pub deleted: Vec<Id>,
}

/// The state of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// How many entries the stream has.
    pub len: usize,
    /// How many groups the stream has.
    pub groups: usize,
    /// The stream's last id, its greatest deleted id, and how many entries were ever added.
    pub marks: Marks,
    /// The stream's oldest entry.
    pub first_entry: Option<StreamEntry>,
    /// The stream's newest entry.
    pub last_entry: Option<StreamEntry>,
}

/// The state of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// The group's name.
    pub name: Value,
    /// How many consumers the group has.
    pub consumers: usize,
    /// How many entries are pending.
    pub pending: usize,
    /// How far the group has read.
    pub position: GroupPosition,
    /// How many entries the group has yet to read, or `None` if deletions make that unknown.
    pub lag: Option<u64>,
}

/// The state of a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// The consumer's name.
    pub name: Value,
    /// How many pending entries the consumer has.
    pub pending: usize,
    /// How long ago the consumer last tried to read or claim.
    pub idle: Duration,
    /// How long ago the consumer last got an entry by reading or claiming.
    pub inactive: Option<Duration>,
}
