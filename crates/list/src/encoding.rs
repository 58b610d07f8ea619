/// Where Redis stops calling a list a listpack. It decides the name that
/// [`ListRef::encoding`](crate::ListRef::encoding) gives, and not how the list is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Redis's `list-max-listpack-size`: a number of elements within 8 KiB, or -1 to -5 for 4, 8,
    /// 16, 32 or 64 KiB.
    pub max_listpack_size: i64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_listpack_size: -2 }
    }
}

impl Limits {
    pub(crate) fn encoding_of(self, len: usize, element_bytes: usize) -> Encoding {
        let (max_len, max_bytes) = match self.max_listpack_size {
            len @ 0.. => (len.max(1).unsigned_abs(), 8192),
            class => (u64::MAX, 2048 << class.unsigned_abs().min(5)),
        };
        // Redis counts a seven-byte frame, and two bytes beside each short element.
        let fits = len as u64 <= max_len && 7 + 2 * len + element_bytes <= max_bytes;
        if fits { Encoding::Listpack } else { Encoding::Quicklist }
    }
}

/// What Redis calls a list of some size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Within the [`Limits`].
    Listpack,
    /// Beyond them.
    Quicklist,
}

impl Encoding {
    /// The name that `OBJECT ENCODING` gives.
    pub fn name(self) -> &'static str {
        match self {
            Self::Listpack => "listpack",
            Self::Quicklist => "quicklist",
        }
    }
}
