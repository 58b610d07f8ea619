//! Running requests in order: deciding which can be pipelined, and which go to every server.

use std::sync::Arc;

use shardis_commands::{Frame, Request, Spread};

use super::servers::{Patience, Servers};
use crate::connection::node::Node;

/// The most requests in one pipeline. It bounds how much a server has to buffer, and how long a
/// reply can take.
const MAX_IN_FLIGHT: usize = 1024;

/// Whether `next` may be sent before the reply to `first` has come. A cluster may redirect a command on
/// several keys and still run the next one, which would then overtake it.
fn may_follow(first: &Request, next: &Request, is_cluster: bool) -> bool {
    (first.keys.len() == 1 || first.keys.len() > 1 && !is_cluster) && !next.keys.is_empty()
}

impl Servers {
    /// The one server to which all of `requests` can be pipelined on a shared connection, if there
    /// is such a server.
    pub fn sole_server(&self, requests: &[Request]) -> Option<Arc<Node>> {
        let topology = self.topology.read();
        let owner = |request: &Request| {
            let is_routed =
                !request.waits && (!request.keys.is_empty() || request.spread == Spread::Any);
            topology.owner(request.keys.iter().map(|(key, _)| &**key)).ok().filter(|_| is_routed)
        };
        let node = owner(requests.first().filter(|_| requests.len() <= MAX_IN_FLIGHT)?)?;
        let goes_along = |[first, next]: &[Request; 2]| {
            may_follow(first, next, topology.is_cluster())
                && owner(next).is_some_and(|it| Arc::ptr_eq(it, node))
        };
        requests.array_windows().all(goes_along).then(|| node.clone())
    }

    /// Runs requests in order, and returns the reply to each.
    pub fn exchange(&self, requests: &[Request], patience: Patience) -> Vec<Frame> {
        let is_cluster = self.topology().is_cluster();
        let may_follow = |first: &Request, next: &Request| may_follow(first, next, is_cluster);
        let mut replies = Vec::with_capacity(requests.len());
        for run in requests.chunk_by(may_follow).flat_map(|run| run.chunks(MAX_IN_FLIGHT)) {
            let raw = match run {
                [request] if request.keys.is_empty() => vec![self.spread(request, patience)],
                _ => self.deliver(run, None, patience),
            };
            replies.extend(run.iter().zip(raw).map(|(request, it)| self.translate(request, it)));
        }
        replies
    }
}
