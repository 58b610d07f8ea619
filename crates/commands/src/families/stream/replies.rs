//! What the stream commands return.

use std::time::Duration;

use shardis_keyspace::Value;
use shardis_stream::{Entry, Fields, GroupPosition, Id, Marks};

/// An entry of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StreamEntry {
    /// Its id.
    pub id: Id,
    /// Its names and values. There are none if only ids were asked for, or if it is pending but has been deleted.
    pub fields: Vec<(Value, Value)>,
}

impl StreamEntry {
    /// The value of the first field with this name.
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
    /// How long it had been pending, if it was claimed.
    pub idle: Duration,
    /// How often it had been delivered, if it was claimed.
    pub earlier_deliveries: u64,
}

/// An entry that has been delivered and not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingEntry {
    /// Its id.
    pub id: Id,
    /// The consumer that has it, and for how long. There is none once it has been given back.
    pub holder: Option<(Value, Duration)>,
    /// How often it has been delivered.
    pub deliveries: u64,
}

/// How many entries are pending in a group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingSummary {
    /// How many in all.
    pub count: usize,
    /// The least and the greatest of their ids.
    pub ids: Option<(Id, Id)>,
    /// Each consumer that has any, and how many.
    pub consumers: Vec<(Value, usize)>,
}

/// What a step of `XAUTOCLAIM` has found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AutoClaimed {
    /// Where the next step starts, unless the scan is over.
    pub next: Option<Id>,
    /// The entries that it claimed.
    pub entries: Vec<StreamEntry>,
    /// Those that had been deleted, and are no longer pending.
    pub deleted: Vec<Id>,
}

/// The state of a stream.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamInfo {
    /// How many entries it has.
    pub len: usize,
    /// How many groups it has.
    pub groups: usize,
    /// What it knows of entries that it may no longer have.
    pub marks: Marks,
    /// Its oldest entry.
    pub first_entry: Option<StreamEntry>,
    /// Its newest entry.
    pub last_entry: Option<StreamEntry>,
}

/// The state of a consumer group.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    /// Its name.
    pub name: Value,
    /// How many consumers it has.
    pub consumers: usize,
    /// How many entries are pending.
    pub pending: usize,
    /// How far it has read.
    pub position: GroupPosition,
    /// How many entries it has yet to read, unless deletions have hidden that.
    pub lag: Option<u64>,
}

/// The state of a consumer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConsumerInfo {
    /// Its name.
    pub name: Value,
    /// How many pending entries it has.
    pub pending: usize,
    /// How long ago it last tried to read or claim.
    pub idle: Duration,
    /// How long ago it last got an entry by doing so.
    pub inactive: Option<Duration>,
}
