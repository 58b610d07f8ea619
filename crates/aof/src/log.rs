//! The log. A change is queued under its shard's lock, written before the call returns, and then
//! synced.
//!
//! A caller whose position has not been written writes the whole queue as one batch. A caller whose
//! position has not been synced syncs everything written so far, while other callers wait for that
//! sync or share the next one (group commit).

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use parking_lot::{Condvar, Mutex, MutexGuard};
use shardis_keyspace::{
    Effects, Error, FileError, FileProblem, Journal, Result, Snapshot, SnapshotTurn,
};

use crate::Fsync;
use crate::batch::Batch;
use crate::fs::Outcome;
use crate::log_file::{LogFile, Syncer};

/// The locks are taken in the order of the fields. Shards are locked after `writer` and before `queue`.
pub(crate) struct Log {
    fsync: Fsync,
    writer: Mutex<Writer>,
    is_syncing: Mutex<bool>,
    sync_ended: Condvar,
    /// Held during each sync. The system reports a lost write to one sync only, so syncs must not
    /// overlap.
    sync_turn: Mutex<()>,
    queue: Mutex<Queue>,
    failure: Mutex<Option<Failure>>,
    has_failed: AtomicBool,
    /// How far the log has been appended to, written and synced. A position counts calls of
    /// `append`.
    appended: AtomicU64,
    written: AtomicU64,
    synced: AtomicU64,
    file_bytes: AtomicU64,
    /// Wakes the sync task when an idle log has something to write, sync or retry.
    pub wake: OnceLock<Box<dyn Fn() + Send + Sync>>,
    /// The futures that wait for a sync.
    awaiting: Mutex<Vec<Waker>>,
    /// Schedules [`Self::commit_awaited`] on another thread, and returns whether that succeeded.
    pub start_commit: OnceLock<Box<dyn Fn() -> bool + Send + Sync>>,
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub error: FileError,
    /// Whether only a rewrite can clear the failure. For example, after a failed sync the system
    /// may have dropped the data, and a second sync would not report the loss.
    pub needs_rewrite: bool,
}

struct Queue {
    batch: Batch,
    /// The database that will be selected when replay reaches the end of the queue, if known.
    db: Option<usize>,
    is_idle: bool,
}

struct Writer {
    /// `None` before the folder has been read, and after the log is closed.
    file: Option<LogFile>,
    /// Commands taken from the queue. They stay here until a write succeeds.
    unwritten: Batch,
}

impl Journal for Log {
    #[inline]
    fn admit(&self) -> Result<u64> {
        match self.failure() {
            None => Ok(self.appended.load(Relaxed)),
            Some(failure) => Err(Error::LogFailed(failure.error.into())),
        }
    }

    fn append(&self, effects: &mut Effects) -> u64 {
        let mut queue = self.queue.lock();
        let (first_db, last_db) = effects.dbs();
        let must_select = queue.db.replace(last_db) != Some(first_db);
        self.end_idleness(&mut queue);
        let batch = &mut queue.batch;
        if must_select {
            let mut digits = itoa::Buffer::new();
            let db = digits.format(first_db).as_bytes();
            let parts =
                [b"*2\r\n$6\r\nSELECT\r\n$", &[b'0' + db.len() as u8][..], b"\r\n", db, b"\r\n"];
            parts.iter().for_each(|part| batch.bytes.extend_from_slice(part));
        }
        let insertions = effects.take_insertions();
        if effects.is_compound() {
            batch.bytes.extend_from_slice(b"*1\r\n$5\r\nMULTI\r\n");
            batch.push(effects.as_bytes(), insertions);
            batch.bytes.extend_from_slice(b"*1\r\n$4\r\nEXEC\r\n");
        } else {
            batch.push(effects.as_bytes(), insertions);
        }
        batch.end += 1;
        self.appended.store(batch.end, Relaxed);
        batch.end
    }

    fn commit(&self, position: u64) -> Result<()> {
        let mut outcome = self.write_to(position);
        if self.fsync == Fsync::Always {
            outcome = outcome.and_then(|()| self.sync_to(position));
        }
        outcome.map_err(|error| Error::NotLogged(error.into()))
    }

    fn commits_slowly(&self) -> bool {
        self.fsync == Fsync::Always
    }

    fn poll_commit(&self, position: u64, waker: &Waker) -> Poll<Result<()>> {
        if !self.commits_slowly() {
            return Poll::Ready(self.commit(position));
        }
        if self.synced.load(Acquire) >= position {
            return Poll::Ready(Ok(()));
        }
        if let Some(failure) = self.failure() {
            return Poll::Ready(Err(Error::NotLogged(failure.error.into())));
        }
        let waker = waker.clone();
        let mut awaiting = self.awaiting.lock();
        awaiting.push(waker);
        let is_first = awaiting.len() == 1;
        drop(awaiting);
        if is_first && !self.start_commit.get().is_some_and(|start| start()) {
            self.commit_awaited();
        }
        Poll::Pending
    }
}

