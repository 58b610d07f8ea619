//! The gate that every change passes: a command's, an expiry, an eviction, a flush or a load.
//!
//! The gate tells the snapshot before a change. It tells the log, watchers, waiters and listeners
//! as the change is made. Each of those costs one branch while it is unused. The gate's checks
//! against the limits are in the `admission` module.

use std::sync::{Arc, OnceLock};

use shardis_table::KeyHasher;
use shardis_types::{Kind, Result};

use super::call::Call;
use super::db::Db;
use super::dbs::Dbs;
use super::place::Place;
use super::state::ShardState;
use super::victims::Victims;
use crate::expiry::Now;
use crate::journal::{Checkpoint, Journal, Log};
use crate::limit::Budget;
use crate::notify::{Account, EventKind, Worker};
use crate::record::Stored;

/// What a store's shards share.
pub(crate) struct Services {
    pub hasher: KeyHasher,
    pub budget: Budget,
    pub worker: Worker,
    pub journal: OnceLock<Arc<dyn Journal>>,
}

/// How much the log gets as one unit, which a crash keeps whole or not at all.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Each change is a unit of its own.
    Change,
    /// Everything done while several shards are held is one unit. The holder submits it when it
    /// unlocks.
    Hold,
}

/// The context of a call while it has shards locked.
pub(crate) struct Step<'a> {
    pub services: &'a Services,
    pub now: &'a Now<'a>,
    pub call: &'a mut Call,
    pub scope: Scope,
}

impl Step<'_> {
    #[inline(always)]
    pub fn reborrow(&mut self) -> Step<'_> {
        Step { call: self.call, ..*self }
    }

    /// The gate to one database of a shard.
    #[inline(always)]
    pub fn gate<'g>(&'g mut self, shard: &'g mut ShardState, db: usize) -> Gate<'g> {
        Gate { step: self.reborrow(), shard, db }
    }

    /// Refuses a write while the log has failed. A call that holds several shards asks the log only
    /// once, so that it is never refused half way.
    pub fn admit_to_log(&mut self) -> Result<()> {
        let Some(journal) = self.services.journal.get() else { return Ok(()) };
        let later = self.call.later();
        if self.scope == Scope::Change {
            later.log_admission = None;
        }
        // Even a write that changes nothing waits for the log, since its reply depends on earlier
        // writes.
        let end = later.log_admission.get_or_insert_with(|| journal.admit()).clone()?;
        later.log_position = later.log_position.max(end);
        Ok(())
    }

    /// Submits the call's effects to the log, unless more of the same unit is to come. The shards
    /// that were changed must still be locked.
    pub fn submit(&mut self) {
        if self.scope == Scope::Change
            && let (Some(later), Some(journal)) =
                (&mut self.call.later, self.services.journal.get())
            && let Some(position) = later.effects.submit(&**journal)
        {
            later.log_position = position;
        }
    }
}

pub(crate) struct Gate<'a> {
    pub step: Step<'a>,
    pub shard: &'a mut ShardState,
    pub db: usize,
}

