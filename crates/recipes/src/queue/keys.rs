//! A queue's keys.
//!
//! ```text
//! :ready       sorted set   job -> minus its priority
//! :waiting     sorted set   job -> when it is due
//! :reserved    sorted set   job -> when its lease ends
//! :payloads    hash         job -> payload
//! :attempts    hash         job -> how many of its deliveries have ended, if any has. See `DELIVERIES_A_LIFE`
//! :dead        hash         job -> payload, for a job that is in none of the sorted sets
//! :priorities  hash         id -> priority, unless zero. The empty field marks the hash complete
//! :last        counter      the last id
//! ```
//! Format version 1 has no `:priorities`, and keeps reserved jobs in `:waiting`.

use shardis_commands::prelude::*;
use shardis_commands::{TransactionInternals, cmd};
use shardis_keyspace::Result;

use super::job;
use crate::io::{Mode, block_on};

#[derive(Debug)]
pub(super) struct Keys {
    pub name: String,
    pub ready: String,
    pub waiting: String,
    pub reserved: String,
    /// Every change that can make a job due sooner writes to this key, so waiters listen to it.
    pub payloads: String,
    pub attempts: String,
    pub dead: String,
    pub priorities: String,
    pub last: String,
}

impl Keys {
    pub fn new(name: String) -> Self {
        let parts =
            ["ready", "waiting", "reserved", "payloads", "attempts", "dead", "priorities", "last"];
        let [ready, waiting, reserved, payloads, attempts, dead, priorities, last] =
            parts.map(|part| format!("{name}:{part}"));
        Self { name, ready, waiting, reserved, payloads, attempts, dead, priorities, last }
    }

    pub fn all(&self) -> [&str; 7] {
        [
            &self.ready,
            &self.waiting,
            &self.reserved,
            &self.payloads,
            &self.attempts,
            &self.dead,
            &self.priorities,
        ]
        .map(String::as_str)
    }

    /// Fills `:priorities` for jobs stored in format version 1, unless the hash is already marked
    /// as complete.
    pub fn list_priorities(&self, backend: &impl Backend) -> Result<()> {
        let io = Mode::Blocking.on(backend);
        if block_on(io.read(cmd::hexists(&self.priorities, "")))? {
            return Ok(());
        }
        let pages = shardis_commands::pages(|cursor| {
            block_on(io.read(cmd::hscan_page(&self.payloads, cursor, "*".into())))
        });
        for field in pages {
            let (name, _) = field?;
            let (id, priority) = job::parse(&name, &self.payloads)?;
            if priority == 0 {
                continue;
            }
            block_on(io.transaction(&[&self.payloads, &self.priorities], |tx| {
                // Without this, a queue that has filled its store could not be opened.
                tx.needs_no_room();
                if tx.read(cmd::hexists(&self.payloads, &name))? {
                    tx.queue(cmd::hset(&self.priorities, id, priority));
                }
                Ok(())
            }))?;
        }
        match backend.hset(&self.priorities, "", "") {
            Err(error) if error.is_full() => Ok(()),
            outcome => outcome.map(drop),
        }
    }
}
