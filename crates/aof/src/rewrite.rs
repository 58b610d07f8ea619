//! Replaces the log with a snapshot and a fresh log.
//!
//! A manifest is replaced atomically, but after an error it is not known whether the replacement
//! happened. So each step leaves the files of both the old and the new manifest complete, and no
//! file is deleted until a manifest that omits it has been synced.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use shardis_keyspace::{Keyspace, Result};

use crate::files::write_snapshot;
use crate::fs::{Naming, Outcome, create_dirs, parent};
use crate::log::Log;
use crate::log_file::LogFile;
use crate::manifest::{Listed, Manifest};
use crate::{FileSystem, Lock};

/// The files in the log's folder.
pub(crate) struct Files {
    pub fs: Arc<dyn FileSystem>,
    pub lock: Arc<dyn Lock>,
    pub dir: PathBuf,
    pub manifest: Manifest,
    /// The next sequence number, higher than that of any file that a manifest on disk may list.
    pub next_seq: u64,
    /// The manifest's last log file, if a rewrite failed before switching to it. The next rewrite
    /// reuses it.
    pub spare: Option<LogFile>,
}

impl Files {
    /// Fails unless the folder is still the one that was locked. It may have been deleted and
    /// created again by another store, whose files have the same names.
    fn check_ours(&self) -> Outcome {
        self.lock.check().naming(parent(&self.dir))
    }

    fn take_seq(&mut self) -> u64 {
        self.next_seq += 1;
        self.next_seq - 1
    }

    /// Makes an empty log that no manifest lists yet.
    pub fn create_log(&mut self) -> Outcome<(Listed, LogFile)> {
        self.check_ours()?;
        let listed = Listed::log(self.take_seq());
        let path = self.dir.join(&listed.name);
        let file = LogFile::open(&*self.fs, &path, 0..0)
            .and_then(|file| self.fs.sync_dir(&self.dir).naming(&self.dir).map(|()| file));
        if file.is_err() {
            let _ = self.fs.remove(&path);
        }
        Ok((listed, file?))
    }

    /// Rewrites the log while writers continue, and returns the size of the new base snapshot.
    pub fn rewrite(
        &mut self,
        keyspace: &Keyspace,
        log: &Log,
        is_stopping: &AtomicBool,
    ) -> Result<u64> {
        self.check_ours()?;
        if log.check_trusted().is_ok() {
            let outcome = self.rotate(keyspace, log, is_stopping);
            if outcome.is_ok() || log.check_trusted().is_ok() {
                return outcome;
            }
        }
        self.start_afresh(keyspace, log, is_stopping)
    }

    fn rotate(&mut self, keyspace: &Keyspace, log: &Log, is_stopping: &AtomicBool) -> Result<u64> {
        if self.spare.is_none() {
            let (listed, file) = self.create_log()?;
            self.manifest.logs.push(listed);
            self.spare = Some(file);
        }
        self.manifest.write(&*self.fs, &self.dir)?;
        let snapshot = log.rotate(keyspace.snapshot_turn()?, &mut self.spare)?;
        let last = self.manifest.logs.last().expect("one was just listed").clone();
        let base = Listed::base(last.seq);
        let bytes = write_snapshot(&*self.fs, &self.dir.join(&base.name), snapshot, is_stopping)?;
        self.switch_to(Manifest { base: Some(base), logs: vec![last] }).map(|()| bytes)
    }

    /// Replaces a log that may have lost data, without writing to it again. Writes are refused
    /// until this has succeeded.
    fn start_afresh(
        &mut self,
        keyspace: &Keyspace,
        log: &Log,
        is_stopping: &AtomicBool,
    ) -> Result<u64> {
        self.check_ours()?;
        create_dirs(&*self.fs, &self.dir)?;
        let base = Listed::base(self.next_seq);
        let snapshot = log.abandon(keyspace.snapshot_turn()?)?;
        let bytes = write_snapshot(&*self.fs, &self.dir.join(&base.name), snapshot, is_stopping)?;
        let (listed, file) = self.create_log()?;
        self.switch_to(Manifest { base: Some(base), logs: vec![listed] })?;
        self.spare = None;
        log.start(file);
        Ok(bytes)
    }

    fn switch_to(&mut self, manifest: Manifest) -> Result<()> {
        self.check_ours()?;
        manifest.write(&*self.fs, &self.dir)?;
        manifest.remove_unlisted(&*self.fs, &self.dir);
        self.manifest = manifest;
        Ok(())
    }
}
