//! Strings as numbers.

use std::ops::Deref;

use shardis_keyspace::{Access, Error, Kind, Result, Slot};

use crate::command::Sealed;
use crate::families::string::set_if;
use crate::{Key, LongDouble, NewTtl, SetOptions, ToValue};

/// The maximum length of a counter's text. Only a float of huge magnitude is longer.
pub(crate) const NUMBER_BYTES: usize = 40;

/// The number type of a counter: `i64` or [`LongDouble`].
pub trait Number: Copy + Default + PartialOrd + ToValue + Sealed {
    /// The option of `INCREX` that selects this type.
    #[doc(hidden)]
    const STEP_WORD: &str;

    /// Reads a stored value.
    #[doc(hidden)]
    fn parse(text: &[u8]) -> Result<Self>;

    #[doc(hidden)]
    const EVENT: &'static &'static str;
    /// Returns the number's text, which may be written in `buffer`.
    #[doc(hidden)]
    fn spell(self, buffer: &mut Spelling) -> &[u8];
    /// Returns the sum, or an error if it is out of range.
    #[doc(hidden)]
    fn plus(self, other: Self) -> Result<Self>;
    /// Returns the difference, or an error if it is out of range.
    #[doc(hidden)]
    fn minus(self, other: Self) -> Result<Self>;
    /// The least and the greatest value.
    #[doc(hidden)]
    fn extremes() -> (Self, Self);
}

/// A buffer for a number's text. The caller provides it, because moving the text out of a function
/// would cost more than writing it.
#[derive(Default)]
pub struct Spelling {
    digits: itoa::Buffer,
    long: Vec<u8>,
}

impl Sealed for i64 {}
impl Sealed for LongDouble {}

impl Number for i64 {
    const EVENT: &'static &'static str = &"incrby";

    const STEP_WORD: &str = "BYINT";

    #[inline(always)]
    fn spell(self, buffer: &mut Spelling) -> &[u8] {
        buffer.digits.format(self).as_bytes()
    }

    #[inline]
    fn parse(text: &[u8]) -> Result<Self> {
        shardis_resp::parse_i64(text).ok_or(Error::NotAnInteger)
    }

    #[inline]
    fn plus(self, other: Self) -> Result<Self> {
        self.checked_add(other).ok_or(Error::Overflow)
    }

    fn minus(self, other: Self) -> Result<Self> {
        self.checked_sub(other).ok_or(Error::Overflow)
    }

    fn extremes() -> (Self, Self) {
        (Self::MIN, Self::MAX)
    }
}

impl Number for LongDouble {
    const EVENT: &'static &'static str = &"incrbyfloat";

    const STEP_WORD: &str = "BYFLOAT";

    fn spell(self, buffer: &mut Spelling) -> &[u8] {
        buffer.long = self.to_bytes().to_vec();
        &buffer.long
    }

    fn parse(text: &[u8]) -> Result<Self> {
        Self::parse(text).ok_or(Error::NotAFloat)
    }

    fn plus(self, other: Self) -> Result<Self> {
        let sum = self + other;
        if sum.is_finite() { Ok(sum) } else { Err(Error::NotFinite) }
    }

    fn minus(self, other: Self) -> Result<Self> {
        self.plus(-other)
    }

    fn extremes() -> (Self, Self) {
        (-Self::largest(), Self::largest())
    }
}

impl ToValue for LongDouble {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        self.to_string().into_bytes()
    }
}

/// The options of `INCREX`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct IncrOptions<N> {
    /// `LBOUND`: the lowest result that is allowed.
    pub min: Option<N>,
    /// `UBOUND`: the highest result that is allowed.
    pub max: Option<N>,
    /// `SATURATE`: clamps a result that is out of bounds. Without this option, the counter is left
    /// unchanged.
    pub saturate: bool,
    /// The change to the key's time to live. By default the time to live is kept.
    pub ttl: Option<NewTtl>,
    /// `ENX`: sets a time to live only if the key has none.
    pub only_new_ttl: bool,
}

impl<N: Number> IncrOptions<N> {
    /// Returns the default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets [`min`](field@Self::min).
    #[must_use]
    pub fn min(self, min: N) -> Self {
        Self { min: Some(min), ..self }
    }

    /// Sets [`max`](field@Self::max).
    #[must_use]
    pub fn max(self, max: N) -> Self {
        Self { max: Some(max), ..self }
    }

    /// Sets [`saturate`](field@Self::saturate).
    #[must_use]
    pub fn saturate(self) -> Self {
        Self { saturate: true, ..self }
    }

    /// Sets [`ttl`](field@Self::ttl).
    #[must_use]
    pub fn ttl(self, ttl: impl Into<NewTtl>) -> Self {
        Self { ttl: Some(ttl.into()), ..self }
    }

    /// Sets [`only_new_ttl`](field@Self::only_new_ttl).
    #[must_use]
    pub fn only_new_ttl(self) -> Self {
        Self { only_new_ttl: true, ..self }
    }
}

/// What `INCREX` did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Incremented<N> {
    /// The counter's value after the command.
    pub value: N,
    /// The amount that was added, which is zero if a bound prevented the change.
    pub applied: N,
}

