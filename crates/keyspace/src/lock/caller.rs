//! Gives each thread a seat, and detects a reentrant call by a thread that already holds a lock.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shardis_types::{Error, Result};

/// How many threads can have a seat of their own. The rest share `SHARED_SEAT`, and always take the
/// locks.
pub(crate) const SEATS: usize = if cfg!(loom) { 2 } else { 128 };
pub(crate) const SHARED_SEAT: usize = SEATS;
const UNSEATED: usize = SEATS + 1;
const INSIDE: usize = SEATS + 2;

/// Which seats are taken. These are atomics, since a child of `fork` could inherit a mutex locked.
static TAKEN: [AtomicBool; SEATS] = [const { AtomicBool::new(false) }; SEATS];

thread_local! {
    /// The thread's seat, `UNSEATED` before its first call, or `INSIDE` during a call. It is
    /// separate from `CLAIM` because a thread-local with no destructor is read with no check.
    static STATE: Cell<usize> = const { Cell::new(UNSEATED) };
    static CLAIM: SeatClaim = SeatClaim::take();
}

/// Used instead of `STATE.set`, which goes through a function that the compiler may not inline.
#[inline(always)]
fn set_state(state: usize) {
    STATE.with(
        #[inline(always)]
        |cell| cell.set(state),
    );
}

/// Proof that this thread held no lock of any store on entry. It grants sole use of the thread's
/// seat.
pub(crate) struct Caller {
    seat: usize,
    this_thread: PhantomData<*const ()>,
}

impl Caller {
    #[inline(always)]
    pub fn enter() -> Result<Self> {
        let seat = match STATE.replace(INSIDE) {
            seat @ ..SEATS => seat,
            state => find_seat(state).ok_or(Error::Reentrant)?,
        };
        Ok(Self { seat, this_thread: PhantomData })
    }

    /// As [`Self::enter`], for a thread that has a seat of its own already.
    #[inline(always)]
    pub fn try_enter() -> Option<Self> {
        let seat @ ..SEATS = STATE.get() else { return None };
        set_state(INSIDE);
        Some(Self { seat, this_thread: PhantomData })
    }

    #[cfg(all(test, loom))]
    pub fn seated(seat: usize) -> Self {
        Self { seat, this_thread: PhantomData }
    }

    #[inline(always)]
    pub fn seat(&self) -> usize {
        self.seat
    }
}

impl Drop for Caller {
    #[inline(always)]
    fn drop(&mut self) {
        set_state(self.seat);
    }
}

#[cold]
fn find_seat(state: usize) -> Option<usize> {
    match state {
        UNSEATED => Some(CLAIM.try_with(|claim| claim.0).unwrap_or(SHARED_SEAT)),
        INSIDE => None,
        seat => Some(seat),
    }
}

/// A thread's claim on a seat, which is freed when the thread ends.
struct SeatClaim(usize);

impl SeatClaim {
    fn take() -> Self {
        let is_won =
            |seat: &usize| TAKEN[*seat].compare_exchange(false, true, Acquire, Relaxed).is_ok();
        Self(
            (0..SEATS)
                .filter(|&seat| !TAKEN[seat].load(Relaxed))
                .find(is_won)
                .unwrap_or(SHARED_SEAT),
        )
    }
}

impl Drop for SeatClaim {
    fn drop(&mut self) {
        // `exit` can run this destructor in the middle of a call, which still needs its seat.
        if STATE.get() == INSIDE {
            return;
        }
        // Other thread-locals may still call a store from their destructors.
        set_state(SHARED_SEAT);
        if let Some(is_taken) = TAKEN.get(self.0) {
            is_taken.store(false, Release);
        }
    }
}
