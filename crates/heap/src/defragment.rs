//! Moving blocks that keep partly used pages resident.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::source;

/// Whether enough free memory is stuck between live blocks that owners should [`Defragment`] theirs.
#[inline]
pub fn is_fragmented() -> bool {
    source::is_fragmented()
}

/// A value that can move its own blocks. Its contents and its size do not change.
pub trait Defragment {
    /// Moves each block whose move would reduce fragmentation, unless a clone shares the block.
    /// Returns whether any moved.
    fn defragment(&mut self) -> bool;
}

/// Moves the block at `start` if that would reduce fragmentation, and updates `start`. Returns
/// whether the block moved.
///
/// # Safety
/// The block came from this heap with this layout, and `start` is the only pointer to it that is used again.
#[inline]
pub unsafe fn relocate<T>(start: &mut NonNull<T>, layout: Layout) -> bool {
    // SAFETY: the caller guarantees that the block is this heap's with this layout, and that no
    // other pointer to it is used again.
    let moved = (layout.size() > 0).then(|| unsafe { source::relocate(start.cast(), layout) });
    moved.flatten().map(|moved| *start = moved.cast()).is_some()
}

impl<T: Defragment> Defragment for [T] {
    fn defragment(&mut self) -> bool {
        self.iter_mut().fold(false, |has_moved, item| item.defragment() | has_moved)
    }
}

impl<T: Defragment> Defragment for Option<T> {
    fn defragment(&mut self) -> bool {
        self.as_mut_slice().defragment()
    }
}
