//! The messages between async calls and the task that drives a shared connection.

use shardis_commands::{Frame, Request};
use tokio::sync::{mpsc, oneshot};

/// Requests, and as many of their raw replies as have come.
pub(crate) struct Parcel {
    pub requests: Vec<Request>,
    pub replies: Vec<Frame>,
    pub fate: Fate,
    /// For a parcel of one request: is called with the reply if the parcel is dropped before the
    /// caller takes that reply. A cancelled pop uses this to put its elements back.
    pub if_unclaimed: Option<Box<dyn FnOnce(Frame) + Send>>,
}

pub(crate) enum Fate {
    Unsent,
    Answered,
    /// The connection failed, for this reason, after the requests were sent.
    Lost(String),
}

impl Drop for Parcel {
    fn drop(&mut self) {
        if let Some((undo, reply)) = self.if_unclaimed.take().zip(self.replies.pop()) {
            undo(reply);
        }
    }
}

pub(crate) type Call = (Parcel, oneshot::Sender<Parcel>);

/// A handle on a shared connection. The connection closes once every handle has been dropped and
/// every reply has arrived.
#[derive(Clone)]
pub(crate) struct Multiplexer(pub mpsc::UnboundedSender<Call>);

impl Multiplexer {
    pub(crate) fn has_ended(&self) -> bool {
        self.0.is_closed()
    }

    /// Sends a parcel, and returns it with its replies. Returns `None` if the runtime was shut down meanwhile.
    pub(crate) async fn call(self, parcel: Parcel) -> Option<Parcel> {
        let (caller, answered) = oneshot::channel();
        if let Err(mpsc::error::SendError((parcel, _))) = self.0.send((parcel, caller)) {
            return Some(parcel);
        }
        drop(self);
        answered.await.ok()
    }
}
