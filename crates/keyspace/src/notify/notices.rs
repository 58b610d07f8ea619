//! What a call has to tell others once it has released its locks.

use std::collections::VecDeque;
use std::task::Waker;

use super::events::Delivery;

/// Keys that may have something for their waiters, with their databases.
pub(crate) type Ready = VecDeque<(usize, Box<[u8]>)>;

/// Dropping it runs other people's code, so it must outlive every lock and the budget's turn.
#[derive(Default)]
pub(crate) struct Notices {
    pub(super) delivery: Option<Delivery>,
    pub(super) wakes: Vec<Wake>,
    pub ready: Ready,
    /// A bit for each database whose replacement has been announced.
    pub(super) replaced_dbs: u16,
}

/// Has a call's notices, which it makes only when there is one.
pub(crate) trait Outbox {
    fn notices(&mut self) -> &mut Notices;
}

impl Notices {
    pub fn absorb(&mut self, other: &mut Self) {
        // A second delivery has nothing of its own: the first takes the whole queue.
        if let Some(spare) = other.delivery.take().and_then(|it| self.delivery.replace(it)) {
            spare.cancel();
        }
        self.wakes.append(&mut other.wakes);
        self.ready.append(&mut other.ready);
    }
}

/// Wakes a task when dropped.
pub(super) struct Wake(pub Waker);

impl Drop for Wake {
    fn drop(&mut self) {
        self.0.wake_by_ref();
    }
}
