//! Pops that wait for an element.

use std::time::Duration;

use shardis_keyspace::{Access, Keyspace, Kind, Result, Value, WaitFuture};
use shardis_list::End;

#[cfg(feature = "client")]
use crate::client::{Request, ServerWait};
use crate::families::list::{self, from_first};
use crate::run::asynchronous::Commit;
use crate::run::pop::{Popping, Source};
use crate::{
    Async, Backend, Command, Extreme, InProcess, Internals, Key, Place, cmd, families::zset,
};

pub(crate) type Keys = Vec<Box<[u8]>>;

pub(crate) fn owned(keys: &[impl Key]) -> Keys {
    keys.iter().map(|key| key.as_ref().into()).collect()
}

/// As [`Keyspace::wait_async`], but also awaits the commit of the pop to the log.
pub(crate) async fn wait_locally<T: Send + 'static>(
    keyspace: &Keyspace,
    (awaited, kind, timeout, retry): (Keys, Kind, Option<Duration>, Option<Duration>),
    popping: Option<Popping<Option<T>>>,
    mut attempt: impl FnMut(&mut Access<'_>) -> Result<Option<T>> + Send + Sync + 'static,
) -> Result<Option<T>> {
    let attempt = move |access: &mut Access<'_>| {
        access.defer_commit();
        Ok(attempt(access)?.map(|popped| (popped, Commit::of(access))))
    };
    match keyspace.wait_async(awaited, kind, timeout, attempt).retrying(retry).await? {
        Some((popped, commit)) => commit.wait(keyspace, Ok(Some(popped)), popping).await,
        None => Ok(None),
    }
}

