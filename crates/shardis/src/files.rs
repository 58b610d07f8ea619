//! A store's snapshots and log.

use std::path::Path;

use shardis_aof::{Folder, LogStatus, Skipped};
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
        shardis_aof::load_rdb(&self.keyspace, &*self.services.files.fs, path.as_ref(), None)
    }

    /// As [`Self::load_rdb`], for a data folder, which it only reads. Another store may have it open.
    pub fn load_folder(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.read_folder(dir.as_ref(), None)
    }

    /// As [`Self::load_rdb`] or [`Self::load_folder`], whichever `path` is, but what shardis lacks, such as a
    /// module's data, is left out and returned.
    pub fn load_supported(&self, path: impl AsRef<Path>) -> Result<Vec<Skipped>> {
        let (path, fs, mut skipped) = (path.as_ref(), &*self.services.files.fs, Vec::new());
        match path.is_dir() {
            true => self.read_folder(path, Some(&mut skipped)),
            false => shardis_aof::load_rdb(&self.keyspace, fs, path, Some(&mut skipped)),
        }?;
        Ok(skipped)
    }

    fn read_folder(&self, dir: &Path, skipped: Option<&mut Vec<Skipped>>) -> Result<()> {
        let replayer = |staging| shardis_wire::replayer(staging, self.keyspace.now_ms());
        shardis_aof::load_folder(
            &self.keyspace,
            (&*self.services.files.fs, dir),
            &replayer,
            skipped,
        )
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
        self.keyspace.check_process().and_then(|()| self.folder()).map(Folder::status)
    }

    fn folder(&self) -> Result<&Folder> {
        self.services.folder.as_deref().ok_or(Error::NotPersistent)
    }
}
