//! A fence in two halves: a light one for the frequent side, and a heavy one for the rare side.
//!
//! Together they order memory as two full fences would. On Linux the light half costs nothing, since
//! the heavy half has the kernel run a fence on each core that is running one of our threads.

#[cfg(all(target_os = "linux", not(shardis_portable), not(loom)))]
mod halves {
    use std::sync::LazyLock;
    use std::sync::atomic::{Ordering, compiler_fence};

    use rustix::thread::{MembarrierCommand, membarrier};

    /// The first call can take some milliseconds. A sandbox may forbid the system call.
    pub fn is_available() -> bool {
        static IS_REGISTERED: LazyLock<bool> =
            LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());
        *IS_REGISTERED
    }

    #[inline(always)]
    pub fn light() {
        compiler_fence(Ordering::SeqCst);
    }

    pub fn heavy() {
        // Unwinding would leave a lock held, with no way to know that its shard is free.
        if let Err(error) = membarrier(MembarrierCommand::PrivateExpedited) {
            eprintln!("shardis: the membarrier system call stopped working: {error}");
            std::process::abort();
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
