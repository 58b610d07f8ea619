//! How much of a record to prefetch, estimated from the average record size. A record's true length
//! is in its header, and waiting for the header would delay the later cache misses until after the
//! first.

use shardis_bytes::{prefetch, prefetch_to_write};

const LINE_BYTES: usize = 64;
const MAX_LINES: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Reach {
    /// The offsets of the next two cache lines. If an average record fits in one line, both are the
    /// offset of its last byte.
    near: [u8; 2],
    /// How many more pairs of cache lines to prefetch after those in `near`.
    far_pairs: u8,
}

impl Reach {
    /// Adapts to a new average record size. It writes only on a significant change, since readers
    /// on other cores share this cache line.
    pub fn follow(&mut self, average_bytes: usize) {
        let last = average_bytes - 1;
        // Records longer than a cache line are likely to vary in length, so prefetching goes past
        // the average.
        let near =
            [1, 2].map(|lines| if last < LINE_BYTES { last } else { lines * LINE_BYTES } as u8);
        let far_pairs = ((last * 3 / 2 / LINE_BYTES).min(MAX_LINES).saturating_sub(1) / 2) as u8;
        if near[1].abs_diff(self.near[1]) > near[1] / 8 || far_pairs != self.far_pairs {
            *self = Self { near, far_pairs };
        }
    }

    #[inline(always)]
    pub fn prefetch_near(&self, record: *const u8) {
        prefetch(record.wrapping_add(self.near[0].into()));
        prefetch(record.wrapping_add(self.near[1].into()));
    }

    #[inline(always)]
    pub fn prefetch_all(&self, record: *const u8) {
        self.prefetch_near(record);
        if self.far_pairs > 0 {
            self.prefetch_far(record);
        }
    }

    /// Prefetches the start of a record that is about to be written.
    #[inline(always)]
    pub fn prefetch_to_write(&self, record: *const u8) {
        for offset in [0, self.near[0], self.near[1]] {
            prefetch_to_write(record.wrapping_add(offset.into()));
        }
    }

    #[cold]
    #[inline(never)]
    fn prefetch_far(&self, record: *const u8) {
        for pair in 0..usize::from(self.far_pairs) {
            prefetch(record.wrapping_add((3 + 2 * pair) * LINE_BYTES));
            prefetch(record.wrapping_add((4 + 2 * pair) * LINE_BYTES));
        }
    }
}
