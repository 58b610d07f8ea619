//! What a cache does on a miss.
//!
//! Callers that get the same [claim](super::claim) share one load, and its answer is stored only if the
//! claim is still good. So a set or a delete wins over a load that began before it.

use std::fmt::Display;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Instant;

use ahash::AHashMap;
use shardis_commands::{Backend, Internals, Place, ToValue, cmd};
use shardis_keyspace::{Error, KeyProblem, Result};

use super::claim::{Before, Claim, Lifetime};
use super::codec::Codec;
use super::flight::{Flight, Need, Outcome, Turn};
use super::read::{Found, Glance};
use super::settings::Cache;
use super::stored::Terms;
use crate::io::{Io, Mode};

/// One caller's part in the load of one key.
struct Load<'a, V> {
    key: &'a [u8],
    /// The flight's lock, held while this caller runs the loader or reads the load's outcome.
    turn: Option<Turn>,
    need: Option<Need>,
    flight: Flight,
    claim: Option<Claim<'a>>,
    before: Before,
    stale: Option<Option<V>>,
    /// `None` if the tags' versions could not be read. The answer is then not stored.
    terms: Option<Terms>,
}

/// What a caller does once it has its turn.
enum Next<V> {
    Return(Option<V>),
    RunLoader,
    StartAgain,
}

impl<B: Backend, V, C: Codec<V>> Cache<B, V, C> {
    /// Makes a call that a load can do without. Returns `None` for a fault of the store, and an
    /// error for a mistake by the caller.
    #[inline(always)]
    async fn tolerate<T>(&self, call: impl Future<Output = Result<T>>) -> Result<Option<T>> {
        let health = &self.settings.health;
        if !health.may_call() {
            return Ok(None);
        }
        health.tolerate(&self.settings.prefix, call.await)
    }

    /// Continues a lookup that `glance` did not answer. Returns `Break` with the answer, or
    /// `Continue` if the key must be loaded.
    async fn look_closer(
        &self,
        io: Io<'_, B>,
        key: &[u8],
        is_missing: bool,
    ) -> Result<ControlFlow<Option<V>>> {
        let found = if is_missing { None } else { self.tolerate(self.examine(io, key)).await? };
        let Found { answer, is_stale, .. } = found.unwrap_or_default();
        self.settings.health.count_lookup(answer.is_some() && !is_stale);
        let may_be_filtered = answer.is_none() && self.settings.bloom.is_some();
        if let Some(answer) = answer.filter(|_| !is_stale) {
            return Ok(Break(answer));
        }
        self.check_ttls(key)?;
        let is_filtered =
            may_be_filtered && self.tolerate(self.cannot_exist(io, key)).await? == Some(true);
        Ok(if is_filtered { Break(None) } else { Continue(()) })
    }

    /// The fast path for the usual miss on a store: no Bloom filter, no tags and no other caller
    /// loading, so nothing to wait for. Returns `None` if the caller must use `begin`.
    #[inline]
    fn begin_alone<'a>(&'a self, key: &'a [u8]) -> Option<Load<'a, V>> {
        let Place::Local(keyspace) = self.backend.place() else { return None };
        let is_plain = self.settings.bloom.is_none() && self.settings.tags.is_empty();
        if !is_plain || self.check_ttls(key).is_err() {
            return None;
        }
        let ticket = keyspace.ticket(key).ok().filter(|ticket| !ticket.found_key())?;
        let flight = Flight::of(&ticket);
        // If the turn is free and the ticket is still good, no load for it has ended.
        let turn = flight.try_turn().filter(|_| !ticket.is_void())?;
        let need = flight.need()?;
        self.settings.health.count_lookup(false);
        Some(Load {
            key,
            turn: Some(turn),
            need: Some(need),
            flight,
            claim: Some(Claim::Ticket(keyspace, ticket)),
            before: None,
            stale: None,
            terms: Some(Terms::default()),
        })
    }

