//! A rate limiter, by the generic cell rate algorithm.
//!
//! Untrusted clients control how many ids there are, so ids share a fixed number of
//! [buckets](bucket), which bounds the memory. A bucket expires once its ids are idle.

mod bucket;
mod layout;

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use shardis_commands::{Backend, ExpireIf, Expiry, Internals, Place, cmd};
use shardis_keyspace::{Result, Slot};

use self::bucket::{Bucket, ENTRY_BYTES, Entry, MAX_TIME, TICKS_PER_MS, Writes, expiry_ms};
use crate::counters::Counters;
use crate::io::{Io, Mode, block_on};
use crate::state::{KeyBuffer, check_never_evicts, escaped, millis, require};
use crate::waiting::limit_of;

/// The longest time that a full burst may take to refill: a century, in ticks.
const MAX_WINDOW: u64 = 36_525 * 86_400_000 * TICKS_PER_MS;

/// A rate limiter. Each id has an allowance of requests, which refills at a steady rate.
///
/// A limiter takes at most a third of a store's limit, and at most 90 MB, which holds 8 million
/// active ids. With more ids than fit, some are denied too soon, but none is allowed too much.
#[derive(Clone, Debug)]
pub struct RateLimiter<B> {
    backend: B,
    /// The prefix of this limiter's bucket keys.
    stem: Arc<str>,
    buckets: u32,
    /// How many ticks it takes to refill one unit of allowance.
    interval: u64,
    burst: u32,
    /// The counts of denied and of allowed requests, in that order.
    counts: Arc<Counters<2>>,
}

/// A [`RateLimiter`]'s answer to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Decision {
    /// The request may go ahead, and has been charged to the id's allowance.
    Allowed {
        /// How many more requests from this id would be allowed now.
        remaining: u32,
    },
    /// The request is refused, and has not been charged to the id's allowance.
    Denied {
        /// How long until the same request would be allowed.
        retry_after: Duration,
    },
}

impl Decision {
    /// Whether the request may go ahead.
    pub fn is_allowed(self) -> bool {
        matches!(self, Self::Allowed { .. })
    }
}

/// Counts of the decisions made by a [`RateLimiter`] and its clones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LimiterStats {
    /// Requests that were allowed.
    pub allowed: u64,
    /// Requests that were denied.
    pub denied: u64,
}

/// A request from one id.
#[derive(Clone, Copy)]
struct Request<'a> {
    key: &'a [u8],
    fingerprint: u32,
    cost: u32,
}

/// A decision, and the changes that it makes to the bucket.
struct Verdict {
    decision: Decision,
    writes: Writes,
    /// `[needed, extended]`. The bucket must last until `needed`. If it would expire sooner, its
    /// deadline becomes `extended`, so that few requests have to change the deadline.
    deadlines_ms: [u64; 2],
}

impl<B: Backend> RateLimiter<B> {
    /// Opens the limiter called `name`. An idle id may make `limit` requests at once, and then
    /// `limit` more spread over each `period`.
    pub fn new(backend: &B, name: impl Display, limit: u32, period: Duration) -> Result<Self> {
        // No hash tag, so that the buckets spread over a Cluster.
        let stem = format!("{}{}#", layout::PREFIX, escaped(name));
        require(
            limit > 0 && !period.is_zero(),
            &stem,
            "the limit and the period must be above zero",
        )?;
        check_never_evicts(backend, &stem)?;
        let interval = (millis(period) * TICKS_PER_MS).div_ceil(limit.into());
        let buckets = layout::bucket_count(backend)?;
        let counts = Arc::default();
        Self { backend: backend.clone(), stem: stem.into(), buckets, interval, burst: 1, counts }
            .with_burst(limit)
    }

    /// Changes how many requests an idle id may make at once.
    pub fn with_burst(self, burst: u32) -> Result<Self> {
        require(burst > 0, &*self.stem, "the burst must be above zero")?;
        Ok(Self { burst, interval: self.interval.min(MAX_WINDOW / u64::from(burst)), ..self })
    }

    /// Decides on one request from `id`.
    #[inline]
    pub fn check(&self, id: impl Display) -> Result<Decision> {
        self.check_many(id, 1)
    }

    /// As [`Self::check`], as a future.
    #[inline]
    pub fn check_async(&self, id: impl Display) -> impl Future<Output = Result<Decision>> {
        self.check_many_async(id, 1)
    }

    /// Decides on a request that counts as `cost` requests. Fails if `cost` is more than the burst.
    #[inline]
    pub fn check_many(&self, id: impl Display, cost: u32) -> Result<Decision> {
        let mut buffer = KeyBuffer::new();
        let request = self.request(&mut buffer, &id, cost)?;
        let Place::Local(keyspace) = self.backend.place() else {
            return Ok(self.count(block_on(self.decide(Mode::Blocking, request))?.0));
        };
        let mut access = keyspace.access();
        let decided = access.write(request.key, |slot| self.decide_in(slot, request));
        Ok(self.count(access.finish(decided)?))
    }

    /// As [`Self::check_many`], as a future.
    pub async fn check_many_async(&self, id: impl Display, cost: u32) -> Result<Decision> {
        if Mode::Async.on(&self.backend).is_direct() {
            return self.check_many(id, cost);
        }
        let mut buffer = KeyBuffer::new();
        let request = self.request(&mut buffer, &id, cost)?;
        Ok(self.count(Box::pin(self.decide(Mode::Async, request)).await?.0))
    }

    two_forms! {
        /// Waits until a request from `id` is allowed, and charges it to the allowance. Returns
        /// false once `timeout` has passed.
        fn acquire, acquire_async(id: impl Display, timeout: impl Into<Option<Duration>>) -> Result<bool> = wait;
    }

