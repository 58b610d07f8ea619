//! Asking for key events.

use std::task::Waker;

use shardis_types::Result;

use super::keyspace::Keyspace;
use crate::access::{Access, Core};
use crate::notify::{Event, EventKind, Feed};

/// Keeps some kinds of event coming until it is dropped.
#[derive(Debug)]
pub struct Interest {
    keyspace: Keyspace,
    kinds: Vec<EventKind>,
}

impl Keyspace {
    /// Has events of these kinds passed to the `deliver` of the first such call. It runs under a
    /// shard's lock, so it must be quick, and leaves any wakers to be woken afterwards.
    pub fn want_events(
        &self,
        kinds: &[EventKind],
        deliver: impl Fn(&Event, &mut Vec<Waker>) + Send + Sync + 'static,
    ) -> Result<Interest> {
        self.check_unlocked()?;
        let feed = self.core.feed.get_or_init(|| Feed::new(Box::new(deliver)).into());
        kinds.iter().for_each(|&kind| feed.add_interest(kind));
        let interest = Interest { keyspace: self.clone(), kinds: kinds.into() };
        review_feed(&self.core).map(|()| interest)
    }
}

/// Gives the shards the feed while anyone wants it, so that otherwise it costs them nothing.
fn review_feed(core: &Core) -> Result<()> {
    Access::new(core, 0).lock_all(|access| {
        let feed = core.feed.get().filter(|feed| EventKind::ALL.iter().any(|&it| feed.wants(it)));
        access.configure_shards(|shard| shard.observers.set_feed(feed.cloned()))
    })
}

impl Drop for Interest {
    fn drop(&mut self) {
        let core = &self.keyspace.core;
        let feed = core.feed.get().expect("it was set with this interest");
        self.kinds.iter().for_each(|&kind| feed.remove_interest(kind));
        core.when_unlocked(|core| _ = review_feed(core));
    }
}
