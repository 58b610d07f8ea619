//! A store's snapshots and log.

use std::path::Path;

use shardis_aof::{Folder, LogStatus};
use shardis_keyspace::{Error, Result};

use crate::Store;

impl Store {
    /// Writes one instant of all the store's databases to an RDB file that Redis can load, while
    /// writers go on. The path has the old file or the whole new one at every moment.
    pub fn save_rdb(&self, path: impl AsRef<Path>) -> Result<()> {
        shardis_aof::save_rdb(&self.keyspace, &*self.services.files.fs, path.as_ref())
    }

    /// Adds the keys of an RDB file from Redis, Valkey or [`Self::save_rdb`] to their databases, in
    /// place of any of the same name: all in one step, or on an error none. Under a limit that evicts,
    /// it keeps as many as fit.
    pub fn load_rdb(&self, path: impl AsRef<Path>) -> Result<()> {
        shardis_aof::load_rdb(&self.keyspace, &*self.services.files.fs, path.as_ref())
    }

    /// As [`Self::load_rdb`], for a data folder, which it only reads. Another store may have it open.
    pub fn load_folder(&self, dir: impl AsRef<Path>) -> Result<()> {
        let replayer = |staging| shardis_wire::replayer(staging, self.keyspace.now_ms());
        shardis_aof::load_folder(&self.keyspace, &*self.services.files.fs, dir.as_ref(), replayer)
    }

    /// Makes every write so far survive a loss of power. A log that has failed is tried again.
    pub fn sync(&self) -> Result<()> {
        self.folder()?.sync()
    }

    /// Replaces the log with a snapshot now, while writers go on.
    pub fn rewrite_log(&self) -> Result<()> {
        self.folder()?.rewrite()
    }

    /// The size and health of the log, and any torn tail that was cut off when the store opened.
    pub fn log_status(&self) -> Result<LogStatus> {
        self.folder().map(Folder::status)
    }

    fn folder(&self) -> Result<&Folder> {
        self.services.folder.as_deref().ok_or(Error::NotPersistent)
    }
}
