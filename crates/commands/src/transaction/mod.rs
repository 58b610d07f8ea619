//! Reading and writing several keys as one step.

mod local;
mod rehearsal;
mod remote;
mod state;

use shardis_keyspace::{Error, Result};
pub use state::Transaction;

use crate::{Key, Place};

/// Runs `body` with `keys` locked or watched, and then what it queued. It is run again if room has to be made
/// first, or if the keys have changed meanwhile.
#[inline]
pub fn transact<'a, R, E: From<Error>>(
    place: Place<'a>,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    match place {
        Place::Local(keyspace) => local::transact(&mut keyspace.access(), keys, body),
        Place::Server(link) => remote::transact(link, keys, body),
    }
}

/// As [`transact`], without holding up the thread for a server or a sync.
pub async fn transact_async<'a, R, E: From<Error>>(
    place: Place<'a>,
    keys: &[impl Key],
    body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    match place {
        Place::Local(keyspace) if !keyspace.commits_slowly() => transact(place, keys, body),
        Place::Local(keyspace) => {
            let (outcome, commit) = {
                let mut access = keyspace.access();
                access.defer_commit();
                (local::transact(&mut access, keys, body), crate::asynchronous::Commit::of(&access))
            };
            let committed = commit.wait(keyspace, Ok(()), None).await;
            outcome.and_then(|result| Ok(committed.map(|()| result)?))
        }
        Place::Server(link) => Box::pin(remote::transact_async(link, keys, body)).await,
    }
}
