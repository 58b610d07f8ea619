//! Background threads, which all the stores of a process share.
//!
//! One thread sleeps until the next task is due. A task may block on a shard's lock or on a disk,
//! so before a thread runs a task it makes sure that another thread is idle to serve the queue.
//! Spare threads exit after a second idle. The last thread exits once no task is left.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{PerProcess, Process, shielded};

const MAX_THREADS: usize = 32;
const LINGER: Duration = Duration::from_secs(1);
const RETRY_AFTER_PANIC: Duration = Duration::from_millis(100);

static POOL: PerProcess<Pool> = PerProcess::new(Pool::default);

type Work = dyn Fn() -> Option<Instant> + Send + Sync;

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    changed: Condvar,
    run_ended: Condvar,
}

#[derive(Default)]
struct State {
    tasks: BTreeMap<u64, Entry>,
    /// The tasks that are scheduled and not running, ordered by due time and then by id.
    queue: BTreeSet<(Instant, u64)>,
    /// The thread that runs each running task. A run can outlast its task's entry.
    runners: BTreeMap<u64, thread::ThreadId>,
    threads: usize,
    idle_threads: usize,
}

struct Entry {
    work: Weak<Work>,
    due: Option<Instant>,
}

/// Work that runs in the background whenever it is due, never twice at once.
pub struct Task {
    id: u64,
    process: Process,
    work: Arc<Work>,
}

impl Task {
    /// A task that is not scheduled yet. `work` returns the time of its next run, if it wants one.
    pub fn new(work: impl Fn() -> Option<Instant> + Send + Sync + 'static) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            process: Process::current(),
            work: Arc::new(work),
        }
    }

    /// Schedules the task to start no later than `at`. If it is running then, it starts again as
    /// soon as possible after that run.
    ///
    /// Fails if the pool has no thread and cannot start one. The task then stays scheduled until a
    /// later call starts a thread. Once a call has succeeded, the pool keeps a thread until the
    /// task is cancelled or dropped.
    pub fn run_by(&self, at: Instant) -> io::Result<()> {
        if !self.process.is_current() {
            return Err(io::Error::other("the process has forked"));
        }
        let pool = POOL.get();
        let mut state = pool.state.lock();
        let entry = || Entry { work: Arc::downgrade(&self.work), due: None };
        state.tasks.entry(self.id).or_insert_with(entry);
        if state.bring_forward(self.id, at) {
            pool.changed.notify_one();
        }
        pool.keep_a_thread_idle(&mut state)
    }

    /// Unschedules the task. If another thread is running it, waits for that run to end.
    pub fn cancel(&self) {
        if self.process.is_current() {
            let pool = POOL.get();
            let this_thread = thread::current().id();
            let mut state = pool.state.lock();
            pool.run_ended.wait_while(&mut state, |state| {
                state.runners.get(&self.id).is_some_and(|&runner| runner != this_thread)
            });
            pool.remove(&mut state, self.id);
        }
    }
}

/// Unschedules the task, but neither stops nor waits for a run in progress.
impl Drop for Task {
    fn drop(&mut self) {
        if self.process.is_current() {
            POOL.get().remove(&mut POOL.get().state.lock(), self.id);
        }
    }
}

impl State {
    /// Makes the task due at `at`, unless it is already due by then. Returns whether that put it
    /// first in the queue.
    fn bring_forward(&mut self, id: u64, at: Instant) -> bool {
        let Some(entry) = self.tasks.get_mut(&id).filter(|it| it.due.is_none_or(|due| at < due))
        else {
            return false;
        };
        if let Some(old) = entry.due.replace(at) {
            self.queue.remove(&(old, id));
        }
        if !self.runners.contains_key(&id) {
            self.queue.insert((at, id));
        }
        self.queue.first() == Some(&(at, id))
    }
}

