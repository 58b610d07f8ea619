//! Buffers that a thread lends to the values that it reads.
//!
//! Most values are dropped before their thread reads another, so one buffer serves them all, with
//! no allocator call and no atomic instruction. A thread that holds several values at once gets a
//! few more buffers. When all its buffers are in use, values get allocations of their own size. A
//! buffer that stays in use for long is *retired*: the thread replaces it, and it is freed after
//! its last value is dropped. That is so rare that it adds only a few bytes to the average value
//! that is kept.

use std::cell::{Cell, RefCell, UnsafeCell};
use std::collections::VecDeque;
use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;
use shardis_bytes::{BLOCK_BYTES, copy_to_blocks};
use shardis_host::PerProcess;

pub(super) const BUFFER_BYTES: usize = 1536;
const MAX_BUFFERS: usize = 32;
/// A buffer is retired once it has been found still in use this many times in a row.
const MAX_REFUSALS: u32 = 256;

/// Invariant: only the thread whose pool has the buffer raises `loans` from zero, and only that thread
/// writes `bytes`, while `loans` is zero.
#[repr(C, align(64))]
struct Buffer {
    bytes: UnsafeCell<[[u8; BLOCK_BYTES]; BUFFER_BYTES / BLOCK_BYTES]>,
    loans: AtomicUsize,
}

// SAFETY: by `Buffer`'s invariant, one thread writes `bytes`, and only while no loan can read them.
// `loans` is atomic.
unsafe impl Sync for Buffer {}

impl Buffer {
    const fn with_loans(loans: usize) -> Self {
        Self { bytes: UnsafeCell::new([[0; _]; _]), loans: AtomicUsize::new(loans) }
    }

    #[inline(always)]
    fn is_free(&self) -> bool {
        self.loans.load(Acquire) == 0
    }
}

/// A placeholder for `CURRENT` before a thread's first read and after its pool is dropped.
static NEVER_FREE: Buffer = Buffer::with_loans(1);
/// Retired buffers, which wait here until their last values are dropped.
static RETIRED: PerProcess<Mutex<VecDeque<Owned>>> = PerProcess::new(Mutex::default);

thread_local! {
    /// The buffer to try first: one of the pool's, or `NEVER_FREE`. It is separate from `POOL`,
    /// since a thread-local with no destructor is read with no check of its state.
    static CURRENT: Cell<NonNull<Buffer>> = const { Cell::new(NonNull::from_ref(&NEVER_FREE)) };
    static POOL: RefCell<Pool> = const { RefCell::new(Pool(VecDeque::new())) };
}

/// A boxed buffer, which loans may point at. It is freed only by [`Self::retire`].
struct Owned(NonNull<Buffer>);

// SAFETY: `Owned` owns its buffer as a `Box<Buffer>` would, and such a box is `Send`.
unsafe impl Send for Owned {}

impl Owned {
    fn new() -> Self {
        Self(Box::leak(Box::new(Buffer::with_loans(0))).into())
    }

    fn is_free(&self) -> bool {
        // SAFETY: the buffer is alive, since only `retire` frees one, and it consumes the `Owned`.
        unsafe { self.0.as_ref() }.is_free()
    }

    /// Frees the buffer if it has no loans, and otherwise queues it in `RETIRED`. Each call also
    /// rechecks two buffers that were retired earlier.
    fn retire(self) {
        let mut retired = RETIRED.get().lock();
        for buffer in [Some(self), retired.pop_front(), retired.pop_front()].into_iter().flatten() {
            if buffer.is_free() {
                // SAFETY: the buffer came from a `Box`, no loan points at it, and no thread will
                // lend it again.
                drop(unsafe { Box::from_raw(buffer.0.as_ptr()) });
            } else {
                retired.push_back(buffer);
            }
        }
    }
}

/// A thread's buffers, least recently tried first. Each has a count of how many times in a row it
/// was found still in use.
struct Pool(VecDeque<(Owned, u32)>);

impl Pool {
    fn next_free(&mut self) -> Option<NonNull<Buffer>> {
        let has_room = self.0.len() < MAX_BUFFERS;
        let buffer = match self.0.pop_front() {
            Some((buffer, _)) if buffer.is_free() => buffer,
            Some((buffer, MAX_REFUSALS..)) => {
                buffer.retire();
                Owned::new()
            }
            held => {
                self.0.extend(held.map(|(buffer, refusals)| (buffer, refusals + 1)));
                has_room.then(Owned::new)?
            }
        };
        CURRENT.set(buffer.0);
        self.0.push_back((buffer, 0));
        Some(CURRENT.get())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        CURRENT.set(NonNull::from_ref(&NEVER_FREE));
        self.0.drain(..).for_each(|(buffer, _)| buffer.retire());
    }
}

#[cold]
fn another_buffer() -> Option<NonNull<Buffer>> {
    POOL.try_with(|pool| pool.try_borrow_mut().ok()?.next_free()).ok()?
}

/// Bytes in a thread's buffer. Invariant: the buffer's `loans` counts this loan, and `len` is
/// within the buffer.
pub(super) struct Loan {
    buffer: NonNull<Buffer>,
    len: usize,
}

// SAFETY: the bytes do not change while a loan exists, and the count is atomic.
unsafe impl Send for Loan {}
// SAFETY: a shared `Loan` only reads the bytes and updates the atomic count.
unsafe impl Sync for Loan {}
// The bytes do not change, so a panic can leave them in no other state.
impl std::panic::UnwindSafe for Loan {}
impl std::panic::RefUnwindSafe for Loan {}

impl Loan {
    /// A copy of `source`, if it fits a buffer and this thread has one free.
    #[inline(always)]
    pub fn copy(source: &[u8]) -> Option<Self> {
        if source.len() > BUFFER_BYTES {
            return None;
        }
        let current = CURRENT.get();
        // SAFETY: `CURRENT` points at a live buffer. The buffer that is written is in this thread's
        // pool and has no loans, as `Buffer`'s invariant requires.
        unsafe {
            let buffer = if current.as_ref().is_free() { current } else { another_buffer()? };
            copy_to_blocks(&mut *buffer.as_ref().bytes.get(), source);
            buffer.as_ref().loans.store(1, Relaxed);
            Some(Self { buffer, len: source.len() })
        }
    }

    #[inline(always)]
    fn loans(&self) -> &AtomicUsize {
        // SAFETY: a buffer is not freed while it has loans.
        unsafe { &(*self.buffer.as_ptr()).loans }
    }
}

impl Deref for Loan {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        // SAFETY: by `Loan`'s invariant the buffer is alive and `len` is within it. By `Buffer`'s,
        // nothing writes the bytes during a loan. `bytes` is the first field of a `repr(C)` struct.
        unsafe { std::slice::from_raw_parts(self.buffer.as_ptr().cast(), self.len) }
    }
}

impl Clone for Loan {
    #[inline]
    fn clone(&self) -> Self {
        self.loans().fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl Drop for Loan {
    #[inline(always)]
    fn drop(&mut self) {
        // No other thread can change a count of one, so a plain store is enough to end the last
        // loan.
        if self.loans().load(Acquire) == 1 {
            self.loans().store(0, Release);
        } else {
            std::hint::cold_path();
            self.loans().fetch_sub(1, Release);
        }
    }
}
