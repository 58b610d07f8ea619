//! The format of a cache's entries.
//!
//! A plain value is stored unchanged, so that other clients can read and write it. Any other entry
//! starts with `MARK`. A value that happens to start with `MARK` is escaped.
//!
//! ```text
//! MARK none                      there is no such value
//! MARK value: bytes              a value that starts with the mark
//! MARK terms: until: u64, tags: u32, then for each tag (length: u32, key, version: u64),
//!                                then a plain value or one of the two forms above
//! MARK loading: ..               an unfinished load's token, in format version 1; read as a miss
//! ```

use shardis_keyspace::Value;

const MARK: &[u8] = b"\0shardis:";

/// The conditions for an answer to be valid, apart from its key's deadline.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Terms {
    /// When the answer's TTL ends. Set only with an idle timeout, where each use extends the key's
    /// deadline.
    pub until_ms: Option<u64>,
    /// The key of each of the answer's tags, and the version that the key must still hold.
    pub stamps: Vec<(Value, u64)>,
}

/// The encoded value, or `None` for a cached "not found".
pub(super) type Answer<'a> = Option<&'a [u8]>;

/// The answer in `bytes`, or `None` if they hold terms or a load's token.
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
