//! A lock with a lease and a fencing token.
//!
//! The lock's key holds `token:owner:deadline`. Each token is at least one more than the last, and
//! at least the current time scaled by `TOKENS_PER_MS`. So tokens keep rising even after the key
//! has expired or a failover has lost it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use rand::RngExt;
use shardis_commands::{Backend, Expiry, Transaction, TransactionInternals, cmd};
use shardis_keyspace::{KeyProblem, Result};

use crate::io::{Io, Mode, block_on};
use crate::state::{key_for, lease_ms, numbers};
use crate::waiting::{Attempt, Line};

/// More tokens than a lock can hand out in a millisecond, so tokens never run ahead of the clock.
const TOKENS_PER_MS: u64 = 4096;
/// How long the key keeps the last token after a lease ends. Tokens keep rising as long as the
/// clock is set back by no more than this.
const KEPT_MS: u64 = 10 * 60 * 1000;

/// A mutual-exclusion lock with a lease: its holder loses it when the lease expires.
#[derive(Clone, Debug)]
pub struct Lock<B> {
    backend: B,
    key: Arc<str>,
    lease_ms: u64,
    line: Line,
}

/// A held [`Lock`]. Dropping it releases the lock, unless the lease has expired.
#[derive(Debug)]
#[must_use = "the lock is released when this is dropped"]
pub struct LockGuard<B: Backend> {
    lock: Lock<B>,
    token: u64,
    owner: u64,
    is_released: bool,
}

impl<B: Backend> Lock<B> {
    /// Opens the lock called `name`. A holder that has not released it after `lease` loses it.
    pub fn new(backend: &B, name: impl Display, lease: Duration) -> Result<Self> {
        let key = key_for(backend, "lock", name)?;
        Ok(Self {
            backend: backend.clone(),
            lease_ms: lease_ms(lease, &key)?,
            key: key.into(),
            line: Line::default(),
        })
    }

    two_forms! {
        /// Takes the lock if it is free.
        fn try_acquire, try_acquire_async() -> Result<Option<LockGuard<B>>> = take_if_free;

        /// Waits for the lock, or gives `None` once `timeout` has passed.
        fn acquire, acquire_async(timeout: impl Into<Option<Duration>>) -> Result<Option<LockGuard<B>>> = take;
    }

    async fn take_if_free(&self, mode: Mode) -> Result<Option<LockGuard<B>>> {
        self.attempt(mode).await.map(Attempt::done)
    }

    async fn take(
        &self,
        mode: Mode,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<Option<LockGuard<B>>> {
        self.line
            .wait((mode.on(&self.backend), &self.key), timeout.into(), || self.attempt(mode))
            .await
    }

    async fn attempt(&self, mode: Mode) -> Result<Attempt<LockGuard<B>>> {
        let owner = shardis_host::rng().random();
        let taken = self
            .change(mode.on(&self.backend).to_take(), |tx, [last, _, deadline], now| {
                if deadline > now {
                    return Ok(Err(deadline));
                }
                let token = last.saturating_add(1).max(now.saturating_mul(TOKENS_PER_MS));
                self.write(tx, [token, owner, now + self.lease_ms]);
                Ok(Ok(token))
            })
            .await?;
        Ok(match taken {
            Ok(token) => {
                Attempt::Done(LockGuard { lock: self.clone(), token, owner, is_released: false })
            }
            Err(deadline) => Attempt::Later(Some(deadline)),
        })
    }

    /// Runs `change` in a transaction, with the stored `[token, owner, deadline]` and the current
    /// time. All three are zero if the key is missing.
    async fn change<'a, T>(
        &'a self,
        io: Io<'a, B>,
        change: impl Fn(&mut Transaction<'_, 'a>, [u64; 3], u64) -> Result<T>,
    ) -> Result<T> {
        let key = &*self.key;
        io.transaction(&[key], |tx| {
            let state = tx.read(cmd::get(key))?.map_or(Ok([0; 3]), |it| numbers(&it, key))?;
            let now = tx.now_ms();
            change(tx, state, now)
        })
        .await
    }

    fn write<'a>(&'a self, tx: &mut Transaction<'_, 'a>, [token, owner, deadline]: [u64; 3]) {
        let expiry = Expiry::AtMs(deadline.max(tx.now_ms()) + KEPT_MS);
        tx.queue(cmd::set_ex(&*self.key, format!("{token}:{owner}:{deadline}"), expiry));
    }
}

impl<B: Backend> LockGuard<B> {
    /// A number that is higher for each later holder. Pass it with every write to the guarded
    /// resource, so that the resource can refuse a holder whose lease has expired.
    pub fn fencing_token(&self) -> u64 {
        self.token
    }

    two_forms! {
        /// Makes the lease end `lease` from now. Fails if the lease has already expired.
        fn extend, extend_async(lease: Duration) -> Result<()> = renew;
    }

    async fn renew(&self, mode: Mode, lease: Duration) -> Result<()> {
        self.end_after(mode, Some(lease_ms(lease, &self.lock.key)?)).await
    }

    /// Releases the lock. Fails if the lease has expired, and leaves any new holder alone.
    pub fn release(mut self) -> Result<()> {
        self.is_released = true;
        block_on(self.end_after(Mode::Blocking, None))
    }

    /// As [`Self::release`], as a future. Prefer this in async code: dropping the guard blocks the
    /// thread while it waits for a server or a disk sync.
    pub async fn release_async(mut self) -> Result<()> {
        self.is_released = true;
        self.end_after(Mode::Async, None).await
    }

    /// Makes the lease end `ms` from now, or releases the lock if `ms` is `None`.
    async fn end_after(&self, mode: Mode, ms: Option<u64>) -> Result<()> {
        let lock = &self.lock;
        lock.change(mode.on(&lock.backend), |tx, [token, owner, deadline], now| {
            if (token, owner) != (self.token, self.owner) || deadline <= now {
                return Err(KeyProblem::LeaseExpired.at(&*lock.key));
            }
            tx.needs_no_room();
            lock.write(tx, [token, owner, ms.map_or(0, |ms| now + ms)]);
            Ok(())
        })
        .await?;
        mode.on(&lock.backend).announce(&lock.key).await;
        Ok(())
    }
}

impl<B: Backend> Drop for LockGuard<B> {
    fn drop(&mut self) {
        if !self.is_released {
            let _ = block_on(self.end_after(Mode::Blocking, None));
        }
    }
}
