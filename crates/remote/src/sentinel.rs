//! Follows a Sentinel group's failovers as they happen. The old primary accepts writes for some
//! seconds after a failover and then discards them, so a client that waited for an error would lose
//! those writes.

use std::sync::{Arc, Weak};
use std::time::Duration;

use shardis_keyspace::Result;

use crate::connection::node::{Line, Node, unreachable};
use crate::connection::url::Address;
use crate::routing::servers::Servers;
use crate::routing::topology::ask_sentinel;

/// The events after which a sentinel reports the new primary. The sentinel that leads the failover
/// does so from the first event, and the other sentinels from the second.
const EVENTS: [&str; 2] = ["+failover-state-reconf-slaves", "+switch-master"];
const RECONNECT_AFTER: Duration = Duration::from_millis(500);

/// Starts a thread to listen to each sentinel. The threads end within the timeout once `servers` is
/// dropped.
pub(crate) fn follow(servers: &Arc<Servers>) -> Result<()> {
    if servers.settings.group.is_none() {
        return Ok(());
    }
    for address in &servers.settings.seeds {
        let node =
            Node::new(address.clone(), (&servers.settings.sentinel_login, 0), &servers.settings);
        let weak = Arc::downgrade(servers);
        let primary = servers.topology().primaries[0].address.clone();
        let thread = std::thread::Builder::new().name("shardis-sentinel".into());
        thread
            .spawn(move || listen(&weak, &node, primary))
            .map_err(|error| unreachable(address, error))?;
    }
    Ok(())
}

fn subscribe(sentinel: &Arc<Node>) -> Option<Line> {
    let mut line = sentinel.connect().ok()?;
    EVENTS.iter().try_for_each(|event| line.call::<()>("SUBSCRIBE", &[event])).ok().map(|()| line)
}

fn listen(servers: &Weak<Servers>, sentinel: &Arc<Node>, mut named: Address) {
    let mut line = None;
    loop {
        // The connection is replaced even after a read timeout, since it may be dead.
        line = line.or_else(|| subscribe(sentinel));
        let Some(servers) = servers.upgrade() else { return };
        let settings = &servers.settings;
        let group = settings.group.as_deref().unwrap_or_default();
        // Switch only when this sentinel's answer changes, so that a lagging sentinel cannot undo a
        // switch that another one reported.
        if let Ok(primary) = ask_sentinel(&sentinel.address, group, settings)
            && primary != named
            && servers.switch_to(&primary).is_ok()
        {
            named = primary;
        }
        drop(servers);
        match &mut line {
            Some(subscribed) => {
                if subscribed.receive().is_err() {
                    line = None;
                }
            }
            None => std::thread::sleep(RECONNECT_AFTER),
        }
    }
}
