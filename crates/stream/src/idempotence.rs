//! The names that producers have lately given their entries, so that one which is sent twice is added once.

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
    /// From the time in the entry's id: 1 to 86,400.
    pub seconds: u64,
    /// 1 to 10,000.
    pub names: u64,
}

impl Retention {
    /// The most that either may be.
    pub const MAX: Self = Self { seconds: 86_400, names: 10_000 };

    pub(crate) fn check(self) -> Result<Self, Error> {
        let is_valid = (1..=Self::MAX.seconds).contains(&self.seconds)
            && (1..=Self::MAX.names).contains(&self.names);
        is_valid.then_some(self).ok_or(Error::InvalidRetention)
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

/// What a stream remembers of its producers.
#[derive(Clone, Default)]
pub struct Idempotence {
    /// How many names it has ever been given.
    pub added: u64,
    /// How many entries it has turned away.
    pub duplicates: u64,
    retention: Retention,
    producers: Sorted<Name, Producer>,
    bytes: usize,
    next_sweep_ms: u64,
}

/// What a producer or one of its names takes, with its places in the maps.
fn bytes_for(name: &[u8]) -> usize {
    Name::heap_bytes_for(name) + 96
}

impl Idempotence {
    /// One that remembers nothing yet.
    pub fn new(retention: Retention) -> Result<Self, Error> {
        Ok(Self { retention: retention.check()?, ..Self::default() })
    }

    /// How much it keeps.
    pub fn retention(&self) -> Retention {
        self.retention
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        self.producers.heap_bytes() + self.bytes
    }

    /// The entry that `producer` has lately given this name.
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

    /// Notes a name, in place of any older use of it.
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
            order.push_back(name);
        }
        if order.len() as u64 > self.retention.names
            && let Some(oldest) = order.pop_front()
        {
            ids.remove(&oldest);
            self.bytes -= bytes_for(&oldest);
        }
    }

    /// Forgets the producers whose names have all lapsed, at most once a second.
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