commands! {
    /// Commands that treat a string as a number. An absent key counts as zero, and a key keeps its
    /// time to live.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// assert_eq!(store.incr("visits")?, 1);
    /// assert_eq!(store.incr_by_float("visits", 0.5)?, 1.5);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a string, `NotAnInteger` or `NotAFloat`
    /// if the string is not a number, and `Overflow` or `NotFinite` if the result is out of range.
    pub trait CounterCommands {}

    /// `INCR`: adds one, and returns the result.
    #[doc(alias = "INCR")]
    Incr: fn incr<K: Key>(key: K) -> i64,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrby",
        sends |r| r.on("INCR", &key).ask(),
        runs |a| add_integer(a, key.as_ref(), 1, Sign::Plus);

    /// `DECR`: subtracts one, and returns the result.
    #[doc(alias = "DECR")]
    Decr: fn decr<K: Key>(key: K) -> i64,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrby",
        sends |r| r.on("DECR", &key).ask(),
        runs |a| add_integer(a, key.as_ref(), 1, Sign::Minus);

    /// `INCRBY`: adds `by`, and returns the result.
    #[doc(alias = "INCRBY")]
    IncrBy: fn incr_by<K: Key>(key: K, by: i64) -> i64,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrby",
        sends |r| r.on("INCRBY", &key).arg(by).ask(),
        runs |a| add_integer(a, key.as_ref(), by, Sign::Plus);

    /// `DECRBY`: subtracts `by`, and returns the result.
    #[doc(alias = "DECRBY")]
    DecrBy: fn decr_by<K: Key>(key: K, by: i64) -> i64,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrby",
        sends |r| r.on("DECRBY", &key).arg(by).ask(),
        runs |a| add_integer(a, key.as_ref(), by, Sign::Minus);

    /// `INCRBYFLOAT`: adds `by`, and returns the result. It stores the same digits as Redis.
    #[doc(alias = "INCRBYFLOAT")]
    IncrByFloat: fn incr_by_float<K: Key>(key: K, by: f64) -> f64,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrbyfloat",
        sends |r| r.on("INCRBYFLOAT", &key).arg(by).then(LongDouble::to_f64),
        runs |a| add_float(a, key.as_ref(), by.into()).map(LongDouble::to_f64);

    /// `INCRBYFLOAT`: works like `incr_by_float`, with the full precision of a [`LongDouble`].
    #[doc(alias = "INCRBYFLOAT")]
    IncrByLongDouble: fn incr_by_long_double<K: Key>(key: K, by: LongDouble) -> LongDouble,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies &"incrbyfloat",
        sends |r| r.on("INCRBYFLOAT", &key).arg(by).ask(),
        runs |a| add_float(a, key.as_ref(), by);

    /// `INCREX`: adds `by` within bounds, and changes the time to live in the same step.
    #[doc(alias = "INCREX")]
    IncrEx: fn increx<K: Key, N: Number>(key: K, by: N, options: IncrOptions<N>) -> Incremented<N>,
        uses |f| f.grows(key, Kind::String, NUMBER_BYTES),
        notifies N::EVENT,
        sends |r| r.on("INCREX", &key).incr_options(by, options)
            .try_then(read_incremented),
        runs |a| increx(a, key.as_ref(), by, options);
}

/// The least `i64` cannot be negated, so a subtraction cannot be passed as an addition.
#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Plus,
    Minus,
}

#[inline(always)]
fn number_in<N: Number>(slot: &Slot<'_>) -> Result<N> {
    slot.string()?.map_or(Ok(N::default()), N::parse)
}

fn add_integer(access: &mut Access<'_>, key: &[u8], by: i64, sign: Sign) -> Result<i64> {
    access.write_often(
        key,
        #[inline(always)]
        |slot| {
            let old: i64 = number_in(slot)?;
            let new = if sign == Sign::Plus { old.plus(by) } else { old.minus(by) }?;
            slot.put_string_often(new.spell(&mut Spelling::default()), slot.deadline())?;
            Ok(new)
        },
    )
}

fn add_float(access: &mut Access<'_>, key: &[u8], by: LongDouble) -> Result<LongDouble> {
    access.write(key, |slot| {
        let new = number_in::<LongDouble>(slot)?.plus(by)?;
        slot.put_string(&new.to_bytes(), slot.deadline())?;
        Ok(new)
    })
}

fn increx<N: Number>(
    access: &mut Access<'_>,
    key: &[u8],
    by: N,
    options: IncrOptions<N>,
) -> Result<Incremented<N>> {
    let zero = N::default();
    let (least, greatest) = N::extremes();
    let (min, max) = (options.min.unwrap_or(least), options.max.unwrap_or(greatest));
    if min.partial_cmp(&max).is_none_or(|order| order.is_gt()) {
        return Err(Error::InvalidArgument("the lower bound is above the upper bound"));
    }
    // Refuses an increment that is infinite or NaN.
    zero.plus(by)?;
    access.write(key, |slot| {
        let old = number_in::<N>(slot)?;
        zero.plus(old)?;
        let (value, is_bounded) = match old.plus(by) {
            Ok(sum) if sum > max => (max, true),
            Ok(sum) if sum < min => (min, true),
            Ok(sum) => (sum, false),
            Err(_) => (if by > zero { max } else { min }, true),
        };
        if is_bounded && !options.saturate {
            return Ok(Incremented { value: old, applied: zero });
        }
        let applied = value.minus(old).map_err(|_| Error::Overflow)?;
        let ttl = options.ttl.filter(|_| !options.only_new_ttl || slot.deadline().is_none());
        let options = SetOptions { ttl: ttl.unwrap_or(NewTtl::Keep), ..SetOptions::new() };
        set_if(slot, &value.to_bytes(), options).map(|_| Incremented { value, applied })
    })
}
