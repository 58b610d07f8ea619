//! Follows a Sentinel group's failovers as they happen. The old primary takes writes for some seconds
//! more, and then drops them, so waiting for an error would lose those.

use std::sync::{Arc, Weak};
use std::time::Duration;

use shardis_keyspace::Result;

use crate::connection::node::{Line, Node, unreachable};
use crate::connection::url::Address;
use crate::routing::servers::Servers;
use crate::routing::topology::ask_sentinel;

/// The sentinel that leads a failover names the new primary from the first of these on, and the others from the second.
const EVENTS: [&str; 2] = ["+failover-state-reconf-slaves", "+switch-master"];
const RECONNECT_AFTER: Duration = Duration::from_millis(500);

/// Listens to each sentinel on a thread, which ends within the timeout once `servers` has gone.
pub(crate) fn follow(servers: &Arc<Servers>) -> Result<()> {
    for address in servers.settings.seeds.iter().filter(|_| servers.settings.group.is_some()) {
        let node =
            Node::new(address.clone(), (&servers.settings.sentinel_login, 0), &servers.settings);
        let (weak, primary) =
            (Arc::downgrade(servers), servers.topology().primaries[0].address.clone());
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
        // A silence as long as the timeout may be a failure.
        line = line.or_else(|| subscribe(sentinel));
        let Some(servers) = servers.upgrade() else { return };
        let (settings, group) =
            (&servers.settings, servers.settings.group.as_deref().unwrap_or_default());
        // Only a change counts, so that a sentinel that lags behind cannot undo what another has told.
        if let Ok(primary) = ask_sentinel(&sentinel.address, group, settings)
            && primary != named
            && servers.switch_to(&primary).is_ok()
        {
            named = primary;
        }
        drop(servers);
        match &mut line {
            Some(_) => line = line.and_then(|mut line| line.receive().ok().map(|_| line)),
            None => std::thread::sleep(RECONNECT_AFTER),
        }
    }
}
