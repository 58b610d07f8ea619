//! An open data folder, and the threads that tend it.

use std::any::Any;
use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use parking_lot::Mutex;
use shardis_keyspace::{Error, FileError, FileProblem, Keyspace, Result};

use crate::files::{blame, write_snapshot};
use crate::fs::{Naming, create_dirs};
use crate::log::Log;
use crate::open::{self, DUMP};
use crate::rewrite::Files;
use crate::{Apply, Disk, FileSystem, TornTail};

/// How often effects that no caller waits for are written, and a failed write is tried again.
const TICK: Duration = Duration::from_millis(100);
/// Leaves room for the sync itself within the second.
const SYNC_INTERVAL: Duration = Duration::from_millis(700);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// When the log is synced to disk. Under either, a write that returned survives the death of the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    /// Before each write returns, so that it survives a loss of power too. Concurrent writers share a sync.
    Always,
    /// In the background. A loss of power can take about the last second of writes.
    EverySecond,
}

/// How a folder is kept.
#[derive(Clone)]
pub struct Settings {
    /// Where its files are.
    pub fs: Arc<dyn FileSystem>,
    /// The log is rewritten once it is longer than this, and than its base.
    pub rewrite_after_bytes: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { fs: Arc::new(Disk), rewrite_after_bytes: 64 << 20 }
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Settings");
        fields.field("rewrite_after_bytes", &self.rewrite_after_bytes).finish_non_exhaustive()
    }
}

/// The state of a persistent store's files.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LogStatus {
    /// What was cut off when the folder was opened.
    pub torn_tail: Option<TornTail>,
    /// Why writes are refused, while they are.
    pub failure: Option<FileError>,
    /// The size of the snapshot that the log starts from.
    pub base_bytes: u64,
    /// The size of the log since.
    pub log_bytes: u64,
    /// How many rewrites have finished since the folder was opened.
    pub rewrites: u64,
    /// Whether one is under way, or about to start.
    pub is_rewriting: bool,
    /// Why the last one failed, if it did. It is tried again later.
    pub rewrite_error: Option<Error>,
    /// Whether `dump.rdb` is being written in the background.
    pub is_saving: bool,
    /// Why the last such save failed, if it did.
    pub save_error: Option<Error>,
    /// When `dump.rdb` was last written, or else the folder opened, in milliseconds since the Unix epoch.
    pub last_save_ms: u64,
}

/// A keyspace's data folder. Dropping it syncs the log and releases the folder.
pub struct Folder {
    shared: Arc<Shared>,
    /// The threads stop when these go.
    channels: Option<(Sender<()>, Sender<Job>)>,
    threads: Vec<JoinHandle<()>>,
    _lock: Box<dyn Any + Send + Sync>,
}

struct Shared {
    keyspace: Keyspace,
    dir: PathBuf,
    fsync: Fsync,
    settings: Settings,
    log: Arc<Log>,
    files: Mutex<Files>,
    /// Its `log_bytes` leaves out the file being appended to.
    status: Mutex<LogStatus>,
    is_stopping: AtomicBool,
}

#[derive(Clone, Copy)]
enum Job {
    Rewrite,
    Save,
}

impl Folder {
    /// Replays `dir` into a new keyspace, which logs to it from then on. The folder is made if it is
    /// missing. `replayer` makes the function that runs commands on the keyspace that it is given.
    pub fn open(
        keyspace: &Keyspace,
        (dir, fsync): (&Path, Fsync),
        settings: Settings,
        replayer: impl FnOnce(Keyspace) -> Box<Apply<'static>>,
    ) -> Result<Self> {
        // The process may change its working directory later.
        let (fs, dir) = (&settings.fs, std::path::absolute(dir).naming(dir)?);
        create_dirs(&**fs, &dir)?;
        let lock = fs.lock(&dir).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => FileError::new(&dir, FileProblem::InUse),
            _ => FileError::new(&dir, error),
        })?;
        let (staging, log) = (keyspace.staging(false)?, Arc::new(Log::new(fsync)));
        let mut found = open::read(&**fs, &dir, &staging, &mut replayer(staging.clone()))?;
        keyspace.resume(staging, log.clone()).map_err(|error| blame(&dir, error))?;
        let files = found.prepare(fs, &dir, keyspace, &log)?.into();
        let status = LogStatus {
            base_bytes: found.base_bytes,
            log_bytes: found.older_log_bytes(),
            torn_tail: found.torn_tail,
            last_save_ms: keyspace.now_ms(),
            ..LogStatus::default()
        };
        let (keyspace, status, is_stopping) = (keyspace.clone(), status.into(), false.into());
        let shared = Shared { keyspace, dir, fsync, settings, log, files, status, is_stopping };
        let (stop, stopped) = crossbeam_channel::bounded(0);
        let (jobs, queued) = crossbeam_channel::unbounded();
        let (channels, threads) = (Some((stop, jobs)), Vec::new());
        let mut folder = Self { shared: shared.into(), channels, threads, _lock: lock };
        folder.spawn("shardis-sync", move |shared| shared.keep_synced(&stopped))?;
        folder.spawn("shardis-rewrite", move |shared| shared.work(&queued))?;
        Ok(folder)
    }

    fn spawn(&mut self, name: &str, run: impl FnOnce(&Shared) + Send + 'static) -> Result<()> {
        let shared = self.shared.clone();
        let thread = thread::Builder::new().name(name.into()).spawn(move || run(&shared));
        self.threads.push(thread.naming(&self.shared.dir)?);
        Ok(())
    }

    /// When the log is synced.
    pub fn fsync(&self) -> Fsync {
        self.shared.fsync
    }

    /// The state of its files.
    pub fn status(&self) -> LogStatus {
        self.shared.status()
    }

    /// Makes every write so far survive a loss of power. A log that has failed is tried again.
    pub fn sync(&self) -> Result<()> {
        self.shared.keyspace.check_unlocked()?;
        if self.shared.needs_repair() {
            self.shared.rewrite()?;
        }
        Ok(self.shared.log.sync_all()?)
    }

    /// Replaces the log with a snapshot, while writers go on.
    pub fn rewrite(&self) -> Result<()> {
        self.shared.keyspace.check_unlocked().and_then(|()| self.shared.rewrite())
    }

    /// Writes `dump.rdb` in the folder, while writers go on.
    pub fn save(&self) -> Result<()> {
        self.shared.save()
    }

    /// Starts [`Self::rewrite`] in the background, and returns false if it is under way already.
    pub fn start_rewrite(&self) -> bool {
        self.start(Job::Rewrite, |status| &mut status.is_rewriting)
    }

    /// Starts [`Self::save`] in the background, and returns false if it is under way already.
    pub fn start_save(&self) -> bool {
        self.start(Job::Save, |status| &mut status.is_saving)
    }

    fn start(&self, job: Job, is_busy: fn(&mut LogStatus) -> &mut bool) -> bool {
        !std::mem::replace(is_busy(&mut self.shared.status.lock()), true)
            && self.channels.as_ref().is_some_and(|(_, jobs)| jobs.send(job).is_ok())
    }
}

