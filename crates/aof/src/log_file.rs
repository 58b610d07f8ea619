//! The file that batches are appended to.

use std::io::{self, SeekFrom};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::batch::Batch;
use crate::fs::{Naming, Outcome};
use crate::{File, FileSystem};

/// The least time between a writer's checks that the file still exists. A check costs half as much
/// as a write, and deleting a folder takes longer than this interval.
const LINK_CHECK_INTERVAL: Duration = Duration::from_micros(20);

pub(crate) struct LogFile {
    handle: Box<dyn File>,
    pub syncer: Arc<Syncer>,
    pub len: u64,
    /// The offset at which the last batch with commands ends.
    commands_end: u64,
    /// The synced length that the file's last header line records.
    claimed: u64,
    /// Whether a failed write may have left bytes past `len`.
    is_ragged: bool,
    next_link_check: Instant,
}

/// A second handle, so that writes go on during a sync.
pub(crate) struct Syncer {
    path: PathBuf,
    handle: Box<dyn File>,
    synced_len: AtomicU64,
}

/// Truncates a file at `unproven.end`, and makes sure that all of it is on disk. `unproven` is the
/// range that is not known to have been synced.
pub(crate) fn settle(
    fs: &dyn FileSystem,
    path: &Path,
    unproven: Range<u64>,
) -> Outcome<Box<dyn File>> {
    let settle = || {
        let (mut handle, mut source) = (fs.write(path)?, fs.read(path)?);
        handle.set_len(unproven.end)?;
        // Write the range again. After a failed sync, the page cache still returns these bytes but
        // treats them as clean, so another sync would not write them.
        let start = source.seek(SeekFrom::Start(unproven.start))?;
        handle.seek(SeekFrom::Start(start))?;
        io::copy(&mut source, &mut handle)?;
        handle.sync().map(|()| handle)
    };
    settle().naming(path)
}

impl LogFile {
    /// Opens a file to append at `unproven.end`. An empty batch is written first, whose header line
    /// tells a reader that what follows is checksummed.
    pub fn open(fs: &dyn FileSystem, path: &Path, unproven: Range<u64>) -> Outcome<Self> {
        let len = unproven.end;
        let syncer = Syncer {
            path: path.into(),
            handle: settle(fs, path, unproven)?,
            synced_len: len.into(),
        };
        let handle = fs.write(path).naming(path)?;
        let mut file = Self {
            handle,
            syncer: Arc::new(syncer),
            len,
            commands_end: 0,
            claimed: 0,
            is_ragged: true,
            next_link_check: Instant::now(),
        };
        file.append(&mut Batch::new(), false)?;
        file.syncer.sync(file.len).map(|()| file)
    }

    pub fn append(&mut self, batch: &mut Batch, is_closing: bool) -> Outcome {
        let synced = self.syncer.synced_len.load(Relaxed);
        self.write(batch, synced, is_closing).naming(&self.syncer.path)?;
        self.claimed = synced;
        if !batch.is_empty() {
            self.commands_end = self.len;
        }
        Ok(())
    }

    fn write(&mut self, batch: &mut Batch, synced: u64, is_closing: bool) -> io::Result<()> {
        if std::mem::replace(&mut self.is_ragged, true) {
            self.handle.set_len(self.len)?;
            self.handle.seek(SeekFrom::Start(self.len))?;
        }
        let added = batch.write_to(&mut *self.handle, (self.len, synced), is_closing)?;
        let now = Instant::now();
        if now >= self.next_link_check {
            self.handle.check_linked()?;
            self.next_link_check = now + LINK_CHECK_INTERVAL;
        }
        self.len += added;
        self.is_ragged = false;
        Ok(())
    }

    /// Whether some commands have been synced that no header line records as synced yet.
    pub fn has_unclaimed(&self) -> bool {
        self.claimed < self.commands_end.min(self.syncer.synced_len.load(Relaxed))
    }
}

impl Syncer {
    pub fn check_linked(&self) -> Outcome {
        self.handle.check_linked().naming(&self.path)
    }

    /// Syncs the first `len` bytes, which must already have been written.
    pub fn sync(&self, len: u64) -> Outcome {
        self.check_linked()?;
        if self.synced_len.load(Relaxed) < len {
            self.handle.sync().naming(&self.path)?;
            self.synced_len.fetch_max(len, Relaxed);
        }
        Ok(())
    }
}
