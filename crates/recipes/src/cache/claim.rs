//! How a load learns that a set or a delete has overtaken it.
//!
//! A store gives the load a ticket. On a server the load has a token under a side key, which `set`,
//! `delete` and `clear` remove. Either way, the value's own key is left alone until there is a value.

use std::time::Duration;

use rand::RngExt;
use shardis_commands::prelude::*;
use shardis_commands::{Condition, ExpireTime, Expiry, NewTtl, SetOptions, cmd};
use shardis_keyspace::{Keyspace, Result, Ticket, Value};

use crate::state::numbers;

/// A load on a server that takes longer is not stored. It bounds how long a dead process's token stays.
const TOKEN_TTL: Duration = Duration::from_secs(600);

/// The side key of `key`, in the Cluster slot of `tag`.
pub(super) fn side_key(tag: impl std::fmt::Display, key: &[u8]) -> Vec<u8> {
    [format!("shardis:{{{tag}}}:loading:").as_bytes(), key].concat()
}

/// A key's value and deadline, as they were when its load began.
pub(super) type Before = Option<(Value, ExpireTime)>;

/// The bytes to store, and for how many milliseconds.
pub(super) type Entry<'a> = (&'a [u8], Option<u64>);

/// Callers that miss a key with no write between them get the same claim.
pub(super) enum Claim<'a> {
    Ticket(&'a Keyspace, Ticket<'a>),
    Token { side: Vec<u8>, token: u128 },
}

impl<'a> Claim<'a> {
    pub fn take(backend: &'a impl Backend, key: &'a [u8]) -> Result<Self> {
        if let Some(keyspace) = backend.local() {
            return Ok(Self::Ticket(keyspace, keyspace.ticket(key)?));
        }
        let (side, own) = (side_key(backend.tag_beside(key), key), shardis_host::rng().random());
        let earlier = backend.getset(&side, own, SetOptions::new().nx().expire(TOKEN_TTL))?;
        let [token] = earlier.map_or(Ok([own]), |it| numbers(&it, &side))?;
        Ok(Self::Token { side, token })
    }

    pub fn id(&self) -> u128 {
        match self {
            Self::Ticket(_, ticket) => ticket.id().into(),
            Self::Token { token, .. } => *token,
        }
    }

    pub fn is_void(&self, backend: &impl Backend) -> Result<bool> {
        Ok(match self {
            Self::Ticket(_, ticket) => ticket.is_void(),
            Self::Token { side, token } => !is_token(backend.get(side)?, *token),
        })
    }

    /// Ends it with nothing to store.
    pub fn give_up(&self, backend: &impl Backend) -> Result<()> {
        match self {
            Self::Ticket(_, ticket) => ticket.void(),
            Self::Token { side, token } => {
                backend.delex(side, Condition::Equal(token.to_string().as_bytes()))?;
            }
        }
        Ok(())
    }

    /// Ends it, and unless it was void gives the key `entry`, or with none removes the key.
    pub fn redeem(
        &self,
        backend: &impl Backend,
        (key, before): (&[u8], &Before),
        entry: Option<Entry<'_>>,
    ) -> Result<()> {
        match self {
            Self::Ticket(keyspace, ticket) => {
                let mut access = keyspace.access();
                let stored = access.write(key, |slot| match entry {
                    _ if ticket.is_void() => Ok(()),
                    Some((bytes, ttl)) => slot.put_string(bytes, ttl.map(|ms| slot.now_ms() + ms)),
                    None => Ok(_ = slot.remove()),
                });
                ticket.void();
                access.finish(stored)
            }
            Self::Token { side, token } => backend.transaction(&[side, key], |tx| {
                let mut values = tx.read(cmd::mget(&[side, key]))?;
                let value = values.pop().flatten();
                if !is_token(values.pop().flatten(), *token) {
                    return Ok(());
                }
                // A plain `SET` from another client leaves the token.
                let is_overtaken = match value {
                    Some(value) => *before != Some((value, tx.read(cmd::expire_time(key))?)),
                    None => false,
                };
                match entry {
                    _ if is_overtaken => {}
                    Some((bytes, ttl)) => _ = tx.queue(cmd::set_opts(key, bytes, expiring(ttl))),
                    None => _ = tx.queue(cmd::del(key)),
                }
                tx.queue(cmd::del(side));
                Ok(())
            }),
        }
    }
}

fn is_token(found: Option<Value>, token: u128) -> bool {
    found.is_some_and(|found| *found == *token.to_string().as_bytes())
}

pub(super) fn expiring(ttl_ms: Option<u64>) -> SetOptions<'static> {
    let ttl = ttl_ms.map_or(NewTtl::Clear, |ms| Expiry::InMs(ms).into());
    SetOptions { ttl, ..SetOptions::new() }
}
