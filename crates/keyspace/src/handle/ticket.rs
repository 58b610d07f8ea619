//! The right to store a value that is being fetched, unless its key is written first.

use std::sync::Arc;

use shardis_types::Result;

use super::keyspace::Keyspace;
use crate::access::change_observers;
use crate::notify::TicketState;

/// It is void once its key has been set, deleted or flushed, even if there was nothing to delete. Expiry
/// and eviction leave it good. It takes no room in the store.
#[derive(Debug)]
pub struct Ticket<'a> {
    keyspace: &'a Keyspace,
    key: &'a [u8],
    /// Taken only by `drop`.
    state: Option<Arc<TicketState>>,
}

impl Keyspace {
    /// A share in the key's ticket, which is a new one if none is good.
    pub fn ticket<'a>(&'a self, key: &'a [u8]) -> Result<Ticket<'a>> {
        let mut shard = self.core.shards.write(self.core.enter()?, self.core.shard_of(key));
        let mut state = None;
        shard.state.observers.change(self.db, key, |observed| {
            observed.ticket.take_if(|it| it.is_void());
            state = Some(observed.ticket.get_or_insert_with(|| TicketState::new().into()).clone());
        });
        Ok(Ticket { keyspace: self, key, state })
    }

    /// Voids the ticket of each key in this database that starts with `prefix`.
    pub fn void_tickets(&self, prefix: &[u8]) -> Result<()> {
        (0..self.core.shards.len()).try_for_each(|index| {
            let shard = self.core.shards.read(self.core.enter()?, index);
            shard.state.observers.void_tickets(self.db, prefix);
            Ok(())
        })
    }
}

impl Ticket<'_> {
    fn state(&self) -> &TicketState {
        self.state.as_ref().expect("it has not been dropped")
    }

    /// The same for all who share it, and for no other ticket in the process.
    pub fn id(&self) -> u64 {
        self.state().id
    }

    /// A good ticket stays so for as long as its key is locked.
    pub fn is_void(&self) -> bool {
        self.state().is_void()
    }

    /// Makes it void for all who share it.
    pub fn void(&self) {
        self.state().void();
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let (db, key, state) = (self.keyspace.db, self.key.to_vec(), self.state.take());
        self.keyspace.core.when_unlocked(move |core| {
            change_observers(core, (db, &key), |observed| {
                // Shares are counted only under the lock, so the last one always clears up.
                drop(state);
                observed.ticket.take_if(|it| Arc::strong_count(it) == 1);
            });
        });
    }
}
