//! Telling a server's error replies apart.

use shardis_commands::Frame;
use shardis_keyspace::{Error, RemoteError};

/// The text of an error reply.
pub(crate) fn refusal(frame: &Frame) -> Option<&str> {
    let Frame::Failed(Error::Remote(error)) = frame else { return None };
    if let RemoteError::Refused(text) = &**error { Some(text) } else { None }
}

#[inline]
pub(crate) fn is_read_only(frame: &Frame) -> bool {
    refusal(frame).is_some_and(|text| text.starts_with("READONLY"))
}

pub(crate) fn is_unreachable(error: &Error) -> bool {
    matches!(error, Error::Remote(error) if matches!(**error, RemoteError::Unreachable { .. }))
}

/// Whether the server lacks the command, or does not let this user run it.
pub(crate) fn is_unavailable(error: &Error) -> bool {
    let Error::Remote(error) = error else { return false };
    match &**error {
        RemoteError::Unsupported(_) => true,
        RemoteError::Refused(text) => [
            "NOPERM",
            "unknown command",
            "unknown subcommand",
            "not allowed",
            "not supported",
            "disabled",
        ]
        .iter()
        .any(|words| text.contains(words)),
        _ => false,
    }
}
