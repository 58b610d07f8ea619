//! The keys that recipes keep their state in: naming and parsing them.

use std::fmt::{Display, Write};
use std::str::FromStr;
use std::time::Duration;

use shardis_bytes::copy_bytes;
use shardis_commands::{Backend, Internals, Place, ToValue};
use shardis_keyspace::{KeyProblem, Result, Value};
use smallvec::SmallVec;

/// The characters to escape: the separator, the braces of a Cluster hash tag, glob characters, and
/// the escape character itself.
const SPECIAL: [char; 9] = [':', '{', '}', '*', '?', '[', ']', '\\', '%'];
/// The cap on durations. It is over a thousand years, and still far from overflow.
const MAX_MS: u64 = 1 << 45;

pub(crate) type Key = SmallVec<u8, 64>;

/// A buffer in which a hot path builds a key. The key is built in place, since moving it would take
/// longer than the lookup.
pub(crate) struct KeyBuffer {
    inline: [u8; 64],
    spilled: Vec<u8>,
}

impl KeyBuffer {
    #[inline(always)]
    pub fn new() -> Self {
        Self { inline: [0; _], spilled: Vec::new() }
    }

    #[inline(always)]
    pub fn join(&mut self, start: &[u8], end: &impl ToValue) -> &[u8] {
        end.with_bytes(
            #[inline(always)]
            |end| {
                let Some(key) = self.inline.get_mut(..start.len() + end.len()) else {
                    self.spilled = [start, end].concat();
                    return &self.spilled[..];
                };
                copy_bytes(&mut key[..start.len()], start);
                copy_bytes(&mut key[start.len()..], end);
                key
            },
        )
    }
}

/// The key for a recipe's state. Fails if the backend could evict it. The key has a hash tag, so
/// keys that start with it share its Cluster slot.
pub(crate) fn key_for(backend: &impl Backend, kind: &str, name: impl Display) -> Result<String> {
    let key = format!("shardis:{{{kind}:{}}}", escaped(name));
    check_never_evicts(backend, &key)?;
    Ok(key)
}

/// Fails if the backend could evict a key under `shardis:`. An in-process store never does.
pub(crate) fn check_never_evicts(backend: &impl Backend, key: &str) -> Result<()> {
    match backend.place() {
        Place::Local(_) => Ok(()),
        Place::Server(link) => link.check_never_evicts(key.as_bytes()),
    }
}

/// A duration in milliseconds, rounded up and capped at `MAX_MS`.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(MAX_MS.into()) as u64
}

pub(crate) fn require(holds: bool, key: impl AsRef<[u8]>, rule: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(KeyProblem::InvalidSetting(rule).at(key)) }
}

pub(crate) fn lease_ms(lease: Duration, key: &str) -> Result<u64> {
    require(!lease.is_zero(), key, "a lease must be longer than zero").map(|()| millis(lease))
}

/// Parses `N` numbers separated by `:`. The error names `key`.
pub(crate) fn numbers<T: FromStr, const N: usize>(
    value: &Value,
    key: impl AsRef<[u8]>,
) -> Result<[T; N]> {
    let parse = || {
        let all: Option<SmallVec<T, N>> =
            value.as_str()?.split(':').map(|it| it.parse().ok()).collect();
        all?.try_into().ok()
    };
    parse()
        .ok_or_else(|| KeyProblem::Undecodable("something else has written to it".into()).at(key))
}

/// Replaces each special character with `%` and two hex digits, as in a URL.
pub(crate) fn escaped(part: impl Display) -> String {
    let part = part.to_string();
    if !part.contains(SPECIAL) {
        return part;
    }
    let mut text = String::new();
    for c in part.chars() {
        let _ = if SPECIAL.contains(&c) {
            write!(text, "%{:02X}", c as u8)
        } else {
            text.write_char(c)
        };
    }
    text
}

/// Undoes [`escaped`].
pub(crate) fn unescaped(part: &str) -> impl Display {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy()
}
