//! An open data folder, and the background tasks that sync, rewrite and save it.

use std::fmt;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use shardis_host::{Process, Task};
use shardis_keyspace::{Error, FileError, FileProblem, Keyspace, Result};

use crate::files::{blame, write_snapshot};
use crate::fs::{Naming, Outcome, create_dirs};
use crate::log::Log;
use crate::open::Reader;
use crate::rewrite::Files;
use crate::sources::DUMP;
use crate::{Disk, FileSystem, Lock, Replayer, TornTail};

/// How often effects that no caller waits for are written, and a failed write is tried again.
const TICK: Duration = Duration::from_millis(100);
/// The time between background syncs. It is under a second, to leave time for the sync itself.
const SYNC_INTERVAL: Duration = Duration::from_millis(700);
const MAX_RETRY_PAUSE: Duration = Duration::from_secs(60);

/// When the log is synced to disk. In both modes, a write that has returned survives the death of
/// the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fsync {
    /// Before each write returns, so that it survives a loss of power too. Concurrent writers share a sync.
    Always,
    /// In the background. A loss of power can lose about the last second of writes.
    EverySecond,
}

/// The settings of a data folder.
#[derive(Clone)]
pub struct Settings {
    /// The file system that holds the folder.
    pub fs: Arc<dyn FileSystem>,
    /// The log is rewritten once it is longer than both this and its base snapshot.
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
    /// The unfinished end of the log that was cut off when the folder was opened, if any.
    pub torn_tail: Option<TornTail>,
    /// The log's current failure, if any. Writes are refused while there is one.
    pub failure: Option<FileError>,
    /// The size of the snapshot that the log starts from.
    pub base_bytes: u64,
    /// The size of the commands logged since that snapshot.
    pub log_bytes: u64,
    /// How many rewrites have finished since the folder was opened.
    pub rewrites: u64,
    /// Whether a rewrite is under way, or about to start.
    pub is_rewriting: bool,
    /// Why the last rewrite failed, if it did. A failed rewrite is tried again later.
    pub rewrite_error: Option<Error>,
    /// Whether `dump.rdb` is being written in the background.
    pub is_saving: bool,
    /// Why the last background save failed, if it did.
    pub save_error: Option<Error>,
    /// When `dump.rdb` was last written, or else the folder opened, in milliseconds since the Unix epoch.
    pub last_save_ms: u64,
}

/// A keyspace's data folder. Dropping it syncs the log and releases the folder.
pub struct Folder {
    shared: Arc<Shared>,
    /// Runs the periodic syncs. Rewrites and saves may take minutes, so they run on `worker`
    /// instead.
    syncer: Arc<Task>,
    worker: Arc<Task>,
    /// Syncs the log on behalf of futures, which must not block.
    committer: Arc<Task>,
    process: Process,
    /// The only strong reference to the lock. A child of `fork` can thus close its copy of the lock
    /// while leaving `shared` untouched.
    _lock: Arc<dyn Lock>,
}

struct Shared {
    keyspace: Keyspace,
    dir: PathBuf,
    fsync: Fsync,
    settings: Settings,
    lock: Arc<dyn Lock>,
    log: Arc<Log>,
    files: Mutex<Files>,
    /// Here `log_bytes` excludes the file being appended to, which `Shared::status` adds.
    status: Mutex<LogStatus>,
    plan: Mutex<Plan>,
    is_stopping: AtomicBool,
}

/// What the background work does next.
struct Plan {
    next_sync: Instant,
    is_rewrite_asked: bool,
    /// Whether the latest report of the log's health was a failure.
    has_reported_failure: bool,
    /// The earliest time at which an automatic rewrite may start.
    next_rewrite: Instant,
    /// The backoff between rewrites, which doubles after each failure.
    pause: Duration,
}

/// A weak reference to the lock that `Folder` owns.
struct Lent(std::sync::Weak<dyn Lock>);

impl Lock for Lent {
    fn check(&self) -> std::io::Result<()> {
        self.0.upgrade().ok_or_else(|| std::io::Error::other("the store has been closed"))?.check()
    }
}

