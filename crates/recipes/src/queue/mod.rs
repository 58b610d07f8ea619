//! A delay and priority queue that delivers each job until it is acknowledged.
//!
//! Before a worker takes a job, it moves to the ready set any jobs that have fallen due or whose
//! lease has ended. So redelivery needs no background task. Only a push can be refused for lack of
//! memory, so a queue that has filled its store can still be drained.

mod job;
mod keys;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

pub use job::{Failed, Job, JobCounts, JobOptions};
use shardis_commands::{Backend, ToValue, Transaction, TransactionInternals, ZRange, cmd};
use shardis_keyspace::{Error, KeyProblem, Result, Value};

use self::job::DELIVERIES_A_LIFE;
use self::keys::Keys;
use crate::io::Mode;
use crate::state::{key_for, lease_ms, millis, numbers, require};
use crate::waiting::{Attempt, Line};

/// Bounds how long one transaction takes when many jobs fall due together.
const PROMOTED_AT_ONCE: usize = 128;

/// A job queue with delays and priorities. A job is delivered again until it is acknowledged.
#[derive(Clone, Debug)]
pub struct Queue<B> {
    backend: B,
    keys: Arc<Keys>,
    lease_ms: u64,
    max_attempts: u64,
    /// The delay after a first failure, and the cap on that delay as it doubles.
    backoff_ms: [u64; 2],
    line: Line,
}

impl<B: Backend> Queue<B> {
    /// Opens the queue called `name`. A worker has `lease` to acknowledge a job that it reserves.
    pub fn new(backend: &B, name: impl Display, lease: Duration) -> Result<Self> {
        let keys = Arc::new(Keys::new(key_for(backend, "queue", name)?));
        let lease_ms = lease_ms(lease, &keys.name)?;
        keys.list_priorities(backend)?;
        Ok(Self {
            backend: backend.clone(),
            keys,
            lease_ms,
            max_attempts: u64::MAX,
            backoff_ms: [1000, 3_600_000],
            line: Line::default(),
        })
    }

    /// Limits how often a job is delivered. A job that has been delivered `max_attempts` times
    /// becomes a dead letter when it [fails](Self::fail) or falls due again.
    pub fn with_max_attempts(self, max_attempts: u64) -> Result<Self> {
        require(max_attempts > 0, &self.keys.name, "a job needs at least one attempt")?;
        Ok(Self { max_attempts, ..self })
    }

    /// Sets how long a job that [fails](Self::fail) waits before its next delivery. The delay
    /// starts at `first` and doubles with each attempt, up to `most`. The defaults are a second and
    /// an hour.
    #[must_use]
    pub fn with_backoff(self, first: Duration, most: Duration) -> Self {
        Self { backoff_ms: [first, most].map(millis), ..self }
    }

