//! A thread pool that runs blocking calls for futures. It is separate from the pool that runs
//! background tasks, so that a thousand blocked calls cannot delay those tasks. A child of `fork`
//! starts its own pool.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

use crate::{PerProcess, shielded};

const MAX_THREADS: usize = 500;
const LINGER: Duration = Duration::from_secs(1);

static POOL: PerProcess<Pool> = PerProcess::new(Pool::default);

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    added: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    idle_threads: usize,
}

/// Starts `job` on another thread, or runs it on this one if the pool has no thread and cannot
/// start one. Dropping the future does not cancel the job.
pub fn offload<T, F>(job: F) -> impl Future<Output = T> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let shared = Arc::new(Mutex::new((None, None::<Waker>)));
    let for_job = shared.clone();
    POOL.get().add(Box::new(move || {
        let outcome = catch_unwind(AssertUnwindSafe(job));
        let (_, waker) = std::mem::replace(&mut *for_job.lock(), (Some(outcome), None));
        if let Some(waker) = waker {
            waker.wake();
        }
    }));
    poll_fn(move |context| {
        let (outcome, _old_waker) =
            std::mem::replace(&mut *shared.lock(), (None, Some(context.waker().clone())));
        match outcome {
            None => Poll::Pending,
            Some(Ok(value)) => Poll::Ready(value),
            Some(Err(panic)) => resume_unwind(panic),
        }
    })
}

impl Pool {
    fn add(&'static self, job: Box<dyn FnOnce() + Send>) {
        let mut state = self.state.lock();
        if state.jobs.len() >= state.idle_threads && state.threads < MAX_THREADS {
            match thread::Builder::new().name("shardis-calls".into()).spawn(|| self.serve()) {
                Ok(_) => {
                    state.threads += 1;
                    state.idle_threads += 1;
                }
                Err(_) if state.threads == 0 => return MutexGuard::unlocked(&mut state, job),
                Err(_) => {}
            }
        }
        state.jobs.push_back(job);
        self.added.notify_one();
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            self.added.wait_while_for(&mut state, |state| state.jobs.is_empty(), LINGER);
            state.idle_threads -= 1;
            let Some(job) = state.jobs.pop_front() else { break };
            MutexGuard::unlocked(&mut state, || shielded(job));
            state.idle_threads += 1;
        }
        state.threads -= 1;
    }
}
