/// The size past which Redis reports a list as a quicklist rather than a listpack. It affects only
/// the result of [`ListRef::encoding`](crate::ListRef::encoding), not how the list is stored.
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
        // Redis's listpack has seven bytes of header and terminator, and two bytes of overhead for
        // each short element.
        let fits = len as u64 <= max_len && 7 + 2 * len + element_bytes <= max_bytes;
        if fits { Encoding::Listpack } else { Encoding::Quicklist }
    }
}

/// The encoding that Redis reports for a list, which depends on its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Encoding {
    /// Within the [`Limits`].
    Listpack,
    /// Beyond the [`Limits`].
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