impl Log {
    /// Commits for all the waiting futures with one sync, and wakes them. Each future sees any
    /// error when it is next polled.
    pub fn commit_awaited(&self) {
        let awaiting = std::mem::take(&mut *self.awaiting.lock());
        if !awaiting.is_empty() {
            let _ = self.commit(self.appended.load(Relaxed));
        }
        awaiting.into_iter().for_each(|waker| shardis_host::shielded(|| waker.wake()));
    }

    /// A log that only queues, until it is given a file.
    pub fn new(fsync: Fsync) -> Self {
        Self {
            fsync,
            writer: Mutex::new(Writer { file: None, unwritten: Batch::new() }),
            is_syncing: Mutex::new(false),
            sync_ended: Condvar::new(),
            sync_turn: Mutex::new(()),
            queue: Mutex::new(Queue { batch: Batch::new(), db: None, is_idle: false }),
            failure: Mutex::new(None),
            has_failed: false.into(),
            appended: 0.into(),
            written: 0.into(),
            synced: 0.into(),
            file_bytes: 0.into(),
            wake: OnceLock::new(),
            awaiting: Mutex::default(),
            start_commit: OnceLock::new(),
        }
    }

    #[inline]
    fn end_idleness(&self, queue: &mut Queue) {
        if std::mem::take(&mut queue.is_idle)
            && let Some(wake) = self.wake.get()
        {
            wake();
        }
    }

    /// Marks the log idle if everything is synced and nothing has failed. Returns whether it is
    /// idle.
    pub fn try_idle(&self) -> bool {
        let mut queue = self.queue.lock();
        queue.is_idle =
            self.synced.load(Acquire) >= queue.batch.end && !self.has_failed.load(Acquire);
        queue.is_idle
    }

    #[inline]
    pub fn failure(&self) -> Option<Failure> {
        if self.has_failed.load(Acquire) { self.failure.lock().clone() } else { None }
    }

    fn check(&self) -> Outcome {
        match self.failure() {
            Some(failure) => Err(failure.error),
            None => Ok(()),
        }
    }

    /// Fails if the log needs a rewrite. A failure that retrying the write may clear does not
    /// count.
    pub fn check_trusted(&self) -> Outcome {
        match self.failure() {
            Some(failure) if failure.needs_rewrite => Err(failure.error),
            _ => Ok(()),
        }
    }

    /// Records a failure. Writes are refused until a retry succeeds or, if `needs_rewrite`, until a
    /// rewrite does.
    pub fn fail(&self, error: FileError, needs_rewrite: bool) -> FileError {
        let mut failure = self.failure.lock();
        let needs_rewrite = needs_rewrite || failure.as_ref().is_some_and(|it| it.needs_rewrite);
        *failure = Some(Failure { error: error.clone(), needs_rewrite });
        self.has_failed.store(true, Release);
        drop(failure);
        self.end_idleness(&mut self.queue.lock());
        error
    }

    fn clear_failure(&self, was_rewritten: bool) {
        let mut failure = self.failure.lock();
        failure.take_if(|failure| was_rewritten || !failure.needs_rewrite);
        self.has_failed.store(failure.is_some(), Release);
    }

    /// The length of the file being appended to.
    pub fn file_bytes(&self) -> u64 {
        self.file_bytes.load(Relaxed)
    }

    #[inline]
    fn write_to(&self, position: u64) -> Outcome {
        if self.written.load(Acquire) >= position {
            return Ok(());
        }
        let mut writer = self.writer.lock();
        if self.written.load(Acquire) >= position {
            return Ok(());
        }
        self.check()?;
        writer.unwritten.take_from(&mut self.queue.lock().batch);
        self.write_unwritten(&mut writer)
    }

    fn write_unwritten(&self, Writer { file, unwritten }: &mut Writer) -> Outcome {
        let file = file.as_mut().expect("a log with no file has a failure, or no writers");
        if !unwritten.is_empty() {
            self.write(file, unwritten, false)?;
            unwritten.clear();
        }
        self.written.store(unwritten.end, Release);
        Ok(())
    }

    fn write(&self, file: &mut LogFile, batch: &mut Batch, is_closing: bool) -> Outcome {
        file.append(batch, is_closing).map_err(|error| {
            // A retry cannot succeed if the file has reached its size limit or has been deleted.
            let is_final = matches!(
                error.problem,
                FileProblem::Io { kind: ErrorKind::FileTooLarge | ErrorKind::NotFound, .. }
            );
            self.fail(error, is_final)
        })?;
        self.file_bytes.store(file.len, Relaxed);
        Ok(())
    }