    /// Returns `Break` with an answer, or `Continue` once it is this caller's turn to run the
    /// loader.
    async fn begin<'a>(
        &'a self,
        io: Io<'a, B>,
        key: &'a [u8],
        is_missing: bool,
    ) -> Result<ControlFlow<Option<V>, Load<'a, V>>> {
        if let Break(answer) = self.look_closer(io, key, is_missing).await? {
            return Ok(Break(answer));
        }
        let arrived = Instant::now();
        loop {
            let mut load = match self.join(io, key).await? {
                Break(answer) => return Ok(Break(answer)),
                Continue(load) => load,
            };
            match self.take_turn(io, &mut load, arrived).await? {
                Next::Return(answer) => return Ok(Break(answer)),
                Next::RunLoader => return Ok(Continue(load)),
                Next::StartAgain => {}
            }
        }
    }

    /// Joins the key's load, unless there turns out to be an answer. It never waits for another caller.
    async fn join<'a>(
        &'a self,
        io: Io<'a, B>,
        key: &'a [u8],
    ) -> Result<ControlFlow<Option<V>, Load<'a, V>>> {
        let claim = self.tolerate(Claim::take(io, key)).await?;
        let Found { bytes, mut answer, is_stale } =
            self.tolerate(self.examine(io, key)).await?.unwrap_or_default();
        if let Some(answer) = answer.take_if(|_| !is_stale) {
            self.give_up(io, &claim).await?;
            return Ok(Break(answer));
        }
        let flight = claim
            .as_ref()
            .map_or_else(|| Flight::join(self.settings.hasher.hash_one(key).into()), Claim::flight);
        let turn = flight.try_turn();
        if let Some(stale) = answer.take_if(|_| turn.is_none()) {
            return Ok(Break(stale));
        }
        let mut before = None;
        if let (Place::Server(_), Some(bytes)) = (self.backend.place(), bytes) {
            before = self
                .tolerate(io.run(cmd::expire_time(key)))
                .await?
                .map(|deadline| (bytes, deadline));
        }
        Ok(Continue(Load {
            key,
            turn,
            need: None,
            flight,
            claim,
            before,
            stale: answer,
            terms: None,
        }))
    }

    /// Waits for the caller's turn, unless it already has it, and decides what the caller does
    /// next. `arrived` is when the call began.
    async fn take_turn(
        &self,
        io: Io<'_, B>,
        load: &mut Load<'_, V>,
        arrived: Instant,
    ) -> Result<Next<V>> {
        load.need = Some(load.flight.need().ok_or_else(|| KeyProblem::LoadCycle.at(load.key))?);
        let turn = match &mut load.turn {
            Some(turn) => turn,
            none => {
                self.settings.health.count_wait();
                none.insert(load.flight.turn().await)
            }
        };
        // With no claim, only a load that began after this call is known to be current.
        if let Some(outcome) = turn.clone().filter(|it| load.claim.is_some() || it.began > arrived)
        {
            let (bytes, attached) = match &outcome.result {
                Ok(loaded) => loaded,
                Err(why) => {
                    let failed = || KeyProblem::LoadFailed(why.clone()).at(load.key);
                    return load.stale.take().map(Next::Return).ok_or_else(failed);
                }
            };
            // Only an entry with tags calls the store here.
            if let Ok(Some((_, answer))) = self.interpret(io, bytes, attached.clone()).await {
                return Ok(Next::Return(answer));
            }
        }
        // The load for this claim may have ended before this caller joined it.
        if let Some(claim) = &load.claim
            && self.tolerate(claim.is_void(io)).await? == Some(true)
        {
            return Ok(Next::StartAgain);
        }
        load.terms = match self.settings.tags.is_empty() {
            true => Some(Terms::default()),
            false => {
                self.tolerate(self.stamps(io)).await?.map(|stamps| Terms { until_ms: None, stamps })
            }
        };
        Ok(Next::RunLoader)
    }

    async fn give_up(&self, io: Io<'_, B>, claim: &Option<Claim<'_>>) -> Result<()> {
        let Some(claim) = claim else { return Ok(()) };
        self.tolerate(claim.give_up(io)).await.map(drop)
    }

    /// Stores a loader's answer, and passes it to the waiting callers.
    async fn succeed(
        &self,
        io: Io<'_, B>,
        load: &mut Load<'_, V>,
        began: Instant,
        answer: Option<V>,
    ) -> Result<Option<V>> {
        let encoded = match Self::encode(load.key, answer.as_ref()) {
            Ok(encoded) => encoded,
            Err(error) => {
                return Box::pin(self.fail(io, load, began, error.to_string())).await?.ok_or(error);
            }
        };
        let may_store = load.terms.is_some() && load.claim.is_some();
        let mut terms = load.terms.take().unwrap_or_default();
        let ttl = (self.ttl_ms(answer.as_ref()), answer.is_some());
        let lifetime =
            if may_store { self.tolerate(self.prepare(io, &mut terms, ttl)).await? } else { None };
        let entry =
            self.entry((answer.as_ref(), encoded), &terms, lifetime.unwrap_or(Lifetime::NotKept));
        let mut is_redeemed = false;
        if let Some(claim) = load.claim.as_ref().filter(|_| lifetime.is_some()) {
            is_redeemed =
                self.tolerate(claim.redeem(io, (load.key, &load.before), &entry)).await?.is_some();
        }
        if !is_redeemed {
            Box::pin(self.give_up(io, &load.claim)).await?;
        }
        if load.claim.as_ref().is_none_or(Claim::is_shared) {
            let attached = entry.attachment.map(|it| it.value().clone());
            load.end(Outcome { began, result: Ok((entry.bytes, attached)) });
        }
        Ok(answer)
    }

    /// Passes a loader's failure to the waiting callers, and returns the stale answer if there is
    /// one.
    async fn fail(
        &self,
        io: Io<'_, B>,
        load: &mut Load<'_, V>,
        began: Instant,
        why: String,
    ) -> Result<Option<Option<V>>> {
        self.give_up(io, &load.claim).await?;
        load.end(Outcome { began, result: Err(why) });
        Ok(load.stale.take())
    }

    /// The rest of `get_or_load`, once `glance` has found no fresh answer. `is_missing` says that
    /// `glance` found no key at all.
    pub(super) async fn load<E: From<Error> + Display>(
        &self,
        mode: Mode,
        (key, is_missing): (&[u8], bool),
        loader: impl Future<Output = Result<Option<V>, E>>,
    ) -> Result<Option<V>, E> {
        let io = mode.on(&self.impatient);
        let mut load = match is_missing.then(|| self.begin_alone(key)).flatten() {
            Some(load) => load,
            None => match Box::pin(self.begin(io, key, is_missing)).await? {
                Break(answer) => return Ok(answer),
                Continue(load) => load,
            },
        };
        let began = Instant::now();
        let loaded = load.flight.lead(loader).await;
        self.settings.health.count_load(began.elapsed(), loaded.is_err());
        match loaded {
            Ok(answer) => Ok(self.succeed(io, &mut load, began, answer).await?),
            Err(error) => {
                Box::pin(self.fail(io, &mut load, began, error.to_string())).await?.ok_or(error)
            }
        }
    }

    /// Looks up several keys and loads the missing ones. A call never waits for one key while it
    /// holds the turn for another, so two such calls cannot deadlock.
    pub(super) async fn load_many<I: ToValue + Clone, E: From<Error> + Display, F>(
        &self,
        mode: Mode,
        ids: &[I],
        mut loader: impl FnMut(Vec<I>) -> F,
    ) -> Result<Vec<Option<V>>, E>
    where
        F: Future<Output = Result<Vec<(I, V)>, E>>,
    {
        let (io, arrived) = (mode.on(&self.impatient), Instant::now());
        let keys: Vec<_> = ids.iter().map(|id| self.key(id)).collect();
        let (mut answers, mut pending) = (Vec::with_capacity(ids.len()), Vec::new());
        for (at, key) in keys.iter().enumerate() {
            let looked = match self.glance(key)? {
                Glance::Fresh(answer) => Break(self.settings.health.count_hit(answer)),
                glance => self.look_closer(io, key, matches!(glance, Glance::Missing)).await?,
            };
            if looked.is_continue() {
                pending.push(at);
            }
            answers.push(looked.break_value().flatten());
        }
        while !pending.is_empty() {
            let (mut own, mut others) = (Vec::new(), Vec::new());
            for at in std::mem::take(&mut pending) {
                match self.join(io, &keys[at]).await? {
                    Break(answer) => answers[at] = answer,
                    Continue(load) if load.turn.is_none() => others.push((at, load)),
                    Continue(mut load) => match self.take_turn(io, &mut load, arrived).await? {
                        Next::Return(answer) => answers[at] = answer,
                        Next::RunLoader => own.push((at, load)),
                        Next::StartAgain => pending.push(at),
                    },
                }
            }
            if !own.is_empty() {
                let wanted = own.iter().map(|(at, _)| ids[*at].clone()).collect();
                self.lead_many(io, own, async { loader(wanted).await }, &mut answers).await?;
            }
            for (at, mut load) in others {
                match self.take_turn(io, &mut load, arrived).await? {
                    Next::Return(answer) => answers[at] = answer,
                    _ => pending.push(at),
                }
            }
        }
        Ok(answers)
    }

    /// Runs one loader for several loads. Each load comes with the index of its answer in
    /// `answers`.
    async fn lead_many<I: ToValue, E: From<Error> + Display>(
        &self,
        io: Io<'_, B>,
        loads: Vec<(usize, Load<'_, V>)>,
        loader: impl Future<Output = Result<Vec<(I, V)>, E>>,
        answers: &mut [Option<V>],
    ) -> Result<(), E> {
        let began = Instant::now();
        let flights = loads.iter().map(|(_, load)| &load.flight).collect();
        let loaded = Flight::lead_all(flights, loader).await;
        self.settings.health.count_load(began.elapsed(), loaded.is_err());
        match loaded {
            Ok(found) => {
                let mut found: AHashMap<_, _> =
                    found.into_iter().map(|(id, value)| (self.key(&id), value)).collect();
                for (at, mut load) in loads {
                    let answer = found.remove(load.key);
                    answers[at] = self.succeed(io, &mut load, began, answer).await?;
                }
                Ok(())
            }
            Err(error) => {
                let mut has_all = true;
                for (at, mut load) in loads {
                    let stale = self.fail(io, &mut load, began, error.to_string()).await?;
                    has_all &= stale.is_some();
                    answers[at] = stale.flatten();
                }
                if has_all { Ok(()) } else { Err(error) }
            }
        }
    }
}

impl<V> Load<'_, V> {
    fn end(&mut self, outcome: Outcome) {
        *self.turn.take().expect("a leader has the turn") = Some(outcome.into());
    }
}
