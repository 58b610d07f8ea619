//! How a load learns that a set or a delete has overtaken it.
//!
//! A load takes a claim on its key before it starts. On a store the claim is a ticket. On a server
//! it is a random token under a separate key, the side key, which `set`, `delete` and `clear`
//! remove. Either way, the value's own key is not written until there is a value.

use std::time::Duration;

use rand::RngExt;
use shardis_commands::{
    Backend, Condition, ExpireTime, Expiry, Internals, NewTtl, Place, SetOptions, cmd,
};
use shardis_keyspace::{Attachment, Keyspace, Result, Slot, Ticket, Value};

use super::flight::Flight;
use crate::io::Io;
use crate::state::numbers;

/// How long a token lasts, which bounds how long a dead process's token stays. A load on a server
/// that takes longer is not stored.
pub(super) const TOKEN_TTL: Duration = Duration::from_secs(600);

/// The side key of `key`, in the Cluster slot of `tag`.
pub(super) fn side_key(tag: impl std::fmt::Display, key: &[u8]) -> Vec<u8> {
    [format!("shardis:{{{tag}}}:loading:").as_bytes(), key].concat()
}

/// A key's value and deadline on a server, as they were when its load began.
pub(super) type Before = Option<(Value, ExpireTime)>;

/// What to store under a key.
pub(super) struct NewEntry {
    pub bytes: Vec<u8>,
    pub attachment: Option<Attachment>,
    pub lifetime: Lifetime,
}

#[derive(Clone, Copy)]
pub(super) enum Lifetime {
    NotKept,
    /// Kept for `ms` milliseconds, or for ever if that is `None`.
    Kept {
        ms: Option<u64>,
    },
}

impl NewEntry {
    pub fn write_to(&self, slot: &mut Slot<'_>) -> Result<()> {
        let Lifetime::Kept { ms } = self.lifetime else {
            slot.remove();
            return Ok(());
        };
        let deadline = ms.map(|ms| slot.now_ms() + ms);
        match &self.attachment {
            Some(attachment) => slot.put_attached(&self.bytes, attachment.clone(), deadline),
            None => slot.put_string(&self.bytes, deadline),
        }
    }

    /// The `SET` options that store this entry on a server, or `None` if it is not to be kept.
    pub fn options(&self) -> Option<SetOptions<'static>> {
        let Lifetime::Kept { ms } = self.lifetime else { return None };
        Some(SetOptions::new().ttl(ms.map_or(NewTtl::Clear, |ms| Expiry::InMs(ms).into())))
    }
}

/// The right to store a loaded answer, unless the key is written first. Callers that miss a key
/// with no write between them get the same claim.
pub(super) enum Claim<'a> {
    Ticket(&'a Keyspace, Ticket<'a>),
    Token { side: Vec<u8>, token: u128 },
}

impl<'a> Claim<'a> {
    pub async fn take<B: Backend>(io: Io<'a, B>, key: &'a [u8]) -> Result<Self> {
        let side = match io.backend.place() {
            Place::Local(keyspace) => return Ok(Self::Ticket(keyspace, keyspace.ticket(key)?)),
            Place::Server(link) => side_key(link.tag_beside(key), key),
        };
        let own = shardis_host::rng().random();
        let earlier =
            io.run(cmd::getset(&side, own, SetOptions::new().nx().expire(TOKEN_TTL))).await?;
        let [token] = earlier.map_or(Ok([own]), |it| numbers(&it, &side))?;
        Ok(Self::Token { side, token })
    }

    /// The load shared by all callers that have this claim.
    pub fn flight(&self) -> Flight {
        match self {
            Self::Ticket(_, ticket) => Flight::of(ticket),
            Self::Token { token, .. } => Flight::join(*token),
        }
    }

    /// Whether another caller may be waiting for the load.
    pub fn is_shared(&self) -> bool {
        !matches!(self, Self::Ticket(_, ticket) if !ticket.is_shared())
    }

    pub async fn is_void<B: Backend>(&self, io: Io<'_, B>) -> Result<bool> {
        Ok(match self {
            Self::Ticket(_, ticket) => ticket.is_void(),
            Self::Token { side, token } => !is_token(io.run(cmd::get(side)).await?, *token),
        })
    }

    /// Ends the claim without storing anything.
    pub async fn give_up<B: Backend>(&self, io: Io<'_, B>) -> Result<()> {
        match self {
            Self::Ticket(_, ticket) => ticket.void(),
            Self::Token { side, token } => {
                io.run(cmd::delex(side, Condition::Equal(token.to_string().as_bytes()))).await?;
            }
        }
        Ok(())
    }

    /// Ends the claim, and stores `entry` under the key unless the claim was already void.
    pub async fn redeem<B: Backend>(
        &self,
        io: Io<'_, B>,
        (key, before): (&[u8], &Before),
        entry: &NewEntry,
    ) -> Result<()> {
        match self {
            Self::Ticket(keyspace, ticket) => {
                io.write((keyspace, key), |slot| ticket.redeem(slot, |slot| entry.write_to(slot)))
                    .await
            }
            Self::Token { side, token } => {
                Box::pin(redeem_token(io, (side, *token), (key, before), entry)).await
            }
        }
    }
}

async fn redeem_token<'a, B: Backend>(
    io: Io<'a, B>,
    (side, token): (&'a [u8], u128),
    (key, before): (&'a [u8], &Before),
    entry: &'a NewEntry,
) -> Result<()> {
    io.transaction(&[side, key], |tx| {
        let mut values = tx.read(cmd::mget(&[side, key]))?;
        let value = values.pop().flatten();
        if !is_token(values.pop().flatten(), token) {
            return Ok(());
        }
        // A plain `SET` from another client does not remove the token, so the key is also compared
        // with its state when the load began.
        let is_overtaken = match value {
            Some(value) => *before != Some((value, tx.read(cmd::expire_time(key))?)),
            None => false,
        };
        match entry.options() {
            _ if is_overtaken => {}
            Some(options) => _ = tx.queue(cmd::set_opts(key, &entry.bytes, options)),
            None => _ = tx.queue(cmd::del(key)),
        }
        tx.queue(cmd::del(side));
        Ok(())
    })
    .await
}

fn is_token(found: Option<Value>, token: u128) -> bool {
    found.is_some_and(|found| *found == *token.to_string().as_bytes())
}
