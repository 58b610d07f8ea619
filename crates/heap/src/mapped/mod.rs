//! The heap on Linux: arenas of mapped memory, and a separate mapping for each very large block.

mod arena;
mod chunk;
mod free_lists;
mod system;

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use arena::Arena;
use chunk::{CHUNK_BYTES, Chunk};
use parking_lot::{Mutex, MutexGuard};
use shardis_host::PerProcess;

const MAX_ARENAS: usize = 8;
const MAX_ARENA_BLOCK_BYTES: usize = CHUNK_BYTES / 4;
/// Defragmentation leaves larger blocks in place, since they waste little relative to their size.
const MAX_MOVED_BYTES: usize = 64 << 10;
const TRIM_AFTER: Duration = Duration::from_secs(1);

#[repr(align(128))]
struct Locked(Mutex<Arena>);

/// A child of `fork` may inherit an arena that is half changed. So the child starts its own arenas,
/// and never frees or resizes a block in its parent's.
static ARENAS: PerProcess<[Locked; MAX_ARENAS]> =
    PerProcess::new(|| [const { Locked(Mutex::new(Arena::new(trim_soon))) }; MAX_ARENAS]);
/// The bytes of the blocks that have a mapping of their own.
static LARGE_BYTES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// This thread's arena. It is `None`, meaning the first, until the thread finds that one
    /// locked.
    static HOME: Cell<Option<usize>> = const { Cell::new(None) };
}

/// Starts a thread that trims every arena after [`TRIM_AFTER`]. Returns whether it started.
fn trim_soon() -> bool {
    let trim = || {
        std::thread::sleep(TRIM_AFTER);
        for arena in ARENAS.get() {
            while arena.0.lock().trim() {}
        }
    };
    std::thread::Builder::new().name("shardis-pages".into()).spawn(trim).is_ok()
}

fn lock_home() -> (usize, MutexGuard<'static, Arena>) {
    let home = match HOME.get() {
        Some(home) => home,
        None => match ARENAS.get()[0].0.try_lock() {
            Some(first) => return (0, first),
            None => choose_home(),
        },
    };
    (home, ARENAS.get()[home].0.lock())
}

#[cold]
fn choose_home() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    let arenas = std::thread::available_parallelism().map_or(1, |it| it.get().min(MAX_ARENAS));
    let home = NEXT.fetch_add(1, Relaxed) % arenas;
    HOME.set(Some(home));
    home
}

/// Locks the arena that owns the block. Returns `None` if the block was inherited through `fork`.
///
/// # Safety
/// `start` is a live block of an arena.
unsafe fn lock_owner(start: NonNull<u8>) -> Option<MutexGuard<'static, Arena>> {
    // SAFETY: the caller guarantees that `start` is a live block of an arena, so it is in a chunk.
    Some(ARENAS.get()[unsafe { Chunk::arena_of(start.addr().get()) }?].0.lock())
}

/// The block's bytes are initialised, since they are mapped memory.
///
/// # Safety
/// The size is not zero.
pub(crate) unsafe fn allocate(layout: Layout) -> Option<NonNull<u8>> {
    let address = if layout.align() > system::page_bytes() {
        None
    } else if layout.size() > MAX_ARENA_BLOCK_BYTES {
        system::map(layout.size()).inspect(|_| _ = LARGE_BYTES.fetch_add(layout.size(), Relaxed))
    } else {
        let (number, mut arena) = lock_home();
        arena.allocate(layout, number)
    };
    NonNull::new(system::pointer(address?))
}

/// # Safety
/// `start` came from this module with this layout, and is not used again.
pub(crate) unsafe fn free(start: NonNull<u8>, layout: Layout) {
    // SAFETY: the caller guarantees that `start` was allocated here with this layout, and is not
    // used again. The size tells whether it has its own mapping.
    unsafe {
        if layout.size() > MAX_ARENA_BLOCK_BYTES {
            system::unmap(start.addr().get(), layout.size());
            LARGE_BYTES.fetch_sub(layout.size(), Relaxed);
        } else if let Some(mut arena) = lock_owner(start) {
            arena.free(start.addr().get(), layout.size());
        }
    }
}

/// Resizes a block without copying it, or returns `None` if that is not possible.
///
/// # Safety
/// As for [`free`], if it succeeds. `size` is not zero.
pub(crate) unsafe fn resize(start: NonNull<u8>, old: Layout, size: usize) -> Option<NonNull<u8>> {
    // SAFETY: the caller guarantees that `start` is a live block with layout `old`, and uses only
    // the returned pointer after a success.
    let address = unsafe {
        match [old.size(), size].map(|size| size > MAX_ARENA_BLOCK_BYTES) {
            [true, true] => system::remap(start.addr().get(), old.size(), size)
                .inspect(|_| _ = LARGE_BYTES.fetch_add(size.wrapping_sub(old.size()), Relaxed)),
            [false, false] => lock_owner(start)?.resize(start.addr().get(), old.size(), size),
            _ => None,
        }
    };
    NonNull::new(system::pointer(address?))
}

#[inline]
pub(crate) fn is_fragmented() -> bool {
    arena::FRAGMENTED.load(Relaxed) > 0
}

/// Moves a block to a better place in its arena, if there is one.
///
/// # Safety
/// As for [`free`], if it succeeds.
pub(crate) unsafe fn relocate(start: NonNull<u8>, layout: Layout) -> Option<NonNull<u8>> {
    if layout.size() > MAX_MOVED_BYTES {
        return None;
    }
    // SAFETY: the caller guarantees that `start` is a live block with this layout, and uses only
    // the returned pointer after a move.
    NonNull::new(system::pointer(unsafe {
        lock_owner(start)?.relocate(start.addr().get(), layout)
    }?))
}

/// The bytes that are resident, and those in use.
pub(crate) fn usage() -> (usize, usize) {
    let large = LARGE_BYTES.load(Relaxed);
    ARENAS.get().iter().fold((large, large), |(resident, used), arena| {
        let arena = arena.0.lock();
        (resident + arena.resident_bytes(), used + arena.used_bytes())
    })
}
