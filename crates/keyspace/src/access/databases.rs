//! Changes to whole databases: flushing, swapping and loading them, and the settings of all shards.

use std::sync::Arc;

use std::ops::Range;

use shardis_types::{DATABASES, Result};

use super::{Access, check_db};
use crate::journal::Arg;
use crate::limit::Room;
use crate::record::Thresholds;
use crate::shard::{Db, Shard, ShardState, Step};

/// One shard's part of one database, on its way from one keyspace to another.
pub(crate) struct Part {
    shard: usize,
    index: usize,
    db: Db,
}

impl Access<'_> {
    /// Removes every key of the database.
    pub fn flush_db(&mut self) -> Result<()> {
        self.flush("FLUSHDB", self.db..self.db + 1)
    }

    /// Removes every key of every database.
    pub fn flush_all(&mut self) -> Result<()> {
        self.flush("FLUSHALL", 0..DATABASES)
    }

    fn flush(&mut self, name: &str, dbs: Range<usize>) -> Result<()> {
        self.change_all_data(name, &[], |shard, step| {
            dbs.clone().for_each(|db| step.gate(&mut shard.state, db).flush(&mut shard.dbs));
        })
    }

    /// Exchanges the contents of two databases.
    pub fn swap_dbs(&mut self, first: usize, second: usize) -> Result<()> {
        let pair = [check_db(first)?, check_db(second)?];
        if first == second {
            return Ok(());
        }
        self.change_all_data("SWAPDB", &pair.map(|db| Arg::Int(db as i64)), |shard, step| {
            step.gate(&mut shard.state, first).swap(&mut shard.dbs, second);
        })
    }

    /// Applies `change` to every shard in one step, and logs it once as the command `name`.
    fn change_all_data(
        &mut self,
        name: &str,
        args: &[Arg<'_>],
        mut change: impl FnMut(&mut Shard, &mut Step<'_>),
    ) -> Result<()> {
        self.lock_all(|access| {
            access.check_writable()?;
            if access.core.services.journal.get().is_some() {
                access.call.later().effects.command(access.db, name, args);
            }
            let (held, mut step) = access.held_step()?;
            held.for_each(|shard| change(shard, &mut step));
            Ok(())
        })
    }

    /// Changes the sizes at which collections change their encoding. Each collection follows the
    /// new sizes from its next write.
    pub fn change_thresholds(&mut self, change: impl FnOnce(&mut Thresholds)) -> Result<()> {
        let (mut change, mut changed) = (Some(change), Arc::<Thresholds>::default());
        self.configure_shards(|shard| {
            if let Some(change) = change.take() {
                changed = shard.thresholds.clone();
                change(Arc::make_mut(&mut changed));
            }
            shard.thresholds = changed.clone();
        })
    }

    /// Changes the settings of every shard in one step.
    pub(crate) fn configure_shards(
        &mut self,
        mut change: impl FnMut(&mut ShardState),
    ) -> Result<()> {
        self.lock_all(|access| {
            access.call.commit();
            access.held_step()?.0.for_each(|shard| change(&mut shard.state));
            Ok(())
        })
    }

    /// Takes every key out of a keyspace that nobody else can see.
    pub(crate) fn take_parts(&mut self) -> Result<Vec<Part>> {
        self.lock_all(|access| {
            let (mut parts, mut shard) = (Vec::new(), 0);
            let (held, step) = access.held_step()?;
            held.for_each(|source| {
                for index in 0..DATABASES {
                    let db = source.dbs.replace(index, None, &step.services.hasher);
                    let db = db.filter(|db| !db.table().is_empty());
                    parts.extend(db.map(|db| Part { shard, index, db }));
                }
                shard += 1;
            });
            Ok(parts)
        })
    }

    /// The room that [`Self::merge`] needs.
    pub(crate) fn room_for(&self, part: &Part) -> Result<Room> {
        self.with_shard(part.shard, |shard, _| {
            let mut need = Room { bytes: part.db.charged_bytes(), keys: part.db.table().len() };
            if let Some(old) = shard.dbs.get(part.index).filter(|old| !old.table().is_empty()) {
                let keys = part.db.iter().map(|stored| stored.key());
                for (_, replaced) in keys.filter_map(|key| old.find(old.table().hash(key), key)) {
                    need.bytes = need.bytes.saturating_sub(replaced.memory_usage());
                    need.keys -= 1;
                }
            }
            Ok(need)
        })
    }

    /// Adds the keys of a part, replacing any keys of the same name. Every shard must be held.
    pub(crate) fn merge(&mut self, Part { shard, index, db }: Part) -> Result<()> {
        let (held, mut step) = self.held_step()?;
        let shard = held.get_mut(shard).expect("it is held");
        if shard.dbs.get(index).is_none_or(|old| old.table().is_empty()) {
            step.gate(&mut shard.state, index).install(&mut shard.dbs, db);
            return Ok(());
        }
        self.in_db(index, |access| {
            db.iter().try_for_each(|stored| {
                access.write(stored.key(), |slot| slot.put(stored.to_data(), stored.deadline()))
            })
        })
    }
}
