//! A delay and priority queue that delivers each job until it is acknowledged.
//!
//! ```text
//! :ready     sorted set   job -> minus its priority
//! :waiting   sorted set   job -> when it is due, or when its reservation ends
//! :payloads  hash         job -> payload
//! :attempts  hash         job -> how often it has been delivered
//! :last      counter      the last id
//! ```
//! A job is named `id:priority`, with the id padded so that equal priorities go in order of pushing.
//! A reserved job is simply one that is due again later, so redelivery needs no sweeper.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use shardis_commands::prelude::*;
use shardis_commands::{ToValue, Transaction, ZRange, cmd};
use shardis_keyspace::{KeyProblem, Result, Value};

use crate::state::{Uncounted, key_for, lease_ms, millis, naming, numbers};
use crate::waiting::{Attempt, Line};

/// Bounds how long one transaction takes when many jobs fall due together.
const PROMOTED_AT_ONCE: usize = 128;

/// Jobs that wait for a worker, the most urgent first.
#[derive(Clone, Debug)]
pub struct Queue<B> {
    backend: B,
    keys: Arc<Keys>,
    lease_ms: u64,
    line: Line,
}

#[derive(Debug)]
struct Keys {
    name: String,
    ready: String,
    waiting: String,
    payloads: String,
    /// Every change to the queue touches it, so it is the key that waiters listen to.
    attempts: String,
    last: String,
}

/// When a job is delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobOptions {
    /// Not before this has passed.
    pub delay: Duration,
    /// Among the jobs that are due, the highest goes first.
    pub priority: i32,
}

/// A reserved job. Unless it is acknowledged, it is delivered again when its lease ends.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Job {
    /// What [`Queue::push`] returned.
    pub id: u64,
    /// What was pushed.
    pub payload: Value,
    /// Its priority.
    pub priority: i32,
    /// 1 on its first delivery, 2 on its second, and so on.
    pub attempt: u64,
}

fn job_name(id: u64, priority: i32) -> String {
    format!("{id:016}:{priority}")
}

impl<B: Backend> Queue<B> {
    /// The queue of this name. A worker has `lease` to acknowledge a job.
    pub fn new(backend: &B, name: impl Display, lease: Duration) -> Result<Self> {
        let name = key_for(backend, "queue", name)?;
        let [ready, waiting, payloads, attempts, last] =
            ["ready", "waiting", "payloads", "attempts", "last"]
                .map(|part| format!("{name}:{part}"));
        let lease_ms = lease_ms(lease, &name)?;
        let keys = Keys { name, ready, waiting, payloads, attempts, last }.into();
        Ok(Self { backend: backend.clone(), keys, lease_ms, line: Line::default() })
    }

    /// Adds a job that is due now, with priority zero, and returns its id.
    pub fn push(&self, payload: impl ToValue) -> Result<u64> {
        self.push_with(payload, JobOptions::default())
    }

    /// As [`Self::push`], with a delay or a priority.
    pub fn push_with(&self, payload: impl ToValue, options: JobOptions) -> Result<u64> {
        let keys = &*self.keys;
        let id = self.backend.incr(&keys.last).map_err(naming(&keys.last))? as u64;
        let due = (!options.delay.is_zero()).then(|| self.backend.now_ms()).transpose()?;
        let job = job_name(id, options.priority);
        self.change(|tx| {
            tx.asks_for_room_once();
            tx.queue(cmd::hset(&keys.payloads, &job, &payload));
            tx.queue(cmd::hset(&keys.attempts, &job, 0));
            tx.queue(match due {
                Some(now) => cmd::zadd(&keys.waiting, &job, (now + millis(options.delay)) as f64),
                None => cmd::zadd(&keys.ready, &job, -f64::from(options.priority)),
            });
            Ok(())
        })?;
        self.backend.announce(keys.attempts.as_bytes());
        Ok(id)
    }

    /// Reserves the most urgent job that is due, if there is one.
    pub fn try_reserve(&self) -> Result<Option<Job>> {
        self.attempt().map(Attempt::done)
    }

    /// Waits for a job, or gives `None` once `timeout` has passed.
    pub fn reserve(&self, timeout: impl Into<Option<Duration>>) -> Result<Option<Job>> {
        pollster::block_on(self.reserve_async(timeout))
    }

    /// As [`Self::reserve`], as a future.
    pub async fn reserve_async(&self, timeout: impl Into<Option<Duration>>) -> Result<Option<Job>> {
        self.line
            .wait((&self.backend, &self.keys.attempts), timeout.into(), || self.attempt())
            .await
    }

    /// Removes a job that is done. Fails if it has been delivered again since, or is gone.
    pub fn ack(&self, job: &Job) -> Result<()> {
        let (keys, name) = (&*self.keys, job_name(job.id, job.priority));
        self.change(|tx| {
            self.take_back(tx, job, &name)?;
            tx.queue(cmd::zrem(&keys.waiting, &name));
            tx.queue(cmd::hdel(&keys.payloads, &name));
            tx.queue(cmd::hdel(&keys.attempts, &name));
            Ok(())
        })
    }

