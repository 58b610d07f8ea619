//! Keeping the heap's resident memory near what the store counts.
//!
//! When sizes shift, the values that outlive their neighbours each keep a page or two of the system's
//! resident. While the heap says that there is much of that, a shard that frees room also offers the heap
//! some of its blocks to move.

use super::state::Shard;
use crate::limit::Resource;

/// How many bytes are offered for each that is freed, so that a round takes a small part of a turnover.
const PACE: usize = 48;
/// While nothing moves, the rests double up to two to this power.
const MAX_FRUITLESS: u8 = 6;

/// How far a shard's round has got.
#[derive(Default)]
pub(crate) struct Defragmenter {
    page: u32,
    db: u8,
    fruitless: u8,
    rest: u8,
}

impl Shard {
    /// Takes a step, if the heap is fragmented, for a shard that is freeing `bytes`.
    #[inline(always)]
    pub(super) fn defragment(&mut self, bytes: usize) {
        if shardis_heap::is_fragmented() {
            self.offer_blocks(bytes.saturating_mul(PACE));
        }
    }

    /// Takes a step after a write that changed a size. Under a memory limit, making room takes them.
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
            return *rest = less;
        }
        let mut has_moved = false;
        while bytes > 0 {
            let index = usize::from(*db);
            let step = self
                .dbs
                .get(index)
                .is_some()
                .then(|| self.dbs.existing(index).defragment(*page as usize));
            let Some((offered, moved)) = step.flatten() else {
                let next = self.dbs.iter().find(|&(other, _)| other > index);
                (*db, *page) = (next.map_or(0, |(next, _)| next as u8), 0);
                break;
            };
            (*page, bytes, has_moved) =
                (*page + 1, bytes.saturating_sub(offered), has_moved | moved);
        }
        *fruitless = if has_moved { 0 } else { (*fruitless + 1).min(MAX_FRUITLESS) };
        *rest = (1 << *fruitless) - 1;
    }
}
