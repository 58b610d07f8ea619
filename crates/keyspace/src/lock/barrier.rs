//! A fence in two halves: a light one for the frequent side, and a heavy one for the rare side.
//!
//! Together they order memory as two full fences would. On Linux the light half costs nothing,
//! since the heavy half has the kernel run a fence on each core that is running one of our threads.

#[cfg(all(target_os = "linux", not(shardis_portable), not(loom)))]
mod halves {
    use std::sync::atomic::{AtomicU8, Ordering, compiler_fence, fence};
    use std::time::Duration;

    use rustix::thread::{MembarrierCommand, membarrier};

    const UNTRIED: u8 = 0;
    const WORKS: u8 = 1;
    const REFUSED: u8 = 2;
    /// Many thousand times as long as a store can stay in any processor's store buffer.
    const DRAIN_TIME: Duration = Duration::from_millis(2);

    static STATE: AtomicU8 = AtomicU8::new(UNTRIED);

    fn register() -> bool {
        let works = membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok();
        STATE.fetch_max(if works { WORKS } else { REFUSED }, Ordering::Relaxed);
        works
    }

    /// Whether `membarrier` works, so that the heavy half is quick. The first call can take some
    /// milliseconds. A sandbox may forbid the system call, from the start or later.
    pub fn is_available() -> bool {
        match STATE.load(Ordering::Relaxed) {
            UNTRIED => register(),
            state => state == WORKS,
        }
    }

    #[inline(always)]
    pub fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    pub fn heavy() {
        let works = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
        // A process that is restored from a checkpoint is no longer registered.
        if !(works() || register() && works()) {
            // Without `membarrier`, sleep until other cores' stores must be visible. No new bias is
            // granted from now on, so this happens at most once for each shard.
            STATE.store(REFUSED, Ordering::Relaxed);
            fence(Ordering::SeqCst);
            std::thread::sleep(DRAIN_TIME);
            fence(Ordering::SeqCst);
        }
    }
}

#[cfg(not(all(target_os = "linux", not(shardis_portable), not(loom))))]
mod halves {
    #[cfg(all(test, loom))]
    use loom::sync::atomic::fence;
    #[cfg(not(all(test, loom)))]
    use std::sync::atomic::fence;

    pub use light as heavy;

    pub fn is_available() -> bool {
        true
    }

    #[inline(always)]
    pub fn light() {
        fence(std::sync::atomic::Ordering::SeqCst);
    }
}

pub(super) use halves::{heavy, is_available, light};
