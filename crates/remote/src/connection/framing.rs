//! A request of several commands goes between `MULTI` and `EXEC`, and its replies are joined into one.

use std::io;

use shardis_commands::{Frame, Request};

pub(crate) const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub(crate) const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

/// Passes a request's bytes to `push`, with any `ASKING`, `MULTI` and `EXEC` that it needs.
#[inline]
pub(crate) fn encode(request: &Request, is_asking: bool, mut push: impl FnMut(&[u8])) {
    let is_compound = request.commands > 1;
    if is_asking {
        push(ASKING);
    }
    if is_compound {
        push(MULTI);
    }
    push(request.as_bytes());
    if is_compound {
        push(EXEC);
    }
}

/// How many replies the server sends for a request.
pub(crate) fn replies_to(request: &Request) -> usize {
    if request.commands > 1 { request.commands + 2 } else { 1 }
}

/// Takes the server's replies for one request from `next`, and returns them as one.
pub(crate) fn receive(
    next: &mut impl FnMut() -> io::Result<Frame>,
    request: &Request,
    is_asking: bool,
) -> io::Result<Frame> {
    if is_asking {
        next()?;
    }
    if request.commands == 1 {
        return next();
    }
    Ok(match receive_exec(next, request.commands)? {
        Frame::List(replies) => joined(replies),
        other => other,
    })
}

/// Reads the replies to `MULTI`, some commands and `EXEC`. If a command was refused, this returns its
/// error, which says more than that of `EXEC`.
pub(crate) fn receive_exec(
    next: &mut impl FnMut() -> io::Result<Frame>,
    commands: usize,
) -> io::Result<Frame> {
    let mut refusal = None;
    for _ in 0..=commands {
        let reply = next()?;
        if refusal.is_none() && matches!(reply, Frame::Failed(_)) {
            refusal = Some(reply);
        }
    }
    next().map(|reply| refusal.unwrap_or(reply))
}

/// The reply to a request of several commands: the list of their replies, or the first error.
pub(crate) fn joined(mut replies: Vec<Frame>) -> Frame {
    match replies.iter().position(|reply| matches!(reply, Frame::Failed(_))) {
        Some(at) => replies.swap_remove(at),
        None => Frame::List(replies),
    }
}