    /// Has a job delivered again `delay` from now: soon after a failure, or later than its lease for a
    /// worker that needs more time. It fails as [`Self::ack`] does.
    pub fn redeliver_in(&self, job: &Job, delay: Duration) -> Result<()> {
        let (keys, name) = (&*self.keys, job_name(job.id, job.priority));
        self.change(|tx| {
            self.take_back(tx, job, &name)?;
            tx.queue(cmd::zadd(&keys.waiting, &name, (tx.now_ms() + millis(delay)) as f64));
            tx.queue(cmd::hset(&keys.attempts, &name, job.attempt));
            Ok(())
        })?;
        self.backend.announce(keys.attempts.as_bytes());
        Ok(())
    }

    /// How many jobs have not been acknowledged: due, delayed or reserved.
    pub fn len(&self) -> Result<usize> {
        Uncounted(&self.backend).hlen(&self.keys.payloads).map_err(naming(&self.keys.payloads))
    }

    /// Whether every job has been acknowledged.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    fn change<'a, T>(
        &'a self,
        body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<T>,
    ) -> Result<T> {
        let Keys { name, ready, waiting, payloads, attempts, .. } = &*self.keys;
        Uncounted(&self.backend)
            .transaction(&[ready, waiting, payloads, attempts], body)
            .map_err(naming(name))
    }

    fn attempts(&self, tx: &mut Transaction<'_, '_>, name: impl ToValue) -> Result<Option<u64>> {
        let attempts = tx.read(cmd::hget(&self.keys.attempts, name))?;
        attempts.map(|it| numbers(&it, &self.keys.attempts).map(|[attempts]| attempts)).transpose()
    }

    /// A job whose lease has ended may be among the ready ones, and is still its last worker's.
    fn take_back<'a>(
        &'a self,
        tx: &mut Transaction<'_, 'a>,
        job: &Job,
        name: &'a str,
    ) -> Result<()> {
        match self.attempts(tx, name)? {
            None => return Err(KeyProblem::JobGone { id: job.id }.at(&self.keys.name)),
            Some(attempts) if attempts == job.attempt => {}
            Some(_) => return Err(KeyProblem::LeaseExpired.at(&self.keys.name)),
        }
        tx.needs_no_room();
        tx.queue(cmd::zrem(&self.keys.ready, name));
        Ok(())
    }

    fn attempt(&self) -> Result<Attempt<Job>> {
        loop {
            if let Some(attempt) = self.change(|tx| self.step(tx))? {
                return Ok(attempt);
            }
        }
    }

    /// Moves some jobs that have fallen due among the ready ones, or if there are none takes the first of those.
    fn step<'a>(&'a self, tx: &mut Transaction<'_, 'a>) -> Result<Option<Attempt<Job>>> {
        let (keys, now) = (&*self.keys, tx.now_ms());
        // Or a queue that has filled its store could never be drained.
        tx.needs_no_room();
        let parse = |name: &Value| {
            numbers::<i64, 2>(name, &keys.name).map(|[id, priority]| (id as u64, priority as i32))
        };
        let next_due = tx.read(cmd::zrange(&keys.waiting, 0..1))?.first().map(|(_, at)| *at as u64);
        if next_due.is_some_and(|at| at <= now) {
            let due = ZRange::scores(..=now as f64).limit(0, PROMOTED_AT_ONCE);
            let due = tx.read(cmd::zrange_opts(&keys.waiting, due))?;
            tx.queue(cmd::zremrange(&keys.waiting, ZRange::ranks(0..due.len() as i64)));
            for (name, _) in due {
                tx.queue(cmd::zadd(&keys.ready, name.clone(), -f64::from(parse(&name)?.1)));
            }
            return Ok(None);
        }
        let Some((name, _)) = tx.read(cmd::zrange(&keys.ready, 0..1))?.pop() else {
            return Ok(Some(Attempt::Later(next_due)));
        };
        let (id, priority) = parse(&name)?;
        let missing =
            || KeyProblem::Undecodable(format!("job {id} has no payload")).at(&keys.payloads);
        let payload = tx.read(cmd::hget(&keys.payloads, &name))?.ok_or_else(missing)?;
        let attempt = self.attempts(tx, &name)?.unwrap_or(0) + 1;
        tx.queue(cmd::zadd(&keys.waiting, name.clone(), (now + self.lease_ms) as f64));
        tx.queue(cmd::hset(&keys.attempts, name.clone(), attempt));
        tx.queue(cmd::zrem(&keys.ready, name));
        Ok(Some(Attempt::Done(Job { id, payload, priority, attempt })))
    }
}