    two_forms! {
        /// Adds a job that is due now, with priority zero, and returns its id.
        fn push, push_async(payload: impl ToValue) -> Result<u64> = add_plain;

        /// As [`Self::push`], with a delay or a priority.
        fn push_with, push_with_async(payload: impl ToValue, options: JobOptions) -> Result<u64> = add;

        /// Reserves the due job with the highest priority, if any job is due.
        fn try_reserve, try_reserve_async() -> Result<Option<Job>> = take_if_due;

        /// Waits for a job, or gives `None` once `timeout` has passed.
        fn reserve, reserve_async(timeout: impl Into<Option<Duration>>) -> Result<Option<Job>> = take;

        /// Acknowledges a finished job, which removes it. Fails if the job has since been delivered
        /// again, or is gone.
        fn ack, ack_async(job: &Job) -> Result<()> = acknowledge;

        /// Reports that a job has failed. The job is delivered again after the
        /// [backoff](Self::with_backoff), or becomes a dead letter if it has used all its
        /// [attempts](Self::with_max_attempts). Returns the same errors as [`Self::ack`].
        fn fail, fail_async(job: &Job) -> Result<Failed> = retry_or_bury;

        /// Schedules a job's next delivery for `delay` from now. Use a short delay to retry soon
        /// after a failure, or one longer than the lease to give its worker more time. Returns the
        /// same errors as [`Self::ack`].
        fn redeliver_in, redeliver_in_async(job: &Job, delay: Duration) -> Result<()> = postpone;

        /// Removes a job in any state, even a dead letter, and returns whether it existed. A worker
        /// that has reserved the job is not stopped, but cannot acknowledge it.
        fn cancel, cancel_async(id: u64) -> Result<bool> = remove;

        /// The dead letters, oldest first. They stay until they are revived or cancelled.
        fn dead_letters, dead_letters_async() -> Result<Vec<Job>> = list_dead;

        /// Makes a dead letter ready again, with its attempts reset to zero. Returns whether there
        /// was a dead letter with this id.
        fn revive, revive_async(id: u64) -> Result<bool> = unbury;

        /// How many jobs there are in each state.
        fn counts, counts_async() -> Result<JobCounts> = count_each;

        /// How many jobs have not been acknowledged: due, delayed or reserved.
        fn len, len_async() -> Result<usize> = count;
    }

