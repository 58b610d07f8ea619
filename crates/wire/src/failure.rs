//! Error replies, worded as Redis words them.

use shardis_bloom::Error as BloomError;
use shardis_keyspace::{Error, FileProblem};
use shardis_resp::Writer;

/// What a handler returns.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Redis's error for invalid options.
pub const SYNTAX: Failure = Failure::Said("ERR syntax error");
const OUT_OF_MEMORY: &str = "OOM command not allowed when used memory > 'maxmemory'.";

/// An error reply that has not been written yet.
#[derive(Debug)]
pub enum Failure {
    /// A fixed message: the whole reply, starting with its error code.
    Said(&'static str),
    /// As `Said`, for a message that was built for this request.
    Composed(Vec<u8>),
    /// The request has the wrong number of arguments.
    Arity,
    /// The typed command failed.
    Store(Error),
}

impl From<&'static str> for Failure {
    fn from(text: &'static str) -> Self {
        Self::Said(text)
    }
}

impl From<String> for Failure {
    fn from(text: String) -> Self {
        Self::Composed(text.into())
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Store(error)
    }
}

/// The part of an argument that Redis's C code would print: the bytes before any NUL, up to
/// `max_len`.
pub fn printed(arg: &[u8], max_len: usize) -> &[u8] {
    &arg[..arg.iter().take(max_len).take_while(|&&byte| byte != 0).count()]
}

impl Failure {
    /// A message that quotes an argument.
    pub fn about(before: &str, arg: &[u8], after: &str) -> Self {
        Self::Composed([before.as_bytes(), printed(arg, 4096), after.as_bytes()].concat())
    }

    /// The error for a subcommand with invalid options.
    pub fn misused(args: &[&[u8]]) -> Self {
        let advice = format!("'. Try {} HELP.", args[0].to_ascii_uppercase().escape_ascii());
        Self::about("ERR unknown subcommand or wrong number of arguments for '", args[1], &advice)
    }

    /// Replaces the message with `text`, if this is a store error for which `matches` is true.
    pub fn reworded(self, matches: impl Fn(&Error) -> bool, text: &'static str) -> Self {
        match self {
            Self::Store(error) if matches(&error) => Self::Said(text),
            other => other,
        }
    }

    /// The text of the reply, for a request for `command`.
    pub fn text(self, command: &str) -> Vec<u8> {
        let parent = command.split_once('|').map_or(command, |(parent, _)| parent);
        match self {
            Self::Said(text) => text.into(),
            Self::Composed(text) => text,
            Self::Arity => format!("ERR wrong number of arguments for '{command}' command").into(),
            Self::Store(Error::InvalidExpiry) => {
                format!("ERR invalid expire time in '{command}' command").into()
            }
            // The path is left out, since no client may see it.
            Self::Store(Error::NotLogged(cause)) => format!(
                "MISCONF The write is in memory only, since the AOF file failed: {}",
                cause.problem
            )
            .into(),
            Self::Store(Error::LogFailed(cause)) => {
                format!("MISCONF Errors writing to the AOF file: {}", cause.problem).into()
            }
            Self::Store(Error::File(cause)) => {
                format!("ERR cannot write to disk: {}", cause.problem).into()
            }
            Self::Store(Error::Unrestorable(problem))
                if matches!(*problem, FileProblem::Damaged(_)) =>
            {
                "ERR Bad data format".into()
            }
            Self::Store(Error::NoSuchGroup { key, group }) => no_group(parent, &key, &group),
            Self::Store(error) => error
                .redis_text(parent)
                .or_else(|| wording(&error))
                .map_or_else(|| format!("ERR {error}"), String::from)
                .into(),
        }
    }

    /// Writes the reply, for a request for `command`.
    #[cold]
    pub fn write(self, command: &str, out: &mut Writer) {
        out.error(self.text(command));
    }
}

/// Redis's message for the errors whose variants carry details, which the message leaves out.
fn wording(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::WrongType { .. } | Error::Bloom(BloomError::NotAFilter) => {
            "WRONGTYPE Operation against a key holding the wrong kind of value"
        }
        Error::NoSuchDatabase { .. } => "ERR DB index is out of range",
        error if error.is_full() => OUT_OF_MEMORY,
        _ => return None,
    })
}

fn no_group(command: &str, key: &[u8], group: &[u8]) -> Vec<u8> {
    let (key, group) = (printed(key, usize::MAX), printed(group, usize::MAX));
    match command {
        "xgroup" | "xinfo" => {
            [b"NOGROUP No such consumer group '", group, b"' for key name '", key, b"'"].concat()
        }
        _ => {
            let end: &[u8] =
                if command == "xreadgroup" { b"' in XREADGROUP with GROUP option" } else { b"'" };
            [b"NOGROUP No such key '", key, b"' or consumer group '", group, end].concat()
        }
    }
}
