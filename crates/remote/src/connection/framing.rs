//! A request of several commands goes between `MULTI` and `EXEC`, and its replies are joined into one.

use std::io;

use shardis_commands::{Frame, Request};

pub(crate) const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub(crate) const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

/// Gives `push` all that is sent for a request.
#[inline]
pub(crate) fn encode(request: &Request, is_asking: bool, mut push: impl FnMut(&[u8])) {
    let is_compound = request.commands > 1;
    let parts = [
        (is_asking, ASKING),
        (is_compound, MULTI),
        (true, request.as_bytes()),
        (is_compound, EXEC),
    ];
    parts.into_iter().filter(|(is_sent, _)| *is_sent).for_each(|(_, bytes)| push(bytes));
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
        refusal = refusal.or(Some(reply).filter(|reply| matches!(reply, Frame::Failed(_))));
    }
    next().map(|reply| refusal.unwrap_or(reply))
}

/// The reply to a request of several commands: all of theirs, or the first error.
pub(crate) fn joined(mut replies: Vec<Frame>) -> Frame {
    match replies.iter().position(|reply| matches!(reply, Frame::Failed(_))) {
        Some(at) => replies.swap_remove(at),
        None => Frame::List(replies),
    }
}
