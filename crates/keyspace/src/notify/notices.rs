//! What a call has to tell others once it has released its locks.

use std::collections::VecDeque;
use std::task::Waker;

use shardis_types::Kind;

use super::events::Event;
use crate::record::Attachment;

/// The keys, each with its database, whose waiters may now be able to proceed.
pub(crate) type Ready = VecDeque<(usize, Box<[u8]>)>;

/// What a call delivers after unlocking. Dropping it runs the user's code (wakers and destructors),
/// so it must be dropped only after every shard lock and `Budget::turn` are released.
#[derive(Default)]
pub(crate) struct Notices {
    pub(super) wakes: Wakes,
    pub ready: Ready,
    /// The values that were attached to keys that have since changed or been removed.
    pub released: Vec<Attachment>,
    /// The call's last event, kept so that it is not sent twice in a row.
    pub(super) last_event: Option<Event>,
    /// Present while a command has a key open, if keyspace notifications are on.
    pub account: Option<Account>,
    /// Whether watches should ignore the change that is about to be announced.
    pub spares_watches: bool,
    /// A bit for each database whose replacement has been announced.
    pub(super) replaced_dbs: u16,
}

/// What has happened to the key that a command has open. Its keyspace notifications are derived
/// from this.
#[derive(Default)]
pub(crate) struct Account {
    /// The kind of value that the key held when it was opened.
    pub before: Option<Kind>,
    pub has_changed: bool,
    /// Extra events to send after the command's own event.
    pub events: Vec<&'static str>,
}

/// Gives access to a call's notices, which are allocated on first use.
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

/// Wakes a task and catches any panic from its waker, which must not fail the unrelated call that
/// wakes it.
pub(crate) fn wake(waker: Waker) {
    shardis_host::shielded(|| waker.wake());
}
