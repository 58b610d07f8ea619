//! The loads under way in this process, by their tokens.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

const GROUPS: usize = 16;

static FLIGHTS: [Mutex<BTreeMap<u128, Weak<Flight>>>; GROUPS] =
    [const { Mutex::new(BTreeMap::new()) }; GROUPS];

/// When a load began, and what it found.
type Loaded = (Instant, Option<Arc<[u8]>>);

/// Whoever holds the lock and finds no answer runs its loader. If that fails, panics or is cancelled,
/// the next in line does.
pub(crate) struct Flight {
    token: u128,
    pub answer: async_lock::Mutex<Option<Loaded>>,
}

impl Flight {
    pub fn join(token: u128) -> Arc<Self> {
        let mut flights = FLIGHTS[token as usize % GROUPS].lock();
        flights.get(&token).and_then(Weak::upgrade).unwrap_or_else(|| {
            let flight = Arc::new(Self { token, answer: None.into() });
            flights.insert(token, Arc::downgrade(&flight));
            flight
        })
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let mut flights = FLIGHTS[self.token as usize % GROUPS].lock();
        if flights.get(&self.token).is_some_and(|flight| flight.strong_count() == 0) {
            flights.remove(&self.token);
        }
    }
}
