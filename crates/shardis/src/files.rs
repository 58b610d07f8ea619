//! A store's snapshots and log.

use std::path::Path;

use shardis_aof::{Folder, LogStatus, Skipped};
use shardis_keyspace::{Error, Result};

use crate::Store;

impl Store {
    /// Writes a point-in-time snapshot of all databases to an RDB file that Redis can load. Writers
    /// continue meanwhile. The file is replaced atomically: `path` always has the old file or the
    /// whole new one.
    pub fn save_rdb(&self, path: impl AsRef<Path>) -> Result<()> {
        shardis_aof::save_rdb(&self.keyspace, &*self.services.files.fs, path.as_ref())
    }

    /// Loads an RDB file from Redis, Valkey or [`Self::save_rdb`]. Each key goes to its own
    /// database, and replaces any key of the same name. All keys are added in one step, and on an
    /// error none is. Under a limit that evicts, the store keeps as many keys as fit.
    pub fn load_rdb(&self, path: impl AsRef<Path>) -> Result<()> {
        shardis_aof::load_rdb(&self.keyspace, &*self.services.files.fs, path.as_ref(), None)
    }

    /// As [`Self::load_rdb`], for a data folder. The folder is only read, so another store may have
    /// it open.
    pub fn load_folder(&self, dir: impl AsRef<Path>) -> Result<()> {
        self.read_folder(dir.as_ref(), None)
    }

    /// Loads a file as [`Self::load_rdb`] does, or a folder as [`Self::load_folder`] does, but
    /// skips what shardis does not support, such as a module's data. Returns a list of what was
    /// skipped.
    pub fn load_supported(&self, path: impl AsRef<Path>) -> Result<Vec<Skipped>> {
        let path = path.as_ref();
        let fs = &*self.services.files.fs;
        let mut skipped = Vec::new();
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

    /// Syncs the log, so that every write so far survives a loss of power. If the log has failed,
    /// this retries it.
    pub fn sync(&self) -> Result<()> {
        self.folder()?.sync()
    }

    /// Replaces the log with a snapshot now. Writers continue meanwhile.
    pub fn rewrite_log(&self) -> Result<()> {
        self.folder()?.rewrite()
    }

    /// The size and health of the log, and any incomplete tail that was cut off when the store
    /// opened.
    pub fn log_status(&self) -> Result<LogStatus> {
        self.keyspace.check_process().and_then(|()| self.folder()).map(Folder::status)
    }

    fn folder(&self) -> Result<&Folder> {
        self.services.folder.as_deref().ok_or(Error::NotPersistent)
    }
}
