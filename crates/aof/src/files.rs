//! Whole files: written in one step, and read in one.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use shardis_keyspace::{FileError, FileProblem, Keyspace, Result, Snapshot};
use shardis_rdb::{Fault, Input};

use crate::fs::{Naming, Outcome, parent};
use crate::{File, FileSystem};

pub(crate) const TEMPORARY_PREFIX: &str = "temp-shardis-";

/// Writes one instant of a keyspace to an RDB file, while writers go on. The path has the old file
/// or the whole new one at every moment.
pub fn save_rdb(keyspace: &Keyspace, fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let snapshot = keyspace.snapshot_turn()?.cut(|| {})?;
    write_snapshot(fs, path, snapshot, &AtomicBool::new(false))?;
    Ok(())
}

/// Adds the keys of an RDB file to a keyspace: in one step, or on an error none. Under a limit that
/// evicts, it keeps as many as fit.
pub fn load_rdb(keyspace: &Keyspace, fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let staging = keyspace.staging(true)?;
    read_rdb(fs, path, &staging, keyspace.now_ms())?;
    keyspace.absorb(staging).map_err(|error| blame(path, error))
}

/// Names the file whose data a limit has refused.
pub(crate) fn blame(path: &Path, error: shardis_keyspace::Error) -> shardis_keyspace::Error {
    if error.is_full() {
        FileError::new(path, FileProblem::DoesNotFit(error)).into()
    } else {
        error
    }
}

pub(crate) fn read_rdb(
    fs: &dyn FileSystem,
    path: &Path,
    staging: &Keyspace,
    now_ms: u64,
) -> Outcome {
    read_file(fs, path, |input| {
        shardis_rdb::load(input, staging, now_ms)?;
        match input.remaining() {
            0 => Ok(()),
            _ => Err(Fault::damaged(input.offset(), "bytes follow the end of the snapshot")),
        }
    })
}

pub(crate) fn read_file<T>(
    fs: &dyn FileSystem,
    path: &Path,
    read: impl FnOnce(&mut Input<'_>) -> Result<T, Fault>,
) -> Outcome<T> {
    let mut file = fs.read(path).naming(path)?;
    let len =
        file.seek(SeekFrom::End(0)).and_then(|len| file.rewind().map(|()| len)).naming(path)?;
    read(&mut Input::new(&mut file, len)).map_err(|fault| fault.in_file(path))
}

/// Returns the file's length. It gives up once `is_stopping`.
pub(crate) fn write_snapshot(
    fs: &dyn FileSystem,
    path: &Path,
    snapshot: Snapshot<'_>,
    is_stopping: &AtomicBool,
) -> Outcome<u64> {
    replace_file(fs, path, |file| {
        shardis_rdb::save(snapshot, &mut Stoppable { file, is_stopping })?;
        file.seek(SeekFrom::End(0))
    })
}

/// Writes a temporary file, syncs it and renames it to `path`.
pub(crate) fn replace_file<T>(
    fs: &dyn FileSystem,
    path: &Path,
    write: impl FnOnce(&mut dyn File) -> io::Result<T>,
) -> Outcome<T> {
    let temporary = parent(path).join(format!("{TEMPORARY_PREFIX}{:x}", rand::random::<u64>()));
    let outcome = fs.write(&temporary).and_then(|mut file| {
        let written = write(&mut *file)?;
        file.sync()?;
        fs.rename(&temporary, path).map(|()| written)
    });
    if outcome.is_err() {
        let _ = fs.remove(&temporary);
    }
    outcome.and_then(|written| fs.sync_dir(parent(path)).map(|()| written)).naming(path)
}

struct Stoppable<'a> {
    file: &'a mut dyn File,
    is_stopping: &'a AtomicBool,
}

impl Write for Stoppable<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_stopping.load(Relaxed) {
            return Err(io::Error::other("the store is closing"));
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

impl Seek for Stoppable<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
