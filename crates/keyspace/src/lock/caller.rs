//! Gives each thread a seat, and notices a thread that calls in while it holds a lock.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use shardis_types::{Error, Result};

/// How many threads can have a seat of their own. The rest share one more, and take locks to read.
pub(crate) const SEATS: usize = if cfg!(loom) { 2 } else { 128 };
pub(crate) const SHARED_SEAT: usize = SEATS;
const UNSEATED: usize = SEATS + 1;
const INSIDE: usize = SEATS + 2;

/// Not behind a lock, which a child of `fork` could inherit locked.
static TAKEN: [AtomicBool; SEATS] = [const { AtomicBool::new(false) }; SEATS];

thread_local! {
    /// Apart from `TICKET`, since a thread-local with no destructor is read with no check.
    static STATE: Cell<usize> = const { Cell::new(UNSEATED) };
    static TICKET: Ticket = Ticket::take();
}

/// `STATE.set` goes through a function that the compiler may leave as a call.
#[inline(always)]
fn set_state(state: usize) {
    STATE.with(
        #[inline(always)]
        |cell| cell.set(state),
    );
}

/// Proof that this thread holds no lock of any store, and the sole use of its seat.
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
        UNSEATED => Some(TICKET.try_with(|ticket| ticket.0).unwrap_or(SHARED_SEAT)),
        INSIDE => None,
        seat => Some(seat),
    }
}

struct Ticket(usize);

impl Ticket {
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

impl Drop for Ticket {
    fn drop(&mut self) {
        // `exit` runs this from wherever it is called, and a call under way still needs its seat.
        if STATE.get() == INSIDE {
            return;
        }
        // Other thread-locals may still call a store from their destructors.
        set_state(SHARED_SEAT);
        TAKEN.get(self.0).into_iter().for_each(|is_taken| is_taken.store(false, Release));
    }
}