impl Folder {
    /// Replays `dir` into a new keyspace, which logs to it from then on. The folder is made if it is missing.
    pub fn open(
        keyspace: &Keyspace,
        (dir, fsync): (&Path, Fsync),
        settings: Settings,
        replayer: &Replayer<'_>,
    ) -> Result<Self> {
        // The process may change its working directory later.
        let dir = std::path::absolute(dir).naming(dir)?;
        let fs = &settings.fs;
        create_dirs(&**fs, &dir)?;
        let owned_lock = Arc::from(fs.lock(&dir).map_err(|error| match error.kind() {
            ErrorKind::WouldBlock => FileError::new(&dir, FileProblem::InUse),
            _ => FileError::new(&dir, error),
        })?);
        let lock = Arc::new(Lent(Arc::downgrade(&owned_lock)));
        let log = Arc::new(Log::new(fsync));
        let (staging, mut found) =
            Reader { fs: &**fs, keyspace, replayer, skips: false }.read_folder(&dir)?;
        keyspace.resume(staging, log.clone()).map_err(|error| blame(&dir, error))?;
        let files = found.prepare((fs, lock.clone()), &dir, keyspace, &log)?.into();
        let has_shrunk = found.manifest.is_some() && keyspace.access().stats()?.evictions > 0;
        let status = LogStatus {
            base_bytes: found.base_bytes,
            log_bytes: found.older_log_bytes(),
            torn_tail: found.torn_tail,
            last_save_ms: keyspace.now_ms(),
            ..LogStatus::default()
        };
        let now = Instant::now();
        let plan = Plan {
            next_sync: now + SYNC_INTERVAL,
            is_rewrite_asked: false,
            has_reported_failure: false,
            next_rewrite: now,
            pause: TICK,
        };
        let shared = Shared {
            keyspace: keyspace.clone(),
            dir,
            fsync,
            settings,
            lock,
            log,
            files,
            status: Mutex::new(status),
            plan: Mutex::new(plan),
            is_stopping: AtomicBool::new(false),
        };
        // Rewrite before returning, since a short-lived process would exit before a background
        // rewrite finished. Any error is recorded in the status.
        if has_shrunk || shared.is_rewrite_due() {
            shared.report("a rewrite of the log has failed", shared.rewrite().err());
        }
        Self::start_tending(shared.into(), owned_lock)
    }

    fn start_tending(shared: Arc<Shared>, lock: Arc<dyn Lock>) -> Result<Self> {
        let (for_worker, for_syncer) = (shared.clone(), shared.clone());
        let worker = Arc::new(Task::new(move || for_worker.work()));
        let to_wake = worker.clone();
        let syncer = Arc::new(Task::new(move || for_syncer.keep_synced(&to_wake)));
        let to_wake = Arc::downgrade(&syncer);
        let wake = move || {
            if let Some(task) = to_wake.upgrade() {
                let _ = task.run_by(Instant::now() + TICK);
            }
        };
        let _ = shared.log.wake.set(Box::new(wake));
        let log = shared.log.clone();
        let committer = Arc::new(Task::new(move || {
            log.commit_awaited();
            None
        }));
        let to_start = Arc::downgrade(&committer);
        let start = move || to_start.upgrade().is_some_and(|it| it.run_by(Instant::now()).is_ok());
        let _ = shared.log.start_commit.set(Box::new(start));
        let folder =
            Self { shared, syncer, worker, committer, process: Process::current(), _lock: lock };
        folder.syncer.run_by(Instant::now() + TICK).naming(&folder.shared.dir)?;
        Ok(folder)
    }

    /// When the log is synced.
    pub fn fsync(&self) -> Fsync {
        self.shared.fsync
    }

    /// The state of the folder's files.
    pub fn status(&self) -> LogStatus {
        self.shared.status()
    }

    /// Makes every write so far survive a loss of power. A log that has failed is tried again.
    pub fn sync(&self) -> Result<()> {
        self.shared.keyspace.check_unlocked()?;
        if self.shared.needs_repair() {
            self.shared.rewrite()?;
        }
        Ok(self.shared.sync()?)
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
        let is_new = !std::mem::replace(&mut self.shared.status.lock().is_rewriting, true);
        self.shared.plan.lock().is_rewrite_asked |= is_new;
        is_new && self.worker.run_by(Instant::now()).is_ok()
    }

    /// Starts [`Self::save`] in the background, and returns false if it is under way already.
    pub fn start_save(&self) -> bool {
        let is_new = !std::mem::replace(&mut self.shared.status.lock().is_saving, true);
        is_new && self.worker.run_by(Instant::now()).is_ok()
    }
}

impl Shared {
    fn status(&self) -> LogStatus {
        let file_bytes = self.log.file_bytes();
        let failure = self.log.failure().map(|it| it.error);
        let status = self.status.lock().clone();
        LogStatus { log_bytes: status.log_bytes + file_bytes, failure, ..status }
    }

    fn needs_repair(&self) -> bool {
        self.log.check_trusted().is_err()
    }

    fn check_ours(&self) -> Outcome {
        self.lock.check().naming(&self.dir).map_err(|error| self.log.fail(error, true))
    }

