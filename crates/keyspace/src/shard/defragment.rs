//! Keeping the heap's resident memory near what the store counts.
//!
//! When value sizes shift, each value that outlives its neighbours keeps an OS page or two
//! resident. While the heap reports much of this fragmentation, a shard that frees room also offers
//! the heap some of its blocks to move.

use super::state::Shard;
use crate::limit::Resource;

/// How many bytes are offered for each byte freed. It is high, so that a round of the whole shard
/// ends long before the shard's contents have turned over.
const PACE: usize = 48;
/// While nothing moves, the number of steps skipped between attempts doubles, up to about two to
/// this power.
const MAX_FRUITLESS: u8 = 6;

/// A shard's cursor in its round of defragmenting, and its backoff.
#[derive(Default)]
pub(crate) struct Defragmenter {
    page: u32,
    db: u8,
    /// How many steps in a row have moved nothing.
    fruitless: u8,
    /// How many steps to skip before the next attempt.
    rest: u8,
}

impl Shard {
    /// Defragments in proportion to the `bytes` that the shard is freeing, if the heap is
    /// fragmented.
    #[inline(always)]
    pub(super) fn defragment(&mut self, bytes: usize) {
        if shardis_heap::is_fragmented() {
            self.offer_blocks(bytes.saturating_mul(PACE));
        }
    }

    /// Defragments a little after a write that changed a size. Under a memory limit this does
    /// nothing, since making room defragments instead.
    #[inline(always)]
    pub fn defragment_if_unlimited(&mut self) {
        if shardis_heap::is_fragmented() && self.state.rules.quota(Resource::Bytes).is_none() {
            self.offer_blocks(1);
        }
    }

    #[cold]
    fn offer_blocks(&mut self, mut bytes: usize) {
        let Defragmenter { page, db, fruitless, rest } = &mut self.state.defragmenter;
        if let Some(less) = rest.checked_sub(1) {
            *rest = less;
            return;
        }
        let mut has_moved = false;
        while bytes > 0 {
            let index = usize::from(*db);
            let step = if self.dbs.get(index).is_some() {
                self.dbs.existing(index).defragment(*page as usize)
            } else {
                None
            };
            let Some((offered, moved)) = step else {
                let next = self.dbs.iter().find(|&(other, _)| other > index);
                (*db, *page) = (next.map_or(0, |(next, _)| next as u8), 0);
                break;
            };
            *page += 1;
            bytes = bytes.saturating_sub(offered);
            has_moved |= moved;
        }
        *fruitless = if has_moved { 0 } else { (*fruitless + 1).min(MAX_FRUITLESS) };
        *rest = (1 << *fruitless) - 1;
    }
}
