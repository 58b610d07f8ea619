//! Calls that hold up no thread of the caller's.
//!
//! Within a tokio runtime, requests for one server go over a [shared connection](multiplexer). Whatever is
//! unusual, such as a redirection, a retry or a wait, is left to the blocking code on a thread of a pool. With
//! no runtime, everything is.

mod multiplexer;
mod subscriber;
mod wire;

use std::sync::Arc;

pub(crate) use multiplexer::Multiplexer;
use multiplexer::{Fate, Parcel};
use shardis_commands::{Backend, Frame, Pop, Request};
use shardis_keyspace::RemoteError;
pub use subscriber::RemoteSubscriber;

use crate::Remote;
use crate::errors::is_read_only;
use crate::exchange::{is_overtaken, receive};
use crate::node::{Node, shown};

impl Remote {
    pub(crate) async fn exchange_soon(
        &self,
        requests: Vec<Request>,
        pop: Option<Pop>,
    ) -> Vec<Frame> {
        let undo = |pop: Pop| -> Box<dyn FnOnce(Frame) + Send> {
            let remote = self.clone();
            Box::new(move |reply| {
                drop(shardis_host::offload(move || pop.undo_reply(remote.place(), &reply)))
            })
        };
        let (len, node) = (requests.len(), self.0.sole_server(&requests));
        let mut parcel = Parcel {
            requests,
            replies: Vec::new(),
            fate: Fate::Unsent,
            if_unclaimed: pop.map(undo),
        };
        if let Some((node, multiplexer)) =
            node.as_ref().and_then(|node| Some((node, node.multiplexer()?)))
        {
            let Some(answered) = multiplexer.call(parcel).await else {
                let (address, cause) = (shown(&node.address), "the runtime was shut down".into());
                return vec![
                    Frame::Failed(RemoteError::OutcomeUnknown { address, cause }.into());
                    len
                ];
            };
            parcel = answered;
            parcel.join_replies(node);
        }
        let has_failed = |reply: &Frame| matches!(reply, Frame::Failed(_));
        if matches!(parcel.fate, Fate::Unsent) || parcel.replies.iter().any(has_failed) {
            let remote = self.clone();
            parcel = shardis_host::offload(move || remote.see_through(parcel)).await;
        }
        std::mem::take(&mut parcel.replies)
    }

    /// Sends what was not sent or was turned back, and gives each error its meaning.
    fn see_through(&self, mut parcel: Parcel) -> Parcel {
        let Parcel { requests, replies, fate, .. } = &mut parcel;
        if matches!(fate, Fate::Unsent) {
            *replies = self.0.exchange(requests, self.1);
            return parcel;
        }
        let only_reads = requests.iter().all(|request| !request.writes);
        let is_turned_back = |reply: &Frame| {
            let is_lost =
                matches!(reply, Frame::Failed(error) if crate::errors::is_unreachable(error));
            self.0.redirect(reply).is_some() || is_read_only(reply) || is_lost && only_reads
        };
        let (again, done): (Vec<_>, Vec<_>) =
            (0..requests.len()).partition(|&at| is_turned_back(&replies[at]));
        for &at in &done {
            replies[at] =
                self.0.translate(&requests[at], std::mem::replace(&mut replies[at], Frame::Nil));
        }
        let may_repeat = |&at: &usize| {
            !done.iter().any(|&later| later > at && is_overtaken(&requests[at], &requests[later]))
        };
        let again: Vec<_> = again.into_iter().filter(may_repeat).collect();
        let repeated: Vec<_> = again.iter().map(|&at| std::mem::take(&mut requests[at])).collect();
        again
            .into_iter()
            .zip(self.0.exchange(&repeated, self.1))
            .for_each(|(at, reply)| replies[at] = reply);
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
    /// The connection that the present tokio runtime shares, if there is such a runtime.
    fn multiplexer(self: &Arc<Self>) -> Option<Multiplexer> {
        let runtime =
            tokio::runtime::Handle::try_current().ok().filter(|_| self.process.is_current())?.id();
        let mut shared = self.multiplexers.lock();
        shared.retain(|(_, multiplexer)| !multiplexer.has_ended());
        let known = shared.iter().position(|(id, _)| *id == runtime).unwrap_or_else(|| {
            shared.push((runtime, Multiplexer::start(self.clone())));
            shared.len() - 1
        });
        Some(shared[known].1.clone())
    }
}
