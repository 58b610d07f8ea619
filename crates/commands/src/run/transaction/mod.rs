//! Reading and writing several keys as one step.

mod internals;
mod local;
mod rehearsal;
#[cfg(feature = "client")]
mod remote;
mod state;

pub use internals::TransactionInternals;
use shardis_keyspace::{Error, Keyspace, Result};
pub use state::Transaction;

use crate::run::asynchronous::Commit;
use crate::{Key, Place};

/// Runs `body` with `keys` locked or watched, and then runs the commands that it queued. `body`
/// runs again if a store must first free memory, or if the keys on a server have changed meanwhile.
#[inline]
pub fn transact<'a, R, E: From<Error>>(
    place: Place<'a>,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    match place {
        Place::Local(keyspace) => local::transact(&mut keyspace.access(), keys, body),
        Place::Server(link) => on_server!(link => remote::transact(link, keys, body)),
    }
}

/// As [`transact`], without blocking the thread on a server or a disk sync.
pub async fn transact_async<'a, R, E: From<Error>>(
    place: Place<'a>,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    match place {
        _ if place.is_quick() => transact(place, keys, body),
        Place::Local(keyspace) => {
            let (outcome, commit) = transact_uncommitted(keyspace, keys, body);
            let committed = commit.wait(keyspace, Ok(()), None).await;
            outcome.and_then(|result| Ok(committed.map(|()| result)?))
        }
        Place::Server(link) => {
            on_server!(link => Box::pin(remote::transact_async(link, keys, body)).await)
        }
    }
}

/// As [`transact`] on a store, but any sync is only started, and not waited for.
pub fn transact_unsynced<'a, R>(
    keyspace: &'a Keyspace,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
) -> Result<R> {
    let (outcome, commit) = transact_uncommitted(keyspace, keys, body);
    commit.start(keyspace);
    outcome
}

fn transact_uncommitted<'a, R, E: From<Error>>(
    keyspace: &'a Keyspace,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> (Result<R, E>, Commit) {
    let mut access = keyspace.access();
    access.defer_commit();
    (local::transact(&mut access, keys, body), Commit::of(&access))
}
