//! Reading whole files, and replacing them atomically.

use std::io::{self, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rand::RngExt;
use shardis_keyspace::{FileError, FileProblem, Keyspace, Result, Snapshot};
use shardis_rdb::{Fault, Input, Loaded, Skipped};

use crate::fs::{Naming, Outcome, parent};
use crate::{File, FileSystem};

/// The length of the random hexadecimal marker with which a primary ends its transfer. `redis-cli
/// --rdb -` leaves that marker after the snapshot.
const END_MARK_BYTES: u64 = 40;
pub(crate) const TEMPORARY_PREFIX: &str = "temp-shardis-";

/// Writes a point-in-time snapshot of a keyspace to an RDB file, while writers continue. At every
/// moment, `path` has either the old file or the whole new one.
pub fn save_rdb(keyspace: &Keyspace, fs: &dyn FileSystem, path: &Path) -> Result<()> {
    let snapshot = keyspace.snapshot_turn()?.cut(|| {})?;
    remove_abandoned(fs, parent(path));
    write_snapshot(fs, path, snapshot, &AtomicBool::new(false))?;
    Ok(())
}

/// Removes the temporary files of writers that have died. An empty file is kept, since its writer
/// may have just created it and not yet claimed it.
pub(crate) fn remove_abandoned(fs: &dyn FileSystem, dir: &Path) {
    let is_temporary = |name: &String| {
        name.strip_prefix(TEMPORARY_PREFIX).is_some_and(|it| u64::from_str_radix(it, 16).is_ok())
    };
    for path in fs.list(dir).into_iter().flatten().filter(is_temporary).map(|name| dir.join(name)) {
        if let Ok(mut file) = fs.read(&path)
            && file.seek(SeekFrom::End(0)).is_ok_and(|len| len > 0)
            && !file.is_claimed()
        {
            let _ = fs.remove(&path);
        }
    }
}

/// Adds the keys of an RDB file to a keyspace in one step, or none on an error. Under a limit that
/// evicts, it keeps as many as fit.
///
/// If `skipped` is given, unsupported data is listed there instead of causing an error.
pub fn load_rdb(
    keyspace: &Keyspace,
    fs: &dyn FileSystem,
    path: &Path,
    skipped: Option<&mut Vec<Skipped>>,
) -> Result<()> {
    let staging = keyspace.staging(true)?;
    read_rdb((fs, path), &staging, keyspace.now_ms(), skipped)?;
    keyspace.absorb(staging).map_err(|error| blame(path, error))
}

/// If `error` says that the store is full, turns it into an error that names the file being loaded.
pub(crate) fn blame(path: &Path, error: shardis_keyspace::Error) -> shardis_keyspace::Error {
    if error.is_full() {
        FileError::new(path, FileProblem::DoesNotFit(error)).into()
    } else {
        error
    }
}

pub(crate) fn read_rdb(
    (fs, path): (&dyn FileSystem, &Path),
    staging: &Keyspace,
    now_ms: u64,
    skipped: Option<&mut Vec<Skipped>>,
) -> Outcome<Loaded> {
    read_file(fs, path, |input| {
        let loaded = shardis_rdb::load(input, staging, now_ms, skipped)?;
        let (offset, rest) = (input.offset(), input.remaining());
        if rest == 0
            || !loaded.is_whole
            || rest == END_MARK_BYTES && input.take(rest)?.iter().all(u8::is_ascii_hexdigit)
        {
            return Ok(loaded);
        }
        Err(Fault::damaged(offset, "bytes follow the end of the snapshot"))
    })
}

pub(crate) fn read_file<T>(
    fs: &dyn FileSystem,
    path: &Path,
    read: impl FnOnce(&mut Input<'_>) -> Result<T, Fault>,
) -> Outcome<T> {
    let mut file = fs.read(path).naming(path)?;
    let len = file.seek(SeekFrom::End(0)).naming(path)?;
    file.rewind().naming(path)?;
    read(&mut Input::new(&mut file, len)).map_err(|fault| fault.in_file(path))
}

/// Writes `snapshot` to `path` atomically, and returns the file's length. Fails as soon as
/// `is_stopping` is set.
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
    let temporary =
        parent(path).join(format!("{TEMPORARY_PREFIX}{:x}", shardis_host::rng().random::<u64>()));
    let outcome = fs.write(&temporary).and_then(|mut file| {
        file.claim();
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
