//! Asking for key events.

use std::task::Waker;

use shardis_types::Result;

use super::keyspace::Keyspace;
use crate::access::Access;
use crate::notify::EventKind;

/// Keeps some kinds of event coming until it is dropped.
#[derive(Debug)]
pub struct Interest {
    keyspace: Keyspace,
    kinds: Vec<EventKind>,
}

impl Keyspace {
    /// Starts publishing events of these kinds, each as a channel and a message. The keyspace keeps
    /// the first `publish` that it is given, and ignores later ones. `publish` runs under a shard's
    /// lock, so it must be quick, and must add any wakers to the vector to be woken after
    /// unlocking.
    pub fn want_events(
        &self,
        kinds: &[EventKind],
        publish: impl Fn(&[u8], &[u8], &mut Vec<Waker>) + Send + Sync + 'static,
    ) -> Result<Interest> {
        self.check_unlocked()?;
        let mut access = self.access();
        let feed = access.feed(Box::new(publish));
        kinds.iter().for_each(|&kind| feed.add_interest(kind));
        let interest = Interest { keyspace: self.clone(), kinds: kinds.into() };
        access.review_feed().map(|()| interest)
    }
}

impl Drop for Interest {
    fn drop(&mut self) {
        let core = &self.keyspace.core;
        let feed = core.feed.get().expect("it was set with this interest");
        self.kinds.iter().for_each(|&kind| feed.remove_interest(kind));
        core.when_unlocked(|core| _ = Access::new(core, 0).review_feed());
    }
}
