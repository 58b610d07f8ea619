//! Building the entry to store for an answer: its bytes, tags and lifetime.

use rand::RngExt;
use shardis_commands::{Backend, ExpireIf, Expiry, Internals, Place, SetOptions, cmd};
use shardis_keyspace::{Attachment, KeyProblem, Result, Value};

use super::claim::{Lifetime, NewEntry, TOKEN_TTL};
use super::codec::Codec;
use super::settings::{Cache, Settings};
use super::stored::{self, Terms};
use crate::io::Io;
use crate::state::{millis, numbers, require};

/// An entry outlives its idle timeout by up to `1 / IDLE_SLACK_DIVISOR` of that timeout, so that a
/// hit seldom has to write a new deadline.
const IDLE_SLACK_DIVISOR: u64 = 16;
const MAX_IDLE_SLACK_MS: u64 = 1000;

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    pub(super) fn check_ttls(&self, key: &[u8]) -> Result<()> {
        let Settings { ttl_ms, idle_ms, not_found_ms, .. } = *self.settings;
        require(
            ![ttl_ms, idle_ms, not_found_ms].contains(&Some(0)),
            key,
            "a TTL must be longer than zero",
        )
    }

    /// The key and current version of each of this handle's tags. A tag with no version gets a
    /// random one.
    pub(super) async fn stamps(&self, io: Io<'_, B>) -> Result<Vec<(Value, u64)>> {
        let mut stamps = Vec::new();
        for tag in &self.settings.tags {
            let version = loop {
                if let Some(version) = io.read(cmd::get(tag)).await? {
                    break numbers::<u64, 1>(&version, tag)?[0];
                }
                let version: u64 = shardis_host::rng().random();
                if io
                    .run(cmd::set_opts(tag, version, SetOptions::new().nx().expire(TOKEN_TTL)))
                    .await?
                {
                    break version;
                }
            };
            stamps.push((tag.clone(), version));
        }
        Ok(stamps)
    }

    /// Makes the version keys of an entry's tags last at least as long as the entry: `ms` more
    /// milliseconds, or for ever.
    pub(super) async fn keep_tags(
        &self,
        io: Io<'_, B>,
        terms: &Terms,
        ms: Option<u64>,
    ) -> Result<()> {
        for (tag, _) in &terms.stamps {
            match ms {
                Some(ms) => io.run(cmd::expire_if(tag, Expiry::InMs(ms), ExpireIf::Later)).await?,
                None => io.run(cmd::persist(tag)).await?,
            };
        }
        Ok(())
    }

    /// How long to keep a value that has just been used, and has `ttl_ms` left of its TTL.
    pub(super) fn time_to_keep(&self, ttl_ms: Option<u64>) -> Option<u64> {
        let idle =
            self.settings.idle_ms.map(|ms| ms + (ms / IDLE_SLACK_DIVISOR).min(MAX_IDLE_SLACK_MS));
        ttl_ms.into_iter().chain(idle).min().map(|ms| ms + self.settings.stale_ms)
    }

    pub(super) fn attachment(&self, value: &V, terms: &Terms, bytes: &[u8]) -> Option<Attachment> {
        if !C::IS_SHARED {
            return None;
        }
        let heap_bytes = self.weigher.as_ref().map_or(2 * bytes.len(), |weigher| weigher(value));
        let attachment = C::attachment(value, heap_bytes)?;
        Some(if terms.stamps.is_empty() { attachment } else { attachment.hidden() })
    }

    pub(super) fn encode(key: &[u8], answer: Option<&V>) -> Result<Option<Vec<u8>>> {
        answer.map(C::encode).transpose().map_err(|why| KeyProblem::Unencodable(why).at(key))
    }

    /// The TTL of an answer. Zero means that it is not to be stored, and `None` that it has no TTL.
    pub(super) fn ttl_ms(&self, answer: Option<&V>) -> Option<u64> {
        let Settings { ttl_ms, not_found_ms, jitter_ms, .. } = *self.settings;
        let Some(value) = answer else { return not_found_ms.or(Some(0)) };
        let ttl = self.ttl_of.as_ref().map(|ttl_of| millis(ttl_of(value))).or(ttl_ms)?;
        Some(if ttl == 0 || jitter_ms == 0 {
            ttl
        } else {
            ttl + shardis_host::rng().random_range(0..=jitter_ms)
        })
    }

    /// Returns how long to keep an answer with this TTL. Also sets `terms.until_ms` if the answer
    /// needs it, and makes its tags last as long as it does.
    pub(super) async fn prepare(
        &self,
        io: Io<'_, B>,
        terms: &mut Terms,
        (ttl_ms, is_found): (Option<u64>, bool),
    ) -> Result<Lifetime> {
        let ms = match ttl_ms {
            Some(0) => return Ok(Lifetime::NotKept),
            Some(ttl) if !is_found => Some(ttl + self.settings.stale_ms),
            ttl => self.time_to_keep(ttl),
        };
        if let Some(ttl) = ttl_ms.filter(|_| is_found && self.settings.idle_ms.is_some()) {
            terms.until_ms = Some(Box::pin(io.now_ms()).await? + ttl);
        }
        if !terms.stamps.is_empty() {
            Box::pin(self.keep_tags(io, terms, ms)).await?;
        }
        Ok(Lifetime::Kept { ms })
    }

    pub(super) fn entry(
        &self,
        (answer, encoded): (Option<&V>, Option<Vec<u8>>),
        terms: &Terms,
        lifetime: Lifetime,
    ) -> NewEntry {
        let bytes = stored::to_bytes(terms, encoded);
        let is_local = matches!(self.backend.place(), Place::Local(_));
        let attachment =
            answer.filter(|_| is_local).and_then(|value| self.attachment(value, terms, &bytes));
        NewEntry { bytes, attachment, lifetime }
    }
}
