//! Reading and decoding a cache entry.

use shardis_commands::{Backend, ExpireIf, Expiry, Internals, Place, ToValue, Ttl, cmd};
use shardis_keyspace::{AnyValue, Entry, Result, Value};

use super::codec::Codec;
use super::settings::Cache;
use super::stored::{self, Terms};
use crate::io::Io;

/// The result of [`Cache::glance`], the fast path of a lookup.
pub(super) enum Glance<V> {
    Fresh(Option<V>),
    Missing,
    /// The fast path cannot tell, so the caller must use [`Cache::examine`].
    Unsure,
}

/// The result of [`Cache::examine`].
pub(super) struct Found<V> {
    pub bytes: Option<Value>,
    /// `None` unless the bytes decode and their tags are still valid. `Some(None)` is a cached "not
    /// found".
    pub answer: Option<Option<V>>,
    pub is_stale: bool,
}

impl<V> Default for Found<V> {
    fn default() -> Self {
        Self { bytes: None, answer: None, is_stale: false }
    }
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    /// The fast path of a lookup, and the only read that most lookups need. A store counts only
    /// this read as a hit or a miss. On a server the result is always `Unsure`.
    #[inline(always)]
    pub(super) fn glance(&self, key: &[u8]) -> Result<Glance<V>> {
        enum Seen<V> {
            Decided(Glance<V>),
            Bytes(Value),
        }
        let Place::Local(keyspace) = self.backend.place() else { return Ok(Glance::Unsure) };
        let (access, calm_ms) = (keyspace.access(), self.settings.calm_ms());
        let seen = access.read_often(
            key,
            #[inline(always)]
            |entry| {
                let Some(entry) = entry else { return Ok(Seen::Decided(Glance::Missing)) };
                Ok(
                    if calm_ms > 0
                        && entry.deadline().is_some_and(|at| at <= entry.now_ms() + calm_ms)
                    {
                        Seen::Decided(Glance::Unsure)
                    } else if C::IS_SHARED {
                        Seen::Decided(
                            C::attached(entry)
                                .map_or(Glance::Unsure, |value| Glance::Fresh(Some(value))),
                        )
                    } else if C::IS_CHEAP {
                        Seen::Decided(Self::glance_at(entry.string()?))
                    } else {
                        Seen::Bytes(entry.value()?)
                    },
                )
            },
        );
        Ok(match access.finish(seen)? {
            Seen::Decided(glance) => glance,
            Seen::Bytes(bytes) => Self::glance_at(&bytes),
        })
    }

    #[inline(always)]
    fn glance_at(bytes: &[u8]) -> Glance<V> {
        let answer = stored::plain(bytes).and_then(|answer| answer.map(C::decode).transpose().ok());
        answer.map_or(Glance::Unsure, Glance::Fresh)
    }

    /// The slow path of a lookup, which also checks tags and staleness. It counts as a use of the
    /// entry, and so may extend an idle timeout.
    pub(super) async fn examine(&self, io: Io<'_, B>, key: &[u8]) -> Result<Found<V>> {
        let Some((bytes, attached, left_ms)) = self.fetch(io, key).await? else {
            return Ok(Found::default());
        };
        let is_attached = attached.is_some();
        let stale_ms = self.settings.stale_ms;
        let Some((terms, answer)) = self.interpret(io, &bytes, attached).await? else {
            return Ok(Found { bytes: Some(bytes), ..Found::default() });
        };
        let is_stale = stale_ms > 0 && left_ms.is_some_and(|left| left <= stale_ms);
        if !is_stale && let Some(value) = &answer {
            // Errors from extending the deadline or attaching the value must not fail a hit.
            if let Some(left_ms) = left_ms.filter(|&left| left <= self.settings.calm_ms()) {
                let _ = self.prolong(io, (key, &terms), left_ms).await;
            }
            if let Place::Local(keyspace) = self.backend.place()
                && !is_attached
                && let Some(attachment) = self.attachment(value, &terms, &bytes)
            {
                let _ =
                    io.write((keyspace, key), |slot| slot.attach(&bytes, attachment.clone())).await;
            }
        }
        Ok(Found { bytes: Some(bytes), answer: Some(answer), is_stale })
    }

    /// A key's bytes, the value attached to them, and the milliseconds until the key expires. A
    /// server is asked for that time only if the settings need it.
    async fn fetch(
        &self,
        io: Io<'_, B>,
        key: &[u8],
    ) -> Result<Option<(Value, Option<AnyValue>, Option<u64>)>> {
        if let Place::Local(keyspace) = self.backend.place() {
            let read = |entry: Entry<'_>| {
                let left_ms = entry.deadline().map(|at| at.saturating_sub(entry.now_ms()));
                Ok((entry.value()?, entry.any_attached(), left_ms))
            };
            return keyspace.access().peek(key, |entry| entry.map(read).transpose());
        }
        let Some(bytes) = io.run(cmd::get(key)).await? else { return Ok(None) };
        let ttl =
            if self.settings.calm_ms() > 0 { io.run(cmd::ttl(key)).await? } else { Ttl::Never };
        let left_ms = if let Ttl::In(left) = ttl { Some(left.as_millis() as u64) } else { None };
        Ok(Some((bytes, None, left_ms)))
    }

    /// The answer in a key's bytes, unless it does not decode or one of its tags has been invalidated.
    pub(super) async fn interpret(
        &self,
        io: Io<'_, B>,
        bytes: &[u8],
        attached: Option<AnyValue>,
    ) -> Result<Option<(Terms, Option<V>)>> {
        let Some((terms, answer)) = stored::parse(bytes) else { return Ok(None) };
        for (tag, version) in &terms.stamps {
            if io.read(cmd::get(tag)).await?.is_none_or(|found| *found != *version.to_bytes()) {
                return Ok(None);
            }
        }
        let decode =
            |encoded| attached.and_then(C::downcast).map_or_else(|| C::decode(encoded), Ok);
        Ok(answer.map(decode).transpose().ok().map(|answer| (terms, answer)))
    }

    /// Extends the deadline of an entry that has just been used, which restarts its idle timeout.
    async fn prolong(
        &self,
        io: Io<'_, B>,
        (key, terms): (&[u8], &Terms),
        left_ms: u64,
    ) -> Result<()> {
        let ttl_ms = match terms.until_ms {
            Some(until) => Some(until.saturating_sub(io.now_ms().await?)),
            None => None,
        };
        if let Some(ms) = self.time_to_keep(ttl_ms).filter(|&ms| ms > left_ms) {
            self.keep_tags(io, terms, Some(ms)).await?;
            io.run(cmd::expire_if(key, Expiry::InMs(ms), ExpireIf::Later)).await?;
        }
        Ok(())
    }
}
