//! What a call has to tell others once it has released its locks.

use std::collections::VecDeque;
use std::task::Waker;

use shardis_types::Kind;

use super::events::Event;
use crate::record::Attachment;

/// Keys that may have something for their waiters, with their databases.
pub(crate) type Ready = VecDeque<(usize, Box<[u8]>)>;

/// Dropping it runs other people's code, so it must outlive every lock and the budget's turn.
#[derive(Default)]
pub(crate) struct Notices {
    pub(super) wakes: Wakes,
    pub ready: Ready,
    /// The Rust values of keys that have changed or gone.
    pub released: Vec<Attachment>,
    /// The call's last event, which it does not repeat.
    pub(super) last_event: Option<Event>,
    /// Kept while a key is open, if notifications are on.
    pub account: Option<Account>,
    /// Whether the change that is about to be announced leaves watches as they are.
    pub spares_watches: bool,
    /// A bit for each database whose replacement has been announced.
    pub(super) replaced_dbs: u16,
}

/// What has happened to the key that a command has open.
#[derive(Default)]
pub(crate) struct Account {
    /// What it held when it was opened.
    pub before: Option<Kind>,
    pub has_changed: bool,
    /// The events that follow the command's own.
    pub events: Vec<&'static str>,
}

/// Has a call's notices, which it makes only when there is one.
pub(crate) trait Outbox {
    fn notices(&mut self) -> &mut Notices;
}

impl Notices {
    pub fn absorb(&mut self, other: &mut Self) {
        self.wakes.0.append(&mut other.wakes.0);
        self.released.append(&mut other.released);
        self.ready.append(&mut other.ready);
    }
}

/// Wakes its tasks when dropped.
#[derive(Default)]
pub(super) struct Wakes(pub Vec<Waker>);

impl Drop for Wakes {
    fn drop(&mut self) {
        self.0.drain(..).for_each(wake);
    }
}

/// A waker's panic is neither the fault nor the business of whoever wakes it.
pub(crate) fn wake(waker: Waker) {
    shardis_host::shielded(|| waker.wake());
}
