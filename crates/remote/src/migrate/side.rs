//! What a migration needs of a backend.

use shardis_commands::ScanOptions;
use shardis_commands::prelude::*;
use shardis_keyspace::{Keyspace, Pattern, Result};

use super::held::Held;
use super::read::read_keys;
use crate::connection::errors::is_unreachable;
use crate::remote::Remote;
use crate::remote::evicting_policy;
use crate::routing::topology::fact;

const PAGE_KEYS: usize = 1000;
const MAX_PROBED_DBS: usize = 1024;

/// A [`Remote`] or a store, as one side of a [migration](crate::migrate()).
pub trait Side: Backend {
    #[doc(hidden)]
    const IS_SERVER: bool;

    #[doc(hidden)]
    fn db_index(&self) -> usize;

    #[doc(hidden)]
    fn on_db(&self, index: usize) -> Result<Self>;

    #[doc(hidden)]
    fn used_dbs(&self) -> Result<Vec<usize>>;

    /// Whether a key under `shardis:` could be evicted.
    #[doc(hidden)]
    fn may_evict_state(&self) -> Result<bool>;

    /// How many more bytes the backend can take before it evicts, or `None` unless it is known to
    /// evict.
    #[doc(hidden)]
    fn room_before_eviction(&self) -> Result<Option<usize>>;

    /// Takes one step of a scan. Returns the next cursor, and a function that reads the step's
    /// keys.
    #[doc(hidden)]
    fn page(
        &self,
        cursor: u64,
        pattern: Option<&[u8]>,
    ) -> Result<(u64, impl FnOnce() -> Result<Vec<Held>>)>;

    /// Reads this backend's copy of each key in `page`.
    #[doc(hidden)]
    fn read_like(&self, page: &[Held]) -> Result<Vec<Option<Held>>> {
        let small: Vec<_> = page.iter().map(|held| (held.key.clone(), !held.is_big())).collect();
        read_keys(self, small)
    }
}

/// One step of a scan, with each key's value. Big values share the store's memory rather than being
/// copied.
pub fn page_of_keyspace(
    keyspace: &Keyspace,
    cursor: u64,
    pattern: Option<&[u8]>,
) -> Result<(u64, Vec<Held>)> {
    let mut page = Vec::with_capacity(PAGE_KEYS + 32);
    let cursor = keyspace.access().scan(cursor, PAGE_KEYS, |entry| {
        if !pattern.map_or(Ok(true), |glob| Pattern(glob).matches(entry.key()))? {
            return Ok(());
        }
        page.push(Held {
            key: entry.key().into(),
            data: Ok(entry.to_data()),
            deadline: entry.deadline(),
        });
        Ok(())
    })?;
    Ok((cursor, page))
}

impl Side for Remote {
    const IS_SERVER: bool = true;

    fn db_index(&self) -> usize {
        self.servers.settings.db
    }

    fn on_db(&self, index: usize) -> Result<Self> {
        self.db(index)
    }

    fn used_dbs(&self) -> Result<Vec<usize>> {
        let infos = self.info("keyspace")?;
        if infos.is_empty() {
            // `INFO` is unavailable, so probe each database, up to the first that the server lacks.
            let mut used = Vec::new();
            for index in 0..MAX_PROBED_DBS {
                match self.db(index).and_then(|db| db.dbsize()) {
                    Ok(0) => {}
                    Ok(_) => used.push(index),
                    Err(error) if index == 0 || is_unreachable(&error) => return Err(error),
                    Err(_) => break,
                }
            }
            return Ok(used);
        }
        let lines = infos.iter().flat_map(|info| info.as_str().unwrap_or_default().lines());
        let dbs = lines.filter_map(|line| line.strip_prefix("db")?.split_once(':')?.0.parse().ok());
        Ok(dbs.collect::<std::collections::BTreeSet<_>>().into_iter().collect())
    }

    fn may_evict_state(&self) -> Result<bool> {
        Ok(self.eviction_policy()?.is_some())
    }

    /// Keys spread evenly over a Cluster, so the estimate is the fullest primary's free memory
    /// times the number of primaries.
    fn room_before_eviction(&self) -> Result<Option<usize>> {
        let room = |info| {
            let number = |name| fact(info, name)?.parse::<usize>().ok();
            evicting_policy(info)?;
            Some(number("maxmemory")?.saturating_sub(number("used_memory")?))
        };
        let infos = self.info("memory")?;
        Ok(infos.iter().filter_map(room).min().map(|least| least.saturating_mul(infos.len())))
    }

    fn page(
        &self,
        cursor: u64,
        pattern: Option<&[u8]>,
    ) -> Result<(u64, impl FnOnce() -> Result<Vec<Held>>)> {
        let options = ScanOptions::from(pattern.unwrap_or(b"*")).count(PAGE_KEYS);
        let page = self.scan_page(cursor, options)?;
        let keys = page.items.into_iter().map(|key| (key, false)).collect();
        Ok((page.cursor, || Ok(read_keys(self, keys)?.into_iter().flatten().collect())))
    }
}
