//! The right to store a value that is being fetched, unless its key is written first.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use shardis_types::Result;

use super::keyspace::Keyspace;
use crate::access::change_observers;
use crate::notify::TicketState;
use crate::shard::Slot;

/// The right to store a fetched value at a key. A ticket becomes void once its key is set, deleted
/// or flushed, even if there was nothing to delete. Expiry and eviction leave it valid. It takes no
/// room in the store.
#[derive(Debug)]
pub struct Ticket<'a> {
    keyspace: &'a Keyspace,
    key: &'a [u8],
    /// Taken only by `drop`.
    state: Option<Arc<TicketState>>,
    found_key: bool,
}

impl Keyspace {
    /// A share in the key's ticket. A new ticket is made if the key has no valid one.
    pub fn ticket<'a>(&'a self, key: &'a [u8]) -> Result<Ticket<'a>> {
        let route = self.core.route(key);
        let mut shard = self.core.shards.write(self.core.enter()?, route.shard as usize);
        let found_key = shard.dbs.get(self.db).is_some_and(|db| db.find(route.hash, key).is_some());
        let mut state = None;
        shard.state.observers.change(self.db, key, |observed| {
            observed.ticket.take_if(|it| it.is_void());
            state = Some(observed.ticket.get_or_insert_with(|| TicketState::new().into()).clone());
        });
        Ok(Ticket { keyspace: self, key, state, found_key })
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

    /// An id that is the same for every share of this ticket, and unique to the ticket within the
    /// process.
    pub fn id(&self) -> u64 {
        self.state().id
    }

    /// Whether the key had a value, perhaps an expired one, when this share was taken.
    pub fn found_key(&self) -> bool {
        self.found_key
    }

    /// A value that every share of the ticket gets. It is made on first use, and every caller must
    /// ask for the same `T`.
    pub fn companion<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let companion = self.state().companion.get_or_init(|| Arc::<T>::default());
        companion.clone().downcast().expect("it is of one type")
    }

    /// Runs `write` on the key's slot and then voids the ticket. Does nothing if the ticket is
    /// already void.
    pub fn redeem(
        &self,
        slot: &mut Slot<'_>,
        write: impl FnOnce(&mut Slot<'_>) -> Result<()>,
    ) -> Result<()> {
        if !self.is_void() {
            write(slot)?;
            self.void();
            slot.observe(|observed| observed.ticket = None);
            self.state().is_redeemed.store(true, Relaxed);
        }
        Ok(())
    }

    /// Whether anyone else has a share, or may yet take one.
    pub fn is_shared(&self) -> bool {
        self.state.as_ref().is_some_and(|state| Arc::strong_count(state) > 1)
    }

    /// Whether the ticket is void. A valid ticket stays valid for as long as its key is locked.
    pub fn is_void(&self) -> bool {
        self.state().is_void()
    }

    /// Voids the ticket for every share.
    pub fn void(&self) {
        self.state().void();
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        if self.state().is_redeemed.load(Relaxed) {
            return;
        }
        let (db, key, state) = (self.keyspace.db, self.key.to_vec(), self.state.take());
        self.keyspace.core.when_unlocked(move |core| {
            change_observers(core, (db, &key), |observed| {
                // Shares are dropped and counted only under the shard's lock, so the last share
                // always removes the ticket.
                drop(state);
                observed.ticket.take_if(|it| Arc::strong_count(it) == 1);
            });
        });
    }
}
