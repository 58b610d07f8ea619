//! A counting semaphore: a sorted set of permits, each scored by its deadline.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use shardis_commands::prelude::*;
use shardis_commands::{ExpireIf, Expiry, Transaction, TransactionInternals, ZRange, cmd};
use shardis_keyspace::{KeyProblem, Result};

use crate::io::{Mode, block_on};
use crate::state::{key_for, lease_ms, require};
use crate::waiting::{Attempt, Line};

/// A counting semaphore with leases: a holder loses its permit when the lease expires.
#[derive(Clone, Debug)]
pub struct Semaphore<B> {
    backend: B,
    key: Arc<str>,
    permits: usize,
    lease_ms: u64,
    line: Line,
}

/// One of a [`Semaphore`]'s permits. Dropping it gives it back.
#[derive(Debug)]
#[must_use = "the permit is given back when this is dropped"]
pub struct Permit<B: Backend> {
    semaphore: Semaphore<B>,
    id: u64,
    is_released: bool,
}

fn unexpired(now: u64) -> ZRange<'static> {
    ZRange::scores((now + 1) as f64..)
}

impl<B: Backend> Semaphore<B> {
    /// Opens the semaphore called `name`. A permit that has not been given back after `lease`
    /// expires.
    pub fn new(backend: &B, name: impl Display, permits: usize, lease: Duration) -> Result<Self> {
        let key = key_for(backend, "semaphore", name)?;
        require(permits > 0, &key, "a semaphore needs at least one permit")?;
        let lease_ms = lease_ms(lease, &key)?;
        Ok(Self {
            backend: backend.clone(),
            key: key.into(),
            permits,
            lease_ms,
            line: Line::default(),
        })
    }

    two_forms! {
        /// Takes a permit if one is free.
        fn try_acquire, try_acquire_async() -> Result<Option<Permit<B>>> = take_if_free;

        /// Waits for a permit, or gives `None` once `timeout` has passed.
        fn acquire, acquire_async(timeout: impl Into<Option<Duration>>) -> Result<Option<Permit<B>>> = take;

        /// How many permits are free.
        fn available, available_async() -> Result<usize> = count_free;
    }

    async fn take_if_free(&self, mode: Mode) -> Result<Option<Permit<B>>> {
        self.attempt(mode).await.map(Attempt::done)
    }

    async fn take(
        &self,
        mode: Mode,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<Permit<B>>> {
        self.line
            .wait((mode.on(&self.backend), &self.key), timeout.into(), || self.attempt(mode))
            .await
    }

    async fn count_free(&self, mode: Mode) -> Result<usize> {
        let io = mode.on(&self.backend);
        let held = io.read(cmd::zcount_opts(&*self.key, unexpired(io.now_ms().await?))).await?;
        Ok(self.permits.saturating_sub(held))
    }

    async fn attempt(&self, mode: Mode) -> Result<Attempt<Permit<B>>> {
        let (key, id) = (&*self.key, shardis_host::rng().random());
        let full_until = mode
            .on(&self.backend)
            .to_take()
            .transaction(&[key], |tx| {
                // With N permits, all are taken exactly when the Nth latest deadline is still in
                // the future.
                let now = tx.now_ms();
                let rank = self.permits.min(i64::MAX as usize) as i64 - 1;
                let last = tx.read(cmd::zrevrange(key, rank..=rank))?;
                let until =
                    last.first().map(|(_, deadline)| *deadline as u64).filter(|&at| at > now);
                if until.is_none() {
                    tx.asks_for_room_once();
                    tx.queue(cmd::zremrange(key, ZRange::scores(..=now as f64)));
                    self.hold(tx, id, now + self.lease_ms);
                }
                Ok(until)
            })
            .await?;
        Ok(match full_until {
            None => Attempt::Done(Permit { semaphore: self.clone(), id, is_released: false }),
            until => Attempt::Later(until),
        })
    }

    /// Records permit `id` until `deadline`, and makes the key last at least that long.
    fn hold<'a>(&'a self, tx: &mut Transaction<'_, 'a>, id: u64, deadline: u64) {
        tx.queue(cmd::zadd(&*self.key, id, deadline as f64));
        for condition in [ExpireIf::NoTtl, ExpireIf::Later] {
            tx.queue(cmd::expire_if(&*self.key, Expiry::AtMs(deadline), condition));
        }
    }
}

impl<B: Backend> Permit<B> {
    two_forms! {
        /// Makes the lease end `lease` from now. Fails if the lease has already expired.
        fn extend, extend_async(lease: Duration) -> Result<()> = renew;
    }

    async fn renew(&self, mode: Mode, lease: Duration) -> Result<()> {
        self.end_after(mode, Some(lease_ms(lease, &self.semaphore.key)?)).await
    }

    /// Gives the permit back. Fails if it has expired.
    pub fn release(mut self) -> Result<()> {
        self.is_released = true;
        block_on(self.end_after(Mode::Blocking, None))
    }

    /// As [`Self::release`], as a future. Prefer this in async code: dropping the permit blocks the
    /// thread while it waits for a server or a disk sync.
    pub async fn release_async(mut self) -> Result<()> {
        self.is_released = true;
        self.end_after(Mode::Async, None).await
    }

    /// Makes the lease end `ms` from now, or releases the permit if `ms` is `None`.
    async fn end_after(&self, mode: Mode, ms: Option<u64>) -> Result<()> {
        let (Semaphore { backend, key, .. }, id) = (&self.semaphore, self.id);
        let key = &**key;
        mode.on(backend)
            .transaction(&[key], |tx| {
                let now = tx.now_ms();
                if tx.read(cmd::zscore(key, id))?.is_none_or(|deadline| deadline as u64 <= now) {
                    return Err(KeyProblem::LeaseExpired.at(key));
                }
                tx.needs_no_room();
                match ms {
                    Some(ms) => self.semaphore.hold(tx, id, now + ms),
                    None => _ = tx.queue(cmd::zrem(key, id)),
                }
                Ok(())
            })
            .await?;
        mode.on(backend).announce(key).await;
        Ok(())
    }
}

impl<B: Backend> Drop for Permit<B> {
    fn drop(&mut self) {
        if !self.is_released {
            let _ = block_on(self.end_after(Mode::Blocking, None));
        }
    }
}
