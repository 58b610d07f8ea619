//! What a cache does on a miss.
//!
//! Callers that get the same [claim](super::claim) share one load, and its answer is stored only if the
//! claim is still good. So a set or a delete wins over a load that began before it.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use shardis_commands::Ttl;
use shardis_commands::prelude::*;
use shardis_keyspace::{Error, KeyProblem, Result};

use super::claim::{Before, Claim};
use super::flight::{Flight, Outcome};
use super::stored::Stored;
use super::{Cache, Codec, Lifetime};
use crate::state::{Uncounted, naming};

/// What the first look at a key found.
pub(super) enum Lookup<V> {
    Fresh(Option<V>),
    Stale,
    Missing,
}

/// What a key holds once its load has a claim.
#[derive(Default)]
struct Held {
    before: Before,
    is_stale: bool,
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    #[inline(always)]
    fn tolerate<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        self.settings.health.tolerate(&self.settings.prefix, call)
    }

    #[inline(always)]
    pub(super) fn look_up(&self, key: &[u8]) -> Result<Lookup<V>> {
        let found = self.tolerate(
            #[inline(always)]
            || {
                Ok(match Self::read(&self.hasty, key)? {
                    None => Lookup::Missing,
                    Some(_) if self.is_stale(key)? => Lookup::Stale,
                    Some(answer) => Lookup::Fresh(answer),
                })
            },
        )?;
        self.settings.health.count_lookup(matches!(found, Some(Lookup::Fresh(_))));
        Ok(found.unwrap_or(Lookup::Missing))
    }

    #[inline(always)]
    fn is_stale(&self, key: &[u8]) -> Result<bool> {
        let window = u128::from(self.settings.stale_ms);
        Ok(window > 0
            && matches!(Uncounted(&self.hasty).ttl(key)?, Ttl::In(left) if left.as_millis() <= window))
    }

    fn held(&self, key: &[u8]) -> Result<Held> {
        let backend = Uncounted(&self.hasty);
        let Some(value) = backend.get(key).map_err(naming(key))? else {
            return Ok(Held::default());
        };
        Ok(Held { before: Some((value, backend.expire_time(key)?)), is_stale: self.is_stale(key)? })
    }

    /// `is_missing` says that the key has not even a stale answer.
    pub(super) async fn load<E: From<Error> + Display>(
        &self,
        key: &[u8],
        is_missing: bool,
        load: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        self.check_ttls(key)?;
        if is_missing && self.tolerate(|| self.cannot_exist(key))? == Some(true) {
            return Ok(None);
        }
        let arrived = Instant::now();
        loop {
            let claim = self.tolerate(|| Claim::take(&self.hasty, key))?;
            let give_up =
                || self.tolerate(|| claim.iter().try_for_each(|it| it.give_up(&self.hasty)));
            let Held { before, is_stale } = self.tolerate(|| self.held(key))?.unwrap_or_default();
            let old = || before.as_ref().and_then(|(value, _)| Self::answer_in(value));
            if let Some(answer) = (!is_stale).then(old).flatten() {
                give_up()?;
                return Ok(answer);
            }
            let id =
                claim.as_ref().map_or_else(|| self.settings.hasher.hash_one(key).into(), Claim::id);
            let flight = Flight::join(id);
            let turn = flight.outcome.try_lock();
            if let Some(stale) = turn.is_none().then(old).flatten() {
                return Ok(stale);
            }
            let _need = flight.need().ok_or_else(|| KeyProblem::LoadCycle.at(key))?;
            let mut turn = match turn {
                Some(turn) => turn,
                None => flight.outcome.lock().await,
            };
            // With no claim, only a load that began after this call is known to be current.
            if let Some(outcome) = turn.clone().filter(|it| claim.is_some() || it.began > arrived) {
                let shared = match &outcome.result {
                    Ok(bytes) => Self::decode(bytes.as_deref()).map(Ok),
                    Err(why) => {
                        Some(old().ok_or_else(|| KeyProblem::LoadFailed(why.clone()).at(key)))
                    }
                };
                if let Some(shared) = shared {
                    return Ok(shared?);
                }
            }
            // The load for this claim may have ended before this caller joined it.
            if let Some(claim) = &claim
                && self.tolerate(|| claim.is_void(&self.hasty))? == Some(true)
            {
                continue;
            }

            let began = Instant::now();
            let loaded = flight.lead(load).await.and_then(|value| {
                Ok((value.as_ref().map(|value| Self::encode(key, value)).transpose()?, value))
            });
            self.settings.health.count_load(began.elapsed(), loaded.is_err());
            let (result, answer) = match loaded {
                Ok((bytes, value)) => {
                    if let Some(claim) = &claim {
                        let answer = (bytes.as_deref(), self.lifetime(value.as_ref()));
                        self.store(claim, (key, &before), answer)?;
                    }
                    (Ok(bytes), Ok(value))
                }
                Err(error) => {
                    give_up()?;
                    (Err(error.to_string()), old().ok_or(error))
                }
            };
            *turn = Some(Arc::new(Outcome { began, result }));
            return answer;
        }
    }

    fn store(
        &self,
        claim: &Claim<'_>,
        key: (&[u8], &Before),
        (answer, lifetime): (Option<&[u8]>, Lifetime),
    ) -> Result<()> {
        let bytes = Stored::to_bytes(answer);
        let entry = match lifetime {
            Lifetime::NotKept => None,
            Lifetime::Kept { ms } => Some((&*bytes, ms)),
        };
        if self.tolerate(|| claim.redeem(&self.hasty, key, entry).map_err(naming(key.0)))?.is_none()
        {
            self.tolerate(|| claim.give_up(&self.hasty))?;
        }
        Ok(())
    }
}
