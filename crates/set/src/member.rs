//! A member as a set stores it.

/// A member. An integer stands for its decimal text, and stays a number until someone needs the text.
#[derive(Clone, Copy, Debug)]
pub enum Member<'a> {
    /// From a set of integers.
    Integer(i64),
    /// From any other set. The bytes may spell an integer too.
    Bytes(&'a [u8]),
}

impl Member<'_> {
    /// Lends the member's bytes to `read`.
    #[inline(always)]
    pub fn with_bytes<R>(self, read: impl FnOnce(&[u8]) -> R) -> R {
        let mut digits = itoa::Buffer::new();
        read(match self {
            Self::Integer(integer) => digits.format(integer).as_bytes(),
            Self::Bytes(bytes) => bytes,
        })
    }

    /// Copies the member's bytes.
    pub fn to_vec(self) -> Vec<u8> {
        self.with_bytes(<[u8]>::to_vec)
    }

    /// The integer whose decimal text is exactly this member. `007`, `+7` and `-0` give `None`.
    #[inline]
    pub fn to_integer(self) -> Option<i64> {
        match self {
            Self::Integer(integer) => Some(integer),
            Self::Bytes(bytes) => shardis_bytes::parse_i64(bytes),
        }
    }
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Member<'a> {
    #[inline]
    fn from(bytes: &'a T) -> Self {
        Self::Bytes(bytes.as_ref())
    }
}
