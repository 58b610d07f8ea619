//! What one call gathers under its locks, to see to once they are released.

use crate::entry::Outside;
use crate::{Error, Room};

/// Freeing this much takes long enough that a shard should not wait for it.
pub(crate) const HUGE_BYTES: usize = 256 << 10;

#[derive(Default)]
pub(crate) struct Call {
    /// Taken from the budget, and not yet given to a shard.
    pub reserved: Room,
    /// Whether it has changed something, and so cannot be run again.
    pub is_committed: bool,
    /// Whether room was granted for the whole of the command under way.
    pub is_admitted: bool,
    /// Boxed, since most calls leave nothing to do.
    pub later: Option<Box<Later>>,
}

#[derive(Default)]
pub(crate) struct Later {
    /// Why the write failed. Kept here, so that a result is small on its way out when all is well.
    pub error: Option<Error>,
    /// Room to make before running the call again.
    pub wanted: Room,
    pub is_overdrawn: bool,
    pub garbage: Vec<Box<dyn Send>>,
    pub frees_in_background: bool,
    /// Keys that were written and that someone waits for, with their databases.
    pub ready: Vec<(usize, Box<[u8]>)>,
}

impl Call {
    pub fn later(&mut self) -> &mut Later {
        self.later.get_or_insert_default()
    }

    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.later().error = Some(error);
    }

    #[inline(always)]
    pub fn discard(&mut self, value: Option<Outside>) {
        if let Some(value) = value {
            self.free(value);
        }
    }

    fn free(&mut self, value: Outside) {
        if value.bytes() >= HUGE_BYTES {
            self.later().garbage.push(Box::new(value));
        }
    }
}
