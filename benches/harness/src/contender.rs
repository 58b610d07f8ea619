//! Who takes part.

use std::hint::black_box;

/// What a contender is. Ratios are taken against the best of each kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// shardis.
    Ours,
    /// A library that does the same job.
    Library,
    /// A concurrent map with no limit, expiry or types.
    Map,
    /// A server on loopback.
    Server,
}

impl Kind {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Ours => "shardis",
            Self::Library => "library",
            Self::Map => "map",
            Self::Server => "server",
        }
    }
}

/// A named way to open a store.
#[derive(Clone, Copy, Debug)]
pub struct Contender<Open> {
    /// Its column, and its name for `--peers`.
    pub name: &'static str,
    /// What it is.
    pub kind: Kind,
    /// How to get one.
    pub open: Open,
}

impl<Open> Contender<Open> {
    /// shardis, opened by `open`.
    pub fn ours(open: Open) -> Self {
        Self { name: "shardis", kind: Kind::Ours, open }
    }
}

/// What every reader does with a string: looks at both ends, so that it really is fetched.
#[inline]
pub fn touch(bytes: &[u8]) {
    black_box((bytes.first().copied(), bytes.last().copied()));
}
