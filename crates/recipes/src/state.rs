//! The keys that recipes keep their state in: naming, parsing and deleting them.

use std::fmt::{Display, Write};
use std::str::FromStr;
use std::time::Duration;

use shardis_commands::{Backend, Command, Run, Transaction, cmd};
use shardis_keyspace::{Error, KeyProblem, Result, Value};
use smallvec::SmallVec;

/// What separates parts, makes a Cluster hash tag, means something in a glob, or escapes.
const SPECIAL: [char; 9] = [':', '{', '}', '*', '?', '[', ']', '\\', '%'];
const KEYS_PER_BATCH: usize = 256;
/// Over a thousand years, and far from overflow.
const MAX_MS: u64 = 1 << 45;

pub(crate) type Key = SmallVec<u8, 64>;

/// The key of a recipe. It is never evicted, and keys that start with it share its Cluster slot.
pub(crate) fn key_for(backend: &impl Backend, kind: &str, name: impl Display) -> Result<String> {
    let key = format!("shardis:{{{kind}:{}}}", escaped(name));
    backend.check_never_evicts(key.as_bytes()).map(|()| key)
}

/// Runs a recipe's own commands, whose reads are not the user's hits and misses.
pub(crate) struct Uncounted<'a, B>(pub &'a B);

impl<B: Backend> Run for Uncounted<'_, B> {
    fn run<C: Command>(&self, command: C) -> Result<C::Output> {
        let Some(keyspace) = self.0.local() else { return self.0.run(command) };
        let mut access = keyspace.access();
        access.stop_counting();
        let output = command.apply(&mut access);
        access.finish(output)
    }
}

impl<'a, B: Backend> Uncounted<'a, B> {
    pub fn transaction<R>(
        self,
        keys: &[impl AsRef<[u8]>],
        mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R>,
    ) -> Result<R> {
        self.0.transaction(keys, |tx| {
            tx.stop_counting();
            body(tx)
        })
    }
}

/// Rounded up.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(MAX_MS.into()) as u64
}

pub(crate) fn require(holds: bool, key: impl AsRef<[u8]>, rule: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(KeyProblem::InvalidSetting(rule).at(key)) }
}

pub(crate) fn lease_ms(lease: Duration, key: &str) -> Result<u64> {
    require(!lease.is_zero(), key, "a lease must be longer than zero").map(|()| millis(lease))
}

/// Numbers with `:` between them.
pub(crate) fn numbers<T: FromStr, const N: usize>(
    value: &Value,
    key: impl AsRef<[u8]>,
) -> Result<[T; N]> {
    let parse = || {
        let all: Option<Vec<T>> = value.as_str()?.split(':').map(|it| it.parse().ok()).collect();
        all?.try_into().ok()
    };
    parse()
        .ok_or_else(|| KeyProblem::Undecodable("something else has written to it".into()).at(key))
}

/// Names the key in an error that is about what it holds.
pub(crate) fn naming(key: impl AsRef<[u8]>) -> impl FnOnce(Error) -> Error {
    move |error| match error {
        Error::WrongType { .. } | Error::NotAnInteger => KeyProblem::Failed(error).at(key),
        error => error,
    }
}

/// Special characters become `%` and two hex digits, as in a URL.
pub(crate) fn escaped(part: impl Display) -> String {
    let part = part.to_string();
    if !part.contains(SPECIAL) {
        return part;
    }
    part.chars().fold(String::new(), |mut text, c| {
        let _ = if SPECIAL.contains(&c) {
            write!(text, "%{:02X}", c as u8)
        } else {
            text.write_char(c)
        };
        text
    })
}

/// Each on its own, since they may lie in different Cluster slots.
pub(crate) fn delete_all<K: AsRef<[u8]>>(
    backend: &impl Backend,
    mut keys: impl Iterator<Item = Result<K>>,
) -> Result<usize> {
    let mut deleted = 0;
    loop {
        let mut batch = backend.batch();
        let replies = keys.by_ref().take(KEYS_PER_BATCH).map(|key| Ok(batch.push(cmd::del(key?))));
        let replies = replies.collect::<Result<Vec<_>>>()?;
        if replies.is_empty() {
            return Ok(deleted);
        }
        batch.run()?;
        deleted +=
            replies.into_iter().map(|it| it.take().map(usize::from)).sum::<Result<usize>>()?;
    }
}
