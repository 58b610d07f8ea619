//! Which of a table's queues a key belongs in.
//!
//! ```text
//! | exempt | general: probation, main | lasting: probation, main |
//! ```
//! Keys that a limit may evict and keys that it may not are in separate queues, so eviction never
//! has to search.

use shardis_table::QUEUES;

/// A set of evictable keys, with queues of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tier {
    /// Keys that any evicting limit may evict.
    General,
    /// Keys with no deadline, in a store where one limit evicts any key and the other evicts only
    /// keys with a deadline.
    Lasting,
}

impl Tier {
    #[inline(always)]
    pub const fn probation(self) -> usize {
        1 + 2 * self as usize
    }

    #[inline(always)]
    pub const fn main(self) -> usize {
        self.probation() + 1
    }

    pub fn has(self, queue: usize) -> bool {
        Class::of_queue(queue) == Class::Evictable(self)
    }
}

const _: () = assert!(Tier::Lasting.main() + 1 == QUEUES);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Exempt,
    Evictable(Tier),
}

impl Class {
    pub const EXEMPT_QUEUE: usize = 0;

    #[inline(always)]
    pub fn of_queue(queue: usize) -> Self {
        match queue {
            Self::EXEMPT_QUEUE => Self::Exempt,
            _ if queue <= Tier::General.main() => Self::Evictable(Tier::General),
            _ => Self::Evictable(Tier::Lasting),
        }
    }
}