    /// Whether no job is due, delayed or reserved. Dead letters do not count.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.len()? == 0)
    }

    #[cfg(feature = "serde")]
    two_forms! {
        /// As [`Self::push_with`], for a payload that [`Job::json`] reads.
        fn push_json, push_json_async[T: serde::Serialize](payload: &T, options: JobOptions) -> Result<u64> = add_json;
    }

    #[cfg(feature = "serde")]
    async fn add_json(
        &self,
        mode: Mode,
        payload: &impl serde::Serialize,
        options: JobOptions,
    ) -> Result<u64> {
        let unencodable = |error: serde_json::Error| {
            KeyProblem::Unencodable(error.to_string()).at(&self.keys.name)
        };
        self.add(mode, serde_json::to_vec(payload).map_err(unencodable)?, options).await
    }

    fn add_plain(&self, mode: Mode, payload: impl ToValue) -> impl Future<Output = Result<u64>> {
        self.add(mode, payload, JobOptions::default())
    }

    async fn add(
        &self,
        mode: Mode,
        payload: impl ToValue,
        JobOptions { delay, priority }: JobOptions,
    ) -> Result<u64> {
        let (io, keys) = (mode.on(&self.backend), &*self.keys);
        let payload = Value::new(&payload.to_bytes());
        let id = io.run(cmd::incr(&keys.last)).await.map_err(|error| match error {
            Error::NotAnInteger => KeyProblem::Failed(error).at(&keys.last),
            error => error,
        })? as u64;
        let name = job::name(id, priority);
        let set = if delay.is_zero() { &keys.ready } else { &keys.waiting };
        let used = [&keys.payloads, set, &keys.priorities];
        io.transaction(&used[..2 + usize::from(priority != 0)], |tx| {
            tx.asks_for_room_once();
            let score = if delay.is_zero() {
                -f64::from(priority)
            } else {
                (tx.now_ms() + millis(delay)) as f64
            };
            tx.queue(cmd::hset(&keys.payloads, &name, &payload));
            tx.queue(cmd::zadd(set, &name, score));
            if priority != 0 {
                tx.queue(cmd::hset(&keys.priorities, id, priority));
            }
            Ok(())
        })
        .await?;
        io.announce(&keys.payloads).await;
        Ok(id)
    }

    async fn take_if_due(&self, mode: Mode) -> Result<Option<Job>> {
        self.attempt(mode).await.map(Attempt::done)
    }

    async fn take(&self, mode: Mode, timeout: impl Into<Option<Duration>>) -> Result<Option<Job>> {
        self.line
            .wait((mode.on(&self.backend), &self.keys.payloads), timeout.into(), || {
                self.attempt(mode)
            })
            .await
    }

    async fn attempt(&self, mode: Mode) -> Result<Attempt<Job>> {
        let (io, keys) = (mode.on(&self.backend).to_take(), self.keys.all());
        loop {
            // A step uses every key except `:priorities`, which comes last.
            if let Some(attempt) = io.transaction(&keys[..6], |tx| self.step(tx)).await? {
                return Ok(attempt);
            }
        }
    }

    /// Moves a batch of due jobs to the ready set or, if there are none to move, reserves the first
    /// ready job. Returns `None` if it only moved jobs or made a dead letter, and must run again.
    fn step<'a>(&'a self, tx: &mut Transaction<'_, 'a>) -> Result<Option<Attempt<Job>>> {
        let keys = &*self.keys;
        let now = tx.now_ms();
        let mut next_due = None;
        for timed in [&keys.waiting, &keys.reserved] {
            let first = tx.look(cmd::zrange_with(timed, ZRange::ranks(0..1), |mut it| {
                it.next().map(|(_, at)| at as u64)
            }))?;
            if first.is_some_and(|at| at <= now) {
                let due = ZRange::scores(..=now as f64).limit(0, PROMOTED_AT_ONCE);
                let due = tx.look(cmd::zrange_opts(timed, due))?;
                let parse =
                    |(name, _)| job::parse(&name, timed).map(|(_, priority)| (name, priority));
                let due = due.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
                tx.rearrange(cmd::zremrange(timed, ZRange::ranks(0..due.len() as i64)))?;
                for (name, priority) in due {
                    if *timed == keys.reserved {
                        tx.rearrange(cmd::hincr_by(&keys.attempts, name.clone(), 1))?;
                    }
                    tx.rearrange(cmd::zadd(&keys.ready, name, -f64::from(priority)))?;
                }
                return Ok(None);
            }
            next_due = next_due.into_iter().chain(first).min();
        }
        let first = cmd::zrange_with(&keys.ready, ZRange::ranks(0..1), |mut it| {
            it.next().map(|(name, _)| Value::new(name))
        });
        let Some(name) = tx.look(first)? else { return Ok(Some(Attempt::Later(next_due))) };
        let delivery = self.ended_deliveries(tx, &name)? + 1;
        let job = Job::new(job::parse(&name, &keys.ready)?, self.payload(tx, &name)?, delivery);
        tx.rearrange(cmd::zrem(&keys.ready, name.clone()))?;
        if job.attempt > self.max_attempts {
            return self.bury(tx, &name, job.payload).map(|()| None);
        }
        tx.rearrange(cmd::zadd(&keys.reserved, name, (now + self.lease_ms) as f64))?;
        Ok(Some(Attempt::Done(job)))
    }

    fn ended_deliveries(&self, tx: &mut Transaction<'_, '_>, name: &Value) -> Result<u64> {
        let attempts = tx.look(cmd::hget(&self.keys.attempts, name))?;
        attempts.map_or(Ok(0), |it| numbers(&it, &self.keys.attempts).map(|[attempts]| attempts))
    }

    fn payload(&self, tx: &mut Transaction<'_, '_>, name: &Value) -> Result<Value> {
        let missing = || {
            KeyProblem::Undecodable(format!("job {name} has no payload")).at(&self.keys.payloads)
        };
        tx.look(cmd::hget(&self.keys.payloads, name))?.ok_or_else(missing)
    }

    /// Makes a job a dead letter. The caller has removed it from its sorted set.
    fn bury<'a>(
        &'a self,
        tx: &mut Transaction<'_, 'a>,
        name: &Value,
        payload: Value,
    ) -> Result<()> {
        tx.rearrange(cmd::hdel(&self.keys.payloads, name.clone()))?;
        tx.rearrange(cmd::hset(&self.keys.dead, name.clone(), payload))?;
        Ok(())
    }

    /// Checks that the worker still owns `job`, then calls `change` with the job's name and the
    /// sorted set that holds it. A worker still owns a job after its lease ends, until the job is
    /// delivered again.
    async fn take_back<'a>(
        &'a self,
        (mode, job): (Mode, &Job),
        change: impl Fn(&mut Transaction<'_, 'a>, &Value, &'a str) -> Result<()>,
    ) -> Result<()> {
        let (keys, name) = (&*self.keys, job::name(job.id, job.priority));
        let gone = || KeyProblem::JobGone { id: job.id }.at(&keys.name);
        mode.on(&self.backend)
            .transaction(&keys.all(), |tx| {
                let mut holder = None;
                for set in [&keys.reserved, &keys.waiting, &keys.ready] {
                    if holder.is_none() && tx.look(cmd::zscore(set, &name))?.is_some() {
                        holder = Some(set);
                    }
                }
                let holder = holder.ok_or_else(gone)?;
                let is_under_way = *holder == keys.reserved;
                if self.ended_deliveries(tx, &name)? + u64::from(is_under_way) != job.delivery {
                    return Err(KeyProblem::LeaseExpired.at(&keys.name));
                }
                change(tx, &name, holder)
            })
            .await
    }

    async fn acknowledge(&self, mode: Mode, job: &Job) -> Result<()> {
        self.take_back((mode, job), |tx, name, holder| {
            tx.rearrange(cmd::zrem(holder, name.clone()))?;
            self.forget(tx, name, (job.id, job.priority), &self.keys.payloads)
        })
        .await
    }

    /// Deletes a job's payload, attempt count and priority. `holder` is the hash that has the
    /// payload: `:payloads` or `:dead`.
    fn forget<'a>(
        &'a self,
        tx: &mut Transaction<'_, 'a>,
        name: &Value,
        (id, priority): (u64, i32),
        holder: &'a str,
    ) -> Result<()> {
        tx.rearrange(cmd::hdel(holder, name.clone()))?;
        tx.rearrange(cmd::hdel(&self.keys.attempts, name.clone()))?;
        if priority != 0 {
            tx.rearrange(cmd::hdel(&self.keys.priorities, id))?;
        }
        Ok(())
    }

    async fn retry_or_bury(&self, mode: Mode, job: &Job) -> Result<Failed> {
        if job.attempt >= self.max_attempts {
            let bury = self.take_back((mode, job), |tx, name, holder| {
                let payload = self.payload(tx, name)?;
                tx.rearrange(cmd::zrem(holder, name.clone()))?;
                tx.rearrange(cmd::hset(&self.keys.attempts, name.clone(), job.delivery))?;
                self.bury(tx, name, payload)
            });
            return bury.await.map(|()| Failed::Dead);
        }
        let [first, most] = self.backoff_ms;
        let doublings = job.attempt.saturating_sub(1).min(63);
        let delay = Duration::from_millis(first.saturating_mul(1 << doublings).min(most));
        self.postpone(mode, job, delay).await.map(|()| Failed::RetriedIn(delay))
    }

    async fn postpone(&self, mode: Mode, job: &Job, delay: Duration) -> Result<()> {
        let keys = &*self.keys;
        self.take_back((mode, job), |tx, name, holder| {
            let payload = self.payload(tx, name)?;
            tx.rearrange(cmd::zrem(holder, name.clone()))?;
            tx.rearrange(cmd::zadd(
                &keys.waiting,
                name.clone(),
                (tx.now_ms() + millis(delay)) as f64,
            ))?;
            tx.rearrange(cmd::hset(&keys.attempts, name.clone(), job.delivery))?;
            // The payload is unchanged. Writing it again wakes the waiters, who listen to this key.
            tx.rearrange(cmd::hset(&keys.payloads, name.clone(), payload))?;
            Ok(())
        })
        .await?;
        mode.on(&self.backend).announce(&keys.payloads).await;
        Ok(())
    }

    fn priority_of(&self, tx: &mut Transaction<'_, '_>, id: u64) -> Result<i32> {
        let stored = tx.look(cmd::hget(&self.keys.priorities, id))?;
        stored.map_or(Ok(0), |it| numbers(&it, &self.keys.priorities).map(|[priority]| priority))
    }

    async fn remove(&self, mode: Mode, id: u64) -> Result<bool> {
        let keys = &*self.keys;
        mode.on(&self.backend)
            .transaction(&keys.all(), |tx| {
                let priority = self.priority_of(tx, id)?;
                let name = job::name(id, priority);
                for holder in [&keys.payloads, &keys.dead] {
                    if tx.look(cmd::hexists(holder, &name))? {
                        for set in [&keys.ready, &keys.waiting, &keys.reserved] {
                            tx.rearrange(cmd::zrem(set, name.clone()))?;
                        }
                        self.forget(tx, &name, (id, priority), holder)?;
                        return Ok(true);
                    }
                }
                Ok(false)
            })
            .await
    }

    async fn list_dead(&self, mode: Mode) -> Result<Vec<Job>> {
        let keys = &*self.keys;
        mode.on(&self.backend)
            .transaction(&[&keys.dead, &keys.attempts], |tx| {
                let mut dead = tx.look(cmd::hgetall(&keys.dead))?;
                dead.sort_unstable();
                let names: Vec<_> = dead.iter().map(|(name, _)| name.clone()).collect();
                let attempts = if names.is_empty() {
                    Vec::new()
                } else {
                    tx.look(cmd::hmget(&keys.attempts, &names))?
                };
                let job = |((name, payload), attempts): ((Value, Value), Option<Value>)| {
                    let [delivery] = attempts.map_or(Ok([0]), |it| numbers(&it, &keys.attempts))?;
                    Ok(Job::new(job::parse(&name, &keys.dead)?, payload, delivery))
                };
                dead.into_iter().zip(attempts).map(job).collect()
            })
            .await
    }

    async fn unbury(&self, mode: Mode, id: u64) -> Result<bool> {
        let (io, keys) = (mode.on(&self.backend), &*self.keys);
        let all = keys.all();
        let revived = io.transaction(&all, |tx| {
            let priority = self.priority_of(tx, id)?;
            let name = job::name(id, priority);
            let Some(payload) = tx.look(cmd::hget(&keys.dead, &name))? else { return Ok(false) };
            let lives = self.ended_deliveries(tx, &name)? / DELIVERIES_A_LIFE + 1;
            tx.rearrange(cmd::hdel(&keys.dead, name.clone()))?;
            tx.rearrange(cmd::hset(&keys.attempts, name.clone(), lives * DELIVERIES_A_LIFE))?;
            tx.rearrange(cmd::hset(&keys.payloads, name.clone(), payload))?;
            tx.rearrange(cmd::zadd(&keys.ready, name, -f64::from(priority)))?;
            Ok(true)
        });
        let is_revived = revived.await?;
        io.announce(&keys.payloads).await;
        Ok(is_revived)
    }

    async fn count_each(&self, mode: Mode) -> Result<JobCounts> {
        let keys = &*self.keys;
        mode.on(&self.backend)
            .transaction(&keys.all(), |tx| {
                let later = ZRange::scores((tx.now_ms() + 1) as f64..);
                let delayed = tx.look(cmd::zcount_opts(&keys.waiting, later))?;
                let reserved = tx.look(cmd::zcount_opts(&keys.reserved, later))?;
                let ready = tx.look(cmd::hlen(&keys.payloads))?.saturating_sub(delayed + reserved);
                Ok(JobCounts { ready, delayed, reserved, dead: tx.look(cmd::hlen(&keys.dead))? })
            })
            .await
    }

    async fn count(&self, mode: Mode) -> Result<usize> {
        mode.on(&self.backend).read(cmd::hlen(&self.keys.payloads)).await
    }
}
