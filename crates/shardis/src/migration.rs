//! What [`migrate`](crate::migrate()) reports, and the stores that it can copy between.

use shardis_commands::KeyCommands;
use shardis_keyspace::{DATABASES, Eviction, Result};
use shardis_remote::{Held, page_of_keyspace};
pub use shardis_remote::{MigrateError, Migration, Phase, Progress, Side, Warning};

use crate::Store;

impl Side for Store {
    const IS_SERVER: bool = false;

    fn db_index(&self) -> usize {
        self.keyspace.db_index()
    }

    fn on_db(&self, index: usize) -> Result<Self> {
        self.db(index)
    }

    fn used_dbs(&self) -> Result<Vec<usize>> {
        let mut used = Vec::new();
        for db in 0..DATABASES {
            if self.db(db)?.dbsize()? > 0 {
                used.push(db);
            }
        }
        Ok(used)
    }

    fn may_evict_state(&self) -> Result<bool> {
        Ok(false)
    }

    fn room_before_eviction(&self) -> Result<Option<usize>> {
        let bound = self.keyspace.access().max_memory()?;
        match bound {
            Some(bound) if bound.eviction != Eviction::Never => {
                Ok(Some(bound.limit.saturating_sub(self.stats()?.bytes)))
            }
            _ => Ok(None),
        }
    }

    fn page(
        &self,
        cursor: u64,
        pattern: Option<&[u8]>,
    ) -> Result<(u64, impl FnOnce() -> Result<Vec<Held>>)> {
        page_of_keyspace(&self.keyspace, cursor, pattern)
            .map(|(cursor, page)| (cursor, || Ok(page)))
    }
}
