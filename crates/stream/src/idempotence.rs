//! Duplicate detection. A producer gives each entry a name (Redis's idempotent id), and the stream
//! remembers recent names, so that an entry which is sent twice is added once.

use std::fmt;

use shardis_heap::Deque;

use crate::error::Error;
use crate::id::Id;
use crate::name::Name;
use crate::sorted::Sorted;

const SWEEP_EVERY_MS: u64 = 1000;

/// How long, and how many of, each producer's names are kept. The defaults are Redis's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    /// How long a name is kept, counted from the time in its entry's id: 1 to 86,400.
    pub seconds: u64,
    /// How many names are kept for each producer: 1 to 10,000.
    pub names: u64,
}

impl Retention {
    /// The greatest value that each field may have.
    pub const MAX: Self = Self { seconds: 86_400, names: 10_000 };

    pub(crate) fn check(self) -> Result<Self, Error> {
        let is_valid = (1..=Self::MAX.seconds).contains(&self.seconds)
            && (1..=Self::MAX.names).contains(&self.names);
        if is_valid { Ok(self) } else { Err(Error::InvalidRetention) }
    }

    fn keeps(self, id: Id, now_ms: u64) -> bool {
        id.ms.saturating_add(self.seconds * 1000) > now_ms
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self { seconds: 100, names: 100 }
    }
}

#[derive(Clone, Default)]
struct Producer {
    ids: Sorted<Name, Id>,
    /// Oldest first.
    order: Deque<Name>,
}

/// The names that a stream's producers recently gave their entries, for detecting duplicates.
#[derive(Clone, Default)]
pub struct Idempotence {
    /// How many names have ever been recorded.
    pub added: u64,
    /// How many entries have been rejected as duplicates.
    pub duplicates: u64,
    retention: Retention,
    producers: Sorted<Name, Producer>,
    bytes: usize,
    next_sweep_ms: u64,
}

/// The estimated heap bytes of a producer or of one entry name, including its slots in the maps.
fn bytes_for(name: &[u8]) -> usize {
    Name::heap_bytes_for(name) + 128
}

impl Idempotence {
    /// An empty set of names with this retention.
    pub fn new(retention: Retention) -> Result<Self, Error> {
        Ok(Self { retention: retention.check()?, ..Self::default() })
    }

    /// How long, and how many of, each producer's names are kept.
    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.producers.heap_bytes() + self.bytes
    }

    /// The id of the entry that `producer` gave this name, unless the name has expired.
    pub fn find(&self, producer: &[u8], name: &[u8], now_ms: u64) -> Option<Id> {
        self.producers
            .get(producer)?
            .ids
            .get(name)
            .copied()
            .filter(|&id| self.retention.keeps(id, now_ms))
    }

    /// Each producer with the names that are still kept at `now_ms`, oldest first.
    pub fn producers(&self, now_ms: u64) -> impl Iterator<Item = (&[u8], Vec<(&[u8], Id)>)> {
        let all = self.producers.iter().map(move |(producer, Producer { ids, order })| {
            let names = order.iter().filter_map(|name| Some((&**name, *ids.get(name)?)));
            (
                &**producer,
                names.filter(|(_, id)| self.retention.keeps(*id, now_ms)).collect::<Vec<_>>(),
            )
        });
        all.filter(|(_, names)| !names.is_empty())
    }

    /// Records a name, replacing any older use of it by this producer.
    pub fn insert(&mut self, producer: &[u8], name: &[u8], id: Id) {
        if self.producers.get(producer).is_none() {
            self.producers.insert(Name::new(producer), Producer::default());
            self.bytes += bytes_for(producer);
        }
        let (_, Producer { ids, order }) =
            self.producers.get_mut(producer).expect("it was just added");
        let name = Name::new(name);
        if ids.insert(name.clone(), id).is_none() {
            self.bytes += bytes_for(&name);
        } else {
            // A name that is used again becomes the newest, or it would be dropped before older ones.
            let mut older = Vec::new();
            while let Some(other) = order.pop_front().filter(|it| **it != *name) {
                older.push(other);
            }
            older.into_iter().rev().for_each(|other| order.push_front(other));
        }
        order.push_back(name);
        if order.len() as u64 > self.retention.names
            && let Some(oldest) = order.pop_front()
        {
            ids.remove(&oldest);
            self.bytes -= bytes_for(&oldest);
        }
    }

    /// Removes the producers whose names have all expired. It does so at most once a second.
    pub(crate) fn sweep(&mut self, now_ms: u64) {
        if now_ms < self.next_sweep_ms {
            return;
        }
        self.next_sweep_ms = now_ms + SWEEP_EVERY_MS;
        let has_lapsed = |it: &Producer| {
            it.order
                .iter()
                .rev()
                .filter_map(|name| it.ids.get(name))
                .all(|id| !self.retention.keeps(*id, now_ms))
        };
        let lapsed: Vec<_> = self
            .producers
            .iter()
            .filter(|(_, it)| has_lapsed(it))
            .map(|(name, _)| name.clone())
            .collect();
        for name in lapsed {
            let producer = self.producers.remove(&name).expect("it was just seen");
            self.bytes -=
                producer.order.iter().chain([&name]).map(|it| bytes_for(it)).sum::<usize>();
        }
    }
}

impl fmt::Debug for Idempotence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Idempotence").field("retention", &self.retention).finish_non_exhaustive()
    }
}