impl Pool {
    fn remove(&self, state: &mut State, id: u64) {
        let Some(entry) = state.tasks.remove(&id) else { return };
        if let Some(due) = entry.due {
            state.queue.remove(&(due, id));
        }
        if state.tasks.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Starts a thread if none is idle. Fails only if the pool is left with no thread at all.
    fn keep_a_thread_idle(&'static self, state: &mut State) -> io::Result<()> {
        if state.idle_threads > 0 || state.threads == MAX_THREADS {
            return Ok(());
        }
        match thread::Builder::new().name("shardis".into()).spawn(|| self.serve()) {
            Ok(_) => {
                state.threads += 1;
                state.idle_threads = 1;
            }
            Err(error) if state.threads == 0 => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    fn serve(&'static self) {
        let mut state = self.state.lock();
        let mut idle_since = Instant::now();
        loop {
            let now = Instant::now();
            let next = state.queue.first().copied();
            if let Some((_, id)) = next.filter(|&(due, _)| due <= now) {
                self.run(&mut state, id);
                idle_since = Instant::now();
                continue;
            }
            let is_spare = state.idle_threads > 1 || state.tasks.is_empty();
            if is_spare && now >= idle_since + LINGER {
                state.threads -= 1;
                state.idle_threads -= 1;
                // The remaining threads may be sleeping until after the first task is due.
                self.changed.notify_one();
                return;
            }
            let exit_at = is_spare.then_some(idle_since + LINGER);
            let next_due = next.map(|(due, _)| due);
            match next_due.into_iter().chain(exit_at).min() {
                Some(at) => _ = self.changed.wait_until(&mut state, at),
                None => self.changed.wait(&mut state),
            }
        }
    }

    /// Runs the first task in the queue.
    fn run(&'static self, state: &mut MutexGuard<'_, State>, id: u64) {
        state.queue.pop_first();
        let entry = state.tasks.get_mut(&id).expect("a queued task is listed");
        entry.due = None;
        let work = entry.work.clone();
        state.runners.insert(id, thread::current().id());
        // This value survives only if the task panics.
        let mut again = Some(Instant::now() + RETRY_AFTER_PANIC);
        state.idle_threads -= 1;
        if !state.queue.is_empty() {
            let _ = self.keep_a_thread_idle(state);
            self.changed.notify_one();
        }
        MutexGuard::unlocked(state, || shielded(|| again = work.upgrade().and_then(|work| work())));
        state.idle_threads += 1;
        state.runners.remove(&id);
        if let Some(entry) = state.tasks.get_mut(&id) {
            let due = entry.due.take().into_iter().chain(again).min();
            if let Some(due) = due {
                state.bring_forward(id, due);
            }
        }
        self.run_ended.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc::channel;

    use super::*;

    #[test]
    fn a_task_that_blocks_or_panics_holds_up_no_other() {
        let (release, released) = channel::<()>();
        let (report, reports) = channel();
        let released = Mutex::new(released);
        let blocked = Task::new(move || released.lock().recv().ok().and(None));
        let runs = AtomicU64::new(0);
        let failing = Task::new(move || {
            assert!(runs.fetch_add(1, Relaxed) > 0, "the first run fails");
            report.send(()).ok().and(None)
        });
        blocked.run_by(Instant::now()).unwrap();
        failing.run_by(Instant::now() + Duration::from_secs(3600)).unwrap();
        failing.run_by(Instant::now() + Duration::from_millis(10)).unwrap();
        reports.recv().unwrap();
        drop(release);
        blocked.cancel();
        assert!(reports.try_recv().is_err());
    }

    #[test]
    fn a_task_that_cancels_and_schedules_itself_is_not_queued_while_it_runs() {
        let (report, reports) = channel();
        let task = Arc::new_cyclic(|task: &Weak<Task>| {
            let (task, runs) = (task.clone(), AtomicU64::new(0));
            Task::new(move || {
                let task = task.upgrade()?;
                if runs.fetch_add(1, Relaxed) == 0 {
                    task.cancel();
                    task.run_by(Instant::now()).unwrap();
                }
                let is_queued = POOL.get().state.lock().queue.iter().any(|&(_, id)| id == task.id);
                report.send(is_queued).ok().and(None)
            })
        });
        task.run_by(Instant::now()).unwrap();
        assert_eq!([reports.recv(), reports.recv()], [Ok(false), Ok(false)]);
    }
}