    fn sync(&self) -> Outcome {
        self.log.sync_all().and_then(|()| self.check_ours())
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
        status.is_rewriting = false;
        status.rewrite_error = outcome.clone().err();
        outcome.map(drop)
    }

    fn save(&self) -> Result<()> {
        let snapshot = self.keyspace.snapshot_turn()?.cut(|| {})?;
        self.check_ours()?;
        write_snapshot(&*self.settings.fs, &self.dir.join(DUMP), snapshot, &self.is_stopping)?;
        let mut status = self.status.lock();
        status.last_save_ms = self.keyspace.now_ms();
        status.save_error = None;
        Ok(())
    }

    /// The `syncer` task: writes what is queued, syncs when due, and schedules any rewrite that is
    /// due. Errors are recorded in `Log`, where the next write finds them. Returns when to run
    /// again.
    fn keep_synced(&self, worker: &Task) -> Option<Instant> {
        if self.is_stopping.load(Relaxed) {
            return None;
        }
        let now = Instant::now();
        let mut plan = self.plan.lock();
        let is_sync_due = now >= plan.next_sync;
        let next_rewrite = plan.next_rewrite;
        if is_sync_due {
            plan.next_sync = now + SYNC_INTERVAL;
        }
        drop(plan);
        // Report before the retry as well as after, or a failure that the retry clears would go
        // unreported.
        self.report_health();
        let _ = if is_sync_due { self.sync() } else { self.log.flush() };
        let has_failed = self.report_health();
        if self.is_rewrite_due() {
            let _ = worker.run_by(next_rewrite);
        }
        (!is_sync_due || has_failed || !self.log.try_idle()).then(|| Instant::now() + TICK)
    }

    /// Emits a `tracing` event if the log has failed or recovered since the last call, and returns
    /// whether the log has a failure now. A subscriber is the user's code, so it is called here
    /// with no lock held, rather than where the log fails.
    fn report_health(&self) -> bool {
        let failure = self.log.failure();
        let dir = self.dir.display();
        let had_failed =
            std::mem::replace(&mut self.plan.lock().has_reported_failure, failure.is_some());
        match (&failure, had_failed) {
            (Some(it), false) => {
                tracing::error!(error = %it.error, "the log has failed, and writes are refused")
            }
            (None, true) => tracing::info!(%dir, "the log has recovered"),
            _ => {}
        }
        failure.is_some()
    }

    /// The `worker` task: runs any save or rewrite that was requested or is due. Returns when to
    /// run again.
    fn work(&self) -> Option<Instant> {
        if self.is_stopping.load(Relaxed) {
            return None;
        }
        if self.status.lock().is_saving {
            let error = self.save().err();
            let mut status = self.status.lock();
            status.is_saving = false;
            status.save_error = error.clone();
            drop(status);
            self.report("a save has failed", error);
        }
        let mut plan = self.plan.lock();
        let is_asked = std::mem::take(&mut plan.is_rewrite_asked);
        let may_start = Instant::now() >= plan.next_rewrite;
        drop(plan);
        if is_asked || may_start && self.is_rewrite_due() {
            let outcome = self.rewrite();
            let mut plan = self.plan.lock();
            plan.pause = if outcome.is_ok() { TICK } else { (plan.pause * 2).min(MAX_RETRY_PAUSE) };
            plan.next_rewrite = Instant::now() + plan.pause;
            drop(plan);
            self.report("a rewrite of the log has failed", outcome.err());
        }
        self.is_rewrite_due().then(|| self.plan.lock().next_rewrite)
    }

    /// Emits a warning for `error`, unless the store is closing, which interrupts work on purpose.
    fn report(&self, what: &str, error: Option<Error>) {
        if let Some(error) = error
            && !self.is_stopping.load(Relaxed)
        {
            tracing::warn!(%error, "{what}");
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
        if !self.process.is_current() {
            // This is a forked child. The files belong to the parent, and any of the locks may be
            // held by a thread that does not exist here, so leak the shared state.
            return std::mem::forget(self.shared.clone());
        }
        if self.shared.needs_repair() {
            let _ = self.rewrite();
        }
        self.shared.is_stopping.store(true, Relaxed);
        self.syncer.cancel();
        self.worker.cancel();
        self.committer.cancel();
        let _ = self.shared.log.close(&self.shared.dir);
    }
}

impl fmt::Debug for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Shared { dir, fsync, .. } = &*self.shared;
        f.debug_struct("Folder").field("dir", dir).field("fsync", fsync).finish_non_exhaustive()
    }
}
