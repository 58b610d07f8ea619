//! A server's reply, and how it becomes a command's output.

use std::time::{Duration, UNIX_EPOCH};

use shardis_keyspace::{Error, Kind, RemoteError, Result, Value};

use crate::{ExpireTime, FieldExpiry, LongDouble, Page, Ttl};

/// A reply in RESP2.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// A null.
    Nil,
    /// An integer.
    Int(i64),
    /// A string or a status.
    Text(Value),
    /// An array.
    List(Vec<Frame>),
    /// An error.
    Failed(Error),
}

/// A type that a reply can be converted to.
#[doc(hidden)]
pub trait FromFrame: Sized {
    /// Converts a reply that is not an error. Returns `None` if it has the wrong shape.
    fn from_frame(frame: Frame) -> Option<Self>;

    /// Converts the elements of an array reply.
    fn from_frames(frames: Vec<Frame>) -> Option<Vec<Self>> {
        frames.into_iter().map(Self::from_frame).collect()
    }
}

impl Frame {
    /// The reply as a `T`, or its error.
    #[inline]
    pub fn read<T: FromFrame>(self) -> Result<T> {
        match self {
            Self::Failed(error) => Err(error),
            frame => T::from_frame(frame).ok_or_else(|| RemoteError::Unexpected.into()),
        }
    }

    /// The reply to `TIME`, in milliseconds since the Unix epoch.
    pub fn read_time_ms(self) -> Result<u64> {
        self.read().map(|(seconds, micros): (u64, u64)| seconds * 1000 + micros / 1000)
    }

    #[inline]
    fn into_text(self) -> Option<Value> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    #[inline]
    fn into_list(self) -> Option<Vec<Self>> {
        if let Self::List(frames) = self { Some(frames) } else { None }
    }
}

macro_rules! readers {
    ($($type:ty => |$frame:pat_param| $read:expr;)*) => {$(
        impl FromFrame for $type {
            #[inline]
            fn from_frame($frame: Frame) -> Option<Self> {
                $read
            }
        }
    )*};
}

readers! {
    Frame => |frame| Some(frame);
    () => |_| Some(());
    Value => |frame| frame.into_text();
    bool => |frame| Some(!matches!(frame, Frame::Nil | Frame::Int(0)));
    i64 => |frame| match frame {
        Frame::Int(number) => Some(number),
        frame => shardis_resp::parse_i64(&frame.into_text()?),
    };
    u64 => |frame| i64::from_frame(frame)?.try_into().ok();
    usize => |frame| i64::from_frame(frame)?.try_into().ok();
    f64 => |frame| shardis_resp::parse_f64(&frame.into_text()?).map(|score| score + 0.0);
    LongDouble => |frame| LongDouble::parse(&frame.into_text()?);
    Ttl => |frame| Some(match i64::from_frame(frame)? {
        -2 => Ttl::Missing,
        -1 => Ttl::Never,
        ms => Ttl::In(Duration::from_millis(ms.try_into().ok()?)),
    });
    ExpireTime => |frame| Some(match Ttl::from_frame(frame)? {
        Ttl::Missing => ExpireTime::Missing,
        Ttl::Never => ExpireTime::Never,
        Ttl::In(since_epoch) => ExpireTime::At(UNIX_EPOCH + since_epoch),
    });
    FieldExpiry => |frame| Some(match i64::from_frame(frame)? {
        -2 => FieldExpiry::Missing,
        1 => FieldExpiry::Changed,
        2 => FieldExpiry::Deleted,
        _ => FieldExpiry::Unchanged,
    });
    Result<bool> => |frame| Some(frame.read());
    Result<Option<Kind>> => |frame| {
        let name = frame.into_text()?;
        Some(match Kind::ALL.into_iter().find(|kind| name == kind.name()) {
            None if name != "none" => Err(RemoteError::ForeignType(name.to_string()).into()),
            kind => Ok(kind),
        })
    };
}

impl<T: FromFrame> FromFrame for Option<T> {
    #[inline]
    fn from_frame(frame: Frame) -> Option<Self> {
        if matches!(frame, Frame::Nil) { Some(None) } else { T::from_frame(frame).map(Some) }
    }
}

impl<T: FromFrame> FromFrame for Vec<T> {
    fn from_frame(frame: Frame) -> Option<Self> {
        T::from_frames(frame.into_list()?)
    }
}

impl<A: FromFrame, B: FromFrame> FromFrame for (A, B) {
    fn from_frame(frame: Frame) -> Option<Self> {
        let [first, second] = frame.into_list()?.try_into().ok()?;
        A::from_frame(first).zip(B::from_frame(second))
    }

    /// Some commands reply with an array for each pair, and others with one flat array.
    fn from_frames(frames: Vec<Frame>) -> Option<Vec<Self>> {
        if matches!(frames.first(), Some(Frame::List(_))) {
            return frames.into_iter().map(Self::from_frame).collect();
        }
        let mut frames = frames.into_iter();
        let pairs = std::iter::from_fn(|| frames.next().zip(frames.next()));
        pairs.map(|(first, second)| A::from_frame(first).zip(B::from_frame(second))).collect()
    }
}

impl<A: FromFrame, B: FromFrame, C: FromFrame> FromFrame for (A, B, C) {
    fn from_frame(frame: Frame) -> Option<Self> {
        let [first, second, third] = frame.into_list()?.try_into().ok()?;
        Some((A::from_frame(first)?, B::from_frame(second)?, C::from_frame(third)?))
    }
}

impl<A: FromFrame, B: FromFrame, C: FromFrame, D: FromFrame> FromFrame for (A, B, C, D) {
    fn from_frame(frame: Frame) -> Option<Self> {
        let [first, second, third, fourth] = frame.into_list()?.try_into().ok()?;
        Some((
            A::from_frame(first)?,
            B::from_frame(second)?,
            C::from_frame(third)?,
            D::from_frame(fourth)?,
        ))
    }
}

impl<T: FromFrame> FromFrame for Page<T> {
    fn from_frame(frame: Frame) -> Option<Self> {
        let (cursor, items): (Value, _) = FromFrame::from_frame(frame)?;
        Some(Self { cursor: cursor.as_str()?.parse().ok()?, items })
    }
}
