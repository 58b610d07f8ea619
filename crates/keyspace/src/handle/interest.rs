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
    /// Has events of these kinds published, as a channel and a message, through the `publish` of the first such call. It runs under a
    /// shard's lock, so it must be quick, and leaves any wakers to be woken afterwards.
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