impl Shared {
    fn status(&self) -> LogStatus {
        let (file_bytes, failure) = (self.log.file_bytes(), self.log.failure().map(|it| it.error));
        let status = self.status.lock().clone();
        LogStatus { log_bytes: status.log_bytes + file_bytes, failure, ..status }
    }

    fn needs_repair(&self) -> bool {
        self.log.check_trusted().is_err()
    }

    fn rewrite(&self) -> Result<()> {
        let mut files = self.files.lock();
        self.status.lock().is_rewriting = true;
        let before = self.log.file_bytes();
        let outcome = files.rewrite(&self.keyspace, &self.log, &self.is_stopping);
        let mut status = self.status.lock();
        match outcome {
            Ok(bytes) => (status.base_bytes, status.log_bytes) = (bytes, 0),
            Err(_) if self.log.file_bytes() < before => status.log_bytes += before,
            Err(_) => {}
        }
        status.rewrites += u64::from(outcome.is_ok());
        (status.is_rewriting, status.rewrite_error) = (false, outcome.clone().err());
        outcome.map(drop)
    }

    fn save(&self) -> Result<()> {
        let snapshot = self.keyspace.snapshot_turn()?.cut(|| {})?;
        write_snapshot(&*self.settings.fs, &self.dir.join(DUMP), snapshot, &self.is_stopping)?;
        let mut status = self.status.lock();
        (status.last_save_ms, status.save_error) = (self.keyspace.now_ms(), None);
        Ok(())
    }

    /// Errors are left in the log, where the next write finds them.
    fn keep_synced(&self, stopped: &Receiver<()>) {
        let mut last_sync = Instant::now();
        while stopped.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
            let _ = self.log.flush();
            if last_sync.elapsed() >= SYNC_INTERVAL {
                last_sync = Instant::now();
                let _ = self.log.sync_all();
            }
        }
    }

    fn work(&self, jobs: &Receiver<Job>) {
        let mut pause = TICK;
        while !self.is_stopping.load(Relaxed) {
            let job = match jobs.recv_timeout(pause) {
                Ok(job) => job,
                Err(RecvTimeoutError::Timeout) if self.is_rewrite_due() => Job::Rewrite,
                Err(_) => continue,
            };
            match job {
                Job::Rewrite if self.rewrite().is_ok() => pause = TICK,
                Job::Rewrite => pause = (pause * 2).min(MAX_RETRY_PAUSE),
                Job::Save => {
                    let (error, mut status) = (self.save().err(), self.status.lock());
                    (status.is_saving, status.save_error) = (false, error);
                }
            }
        }
    }

    fn is_rewrite_due(&self) -> bool {
        let status = self.status();
        let is_long = status.log_bytes > self.settings.rewrite_after_bytes.max(status.base_bytes);
        !status.is_rewriting && (self.needs_repair() || is_long && status.failure.is_none())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        if self.shared.needs_repair() {
            let _ = self.rewrite();
        }
        self.shared.is_stopping.store(true, Relaxed);
        self.channels = None;
        self.threads.drain(..).for_each(|thread| _ = thread.join());
        let _ = self.shared.log.close(&self.shared.dir);
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { dir, fsync, .. } = &*self.shared;
        f.debug_struct("Folder").field("dir", dir).field("fsync", fsync).finish_non_exhaustive()
    }
}
