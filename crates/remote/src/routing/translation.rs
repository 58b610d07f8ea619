//! Turning a server's error replies into the errors that a store would give.

use shardis_commands::{Frame, Request, cmd};
use shardis_keyspace::{Error, FileProblem, Kind, RemoteError, Result, Value};

use super::servers::Servers;
use crate::connection::errors::refusal;

/// The error for a `NOGROUP` reply. The key and the group are taken from the request, since the
/// reply cuts each name off at its first NUL.
fn no_group(request: &Request, text: &str) -> Option<Error> {
    let mut words = Vec::new();
    shardis_resp::Parser::default().parse(request.as_bytes(), &mut words).ok()?;
    let group = words.get(if matches!(request.name, "XGROUP" | "XINFO") { 3 } else { 2 })?;
    let is_quoted = |key: &&Value| text.contains(&format!("'{}'", String::from_utf8_lossy(key)));
    let mut keys = request.keys.iter().map(|(key, _)| key);
    let key = keys.clone().find(is_quoted).or_else(|| keys.next())?;
    Some(Error::NoSuchGroup { key: key.clone().into(), group: Error::boxed_key(group) })
}

impl Servers {
    /// Turns an error reply into the `Error` variant that a store would return.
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
            // Only the command's name is kept, since the reply quotes arguments that may be secret.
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
            // The wording of the errors below varies with the command or the server's version.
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

    fn kind_of(&self, key: &Value) -> Result<Option<Kind>> {
        let (request, read) = Request::of(cmd::key_type(key), self.is_valkey());
        read(self.deliver(&[request?], None, self.settings.retry_for).remove(0))
    }

    /// The error for a `WRONGTYPE` reply. The reply does not say what type the key holds, so this
    /// asks the server with `TYPE`.
    fn wrong_type(&self, request: &Request) -> Option<Error> {
        request.keys.iter().find_map(|(key, expected)| {
            match (self.kind_of(key), *expected) {
                (Ok(Some(found)), Some(expected)) if found != expected => {
                    Some(Error::WrongType { key: key.clone().into(), expected, found })
                }
                // `SORT` and the sorted-set commands accept keys of more than one kind.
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
