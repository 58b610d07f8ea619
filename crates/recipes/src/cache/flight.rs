//! Request coalescing. A flight is a load under way in this process, shared by all callers with the
//! same claim. This module also records which flights wait for which, to detect cycles.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use rand::RngExt;
use shardis_host::PerProcess;
use shardis_keyspace::{AnyValue, Ticket};

const GROUPS: usize = 16;

type Group = Mutex<BTreeMap<u128, Weak<Baton>>>;

static FLIGHTS: PerProcess<[Group; GROUPS]> = PerProcess::new(Default::default);
/// The wait-for graph: for each flight, the flights that must end before it can.
static NEEDS: PerProcess<Mutex<BTreeMap<u128, Vec<u128>>>> = PerProcess::new(Default::default);

thread_local! {
    /// The flight whose loader this thread is running.
    static LEADING: Cell<Option<u128>> = const { Cell::new(None) };
}

/// How a load ended.
pub(super) struct Outcome {
    pub began: Instant,
    /// The entry's bytes and attached value, or the text of the loader's error.
    pub result: Result<(Vec<u8>, Option<AnyValue>), String>,
}

/// The mutex that a flight's callers take in turn. It holds the outcome once the load has ended.
type Baton = async_lock::Mutex<Option<Arc<Outcome>>>;

/// One caller's handle on a shared load. The caller that holds the baton and finds no outcome runs
/// its loader. If that loader panics or is cancelled, the next caller runs its own.
pub(super) struct Flight {
    id: u128,
    /// Taken only by `drop`.
    baton: Option<Arc<Baton>>,
    /// Whether the flight is registered in `FLIGHTS`. A flight with a ticket is not, since callers
    /// find it through the ticket.
    is_listed: bool,
}

pub(super) type Turn = async_lock::MutexGuardArc<Option<Arc<Outcome>>>;

/// An edge `[waiter, needed]` of the wait-for graph, which is removed on drop. It is `None` for a
/// caller that is not inside a loader.
pub(super) struct Need(Option<[u128; 2]>);

fn group(id: u128) -> &'static Group {
    &FLIGHTS.get()[id as usize % GROUPS]
}

async fn run_as<T>(flight: u128, load: impl Future<Output = T>) -> T {
    let mut load = pin!(load);
    std::future::poll_fn(|context| {
        let _outer = scopeguard::guard(LEADING.replace(Some(flight)), |it| LEADING.set(it));
        load.as_mut().poll(context)
    })
    .await
}

impl Flight {
    pub fn join(id: u128) -> Self {
        let mut flights = group(id).lock();
        let baton = flights.get(&id).and_then(Weak::upgrade).unwrap_or_else(|| {
            let baton = Arc::default();
            flights.insert(id, Arc::downgrade(&baton));
            baton
        });
        Self { id, baton: Some(baton), is_listed: true }
    }

    pub fn of(ticket: &Ticket<'_>) -> Self {
        Self { id: ticket.id().into(), baton: Some(ticket.companion()), is_listed: false }
    }

    fn baton(&self) -> &Arc<Baton> {
        self.baton.as_ref().expect("it has not been dropped")
    }

    pub fn try_turn(&self) -> Option<Turn> {
        self.baton().try_lock_arc()
    }

    pub async fn turn(&self) -> Turn {
        self.baton().lock_arc().await
    }

    /// Runs the flight's loader.
    pub fn lead<T>(&self, load: impl Future<Output = T>) -> impl Future<Output = T> {
        run_as(self.id, load)
    }

    /// Runs one loader on behalf of several flights.
    pub async fn lead_all<T>(flights: Vec<&Self>, load: impl Future<Output = T>) -> T {
        // The loader gets a flight id of its own, and each real flight waits for that id.
        let loader = shardis_host::rng().random();
        let need = |flight: &Self| {
            NEEDS.get().lock().entry(flight.id).or_default().push(loader);
            Need(Some([flight.id, loader]))
        };
        let _needs: Vec<_> = flights.into_iter().map(need).collect();
        run_as(loader, load).await
    }

    /// Records that the caller will wait for this flight. Returns `None` if that would deadlock,
    /// because the caller is a loader that this flight is itself waiting for.
    pub fn need(&self) -> Option<Need> {
        let Some(caller) = LEADING.get() else { return Some(Need(None)) };
        let mut needs = NEEDS.get().lock();
        let (mut pending, mut seen) = (vec![self.id], BTreeSet::new());
        while let Some(id) = pending.pop() {
            if id == caller {
                return None;
            }
            pending.extend(needs.get(&id).into_iter().flatten().filter(|&&it| seen.insert(it)));
        }
        needs.entry(caller).or_default().push(self.id);
        Some(Need(Some([caller, self.id])))
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if !self.is_listed {
            return;
        }
        self.baton = None;
        let mut flights = group(self.id).lock();
        if flights.get(&self.id).is_some_and(|flight| flight.strong_count() == 0) {
            flights.remove(&self.id);
        }
    }
}

impl Drop for Need {
    fn drop(&mut self) {
        let Some([caller, needed]) = self.0 else { return };
        let mut needs = NEEDS.get().lock();
        let Some(all) = needs.get_mut(&caller) else { return };
        if let Some(at) = all.iter().position(|&it| it == needed) {
            all.swap_remove(at);
        }
        if all.is_empty() {
            needs.remove(&caller);
        }
    }
}
