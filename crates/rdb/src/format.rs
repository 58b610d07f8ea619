//! The RDB format's versions, opcodes and type numbers.
//!
//! ```text
//! file:    | "REDIS0011" | opcodes and entries | END | CRC-64 of all before: u64 LE |
//! entry:   | DEADLINE_MS, u64 LE, if it has one | type | key: string | value |
//! payload: | type | value | version: u16 LE | CRC-64: u64 LE |
//!
//! length:  | 00 + 6 bits | 01 + 14 bits | 0x80, u32 BE | 0x81, u64 BE |
//! string:  | length, bytes | 0xC0, i8 | 0xC1, i16 LE | 0xC2, i32 LE | 0xC3, length, full length, LZF |
//! ```
//! A checksum of zero means that none was computed.

/// The newest version that both Redis and Valkey load.
pub(crate) const COMMON_VERSION: u16 = 11;
/// The first version in which a hash field can have a deadline.
pub(crate) const FIELD_DEADLINES_VERSION: u16 = 12;
/// The first version in which a stream can have entries released by `XNACK`. This version also
/// stores the names that idempotent producers have given to entries.
pub(crate) const RELEASED_ENTRIES_VERSION: u16 = 14;
pub(crate) const MAGIC_BYTES: usize = 9;

/// Redis and Valkey have given different meanings to the same numbers since version 11.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Redis,
    Valkey,
}

impl Dialect {
    pub fn of(version: u16) -> Option<Self> {
        match version {
            1..=14 => Some(Self::Redis),
            80 => Some(Self::Valkey),
            _ => None,
        }
    }
}

pub(crate) fn checksum() -> crc_fast::Digest {
    crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc64Redis)
}

pub(crate) mod opcode {
    /// Redis Enterprise's note of how recently the next key was used.
    pub const RAM_RECENCY: u8 = 107;
    /// In Valkey, this opcode instead marks a slot that is being imported.
    pub const KEY_METADATA: u8 = 243;
    pub const SLOT_INFO: u8 = 244;
    pub const FUNCTION: u8 = 245;
    pub const EARLY_FUNCTION: u8 = 246;
    pub const MODULE_DATA: u8 = 247;
    pub const IDLE_TIME: u8 = 248;
    pub const FREQUENCY: u8 = 249;
    pub const NOTE: u8 = 250;
    pub const SIZE_HINT: u8 = 251;
    pub const DEADLINE_MS: u8 = 252;
    pub const DEADLINE_SECONDS: u8 = 253;
    pub const SELECT: u8 = 254;
    pub const END: u8 = 255;
}

pub(crate) mod types {
    pub const STRING: u8 = 0;
    pub const LIST: u8 = 1;
    pub const SET: u8 = 2;
    pub const ZSET_TEXT_SCORES: u8 = 3;
    pub const HASH: u8 = 4;
    pub const ZSET: u8 = 5;
    pub const MODULE: u8 = 7;
    pub const HASH_ZIPMAP: u8 = 9;
    pub const LIST_ZIPLIST: u8 = 10;
    pub const SET_INTSET: u8 = 11;
    pub const ZSET_ZIPLIST: u8 = 12;
    pub const HASH_ZIPLIST: u8 = 13;
    pub const LIST_OF_ZIPLISTS: u8 = 14;
    pub const HASH_LISTPACK: u8 = 16;
    pub const ZSET_LISTPACK: u8 = 17;
    pub const LIST_OF_LISTPACKS: u8 = 18;
    pub const SET_LISTPACK: u8 = 20;
    /// A field's deadline comes after the field in Valkey, and before it in Redis.
    pub const HASH_ABSOLUTE_DEADLINES: u8 = 22;
    pub const HASH_EARLY_TIMED_LISTPACK: u8 = 23;
    /// Starts with the earliest deadline. Each field's deadline is then stored as one more than its
    /// distance from the earliest, or as zero if the field has none.
    pub const HASH_RELATIVE_DEADLINES: u8 = 24;
    pub const HASH_TIMED_LISTPACK: u8 = 25;
    /// The type numbers of stream versions 1 to 5. Each version extends the one before.
    pub const STREAMS: [u8; 5] = [15, 19, 21, 26, 27];
    pub const ARRAY: u8 = 28;

    /// Describes an unsupported type, for messages.
    pub fn describe(number: u8) -> String {
        match number {
            6 | MODULE => "a module's type".into(),
            ARRAY => "an array".into(),
            _ => format!("an unknown type, number {number}"),
        }
    }
}