    /// Counts of the decisions that this limiter and its clones have made since it was created.
    pub fn stats(&self) -> LimiterStats {
        let [denied, allowed] = self.counts.totals();
        LimiterStats { allowed, denied }
    }

    #[inline(always)]
    fn count(&self, decision: Decision) -> Decision {
        self.counts.add(decision.is_allowed().into(), 1);
        decision
    }

    async fn wait(
        &self,
        mode: Mode,
        id: impl Display,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<bool> {
        let mut buffer = KeyBuffer::new();
        let limit = limit_of(timeout.into());
        let request = self.request(&mut buffer, &id, 1)?;
        loop {
            match self.decide(mode, request).await? {
                (Decision::Denied { retry_after }, now)
                    if limit.is_none_or(|at| Instant::now() < at) =>
                {
                    let alarm = mode.on(&self.backend).alarm(None).await?;
                    alarm.by(limit).wait(Some(now + millis(retry_after))).await;
                }
                (decision, _) => return Ok(self.count(decision).is_allowed()),
            }
        }
    }

    #[inline(always)]
    fn request<'a>(
        &self,
        buffer: &'a mut KeyBuffer,
        id: &impl Display,
        cost: u32,
    ) -> Result<Request<'a>> {
        require(
            cost <= self.burst,
            &*self.stem,
            "the cost is more than the burst, so it can never be allowed",
        )?;
        let (number, fingerprint) = bucket::locate(id, self.buckets);
        Ok(Request { key: buffer.join(self.stem.as_bytes(), &number), fingerprint, cost })
    }

    /// Returns the decision, and the backend's time in milliseconds when it was made.
    async fn decide(&self, mode: Mode, request: Request<'_>) -> Result<(Decision, u64)> {
        let io = mode.on(&self.backend);
        let Place::Local(keyspace) = self.backend.place() else {
            return self.decide_remotely(io, request).await;
        };
        io.write((keyspace, request.key), |slot| {
            Ok((self.decide_in(slot, request)?, slot.now_ms()))
        })
        .await
    }

    #[inline(always)]
    fn decide_in(&self, slot: &mut Slot<'_>, request: Request<'_>) -> Result<Decision> {
        let (now_ms, old_deadline) = (slot.now_ms(), slot.deadline());
        let Verdict { decision, writes, deadlines_ms: [needed, deadline] } =
            self.judge(layout::parse(slot.string()?, request.key)?, request, now_ms);
        if writes.is_empty() {
            return Ok(decision);
        }
        if !slot.exists() {
            let mut bytes = Vec::new();
            bucket::apply(&mut bytes, &writes);
            return slot
                .put_string_often(&bytes, Some(deadline.max(now_ms + 1)))
                .map(|()| decision);
        }
        slot.edit_string(bucket::len_for(&writes), |bytes, log| {
            for &(offset, entry) in &writes {
                bytes[offset..][..ENTRY_BYTES].copy_from_slice(&entry.0);
                log.range(bytes, offset..offset + ENTRY_BYTES);
            }
        })?;
        if old_deadline.is_some_and(|at| at < needed) {
            slot.set_deadline(Some(deadline))?;
        }
        Ok(decision)
    }

    async fn decide_remotely<'a>(
        &self,
        io: Io<'a, B>,
        request: Request<'a>,
    ) -> Result<(Decision, u64)> {
        let key = request.key;
        io.transaction(&[request.key], |tx| {
            let (bytes, now_ms) = (tx.read(cmd::get(key))?, tx.now_ms());
            let Verdict { decision, writes, deadlines_ms: [_, deadline] } =
                self.judge(layout::parse(bytes.as_deref(), request.key)?, request, now_ms);
            for &(offset, entry) in &writes {
                tx.queue(cmd::setrange(key, offset, entry.0));
            }
            if !writes.is_empty() {
                let condition = if bytes.is_some() { ExpireIf::Later } else { ExpireIf::NoTtl };
                tx.queue(cmd::expire_if(key, Expiry::AtMs(deadline), condition));
            }
            Ok((decision, now_ms))
        })
        .await
    }

    #[inline(always)]
    fn judge(&self, bucket: Bucket<'_>, request: Request<'_>, now_ms: u64) -> Verdict {
        let now = now_ms.saturating_mul(TICKS_PER_MS).min(MAX_TIME);
        // The clock moves in whole milliseconds, so allowance that refilled during the last
        // millisecond is still available. Only an earlier time counts as idle.
        let idle_before = (now + 1).saturating_sub(TICKS_PER_MS);
        let (time, found) = bucket.find(request.fingerprint);
        let from = if time < idle_before { now } else { time };
        // The stored time can be later than `latest` if it was written under another quota, or
        // before the clock went back. It is then capped.
        let latest = now + self.interval * u64::from(self.burst);
        let next = from.min(latest) + self.interval * u64::from(request.cost);
        let decision = match latest.checked_sub(next) {
            Some(slack) => Decision::Allowed {
                remaining: u32::try_from(slack / self.interval).unwrap_or(u32::MAX),
            },
            None => Decision::Denied {
                retry_after: Duration::from_millis((next - latest).div_ceil(TICKS_PER_MS)),
            },
        };
        let time = next.min(latest);
        let mut writes = Writes::new();
        if decision.is_allowed() || from > latest {
            writes = bucket.put(Entry::new(request.fingerprint, time), found, idle_before);
        }
        if bucket.floor() > latest {
            writes.push((0, Entry::new(0, latest)));
        }
        Verdict { decision, writes, deadlines_ms: [time, latest].map(expiry_ms) }
    }
}
