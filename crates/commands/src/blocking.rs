//! Pops that wait for an element.

use std::time::Duration;

use shardis_keyspace::{Keyspace, Kind, Result, Value, WaitFuture};
use shardis_list::End;

use crate::list::{self, from_first};
use crate::{Command, Extreme, Key, cmd, zset};

type Keys = Vec<Box<[u8]>>;

fn owned(keys: &[impl Key]) -> Keys {
    keys.iter().map(|key| key.as_ref().into()).collect()
}

/// What has a keyspace in this process.
pub trait InProcess {
    /// That keyspace.
    fn keyspace(&self) -> &Keyspace;
}

/// Declares each command twice: as a method that blocks, and as one that returns a future. It `waits` on the
/// first so many of the keys that it `uses`, and `tries` gets all of those.
macro_rules! blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $future:ident($($argument:ident: $type:ty),*) -> $output:ty,
            uses $keys:expr, waits $awaited:expr => $kind:ident, tries |$access:ident, $used:ident| $attempt:expr;
    )*) => {
        /// Pops that wait for an element, for as long as `timeout`: a `Duration`, or `None` for ever.
        /// They return `None` when it has passed.
        ///
        /// Waiters are served in order of arrival, and a push wakes only those that it serves. The
        /// futures need no particular runtime, and pop only while polled, so dropping one loses nothing.
        pub trait BlockingCommands: InProcess {$(
            $(#[$doc])*
            fn $name(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> Result<Option<$output>> {
                // Most pops need not wait, and are spared the cost of a place in line.
                let ($used, mut first) = ($keys, self.keyspace().access());
                if !first.is_awaited(&$used[$awaited], Kind::$kind)?
                    && let $access = &mut first
                    && let Some(popped) = $attempt?
                {
                    return Ok(Some(popped));
                }
                let (awaited, keys) = (owned(&$used[$awaited]), owned($used));
                self.keyspace().wait(awaited, Kind::$kind, move |$access| { let $used = &keys[..]; $attempt }).block(timeout.into())
            }

            #[doc = concat!("As [`Self::", stringify!($name), "`], as a future.")]
            fn $future(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> WaitFuture<$output> {
                let (awaited, keys) = (owned(&$keys[$awaited]), owned($keys));
                self.keyspace().wait_async(awaited, Kind::$kind, timeout.into(), move |$access| { let $used = &keys[..]; $attempt })
            }
        )*}
    };
}

blocking! {
    /// `BLPOP`: the first of `keys` to have an element, and its leftmost one.
    fn blpop, blpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List,
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Left));

    /// `BRPOP`: the first of `keys` to have an element, and its rightmost one.
    fn brpop, brpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List,
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Right));

    /// `BLMPOP`: the first of `keys` to have an element, and up to `count` from one end.
    fn blmpop, blmpop_async(keys: &[impl Key], end: End, count: usize) -> (Value, Vec<Value>),
        uses keys, waits .. => List,
        tries |access, keys| from_first(access, keys, |access, key| list::pop_many(access, key, end, count));

    /// `BLMOVE` or `BRPOPLPUSH`: moves an element from one list to another, and returns it.
    fn blmove, blmove_async(source: impl Key, destination: impl Key, from: End, to: End) -> Value,
        uses &[source.as_ref(), destination.as_ref()], waits ..1 => List,
        tries |access, keys| cmd::lmove(&keys[0], &keys[1], from, to).apply(access);

    /// `BZPOPMIN`: the first of `keys` to have a member, and its lowest one with its score.
    fn bzpopmin, bzpopmin_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet,
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Min));

    /// `BZPOPMAX`: the first of `keys` to have a member, and its highest one with its score.
    fn bzpopmax, bzpopmax_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet,
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Max));

    /// `BZMPOP`: the first of `keys` to have a member, and up to `count` from one end.
    fn bzmpop, bzmpop_async(keys: &[impl Key], from: Extreme, count: usize) -> (Value, Vec<(Value, f64)>),
        uses keys, waits .. => ZSet,
        tries |access, keys| from_first(access, keys, |access, key| zset::pop_many(access, key, from, count));
}

impl<T: InProcess> BlockingCommands for T {}
