//! Reading a data folder, with no change to any file.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path, PathBuf};

use shardis_keyspace::{FileError, FileProblem, Keyspace, Result};

use crate::files::{blame, read_file, read_rdb};
use crate::fs::{Naming, Outcome};
use crate::manifest::{LOG_DIR, MANIFEST, Manifest, STEM};
use crate::replay::{Replayed, replay};
use crate::{Apply, FileSystem, TornTail};

pub(crate) const DUMP: &str = "dump.rdb";
/// The first manifest has this name until the files that it lists are whole.
pub(crate) const FIRST_MANIFEST: &str = "temp-shardis-first.manifest";

/// What a folder held.
#[derive(Default)]
pub(crate) struct Found {
    /// Absent in a new folder, and in one with only an older kind of file.
    pub manifest: Option<Manifest>,
    /// For each log, the last of its whole commands, which may not be on disk.
    pub log_ends: Vec<Range<u64>>,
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
}
