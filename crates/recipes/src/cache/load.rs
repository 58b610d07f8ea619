//! What a cache does on a miss.
//!
//! The first caller leaves a token under the key. Callers that find the same token share one load, and
//! its answer is stored only if the token is still there. So a set or a delete from anywhere, even
//! another process, wins over a load that began before it.

use std::time::{Duration, Instant};

use rand::RngExt;
use shardis_commands::prelude::*;
use shardis_commands::{Condition, NewTtl, SetOptions, Ttl};
use shardis_keyspace::{Error, Result, Value};

use crate::flight::Flight;
use crate::state::naming;
use crate::stored::Stored;
use crate::{Cache, Codec};

/// A load that takes longer is not stored. It bounds how long a dead process's token stays.
const TOKEN_TTL: Duration = Duration::from_secs(600);

/// A cache that is full still gives its answers.
fn unless_full<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.is_full() => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    #[inline(always)]
    pub(crate) fn is_stale(&self, key: &[u8]) -> Result<bool> {
        let window = u128::from(self.settings.stale_ms);
        Ok(window > 0
            && matches!(self.backend.ttl(key)?, Ttl::In(left) if left.as_millis() <= window))
    }

    pub(crate) async fn load<E: From<Error>>(
        &self,
        key: &[u8],
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let arrived = Instant::now();
        loop {
            let found = self.backend.get(key).map_err(naming(key))?;
            let (token, marker) = match found.as_deref().map(Stored::parse) {
                Some(Stored::Answer(answer)) if !self.is_stale(key)? => {
                    return Ok(Self::decode(key, answer)?);
                }
                Some(Stored::Loading { token, .. }) => (token, found.clone()),
                None if self.cannot_exist(key)? => return Ok(None),
                _ => match self.leave_token(key, found.as_deref())? {
                    Some(left) => left,
                    None => continue,
                },
            };
            let (flight, stale) =
                (Flight::join(token), found.as_deref().and_then(|it| Stored::parse(it).answer()));
            let mut shared = match (flight.answer.try_lock(), stale) {
                (Some(shared), _) => shared,
                (None, Some(stale)) => return Ok(Self::decode(key, stale)?),
                (None, None) => flight.answer.lock().await,
            };
            // With no token in the store, only a load that began after this call is known to be current.
            if let Some((_, answer)) =
                shared.clone().filter(|it| marker.is_some() || it.0 > arrived)
            {
                drop(shared);
                return Ok(Self::decode(key, answer.as_deref())?);
            }
            // The load for this token may have ended before this caller joined it.
            if marker.is_some() && self.backend.get(key)? != marker {
                continue;
            }
            let (began, value) = (Instant::now(), load.await?);
            let bytes = value.as_ref().map(|value| Self::encode(key, value)).transpose()?;
            if let Some(marker) = marker {
                self.store(key, &marker, bytes.as_deref())?;
            }
            *shared = Some((began, bytes.map(Into::into)));
            return Ok(value);
        }
    }

    /// Returns the token and what the key now holds, or nothing if another caller changed the key first.
    fn leave_token(
        &self,
        key: &[u8],
        stale: Option<&[u8]>,
    ) -> Result<Option<(u128, Option<Value>)>> {
        let token = shardis_host::rng().random();
        let marker = Stored::Loading { token, stale }.to_bytes();
        let options = match stale {
            Some(stale) => SetOptions { condition: Condition::Equal(stale), ttl: NewTtl::Keep },
            None => SetOptions::new().nx().expire(TOKEN_TTL),
        };
        Ok(match unless_full(self.backend.set_opts(key, &marker, options))? {
            Some(is_set) => is_set.then(|| (token, Some(marker.into()))),
            None => Some((self.settings.hasher.hash_one(key).into(), None)),
        })
    }

    fn store(&self, key: &[u8], marker: &[u8], answer: Option<&[u8]>) -> Result<()> {
        let condition = Condition::Equal(marker);
        if answer.is_some() || self.settings.not_found_ms.is_some() {
            let options = SetOptions { condition, ttl: self.new_ttl(key, answer.is_some())? };
            let stored = self.backend.set_opts(key, Stored::Answer(answer).to_bytes(), options);
            if unless_full(stored).map_err(naming(key))?.is_some() {
                return Ok(());
            }
        }
        self.backend.delex(key, condition).map(drop)
    }
}