    /// Returns once the log is synced up to `position`, which must already have been written.
    fn sync_to(&self, position: u64) -> Outcome {
        let mut is_syncing = self.is_syncing.lock();
        let is_done = || self.synced.load(Acquire) >= position;
        self.sync_ended.wait_while(&mut is_syncing, |is_syncing| *is_syncing && !is_done());
        if is_done() {
            return Ok(());
        }
        *is_syncing = true;
        let outcome = MutexGuard::unlocked(&mut is_syncing, || {
            let writer = self.writer.lock();
            let file = writer.file.as_ref().map(|file| (file.syncer.clone(), file.len));
            let written = self.written.load(Acquire);
            drop(writer);
            match file {
                Some((syncer, len)) => self.sync(&syncer, len, written),
                None => self.check(),
            }
        });
        *is_syncing = false;
        self.sync_ended.notify_all();
        outcome
    }

    fn sync(&self, syncer: &Syncer, len: u64, position: u64) -> Outcome {
        let _turn = self.sync_turn.lock();
        self.check_trusted()?;
        syncer.sync(len).map_err(|error| self.fail(error, true))?;
        self.synced.fetch_max(position, Release);
        Ok(())
    }

    /// Writes what is queued, trying again after a failed write.
    pub fn flush(&self) -> Outcome {
        let mut writer = self.writer.lock();
        self.check_trusted()?;
        writer.unwritten.take_from(&mut self.queue.lock().batch);
        self.write_unwritten(&mut writer)?;
        self.clear_failure(false);
        Ok(())
    }

    /// Writes and syncs all that is queued, and then records the synced length in a header line.
    pub fn sync_all(&self) -> Outcome {
        // Sync even if the flush fails, since earlier writes still need their sync.
        self.flush().and(self.sync_to(self.written.load(Acquire)))?;
        // An empty batch records the sync, so that later damage to the last batch is not mistaken
        // for a torn tail. Failing to write it loses no data, so the error is ignored.
        let mut writer = self.writer.lock();
        let Some(file) = &mut writer.file else { return Ok(()) };
        if file.has_unclaimed() {
            let _ = file.append(&mut Batch::new(), false);
            self.file_bytes.store(file.len, Relaxed);
        }
        file.syncer.check_linked().map_err(|error| self.fail(error, true))
    }

    /// Starts a snapshot, and moves the commands queued before its instant to `writer.unwritten`.
    fn cut<'a>(&self, turn: SnapshotTurn<'a>, writer: &mut Writer) -> Result<Snapshot<'a>> {
        turn.cut(|| {
            let mut queue = self.queue.lock();
            writer.unwritten.take_from(&mut queue.batch);
            queue.db = None;
        })
    }

    /// Starts a snapshot, and switches to the file `next` at the same instant. On failure, `next`
    /// is left in place.
    pub fn rotate<'a>(
        &self,
        turn: SnapshotTurn<'a>,
        next: &mut Option<LogFile>,
    ) -> Result<Snapshot<'a>> {
        // Writers are blocked during the sync in `finish_file`, so do most of its work first.
        self.sync_all()?;
        let mut writer = self.writer.lock();
        self.check()?;
        let snapshot = self.cut(turn, &mut writer)?;
        self.finish_file(&mut writer)?;
        self.set_file(&mut writer, next.take());
        Ok(snapshot)
    }

    fn finish_file(&self, writer: &mut Writer) -> Outcome {
        self.write_unwritten(writer)?;
        let file = writer.file.as_mut().expect("it was just written to");
        self.write(file, &mut Batch::new(), true)?;
        self.sync(&file.syncer, file.len, writer.unwritten.end)
    }

    fn set_file(&self, writer: &mut Writer, file: Option<LogFile>) {
        self.file_bytes.store(file.as_ref().map_or(0, |file| file.len), Relaxed);
        writer.file = file;
    }

    /// Starts a snapshot that replaces everything that the log holds or has queued, as after a
    /// failure. The queued commands are discarded.
    pub fn abandon<'a>(&self, turn: SnapshotTurn<'a>) -> Result<Snapshot<'a>> {
        let mut writer = self.writer.lock();
        let snapshot = self.cut(turn, &mut writer)?;
        writer.unwritten.clear();
        Ok(snapshot)
    }

    /// Continues the log in `file`, and clears any failure. Every change that is no longer in the
    /// queue must already be synced in the folder's files.
    pub fn start(&self, file: LogFile) {
        let mut writer = self.writer.lock();
        self.set_file(&mut writer, Some(file));
        self.written.store(writer.unwritten.end, Release);
        self.synced.fetch_max(writer.unwritten.end, Release);
        self.clear_failure(true);
    }

    /// Syncs everything, ends the file with a closing line, and refuses writes from then on.
    pub fn close(&self, dir: &Path) -> Outcome {
        let flushed = self.flush();
        let mut writer = self.writer.lock();
        // Sync before the closing line too, so that the line records every earlier byte as synced.
        let file = writer.file.as_ref().expect("it is closed only once");
        let synced = self.sync(&file.syncer, file.len, 0);
        let closed = flushed.and(synced).and_then(|()| self.finish_file(&mut writer));
        self.fail(FileError::new(dir, io::Error::other("the store has been closed")), true);
        self.set_file(&mut writer, None);
        closed
    }
}
