//! Reading a data folder, and readying it for writes. No file changes until all have been read.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use shardis_keyspace::{FileError, FileProblem, Keyspace, Result};

use crate::files::{TEMPORARY_PREFIX, blame, read_file, read_rdb, write_snapshot};
use crate::fs::{Naming, Outcome, create_dirs, sync_ancestors};
use crate::log::Log;
use crate::log_file::{self, LogFile};
use crate::manifest::{LOG_DIR, Listed, MANIFEST, Manifest, STEM};
use crate::replay::{Replayed, replay};
use crate::rewrite::Files;
use crate::{Apply, FileSystem, TornTail};

pub(crate) const DUMP: &str = "dump.rdb";
/// The first manifest has this name until the files that it lists are whole.
const FIRST_MANIFEST: &str = "temp-shardis-first.manifest";

/// What a folder held.
#[derive(Default)]
pub(crate) struct Found {
    /// Absent in a new folder, and in one with only an older kind of file.
    manifest: Option<Manifest>,
    /// For each log, the last of its whole commands, which may not be on disk.
    log_ends: Vec<Range<u64>>,
    /// Each log that a later one follows on from, with the length that was read.
    finished_logs: Vec<(PathBuf, u64)>,
    pub base_bytes: u64,
    pub torn_tail: Option<TornTail>,
    has_data: bool,
}

/// Adds the keys of a data folder to a keyspace: all in one step, or none. It changes no file, and
/// passes over a torn tail. Another store may have the folder open.
pub fn load_folder(
    keyspace: &Keyspace,
    fs: &dyn FileSystem,
    dir: &Path,
    replayer: impl Fn(Keyspace) -> Box<Apply<'static>>,
) -> Result<()> {
    let listing = || Manifest::read(fs, &dir.join(LOG_DIR)).map(|it| it.to_string());
    let has_changed = |(path, len): &(PathBuf, u64)| {
        read_file(fs, path, |input| Ok(input.remaining())).ok() != Some(*len)
    };
    loop {
        let (before, staging) = (listing(), keyspace.staging(false)?);
        match read(fs, dir, &staging, &mut replayer(staging.clone())) {
            // The writer added to a log after it was read, and then moved on to the next.
            Ok(found) if found.finished_logs.iter().any(has_changed) => {}
            Ok(found) if found.has_data => {
                return keyspace.absorb(staging).map_err(|error| blame(dir, error));
            }
            Ok(_) => {
                let error = std::io::Error::new(
                    ErrorKind::NotFound,
                    "the folder has no log and no dump.rdb",
                );
                return Err(FileError::new(dir, error).into());
            }
            // A rewrite has moved the files from under the reader.
            Err(_) if listing() != before => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub(crate) fn read(
    fs: &dyn FileSystem,
    dir: &Path,
    staging: &Keyspace,
    apply: &mut Apply<'_>,
) -> Outcome<Found> {
    let (names, log_dir) = (fs.list(dir).naming(dir)?, dir.join(LOG_DIR));
    let has = |names: &[String], name: &str| names.iter().any(|it| it == name);
    let logs = if has(&names, LOG_DIR) { fs.list(&log_dir).naming(&log_dir)? } else { Vec::new() };
    let mut read_log = |path: &Path, is_base: bool| {
        read_file(fs, path, |input| {
            let must_be_snapshot = path.extension().is_some_and(|it| it == "rdb");
            if is_base && (must_be_snapshot || shardis_rdb::is_snapshot(input)?) {
                shardis_rdb::load(input, staging, 0)?;
            }
            replay(input, apply)
        })
    };
    let mut found = Found { has_data: true, ..Found::default() };
    if has(&logs, MANIFEST) {
        let manifest = Manifest::read(fs, &log_dir)?;
        if let Some(path) = manifest.base.as_ref().map(|base| log_dir.join(&base.name)) {
            let base = read_log(&path, true)?;
            torn_tail(&path, &base).map_or(Ok(()), |torn| Err(misplaced(torn)))?;
            found.base_bytes = base.len;
        }
        let mut read_so_far = Vec::new();
        for path in manifest.logs.iter().map(|log| log_dir.join(&log.name)) {
            let log = read_log(&path, false)?;
            // A rewrite lists its new log before it moves on to it, so the last but one may be torn.
            found
                .torn_tail
                .take_if(|_| log.has_commands)
                .map_or(Ok(()), |it| Err(misplaced(it)))?;
            found.torn_tail = found.torn_tail.or_else(|| torn_tail(&path, &log));
            found.log_ends.push(log.unproven..log.end);
            if log.has_commands {
                found.finished_logs.append(&mut read_so_far);
            }
            read_so_far.push((path, log.len));
        }
        found.manifest = Some(manifest);
    } else if !has(&logs, FIRST_MANIFEST) && logs.iter().any(|name| is_data(name)) {
        let problem = FileProblem::Damaged("it is missing, and the folder has data".into());
        return Err(FileError::new(&log_dir.join(MANIFEST), problem));
    } else if has(&names, STEM) {
        // The single file of Redis 6 and earlier.
        found.torn_tail = torn_tail(&dir.join(STEM), &read_log(&dir.join(STEM), true)?);
    } else if has(&names, DUMP) {
        read_rdb(fs, &dir.join(DUMP), staging, 0)?;
    } else {
        found.has_data = false;
    }
    Ok(found)
}

fn is_data(name: &str) -> bool {
    [".aof", ".rdb", ".manifest"].iter().any(|end| name.ends_with(end))
        && !name.starts_with("temp-")
}

fn torn_tail(path: &Path, &Replayed { end, len, .. }: &Replayed) -> Option<TornTail> {
    (end < len).then(|| TornTail { path: path.into(), offset: end, bytes: len - end })
}

fn misplaced(torn: TornTail) -> FileError {
    let problem = FileProblem::Damaged("it breaks off here, and is not the last of the log".into());
    FileError::new(&torn.path, problem).at(torn.offset)
}

impl Found {
    /// The bytes in the logs before the last.
    pub fn older_log_bytes(&self) -> u64 {
        self.log_ends.iter().rev().skip(1).map(|it| it.end).sum()
    }

    /// Cuts off any torn tail, or makes the first files, and gives `log` the file to append to.
    pub fn prepare(
        &mut self,
        fs: &Arc<dyn FileSystem>,
        dir: &Path,
        keyspace: &Keyspace,
        log: &Log,
    ) -> Result<Files> {
        let manifest = self.manifest.clone().unwrap_or_default();
        let (next_seq, log_dir) = (manifest.next_seq(), dir.join(LOG_DIR));
        let mut files =
            Files { fs: fs.clone(), dir: log_dir.clone(), manifest, next_seq, spare: None };
        let fs = &**fs;
        // A process that died may have left any of this in the system's cache only.
        create_dirs(fs, &log_dir)?;
        [dir, &log_dir].into_iter().try_for_each(|dir| fs.sync_dir(dir).naming(dir))?;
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
                files.manifest.write(fs, &log_dir).map(|()| file)?
            }
        };
        log.start(file);
        files.manifest.remove_unlisted(fs, &log_dir);
        for name in fs.list(dir).unwrap_or_default() {
            if name.starts_with(TEMPORARY_PREFIX) {
                let _ = fs.remove(&dir.join(name));
            }
        }
        Ok(files)
    }

    fn create(&mut self, files: &mut Files, keyspace: &Keyspace, log: &Log) -> Result<LogFile> {
        let (fs, dir, base) = (files.fs.clone(), files.dir.clone(), Listed::base(files.next_seq));
        let (first, base_path) = (dir.join(FIRST_MANIFEST), dir.join(&base.name));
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
