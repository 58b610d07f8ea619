//! What a cache keeps under a key.
//!
//! A value is stored as it is, so that other clients can read and write it. Anything else starts with
//! a mark, and so does a value that happens to start with the mark.
//!
//! ```text
//! MARK none                      there is no such value
//! MARK value: bytes              a value that starts with the mark
//! MARK terms: until: u64, tags: u32, then for each (length: u32, its key, its version: u64), then one of the others
//! MARK loading: ..               the token of an unfinished load, in format version 1. It is a miss
//! ```

use shardis_keyspace::Value;

const MARK: &[u8] = b"\0shardis:";

/// What an answer depends on, beside its key's deadline.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Terms {
    /// The end of its TTL, if being used puts off its deadline.
    pub until_ms: Option<u64>,
    /// The key of each of its tags, and the version that this must still hold.
    pub stamps: Vec<(Value, u64)>,
}

/// The encoded value, or that there is none.
pub(super) type Answer<'a> = Option<&'a [u8]>;

/// The answer in `bytes`, if that is all that they have.
#[inline(always)]
pub(super) fn plain(bytes: &[u8]) -> Option<Answer<'_>> {
    let Some(rest) = bytes.strip_prefix(MARK) else { return Some(Some(bytes)) };
    std::hint::cold_path();
    match rest.strip_prefix(b"value:") {
        Some(value) => Some(Some(value)),
        None if rest == b"none" => Some(None),
        None if rest.starts_with(b"terms:") || rest.starts_with(b"loading:") => None,
        None => Some(Some(bytes)),
    }
}

pub(super) fn parse(bytes: &[u8]) -> Option<(Terms, Answer<'_>)> {
    fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
        rest.split_off(..N)?.try_into().ok()
    }
    let Some(mut rest) = bytes.strip_prefix(MARK).and_then(|rest| rest.strip_prefix(b"terms:"))
    else {
        return Some((Terms::default(), plain(bytes)?));
    };
    let until_ms = Some(u64::from_le_bytes(take(&mut rest)?)).filter(|&at| at > 0);
    let mut stamps = Vec::new();
    for _ in 0..u32::from_le_bytes(take(&mut rest)?) {
        let len = u32::from_le_bytes(take(&mut rest)?) as usize;
        stamps.push((rest.split_off(..len)?.into(), u64::from_le_bytes(take(&mut rest)?)));
    }
    Some((Terms { until_ms, stamps }, plain(rest)?))
}

pub(super) fn to_bytes(terms: &Terms, answer: Option<Vec<u8>>) -> Vec<u8> {
    let answer = match answer {
        Some(value) if !value.starts_with(MARK) => value,
        Some(value) => [MARK, b"value:", &value].concat(),
        None => [MARK, b"none"].concat(),
    };
    if *terms == Terms::default() {
        return answer;
    }
    let (until, tags) = (terms.until_ms.unwrap_or(0), terms.stamps.len() as u32);
    let mut bytes = [MARK, b"terms:", &until.to_le_bytes(), &tags.to_le_bytes()].concat();
    for (key, version) in &terms.stamps {
        bytes.extend([&(key.len() as u32).to_le_bytes()[..], key, &version.to_le_bytes()].concat());
    }
    [bytes, answer].concat()
}
