//! Redis's messages for errors. The server sends them, and `Remote` parses them back into errors.

use shardis_bloom::Error as BloomError;
use shardis_hyperloglog::Error as CounterError;
use shardis_stream::Error as StreamError;

use super::Error;

/// An error, Redis's usual message for it, and (command, message) pairs for the commands that
/// differ.
type Wording = (Error, &'static str, &'static [(&'static str, &'static str)]);

const NOT_A_NUMBER_TO_SORT: &str = "ERR One or more scores can't be converted into double";
const BAD_BIT_OFFSET: &str = "ERR bit offset is not an integer or out of range";

#[rustfmt::skip]
static WORDINGS: &[Wording] = &[
    (Error::NotAnInteger, "ERR value is not an integer or out of range", &[("hincrby", "ERR hash value is not an integer")]),
    (Error::NotAFloat, "ERR value is not a valid float", &[
        ("hincrbyfloat", "ERR hash value is not a float"), ("sort", NOT_A_NUMBER_TO_SORT), ("sort_ro", NOT_A_NUMBER_TO_SORT),
    ]),
    (Error::Overflow, "ERR increment or decrement would overflow", &[]),
    (Error::NotFinite, "ERR increment would produce NaN or Infinity", &[]),
    (Error::ScoreIsNan, "ERR resulting score is not a number (NaN)", &[]),
    (Error::NoSuchKey, "ERR no such key", &[
        ("bf.insert", "ERR not found"),
        ("xgroup", "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the \
                    MKSTREAM option to create an empty stream automatically."),
    ]),
    (Error::IndexOutOfRange, "ERR index out of range", &[("setbit", BAD_BIT_OFFSET), ("bitfield", BAD_BIT_OFFSET)]),
    (Error::SameKey, "ERR source and destination objects are the same", &[]),
    (Error::BadPayload, "ERR DUMP payload version or checksum are wrong", &[]),
    (Error::KeyExists, "BUSYKEY Target key name already exists.", &[("bf.reserve", "ERR item exists")]),
    (Error::NoSuchMember, "ERR could not decode requested zset member", &[]),
    (Error::Bloom(BloomError::Full), "ERR non scaling filter is full", &[]),
    (Error::HyperLogLog(CounterError::NotACounter), "WRONGTYPE Key is not a valid HyperLogLog string value.", &[]),
    (Error::HyperLogLog(CounterError::Damaged), "INVALIDOBJ Corrupted HLL object detected", &[]),
    (Error::Stream(StreamError::InvalidId), "ERR Invalid stream ID specified as stream command argument", &[]),
    (Error::Stream(StreamError::IdIsZero), "ERR The ID specified in XADD must be greater than 0-0", &[]),
    (Error::Stream(StreamError::IdTooSmall), "ERR The ID specified in XADD is equal or smaller than the target stream top item", &[]),
    (Error::Stream(StreamError::IdsExhausted), "ERR The stream has exhausted the last possible ID, unable to add more items", &[]),
    (Error::Stream(StreamError::NoSuchEntry), "ERR No such message in stream", &[]),
    (Error::Stream(StreamError::GroupExists), "BUSYGROUP Consumer Group name already exists", &[]),
    (Error::Stream(StreamError::BelowLastEntry), "ERR The ID specified in XSETID is smaller than the target stream top item", &[]),
    (Error::Stream(StreamError::BelowDeleted), "ERR The ID specified in XSETID is smaller than current max_deleted_entry_id", &[]),
    (Error::Stream(StreamError::TooFewAdded), "ERR The entries_added specified in XSETID is smaller than the target stream length", &[]),
    (Error::Stream(StreamError::NameInUse), "ERR IID already exists for this producer with a different stream ID", &[]),
];

impl Error {
    /// Redis's message for this error in `command`, which is in lower case. Gives `None` if the
    /// error has no fixed message.
    #[doc(hidden)]
    pub fn redis_text(&self, command: &str) -> Option<&'static str> {
        let (_, usual, others) = WORDINGS.iter().find(|(error, ..)| error == self)?;
        Some(others.iter().find(|(name, _)| *name == command).map_or(usual, |(_, text)| text))
    }

    /// Undoes [`Self::redis_text`].
    #[doc(hidden)]
    pub fn from_redis_text(text: &str) -> Option<Self> {
        let says = |(_, usual, others): &&Wording| {
            *usual == text || others.iter().any(|(_, it)| *it == text)
        };
        WORDINGS.iter().find(says).map(|(error, ..)| error.clone())
    }
}
