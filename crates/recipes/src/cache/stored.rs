//! What a cache keeps under a key.
//!
//! A value is stored as it is, so that other clients can read and write it. Anything else starts with
//! a mark, and so does a value that happens to start with the mark.

use std::borrow::Cow;

const MARK: &[u8] = b"\0shardis:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stored<'a> {
    /// A value, or that there is none.
    Answer(Option<&'a [u8]>),
    /// The token of an unfinished load, which data in format version 1 may hold. It is a miss.
    Loading,
}

impl<'a> Stored<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Self {
        bytes.strip_prefix(MARK).and_then(Self::parse_marked).unwrap_or(Self::Answer(Some(bytes)))
    }

    #[cold]
    fn parse_marked(rest: &'a [u8]) -> Option<Self> {
        match rest.strip_prefix(b"value:") {
            Some(value) => Some(Self::Answer(Some(value))),
            None if rest == b"none" => Some(Self::Answer(None)),
            None => rest.starts_with(b"loading:").then_some(Self::Loading),
        }
    }

    pub fn to_bytes(answer: Option<&'a [u8]>) -> Cow<'a, [u8]> {
        match answer {
            Some(value) if !value.starts_with(MARK) => value.into(),
            Some(value) => [MARK, b"value:", value].concat().into(),
            None => [MARK, b"none"].concat().into(),
        }
    }
}
