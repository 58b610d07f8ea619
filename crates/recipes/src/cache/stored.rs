//! What a cache keeps under a key.
//!
//! A value is stored as it is, so that other clients can read and write it. Anything else starts with
//! a mark, and so does a value that happens to start with the mark.

const MARK: &[u8] = b"\0shardis:";
const TOKEN_DIGITS: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stored<'a> {
    /// A value, or that there is none.
    Answer(Option<&'a [u8]>),
    /// A load has begun. Any write to the key replaces the token, which tells the load that it is
    /// out of date. A stale answer may follow, in its stored form.
    Loading { token: u128, stale: Option<&'a [u8]> },
}

impl<'a> Stored<'a> {
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Self {
        bytes.strip_prefix(MARK).and_then(Self::parse_marked).unwrap_or(Self::Answer(Some(bytes)))
    }

    #[cold]
    fn parse_marked(rest: &'a [u8]) -> Option<Self> {
        if let Some(value) = rest.strip_prefix(b"value:") {
            return Some(Self::Answer(Some(value)));
        }
        let Some(rest) = rest.strip_prefix(b"loading:") else {
            return (rest == b"none").then_some(Self::Answer(None));
        };
        let (token, stale) = rest.split_at_checked(TOKEN_DIGITS)?;
        let token = u128::from_str_radix(str::from_utf8(token).ok()?, 16).ok()?;
        Some(Self::Loading { token, stale: stale.strip_prefix(b":") })
    }

    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Answer(Some(value)) if !value.starts_with(MARK) => value.into(),
            Self::Answer(Some(value)) => [MARK, b"value:", value].concat(),
            Self::Answer(None) => [MARK, b"none"].concat(),
            Self::Loading { token, stale } => {
                let head = format!("loading:{token:0TOKEN_DIGITS$x}{}", stale.map_or("", |_| ":"));
                [MARK, head.as_bytes(), stale.unwrap_or_default()].concat()
            }
        }
    }

    /// The answer to give, stale or not.
    pub fn answer(self) -> Option<Option<&'a [u8]>> {
        match self {
            Self::Answer(answer) => Some(answer),
            Self::Loading { stale, .. } => match Self::parse(stale?) {
                Self::Answer(answer) => Some(answer),
                Self::Loading { .. } => None,
            },
        }
    }
}
