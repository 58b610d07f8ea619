//! Removing entries: deleting by id, and trimming the oldest.

use crate::blocks::Limits;
use crate::change::{Change, Observer, References};
use crate::id::Id;
use crate::stream::{Groups, State, Stream};

/// Which entries a trim keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Threshold {
    /// `MAXLEN`: this many of the newest.
    MaxLen(u64),
    /// `MINID`: the entries from this id on.
    MinId(Id),
}

/// How to remove a stream's oldest entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trim {
    /// Which entries to keep.
    pub threshold: Threshold,
    /// `~`: remove only whole blocks, and no more entries than `limit`.
    pub is_approximate: bool,
    /// `LIMIT`: the most entries that an approximate trim removes. Zero means no limit, and the
    /// default is the entries of 100 blocks.
    pub limit: Option<u64>,
    /// What to do about entries that a group still needs.
    pub references: References,
}

impl Trim {
    /// Keeps exactly what `threshold` says.
    pub fn to(threshold: Threshold) -> Self {
        Self { threshold, is_approximate: false, limit: None, references: References::Keep }
    }

    /// Keeps this many of the newest entries.
    pub fn max_len(len: u64) -> Self {
        Self::to(Threshold::MaxLen(len))
    }

    /// Keeps the entries from `id` on.
    pub fn min_id(id: Id) -> Self {
        Self::to(Threshold::MinId(id))
    }

    /// Sets [`Self::is_approximate`].
    #[must_use]
    pub fn approximate(self) -> Self {
        Self { is_approximate: true, ..self }
    }

    /// Sets [`references`](field@Self::references).
    #[must_use]
    pub fn references(self, references: References) -> Self {
        Self { references, ..self }
    }

    fn most_entries(self, limits: Limits) -> u64 {
        match (self.is_approximate, self.limit, limits.max_block_entries as u64) {
            (false, ..) | (_, Some(0), _) => u64::MAX,
            (_, Some(limit), _) => limit,
            (_, None, 0) => 10_000,
            (_, None, per_block) => per_block.saturating_mul(100).min(1_000_000),
        }
    }

    /// Whether the threshold removes all of `count` entries, the newest of which is `last`, from a
    /// stream of `len` entries.
    #[inline]
    fn removes(self, (count, last): (usize, Id), len: usize) -> bool {
        match self.threshold {
            Threshold::MaxLen(most) => (len - count) as u64 >= most,
            Threshold::MinId(least) => last < least,
        }
    }
}

/// What became of an entry that was to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// There is no such entry.
    Missing,
    /// The entry was deleted.
    Deleted,
    /// The entry stays, since a group has yet to read or acknowledge it.
    StillNeeded,
}

impl Groups {
    /// Applies `references` to an entry that is about to be removed, and returns whether removal is
    /// allowed. `forgotten` gets the name of each group whose pending list loses the entry.
    #[inline]
    fn let_go(&mut self, id: Id, references: References, mut forgotten: impl FnMut(&[u8])) -> bool {
        let mut groups = self.by_name.iter();
        match references {
            References::Keep => true,
            References::Respect => {
                groups.all(|(_, it)| it.position.last_id >= id && it.pending(id).is_none())
            }
            References::Delete => {
                let holders = groups.filter(|(_, group)| group.pending(id).is_some());
                for name in holders.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
                    let _ = self.edit(&name, |group| group.remove_pending(id));
                    forgotten(&name);
                }
                true
            }
        }
    }
}

impl Stream {
    /// Deletes an entry.
    #[inline]
    pub fn delete(
        &mut self,
        id: Id,
        references: References,
        observer: &mut impl Observer,
    ) -> Deletion {
        let State { history, groups, .. } = self.0.make_mut();
        if !groups.let_go(id, references, |group| observer.see(Change::Acknowledged { group, id }))
        {
            return Deletion::StillNeeded;
        }
        let Some((position, _)) = history.blocks.find(id) else { return Deletion::Missing };
        history.blocks.delete(position);
        history.marks.max_deleted_id = history.marks.max_deleted_id.max(id);
        observer.see(Change::Deleted(id));
        Deletion::Deleted
    }

    /// Removes the oldest entries, and returns how many.
    #[inline]
    pub fn trim(&mut self, trim: Trim, limits: Limits, observer: &mut impl Observer) -> usize {
        let State { history, groups, .. } = self.0.make_mut();
        let blocks = &mut history.blocks;
        let references = trim.references;
        let old_len = blocks.len();
        let most = trim.most_entries(limits);
        let mut index = 0;
        let mut last = Id::MIN;
        while let Some(block) = blocks.block(index)
            && (old_len - blocks.len() + block.live) as u64 <= most
        {
            let is_all_old = trim.removes((block.live, block.last), blocks.len());
            if references == References::Keep && is_all_old {
                last = (0..block.len()).rev().find_map(|at| block.get(at)).map_or(last, |it| it.id);
                blocks.remove_block(index);
                continue;
            } else if references == References::Keep && trim.is_approximate {
                break;
            }
            let first = blocks.front().filter(|_| index == 0).map_or(0, |(_, at)| at);
            let mut is_block_removed = false;
            for at in first..block.len() {
                let Some(id) = blocks.block(index).and_then(|it| it.get(at)).map(|it| it.id) else {
                    continue;
                };
                if !trim.removes((1, id), blocks.len()) {
                    break;
                }
                if groups.let_go(id, references, |_| {}) {
                    last = id;
                    is_block_removed = blocks.delete((index, at));
                }
                if is_block_removed {
                    break;
                }
            }
            if !is_all_old {
                break;
            }
            index += usize::from(!is_block_removed);
        }
        if blocks.len() < old_len {
            observer.see(Change::Trimmed { last, references });
        }
        old_len - blocks.len()
    }
}
