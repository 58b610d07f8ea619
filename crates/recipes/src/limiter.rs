//! A rate limiter, by the generic cell rate algorithm.
//!
//! An id's key holds the time, in nanoseconds, at which its allowance will be whole again. It expires
//! then, so idle ids take no memory.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardis_commands::{Backend, Expiry, cmd};
use shardis_keyspace::Result;

use crate::state::{Uncounted, escaped, millis, naming, numbers, require};
use crate::waiting::limit_of;

const NS_PER_MS: u128 = 1_000_000;

/// Gives each id an allowance, which comes back evenly as time passes.
#[derive(Clone, Debug)]
pub struct RateLimiter<B> {
    backend: B,
    prefix: Arc<str>,
    /// How long one unit takes to come back.
    interval_ns: u128,
    burst: u32,
}

/// What a [`RateLimiter`] says to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    /// It may go ahead, and has been counted.
    Allowed {
        /// How many more could go now.
        remaining: u32,
    },
    /// It may not, and has not been counted.
    Denied {
        /// When it could.
        retry_after: Duration,
    },
}

impl Decision {
    /// Whether the request may go ahead.
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allowed { .. })
    }
}

/// The first millisecond in which a key that holds `whole_at` says nothing.
fn expiry_of(whole_at: u128) -> Expiry {
    let is_between_ticks = !whole_at.is_multiple_of(NS_PER_MS);
    let ms = whole_at.div_ceil(NS_PER_MS) + u128::from(is_between_ticks);
    Expiry::AtMs(ms.min(i64::MAX as u128) as u64)
}

impl<B: Backend> RateLimiter<B> {
    /// The limiter of this name. An idle id may make `limit` requests at once, and then `limit` more
    /// spread over each `period`.
    pub fn new(backend: &B, name: impl Display, limit: u32, period: Duration) -> Result<Self> {
        // No hash tag, so that the ids spread over a Cluster.
        let prefix = format!("shardis:limit:{}:", escaped(name));
        require(
            limit > 0 && !period.is_zero(),
            &prefix,
            "the limit and the period must be above zero",
        )?;
        backend.check_never_evicts(prefix.as_bytes())?;
        let interval_ns = (u128::from(millis(period)) * NS_PER_MS).div_ceil(limit.into());
        Ok(Self { backend: backend.clone(), prefix: prefix.into(), interval_ns, burst: limit })
    }

    /// Changes how many requests an idle id may make at once.
    pub fn with_burst(self, burst: u32) -> Result<Self> {
        require(burst > 0, &*self.prefix, "the burst must be above zero")
            .map(|()| Self { burst, ..self })
    }

    /// Decides on one request from `id`.
    pub fn check(&self, id: impl Display) -> Result<Decision> {
        self.check_many(id, 1)
    }

    /// Decides on a request that counts as `cost`, which may be no more than the burst.
    pub fn check_many(&self, id: impl Display, cost: u32) -> Result<Decision> {
        self.decide(&self.key(id), cost).map(|(decision, _)| decision)
    }

    /// Waits until a request from `id` is allowed, and counts it. Returns false once `timeout` has passed.
    pub fn acquire(&self, id: impl Display, timeout: impl Into<Option<Duration>>) -> Result<bool> {
        pollster::block_on(self.acquire_async(id, timeout))
    }

    /// As [`Self::acquire`], as a future.
    pub async fn acquire_async(
        &self,
        id: impl Display,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<bool> {
        let (key, limit) = (self.key(id), limit_of(timeout.into()));
        loop {
            match self.decide(&key, 1)? {
                (Decision::Denied { retry_after }, now)
                    if limit.is_none_or(|at| Instant::now() < at) =>
                {
                    self.backend.alarm(None)?.by(limit).wait(Some(now + millis(retry_after))).await;
                }
                (decision, _) => return Ok(decision.is_allowed()),
            }
        }
    }

    fn key(&self, id: impl Display) -> String {
        [&*self.prefix, &escaped(id)].concat()
    }

    /// Also returns the time of the decision.
    fn decide(&self, key: &str, cost: u32) -> Result<(Decision, u64)> {
        require(
            cost <= self.burst,
            key,
            "the cost is more than the burst, so it can never be allowed",
        )?;
        let decided = Uncounted(&self.backend).transaction(&[key], |tx| {
            let [whole_at] = tx.read(cmd::get(key))?.map_or(Ok([0u128]), |it| numbers(&it, key))?;
            let (now_ms, now) = (tx.now_ms(), u128::from(tx.now_ms()) * NS_PER_MS);
            let mut store =
                |whole_at| _ = tx.queue(cmd::set_ex(key, whole_at, expiry_of(whole_at)));
            // The clock moves by milliseconds, so what came back during the last one is still there to use.
            let from = if whole_at.saturating_add(NS_PER_MS) > now { whole_at } else { now };
            // Under another quota, or before the clock went back, it may have owed more than it can now.
            let latest = now + self.interval_ns * u128::from(self.burst);
            let next = from.min(latest) + self.interval_ns * u128::from(cost);
            let decision = match latest.checked_sub(next) {
                Some(slack) => {
                    store(next);
                    let remaining = u32::try_from(slack / self.interval_ns).unwrap_or(u32::MAX);
                    Decision::Allowed { remaining }
                }
                None => {
                    if from > latest {
                        store(latest);
                    }
                    let wait_ms = (next - latest).div_ceil(NS_PER_MS) as u64;
                    Decision::Denied { retry_after: Duration::from_millis(wait_ms) }
                }
            };
            Ok((decision, now_ms))
        });
        decided.map_err(naming(key))
    }
}
