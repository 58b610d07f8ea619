//! Readies a folder for writes, once all of it has been read.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use shardis_keyspace::{Keyspace, Result};

use crate::files::{remove_abandoned, write_snapshot};
use crate::fs::{Naming, create_dirs, sync_ancestors};
use crate::log::Log;
use crate::log_file::{self, LogFile};
use crate::manifest::{FIRST_MANIFEST, LOG_DIR, Listed, MANIFEST, Manifest};
use crate::open::Found;
use crate::rewrite::Files;
use crate::{FileSystem, Lock};

impl Found {
    /// Cuts off any torn tail, or makes the first files, and gives `log` the file to append to.
    pub fn prepare(
        &mut self,
        (fs, lock): (&Arc<dyn FileSystem>, Arc<dyn Lock>),
        dir: &Path,
        keyspace: &Keyspace,
        log: &Log,
    ) -> Result<Files> {
        let manifest = self.manifest.clone().unwrap_or_default();
        let next_seq = manifest.next_seq();
        let log_dir = dir.join(LOG_DIR);
        let mut files =
            Files { fs: fs.clone(), lock, dir: log_dir.clone(), manifest, next_seq, spare: None };
        let fs = &**fs;
        // A process that died may have left these folders and files unsynced, in the page cache
        // only.
        create_dirs(fs, &log_dir)?;
        fs.sync_dir(dir).naming(dir)?;
        fs.sync_dir(&log_dir).naming(&log_dir)?;
        let mut logs =
            files.manifest.logs.iter().map(|it| log_dir.join(&it.name)).zip(&self.log_ends);
        let last = logs.next_back();
        logs.try_for_each(|(path, end)| log_file::settle(fs, &path, end.clone()).map(drop))?;
        let file = match last {
            Some((path, end)) => LogFile::open(fs, &path, end.clone())?,
            None if self.manifest.is_none() => self.create(&mut files, keyspace, log)?,
            None => {
                let (listed, file) = files.create_log()?;
                files.manifest.logs.push(listed);
                files.manifest.write(fs, &log_dir)?;
                file
            }
        };
        log.start(file);
        files.manifest.remove_unlisted(fs, &log_dir);
        remove_abandoned(fs, dir);
        Ok(files)
    }

    fn create(&mut self, files: &mut Files, keyspace: &Keyspace, log: &Log) -> Result<LogFile> {
        let fs = files.fs.clone();
        let dir = files.dir.clone();
        let base = Listed::base(files.next_seq);
        let first = dir.join(FIRST_MANIFEST);
        let base_path = dir.join(&base.name);
        files.manifest = Manifest { logs: vec![Listed::log(base.seq)], base: Some(base) };
        let marked = fs.write(&first).and_then(|mut file| {
            file.write_all(files.manifest.to_string().as_bytes())?;
            file.sync().and_then(|()| fs.sync_dir(&dir))
        });
        marked.naming(&first)?;
        sync_ancestors(&*fs, &dir)?;
        let snapshot = log.abandon(keyspace.snapshot_turn()?)?;
        self.base_bytes = write_snapshot(&*fs, &base_path, snapshot, &AtomicBool::new(false))?;
        let (_, file) = files.create_log()?;
        fs.rename(&first, &dir.join(MANIFEST)).and_then(|()| fs.sync_dir(&dir)).naming(&first)?;
        Ok(file)
    }
}
