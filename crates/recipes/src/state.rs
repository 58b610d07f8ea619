//! Where a recipe keeps its state, and how its errors name that key.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use shardis_commands::Backend;
use shardis_keyspace::{Error, KeyProblem, Result, Value};

use crate::namespace::escaped;

/// Over a thousand years, and far from overflow.
const MAX_MS: u64 = 1 << 45;

/// The key of a recipe. It is never evicted, and keys that start with it share its Cluster slot.
pub(crate) fn key_for(backend: &impl Backend, kind: &str, name: impl Display) -> Result<String> {
    let key = format!("shardis:{{{kind}:{}}}", escaped(name));
    backend.check_never_evicts(key.as_bytes()).map(|()| key)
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
pub(crate) fn numbers<T: FromStr, const N: usize>(value: &Value, key: &str) -> Result<[T; N]> {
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
