//! Buffers that a thread lends to the values that it reads.
//!
//! Most values are dropped before their thread reads another, so one buffer serves them all, with no
//! allocator and no atomic instruction. A thread that holds several at once gets a few more. When all of
//! those are held, values get allocations of their own size. A buffer that is held for long is *retired*
//! and replaced, so rarely that it adds a few bytes to the average value that is kept.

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
/// A buffer is retired once it has been found held this many times in a row.
const MAX_REFUSALS: u32 = 256;

/// Invariant: only the thread whose pool has the buffer raises `loans` from zero, and only that thread
/// writes `bytes`, while `loans` is zero.
#[repr(C, align(64))]
struct Buffer {
    bytes: UnsafeCell<[[u8; BLOCK_BYTES]; BUFFER_BYTES / BLOCK_BYTES]>,
    loans: AtomicUsize,
}

// SAFETY: the invariant.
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

/// Stands in for a buffer before a thread's first read and after its last.
static NEVER_FREE: Buffer = Buffer::with_loans(1);
/// Buffers that no thread lends any more, until their last values are dropped.
static RETIRED: PerProcess<Mutex<VecDeque<Owned>>> = PerProcess::new(Mutex::default);

thread_local! {
    /// One of the pool's buffers, or `NEVER_FREE`. It is apart from the pool, since a thread-local
    /// with no destructor is read with no check.
    static CURRENT: Cell<NonNull<Buffer>> = const { Cell::new(NonNull::from_ref(&NEVER_FREE)) };
    static POOL: RefCell<Pool> = const { RefCell::new(Pool(VecDeque::new())) };
}

/// A boxed buffer, which loans may point at. It is freed only by [`Self::retire`].
struct Owned(NonNull<Buffer>);

// SAFETY: as for a `Box<Buffer>`.
unsafe impl Send for Owned {}

impl Owned {
    fn new() -> Self {
        Self(Box::leak(Box::new(Buffer::with_loans(0))).into())
    }

    fn is_free(&self) -> bool {
        // SAFETY: it has not been freed.
        unsafe { self.0.as_ref() }.is_free()
    }

    /// Frees it once its loans have ended. Each call also looks at two that were retired earlier.
    fn retire(self) {
        let mut retired = RETIRED.get().lock();
        for buffer in [Some(self), retired.pop_front(), retired.pop_front()].into_iter().flatten() {
            if buffer.is_free() {
                // SAFETY: it is from a box, no loan points at it, and no thread will lend it again.
                drop(unsafe { Box::from_raw(buffer.0.as_ptr()) });
            } else {
                retired.push_back(buffer);
            }
        }
    }
}

/// A thread's buffers, lent longest ago first, and how many times in a row each was found held.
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

/// Bytes in a thread's buffer. Invariant: the buffer's `loans` counts it, and `len` is within the buffer.
pub(super) struct Loan {
    buffer: NonNull<Buffer>,
    len: usize,
}

// SAFETY: the bytes do not change while a loan exists, and the count is atomic.
unsafe impl Send for Loan {}
// SAFETY: as above.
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
        // SAFETY: the buffer is this thread's, and a free one is written under its invariant.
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
        // SAFETY: both invariants, and the bytes come first.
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
        // Nobody else can change a count of one, so a plain store ends the usual loan.
        if self.loans().load(Acquire) == 1 {
            self.loans().store(0, Release);
        } else {
            std::hint::cold_path();
            self.loans().fetch_sub(1, Release);
        }
    }
}
