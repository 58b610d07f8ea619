//! A queue's keys.
//!
//! ```text
//! :ready       sorted set   job -> minus its priority
//! :waiting     sorted set   job -> when it is due
//! :reserved    sorted set   job -> when its lease ends
//! :payloads    hash         job -> payload
//! :attempts    hash         job -> how many of its deliveries have ended, if any has
//! :dead        hash         job -> payload, for a job that is in none of the sorted sets
//! :priorities  hash         id -> priority, unless that is zero. The empty field says that it has them all
//! :last        counter      the last id
//! ```
//! In format version 1 there are no `:priorities`, and a reserved job is among those that are `:waiting`.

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
    /// Whatever may bring a job forward writes to it, so it is the key that waiters listen to.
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

    /// Lists the priorities of jobs in format version 1, unless that has been done.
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
                // Or a queue that has filled its store could not be opened.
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