/// Declares each command three times: as a blocking method, as a store's method that returns a
/// future, and as a method of [`Async`]. `uses` lists the command's keys, all of which are passed
/// to `tries` and `sends`. `waits` is the range of those keys that the command waits on, and
/// `tries` makes one attempt on a store.
macro_rules! blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $future:ident($($argument:ident: $type:ty),*) -> $output:ty,
            uses $keys:expr, waits $awaited:expr => $kind:ident, pops $pops:expr,
            sends |$request:ident, $seconds:ident| $sends:expr,
            tries |$access:ident, $used:ident| $attempt:expr;
    )*) => {
        /// Pops that wait for an element. `timeout` is a `Duration`, or `None` to wait for ever. A
        /// pop returns `None` if it times out.
        ///
        /// On a store, waiters are served in order of arrival, and a push wakes only the waiters
        /// that get an element. The futures need no particular runtime. They pop only while they
        /// are polled, so dropping one loses no element.
        pub trait BlockingCommands: Backend {$(
            $(#[$doc])*
            fn $name(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> Result<Option<$output>> {
                #[allow(clippy::redundant_locals, reason = "most commands use their keys as given")]
                let $used = $keys;
                let keyspace = match self.place() {
                    Place::Local(keyspace) => keyspace,
                    Place::Server(link) => on_server!(link => {
                        let request = |$seconds| Request::waiting($used, Kind::$kind, |$request| _ = $sends);
                        return ServerWait::new(link, timeout.into(), request).block();
                    }),
                };
                // Most pops need not wait, so the keys are not copied until one has to.
                let popped = keyspace.access()
                    .try_unless_awaited(&$used[$awaited], Kind::$kind, |$access| $attempt)?;
                if popped.is_some() {
                    return Ok(popped);
                }
                let (awaited, keys) = (owned(&$used[$awaited]), owned($used));
                keyspace
                    .wait(awaited, Kind::$kind, move |$access| { let $used = &keys[..]; $attempt })
                    .block(timeout.into())
            }

            #[doc = concat!("Works like [`Self::", stringify!($name), "`], as a future that borrows nothing.")]
            fn $future(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> WaitFuture<$output>
            where
                Self: InProcess,
            {
                let (awaited, keys) = (owned(&$keys[$awaited]), owned($keys));
                self.keyspace().wait_async(awaited, Kind::$kind, timeout.into(), move |$access| {
                    let $used = &keys[..];
                    $attempt
                })
            }
        )*}

        impl<B: Backend> Async<B> {$(
            $(#[$doc])*
            pub async fn $name(
                &self, $($argument: $type,)* timeout: impl Into<Option<Duration>>
            ) -> Result<Option<$output>> {
                let (keys, timeout) = (owned($keys), timeout.into());
                match self.0.place() {
                    Place::Local(keyspace) => {
                        let wait = (owned(&keys[$awaited]), Kind::$kind, timeout, None);
                        wait_locally(keyspace, wait, $pops, move |$access| {
                            let $used = &keys[..];
                            $attempt
                        }).await
                    }
                    Place::Server(link) => on_server!(link => {
                        let $used = &keys[..];
                        let request = |$seconds| Request::waiting($used, Kind::$kind, |$request| _ = $sends);
                        ServerWait::new(link, timeout, request).wait($pops).await
                    }),
                }
            }
        )*}
    };
}

blocking! {
    /// `BLPOP`: pops the leftmost element from the first of `keys` to have one. Returns the key and
    /// the element.
    #[doc(alias = "BLPOP")]
    fn blpop, blpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List, pops Source::List(End::Left).named(),
        sends |r, seconds| r.name("BLPOP").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Left));

    /// `BRPOP`: pops the rightmost element from the first of `keys` to have one. Returns the key
    /// and the element.
    #[doc(alias = "BRPOP")]
    fn brpop, brpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List, pops Source::List(End::Right).named(),
        sends |r, seconds| r.name("BRPOP").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Right));

    /// `BLMPOP`: pops up to `count` elements from one end of the first of `keys` to have any.
    /// Returns the key and the elements.
    #[doc(alias = "BLMPOP")]
    fn blmpop, blmpop_async(keys: &[impl Key], end: End, count: usize) -> (Value, Vec<Value>),
        uses keys, waits .. => List, pops Source::List(end).named(),
        sends |r, seconds| r.name("BLMPOP").arg(seconds).counted(keys).end(end).pop_count(count),
        tries |access, keys| from_first(access, keys, |access, key| list::pop_many(access, key, end, count));

    /// `BLMOVE` or `BRPOPLPUSH`: moves an element from one list to another, and returns it.
    #[doc(alias("BLMOVE", "BRPOPLPUSH"))]
    fn blmove, blmove_async(source: impl Key, destination: impl Key, from: End, to: End) -> Value,
        uses &[source.as_ref(), destination.as_ref()], waits ..1 => List, pops None,
        sends |r, seconds| r.name("BLMOVE").keys(keys).end(from).end(to).arg(seconds),
        tries |access, keys| cmd::lmove(&keys[0], &keys[1], from, to).apply(access);

    /// `BZPOPMIN`: pops the lowest member from the first of `keys` to have one. Returns the key,
    /// the member and its score.
    #[doc(alias = "BZPOPMIN")]
    fn bzpopmin, bzpopmin_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZPOPMIN").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Min));

    /// `BZPOPMAX`: pops the highest member from the first of `keys` to have one. Returns the key,
    /// the member and its score.
    #[doc(alias = "BZPOPMAX")]
    fn bzpopmax, bzpopmax_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZPOPMAX").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Max));

    /// `BZMPOP`: pops up to `count` members from one end of the first of `keys` to have any.
    /// Returns the key, and the members with their scores.
    #[doc(alias = "BZMPOP")]
    fn bzmpop, bzmpop_async(keys: &[impl Key], from: Extreme, count: usize) -> (Value, Vec<(Value, f64)>),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZMPOP").arg(seconds).counted(keys).extreme(from).pop_count(count),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop_many(access, key, from, count));
}

impl<T: Backend> BlockingCommands for T {}
