//! Async calls, which never block the caller's thread.
//!
//! Within a tokio runtime, requests for one server go over a [shared connection](multiplexer).
//! Unusual cases, such as a redirection, a retry or a blocking command, run the blocking code on a
//! pool thread. Outside a tokio runtime, every call does.

mod multiplexer;
pub(crate) mod wire;

use std::sync::Arc;

use shardis_commands::{Frame, Request};
use shardis_keyspace::RemoteError;

use crate::connection::errors::{is_read_only, is_unreachable};
use crate::connection::framing::receive;
use crate::connection::node::{Node, shown};
use crate::connection::parcel::{Fate, Multiplexer, Parcel};
use crate::routing::delivery::is_overtaken;
use crate::routing::servers::{Patience, Servers};

impl Servers {
    /// As [`Self::exchange`]. If the future is dropped after its request was sent, `if_unclaimed` gets the reply.
    pub async fn exchange_async(
        self: &Arc<Self>,
        requests: Vec<Request>,
        patience: Patience,
        if_unclaimed: Option<Box<dyn FnOnce(Frame) + Send>>,
    ) -> Vec<Frame> {
        let (len, node) = (requests.len(), self.sole_server(&requests));
        let mut parcel = Parcel { requests, replies: Vec::new(), fate: Fate::Unsent, if_unclaimed };
        if let Some(node) = &node
            && let Some(multiplexer) = node.multiplexer()
        {
            let Some(answered) = multiplexer.call(parcel).await else {
                let (address, cause) = (shown(&node.address), "the runtime was shut down".into());
                let failure = Frame::Failed(RemoteError::OutcomeUnknown { address, cause }.into());
                return vec![failure; len];
            };
            parcel = answered;
            parcel.join_replies(node);
        }
        let has_failed = |reply: &Frame| matches!(reply, Frame::Failed(_));
        if matches!(parcel.fate, Fate::Unsent) || parcel.replies.iter().any(has_failed) {
            let servers = self.clone();
            parcel = shardis_host::offload(move || servers.complete(parcel, patience)).await;
        }
        std::mem::take(&mut parcel.replies)
    }

    /// Finishes a call on the blocking path. Sends the requests that were never sent or may be
    /// retried, and translates the error replies.
    fn complete(&self, mut parcel: Parcel, patience: Patience) -> Parcel {
        let Parcel { requests, replies, fate, .. } = &mut parcel;
        if matches!(fate, Fate::Unsent) {
            *replies = self.exchange(requests, patience);
            return parcel;
        }
        let only_reads = requests.iter().all(|request| !request.writes);
        let is_turned_back = |reply: &Frame| {
            let is_lost = matches!(reply, Frame::Failed(error) if is_unreachable(error));
            self.redirect(reply).is_some() || is_read_only(reply) || is_lost && only_reads
        };
        let (again, done): (Vec<_>, Vec<_>) =
            (0..requests.len()).partition(|&at| is_turned_back(&replies[at]));
        for &at in &done {
            replies[at] =
                self.translate(&requests[at], std::mem::replace(&mut replies[at], Frame::Nil));
        }
        let may_repeat = |&at: &usize| {
            !done.iter().any(|&later| later > at && is_overtaken(&requests[at], &requests[later]))
        };
        let again: Vec<_> = again.into_iter().filter(may_repeat).collect();
        let repeated: Vec<_> = again.iter().map(|&at| std::mem::take(&mut requests[at])).collect();
        for (at, reply) in again.into_iter().zip(self.exchange(&repeated, patience)) {
            replies[at] = reply;
        }
        parcel
    }
}

impl Parcel {
    /// Turns the raw replies into one for each request.
    fn join_replies(&mut self, node: &Node) {
        if self.replies.iter().any(is_read_only) {
            node.forget_connections();
        }
        let cause = match &self.fate {
            Fate::Unsent => return,
            Fate::Answered if self.replies.len() == self.requests.len() => return,
            Fate::Answered => "",
            Fate::Lost(cause) => cause,
        };
        let mut raw = std::mem::take(&mut self.replies).into_iter();
        let mut next = || raw.next().ok_or_else(|| std::io::Error::other(cause));
        let reply_to = |request: &Request| {
            receive(&mut next, request, false)
                .unwrap_or_else(|cause| Frame::Failed(node.lost(&cause, request.writes)))
        };
        self.replies = self.requests.iter().map(reply_to).collect();
    }
}

impl Node {
    /// The shared connection for the current tokio runtime. Returns `None` outside a runtime, and
    /// in a forked child.
    fn multiplexer(self: &Arc<Self>) -> Option<Multiplexer> {
        let runtime = tokio::runtime::Handle::try_current().ok()?.id();
        if !self.process.is_current() {
            return None;
        }
        let mut shared = self.multiplexers.lock();
        shared.retain(|(_, multiplexer)| !multiplexer.has_ended());
        let known = shared.iter().position(|(id, _)| *id == runtime).unwrap_or_else(|| {
            shared.push((runtime, multiplexer::start(self.clone())));
            shared.len() - 1
        });
        Some(shared[known].1.clone())
    }
}
