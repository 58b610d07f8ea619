//! One connection that the calls of many tasks share.
//!
//! A dedicated task writes the requests and reads every reply. So a cancelled call cannot leave
//! half a request on the connection, or a reply for the next call to take.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::wire::Wire;
use crate::connection::framing::{encode, replies_to};
use crate::connection::node::Node;
use crate::connection::parcel::{Call, Fate, Multiplexer};

/// Starts a shared connection. This must be called within a tokio runtime.
pub(super) fn start(node: Arc<Node>) -> Multiplexer {
    let (sender, mut calls) = mpsc::unbounded_channel::<Call>();
    tokio::spawn(async move {
        let (timeout, mut sent) = (node.timeout, VecDeque::new());
        let outcome = match Wire::connect(node).await {
            Ok(wire) => drive(wire, timeout, &mut calls, &mut sent).await,
            Err(error) => Err(error),
        };
        calls.close();
        let cause = outcome.err().map(|error| error.to_string()).unwrap_or_default();
        for ((mut parcel, caller), _) in sent {
            parcel.fate = Fate::Lost(cause.clone());
            let _ = caller.send(parcel);
        }
        while let Some((parcel, caller)) = calls.recv().await {
            let _ = caller.send(parcel);
        }
    });
    Multiplexer(sender)
}

/// Runs the connection until it fails, or until `calls` is closed and every reply has arrived.
/// `sent` holds the calls in flight, each with the number of replies that it expects.
async fn drive(
    mut wire: Wire,
    timeout: std::time::Duration,
    calls: &mut mpsc::UnboundedReceiver<Call>,
    sent: &mut VecDeque<(Call, usize)>,
) -> io::Result<()> {
    let (mut is_open, mut last_progress) = (true, Instant::now());
    // Resetting the timer for each call would cost as much as the rest of the call, so it is reset
    // only when it fires.
    let mut timer = pin!(sleep_until(last_progress + timeout));
    poll_fn(|context| {
        let mut has_progressed = sent.is_empty();
        while is_open && let Poll::Ready(call) = calls.poll_recv(context) {
            is_open = call.is_some();
            // A call whose future has already been dropped is not sent.
            let Some((mut parcel, caller)) = call.filter(|(_, caller)| !caller.is_closed()) else {
                continue;
            };
            for request in &parcel.requests {
                encode(request, false, |bytes| wire.push(bytes));
            }
            let replies = parcel.requests.iter().map(replies_to).sum();
            parcel.replies.reserve_exact(replies);
            sent.push_back(((parcel, caller), replies));
        }
        // Sending counts as progress only for a lone call, which may be a long one. Otherwise a
        // stream of new calls would keep a dead server from timing out.
        has_progressed |= wire.poll_send(context)? && sent.len() == 1;
        while wire.poll_receive(context)?.is_ready() {
            has_progressed = true;
            while let Some(reply) = wire.next_reply()? {
                let ((parcel, _), _) =
                    sent.front_mut().ok_or_else(|| io::Error::other("it replied unasked"))?;
                parcel.replies.push(reply);
                if let Some(((mut parcel, caller), _)) =
                    sent.pop_front_if(|((it, _), len)| it.replies.len() == *len)
                {
                    parcel.fate = Fate::Answered;
                    let _ = caller.send(parcel);
                }
            }
        }
        if sent.is_empty() {
            return if is_open { Poll::Pending } else { Poll::Ready(Ok(())) };
        }
        if has_progressed {
            last_progress = Instant::now();
        }
        while timer.as_mut().poll(context).is_ready() {
            if last_progress + timeout <= Instant::now() {
                return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
            }
            timer.as_mut().reset(last_progress + timeout);
        }
        Poll::Pending
    })
    .await
}