impl Gate<'_> {
    /// A copy of the gate to pass to a function that is not inlined. The compiler then need not
    /// assume that the function changes the struct that holds this gate.
    #[inline(always)]
    pub fn reborrow(&mut self) -> Gate<'_> {
        self.step.gate(self.shard, self.db)
    }

    /// Whether [`Self::open_feeds`] has anything to do.
    #[inline(always)]
    pub fn has_feeds(&self) -> bool {
        self.shard.is_logged | self.shard.is_cut | self.shard.is_notifying
    }

    /// Prepares the snapshot, notifications and log for a command's change to a key. Fails if the
    /// log refuses writes.
    #[cold]
    pub fn open_feeds(&mut self, place: &mut Place<'_>) -> Result<()> {
        if let Some(queue) = place.preserve() {
            self.step.call.later().full_queue = Some(queue.clone());
        }
        self.open_account(place.stored().map(Stored::kind));
        self.step.admit_to_log()
    }

    /// Starts recording what happens to a key, if notifications are on. `before` is the kind of
    /// value that the key holds now.
    pub fn open_account(&mut self, before: Option<Kind>) {
        if self.shard.is_notifying {
            self.step.call.later().notices.account = Some(Account { before, ..Account::default() });
        }
    }

    /// Sends one of Redis's keyspace notifications.
    pub fn notify(&mut self, event: &str, key: &[u8], kind: Option<Kind>) {
        if let Some(feed) = self.shard.observers.feed().filter(|_| self.shard.is_notifying) {
            feed.notify(event, (self.db, key, kind), &mut self.step.call.later().notices);
        }
    }

    /// Tells observers that a command has changed a key. The call can no longer run again.
    #[inline(always)]
    pub fn changed(&mut self, key: &[u8]) {
        self.step.call.commit();
        self.shard.observers.notify(EventKind::Changed, self.db, key, self.step.call);
    }

    /// Ensures that a sweep runs after `deadline`.
    #[inline(always)]
    pub fn sweep_by(&mut self, deadline: u64) {
        self.step.services.worker.sweep_by(deadline);
        if self.step.services.worker.is_unattended() {
            std::hint::cold_path();
            self.step.call.later().must_stand_in = true;
        }
    }

    /// The log for changes to `key`. Follow with [`Self::submit`].
    #[inline(always)]
    pub fn log<'l>(&'l mut self, key: &'l [u8]) -> Log<'l> {
        self.step.call.log(self.shard.is_logged, self.db, key)
    }

    /// A point to roll the call's effects back to, for a change that may yet be refused.
    #[inline(always)]
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        self.shard.is_logged.then(|| self.step.call.later().effects.checkpoint())
    }

    #[inline(always)]
    pub fn submit(&mut self) {
        if self.shard.is_logged {
            std::hint::cold_path();
            self.step.submit();
        }
    }

    /// Removes a key that has expired, even while writes are refused. The call can still run again.
    pub fn expire(&mut self, place: &mut Place<'_>) {
        let Some(stored) = place.stored() else { return };
        self.reclaimed([stored].into_iter(), EventKind::Expired);
        place.preserve();
        self.step.call.discard(place.remove());
        self.shard.counts.expirations += 1;
        self.open_account(None);
    }

    /// As [`Self::expire`], for keys that are evicted. Returns how many there were.
    #[inline(always)]
    pub fn evict(&mut self, mut victims: Victims<'_, '_>) -> usize {
        self.reclaimed(victims.iter(), EventKind::Evicted);
        if self.shard.is_cut {
            victims.preserve();
        }
        let evicted = victims.remove(|value| self.step.call.discard(Some(value)));
        self.shard.counts.evictions += evicted as u64;
        evicted
    }

    #[inline(always)]
    fn reclaimed<'k>(&mut self, keys: impl Iterator<Item = Stored<'k>>, cause: EventKind) {
        if self.shard.is_logged | self.shard.observers.is_in_use() {
            for (key, deadline) in keys.map(|stored| (stored.key(), stored.deadline())) {
                self.shard.observers.notify(cause, self.db, key, self.step.call);
                let has_lost_its_fields = cause == EventKind::Expired
                    && !deadline.is_some_and(|at| self.step.now.has_reached(at));
                let events =
                    if has_lost_its_fields { &["hexpired", "del"][..] } else { &[cause.name()] };
                events.iter().for_each(|event| self.notify(event, key, Some(Kind::Hash)));
                self.log(key).command("DEL", []);
            }
            self.submit();
        }
    }

    /// Removes every key of the database. The caller logs that once for all shards.
    pub fn flush(&mut self, dbs: &mut Dbs) {
        self.shard.observers.void_tickets(self.db, b"");
        if let Some(old) = dbs.replace(self.db, None, &self.step.services.hasher) {
            self.replaced(self.db, |key| old.table().contains(key));
            self.step.call.retire(old);
        }
    }

    /// Exchanges the database with another. The caller logs that once for all shards.
    pub fn swap(&mut self, dbs: &mut Dbs, other: usize) {
        let (pair, hasher) = ([self.db, other], &self.step.services.hasher);
        let taken = dbs.replace(self.db, None, hasher);
        let taken = dbs.replace(other, taken, hasher);
        dbs.replace(self.db, taken, hasher);
        let has = |db, key: &[u8]| dbs.get(db).is_some_and(|db| db.table().contains(key));
        for db in pair {
            self.replaced(db, |key| pair.iter().any(|&db| has(db, key)));
        }
    }

    /// Replaces an empty database with a loaded one. The call must already have been granted the
    /// room.
    pub fn install(&mut self, dbs: &mut Dbs, mut db: Db) {
        if self.shard.is_logged {
            db.iter().for_each(|it| self.log(it.key()).value(it.data(), it.deadline()));
        }
        db.reclassify(&self.shard.rules);
        self.sweep_by(db.books.deadlines.earliest());
        self.replaced(self.db, |key| db.table().contains(key));
        if let Some(old) = dbs.replace(self.db, Some(db), &self.step.services.hasher) {
            self.step.call.retire(old);
        }
    }

    fn replaced(&mut self, db: usize, has_changed: impl Fn(&[u8]) -> bool) {
        self.step.call.commit();
        self.shard.needs_review = true;
        self.shard.observers.void_tickets(db, b"");
        self.shard.observers.notify_all(db, self.step.call, has_changed);
    }
}
