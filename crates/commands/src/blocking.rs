//! Pops that wait for an element.

use std::time::Duration;

use shardis_keyspace::{Access, Keyspace, Kind, Result, Value, WaitFuture};
use shardis_list::End;

use crate::list::{self, from_first};
use crate::{Extreme, Key, zset};

type Keys = Vec<Box<[u8]>>;
/// The key that had something, and what was popped from it.
type Popped<T> = Result<Option<(Value, T)>>;

fn owned(keys: &[impl Key]) -> Keys {
    keys.iter().map(|key| key.as_ref().into()).collect()
}

/// The keys to wait on, and the attempt that pops from the first of them that has anything.
fn any_of<T: 'static>(
    keys: Keys,
    pop: impl Fn(&mut Access<'_>, &[u8]) -> Result<Option<T>> + Send + Sync + 'static,
) -> (Keys, impl FnMut(&mut Access<'_>) -> Popped<T> + Send + Sync + 'static) {
    (keys.clone(), move |access: &mut Access<'_>| from_first(access, &keys, &pop))
}

/// What has a keyspace in this process.
pub trait InProcess {
    /// That keyspace.
    fn keyspace(&self) -> &Keyspace;
}

/// Declares each command twice: as a method that blocks, and as one that returns a future.
macro_rules! blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $future:ident($($argument:ident: $type:ty),*) -> $output:ty, $kind:ident, $plan:expr;
    )*) => {
        /// Pops that wait for an element, for as long as `timeout`: a `Duration`, or `None` for ever.
        /// They return `None` when it has passed.
        ///
        /// Waiters are served in order of arrival, and a push wakes only those that it serves. The
        /// futures need no particular runtime, and pop only while polled, so dropping one loses nothing.
        pub trait BlockingCommands: InProcess {$(
            $(#[$doc])*
            fn $name(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> Result<Option<$output>> {
                let (keys, attempt) = $plan;
                self.keyspace().wait(keys, Kind::$kind, attempt).block(timeout.into())
            }

            #[doc = concat!("As [`Self::", stringify!($name), "`], as a future.")]
            fn $future(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> WaitFuture<$output> {
                let (keys, attempt) = $plan;
                self.keyspace().wait_async(keys, Kind::$kind, timeout.into(), attempt)
            }
        )*}
    };
}

blocking! {
    /// `BLPOP`: the first of `keys` to have an element, and its leftmost one.
    fn blpop, blpop_async(keys: &[impl Key]) -> (Value, Value), List,
        any_of(owned(keys), |access, key| list::pop(access, key, End::Left));

    /// `BRPOP`: the first of `keys` to have an element, and its rightmost one.
    fn brpop, brpop_async(keys: &[impl Key]) -> (Value, Value), List,
        any_of(owned(keys), |access, key| list::pop(access, key, End::Right));

    /// `BLMPOP`: the first of `keys` to have an element, and up to `count` from one end.
    fn blmpop, blmpop_async(keys: &[impl Key], end: End, count: usize) -> (Value, Vec<Value>), List,
        any_of(owned(keys), move |access, key| list::pop_many(access, key, end, count));

    /// `BLMOVE` or `BRPOPLPUSH`: moves an element from one list to another, and returns it.
    fn blmove, blmove_async(source: impl Key, destination: impl Key, from: End, to: End) -> Value, List, {
        let keys = owned(&[source.as_ref(), destination.as_ref()]);
        (keys[..1].to_vec(), move |access: &mut Access<'_>| list::lmove(access, (&keys[0], from), (&keys[1], to)))
    };

    /// `BZPOPMIN`: the first of `keys` to have a member, and its lowest one with its score.
    fn bzpopmin, bzpopmin_async(keys: &[impl Key]) -> (Value, (Value, f64)), ZSet,
        any_of(owned(keys), |access, key| zset::pop(access, key, Extreme::Min));

    /// `BZPOPMAX`: the first of `keys` to have a member, and its highest one with its score.
    fn bzpopmax, bzpopmax_async(keys: &[impl Key]) -> (Value, (Value, f64)), ZSet,
        any_of(owned(keys), |access, key| zset::pop(access, key, Extreme::Max));

    /// `BZMPOP`: the first of `keys` to have a member, and up to `count` from one end.
    fn bzmpop, bzmpop_async(keys: &[impl Key], from: Extreme, count: usize) -> (Value, Vec<(Value, f64)>), ZSet,
        any_of(owned(keys), move |access, key| zset::pop_many(access, key, from, count));
}

impl<T: InProcess> BlockingCommands for T {}
