//! How a record holds its value.
//!
//! ```text
//! flags: | has deadline: 1 bit | shape: 3 bits |      value: | payload | deadline: u64, if any |
//! ```

use shardis_types::Kind;

pub(crate) const DEADLINE_BYTES: usize = size_of::<u64>();
pub(super) const HAS_DEADLINE: u8 = 0b1000;

/// What a record's payload is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Shape {
    /// The bytes of a string.
    Text,
    PackedHash,
    PackedSet,
    PackedZSet,
    PackedList,
    /// The address of a string with a Rust value attached.
    Attached,
    /// The address and length of a long string.
    Blob = 6,
    /// The address of a big collection.
    Object = 7,
    /// A placeholder that matches no record, for a kind that is never stored inline.
    Never = 16,
}

impl Shape {
    /// The shape of a record that stores a value of this kind inline.
    #[inline(always)]
    pub const fn inline(kind: Kind) -> Self {
        match kind {
            Kind::String => Self::Text,
            Kind::Hash => Self::PackedHash,
            Kind::Set => Self::PackedSet,
            Kind::ZSet => Self::PackedZSet,
            Kind::List => Self::PackedList,
            _ => Self::Never,
        }
    }

    /// The kind of value, or `None` if the shape does not tell it, as for an `Object`.
    #[inline(always)]
    pub fn kind(self) -> Option<Kind> {
        match self {
            Self::Text | Self::Attached | Self::Blob => Some(Kind::String),
            Self::PackedHash => Some(Kind::Hash),
            Self::PackedSet => Some(Kind::Set),
            Self::PackedZSet => Some(Kind::ZSet),
            Self::PackedList => Some(Kind::List),
            Self::Object | Self::Never => None,
        }
    }

    #[inline(always)]
    pub const fn flags(self, has_deadline: bool) -> u8 {
        self as u8 | if has_deadline { HAS_DEADLINE } else { 0 }
    }

    /// Whether a record with these flags has this shape.
    #[inline(always)]
    pub fn is_in(self, flags: u8) -> bool {
        flags & !HAS_DEADLINE == self as u8
    }

    #[inline(always)]
    pub fn from_flags(flags: u8) -> Self {
        use Shape::*;
        let all = [Text, PackedHash, PackedSet, PackedZSet, PackedList, Attached, Blob, Object];
        all.into_iter().find(|shape| shape.is_in(flags)).expect("the flags came from a shape")
    }
}
