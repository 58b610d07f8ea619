//! The types in which callers set and read deadlines.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use shardis_keyspace::{Error, Result};

/// The time at which a key or a field expires. A `Duration` from now or a `SystemTime` converts to
/// an `Expiry`. Time is kept in milliseconds, and a duration is rounded up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    /// This many milliseconds from now.
    InMs(u64),
    /// This many milliseconds after the Unix epoch.
    AtMs(u64),
}

impl From<Duration> for Expiry {
    #[inline]
    fn from(ttl: Duration) -> Self {
        let part_ms = ttl.subsec_nanos().div_ceil(1_000_000);
        Self::InMs(ttl.as_secs().saturating_mul(1000).saturating_add(part_ms.into()))
    }
}

impl From<SystemTime> for Expiry {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Self::AtMs(since.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

impl Expiry {
    #[inline]
    pub(crate) fn deadline(self, now_ms: u64) -> Result<u64> {
        let deadline = match self {
            Self::InMs(ttl) => now_ms.saturating_add(ttl),
            Self::AtMs(deadline) => deadline,
        };
        if deadline > i64::MAX as u64 { Err(Error::InvalidExpiry) } else { Ok(deadline) }
    }
}

/// What a write does to a time to live. An [`Expiry`], a `Duration` or a `SystemTime` converts to
/// [`NewTtl::Set`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NewTtl {
    /// Removes the time to live. This is the default for `SET`, and is `PERSIST` in other commands.
    #[default]
    Clear,
    /// `KEEPTTL`: leaves the time to live as it is.
    Keep,
    /// Sets the time to live. A time that has passed deletes the key, and a zero duration is an
    /// error.
    Set(Expiry),
}

impl<E: Into<Expiry>> From<E> for NewTtl {
    #[inline]
    fn from(expiry: E) -> Self {
        Self::Set(expiry.into())
    }
}

/// The result of applying a [`NewTtl`] to a key: its new deadline, if any, or its deletion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Lives(Option<u64>),
    Expired,
}

impl NewTtl {
    #[inline(always)]
    pub(crate) fn fate(self, slot: &shardis_keyspace::Slot<'_>) -> Result<Fate> {
        Ok(match self {
            Self::Clear => Fate::Lives(None),
            Self::Keep => Fate::Lives(slot.deadline()),
            Self::Set(Expiry::InMs(0)) => return Err(Error::InvalidExpiry),
            Self::Set(expiry) => match (expiry.deadline(slot.now_ms())?, slot.now_ms()) {
                (deadline, now) if deadline <= now => Fate::Expired,
                (deadline, _) => Fate::Lives(Some(deadline)),
            },
        })
    }
}

/// The condition under which a new deadline replaces the current one. Having no deadline counts as
/// later than any deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ExpireIf {
    /// The deadline is always set.
    #[default]
    Always,
    /// `NX`: there must be no current deadline.
    NoTtl,
    /// `XX`: there must be a current deadline.
    HasTtl,
    /// `GT`: the new deadline must be later than the current one.
    Later,
    /// `LT`: the new deadline must be sooner than the current one.
    Sooner,
    /// `XX LT`: there must be a current deadline, and the new one must be sooner.
    HasTtlAndSooner,
}

impl ExpireIf {
    pub(crate) fn allows(self, old: Option<u64>, new: u64) -> bool {
        match self {
            Self::Always => true,
            Self::NoTtl => old.is_none(),
            Self::HasTtl => old.is_some(),
            Self::Later => old.is_some_and(|old| new > old),
            Self::Sooner => old.is_none_or(|old| new < old),
            Self::HasTtlAndSooner => old.is_some_and(|old| new < old),
        }
    }
}

/// How long a key or a field has left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// The key or field does not exist.
    Missing,
    /// The key or field exists, and does not expire.
    Never,
    /// The key or field expires after this long.
    In(Duration),
}

/// When a key or a field expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpireTime {
    /// The key or field does not exist.
    Missing,
    /// The key or field exists, and does not expire.
    Never,
    /// The key or field expires at this time.
    At(SystemTime),
}

impl Ttl {
    /// `found` is `None` for a missing key or field, and otherwise holds its deadline, if it has
    /// one.
    pub(crate) fn new(found: Option<Option<u64>>, now_ms: impl FnOnce() -> u64) -> Self {
        match found {
            None => Self::Missing,
            Some(None) => Self::Never,
            Some(Some(deadline)) => Self::In(Duration::from_millis(deadline - now_ms())),
        }
    }
}

impl ExpireTime {
    pub(crate) fn new(found: Option<Option<u64>>) -> Self {
        match Ttl::new(found, || 0) {
            Ttl::Missing => Self::Missing,
            Ttl::Never => Self::Never,
            Ttl::In(since_epoch) => Self::At(UNIX_EPOCH + since_epoch),
        }
    }
}
