//! What a server's error replies mean.

use shardis_commands::{Frame, Request, cmd};
use shardis_keyspace::{Error, FileProblem, Kind, RemoteError, Value};

use crate::node::Line;
use crate::remote::Inner;
use crate::url::{Address, address};

/// The server did not run the command, and another try may succeed.
pub(crate) enum Redirect {
    /// To the server that is importing the key's slot.
    Ask(Address),
    /// The keys have another server now.
    Moved,
    Later,
    /// On a new connection to the same address.
    Afresh,
}

fn refusal(frame: &Frame) -> Option<&str> {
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

/// The reply quotes the names only up to any NUL, so they are taken from the request.
fn no_group(request: &Request, text: &str) -> Option<Error> {
    let mut words = Vec::new();
    shardis_resp::Parser::default().parse(request.as_bytes(), &mut words).ok()?;
    let group = words.get(if matches!(request.name, "XGROUP" | "XINFO") { 3 } else { 2 })?;
    let is_quoted = |key: &&Value| text.contains(&format!("'{}'", String::from_utf8_lossy(key)));
    let mut keys = request.keys.iter().map(|(key, _)| key);
    let key = keys.clone().find(is_quoted).or_else(|| keys.next())?;
    Some(Error::NoSuchGroup { key: key.clone().into(), group: Error::boxed_key(group) })
}

impl Inner {
    /// As [`Self::redirect`], for a reply that came on `line`.
    #[inline]
    pub fn redirect_on(&self, line: &Line, frame: &Frame) -> Option<Redirect> {
        let was_demoted = || line.is_outdated() && is_read_only(frame);
        self.redirect(frame).or_else(|| was_demoted().then_some(Redirect::Afresh))
    }

    #[inline]
    pub fn redirect(&self, frame: &Frame) -> Option<Redirect> {
        let mut words = refusal(frame)?.split(' ');
        match words.next()? {
            "ASK" => address(words.nth(1)?, 0).map(Redirect::Ask),
            "MOVED" => Some(Redirect::Moved),
            "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" | "MASTERDOWN" | "BUSY" => Some(Redirect::Later),
            // A replica that was named on its own will never take the write.
            "READONLY" if self.settings.group.is_some() || self.topology().is_cluster() => {
                Some(Redirect::Later)
            }
            _ => None,
        }
    }

    /// Gives an error reply the variant that a store would.
    #[inline]
    pub fn translate(&self, request: &Request, frame: Frame) -> Frame {
        match refusal(&frame).and_then(|text| self.meaning(request, text)) {
            Some(error) => Frame::Failed(error),
            None => frame,
        }
    }

    #[cold]
    fn meaning(&self, request: &Request, text: &str) -> Option<Error> {
        let has = |words: &[&str]| words.iter().any(|words| text.contains(words));
        if let Some(error) = Error::from_redis_text(text) {
            return Some(error);
        }
        Some(match text.split(' ').next()? {
            // The arguments that it quotes may be secret.
            _ if has(&["unknown command", "unknown subcommand"]) => {
                let name = text.split(['\'', '`']).nth(1).unwrap_or(request.name).to_uppercase();
                RemoteError::Unsupported(format!("the command {name}")).into()
            }
            "WRONGTYPE" => self.wrong_type(request)?,
            "OOM" => Error::OutOfMemory { limit_bytes: self.topology().max_memory },
            "NOGROUP" => no_group(request, text)?,
            "ERR" if has(&["must contain string values", "should be of string type"]) => {
                self.wrong_type(request)?
            }
            // These vary with the command, or with the server's version.
            "ERR" if has(&["not an integer"]) => Error::NotAnInteger,
            "ERR" if has(&["not a valid float"]) => Error::NotAFloat,
            "ERR" if has(&["would overflow"]) => Error::Overflow,
            "ERR" if has(&["Infinity"]) => Error::NotFinite,
            "ERR" if has(&["invalid expire time"]) => Error::InvalidExpiry,
            "ERR" if has(&["does not exist"]) && request.name.starts_with("GEO") => {
                Error::NoSuchMember
            }
            "ERR" if has(&["Bad data format"]) => {
                Error::Unrestorable(FileProblem::Damaged(text.into()).into())
            }
            "ERR" if has(&["syntax error", "cluster mode", "Cluster mode"]) => {
                RemoteError::Unsupported(format!("this form of {} ({text})", request.name)).into()
            }
            _ => return None,
        })
    }

    /// The reply does not say what the key holds, so that is asked afterwards.
    fn wrong_type(&self, request: &Request) -> Option<Error> {
        request.keys.iter().find_map(|(key, expected)| {
            match (self.run(cmd::key_type(key), self.settings.retry_for), *expected) {
                (Ok(Some(found)), Some(expected)) if found != expected => {
                    Some(Error::WrongType { key: key.clone().into(), expected, found })
                }
                // These two families take keys of more than one kind.
                (Ok(Some(found @ (Kind::String | Kind::Hash | Kind::Stream))), None)
                    if request.name.starts_with("SORT") =>
                {
                    Some(Error::WrongType { key: key.clone().into(), expected: Kind::List, found })
                }
                (
                    Ok(Some(found @ (Kind::String | Kind::Hash | Kind::List | Kind::Stream))),
                    None,
                ) if request.name.starts_with('Z') => {
                    Some(Error::WrongType { key: key.clone().into(), expected: Kind::ZSet, found })
                }
                (outcome, _) => outcome.err(),
            }
        })
    }
}
