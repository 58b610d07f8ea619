//! Pops that wait for an element.

use std::time::{Duration, Instant};

use shardis_keyspace::{Access, Keyspace, Kind, Result, Value, WaitFuture};
use shardis_list::End;

use crate::families::list::{self, from_first};
use crate::run::asynchronous::Commit;
use crate::run::pop::{Popping, Source};
use crate::{
    Async, Backend, Command, Extreme, Frame, FromFrame, Key, Link, Place, Request, cmd,
    families::zset,
};

pub(crate) type Keys = Vec<Box<[u8]>>;

pub(crate) fn owned(keys: &[impl Key]) -> Keys {
    keys.iter().map(|key| key.as_ref().into()).collect()
}

/// What has a keyspace in this process.
pub trait InProcess {
    /// That keyspace.
    fn keyspace(&self) -> &Keyspace;
}

/// A wait on a server. It asks again and again, so that a connection that has died is noticed.
pub(crate) struct Turns<'a, F> {
    link: &'a dyn Link,
    deadline: Option<Instant>,
    has_asked: bool,
    /// Makes the request that waits for so many seconds.
    request: F,
}

impl<'a, F: Fn(f64) -> Result<Request>> Turns<'a, F> {
    pub fn new(link: &'a dyn Link, timeout: Option<Duration>, request: F) -> Self {
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        Self { link, deadline, has_asked: false, request }
    }

    fn next_request(&mut self) -> Option<Result<Request>> {
        let left =
            self.deadline.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        // To a server, zero means for ever.
        let ms = left.min(self.link.max_wait()).as_millis() + 1;
        let is_over = std::mem::replace(&mut self.has_asked, true) && left.is_zero();
        (!is_over).then(|| (self.request)(ms as f64 / 1000.0))
    }

    pub fn block<T: FromFrame>(mut self) -> Result<Option<T>> {
        while let Some(request) = self.next_request() {
            if let popped @ Some(_) = read_popped(self.link.exchange(&[request?]).remove(0))? {
                return Ok(popped);
            }
        }
        Ok(None)
    }

    pub async fn wait<T: FromFrame>(
        mut self,
        popping: Option<Popping<Option<T>>>,
    ) -> Result<Option<T>> {
        while let Some(request) = self.next_request() {
            let pop = popping.as_ref().map(|popping| popping.pop.clone());
            let reply = self.link.exchange_async(vec![request?], pop).await.remove(0);
            if let popped @ Some(_) = read_popped(reply)? {
                return Ok(popped);
            }
        }
        Ok(None)
    }
}

fn read_popped<T: FromFrame>(mut reply: Frame) -> Result<Option<T>> {
    // `BZPOPMIN` runs its key, member and score together.
    if let Frame::List(parts) = &mut reply
        && let [Frame::Text(_), _, _] = parts[..]
    {
        let scored = parts.split_off(1);
        parts.push(Frame::List(scored));
    }
    reply.read()
}

/// As [`Keyspace::wait_async`], but the sync of the pop is awaited too.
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

/// Declares each command as a method that blocks, as one of a store's that returns a future, and as one of
/// [`Async`]. It `waits` on the first so many of the keys that it `uses`, and `tries` and `sends` get all of those.
macro_rules! blocking {
    ($(
        $(#[$doc:meta])*
        fn $name:ident, $future:ident($($argument:ident: $type:ty),*) -> $output:ty,
            uses $keys:expr, waits $awaited:expr => $kind:ident, pops $pops:expr,
            sends |$request:ident, $seconds:ident| $sends:expr,
            tries |$access:ident, $used:ident| $attempt:expr;
    )*) => {
        /// Pops that wait for an element, for as long as `timeout`: a `Duration`, or `None` for ever.
        /// They return `None` when it has passed.
        ///
        /// On a store, waiters are served in order of arrival, and a push wakes only those that it serves. The
        /// futures need no particular runtime, and pop only while polled, so dropping one loses nothing.
        pub trait BlockingCommands: Backend {$(
            $(#[$doc])*
            fn $name(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> Result<Option<$output>> {
                #[allow(clippy::redundant_locals, reason = "most commands use their keys as given")]
                let $used = $keys;
                let keyspace = match self.place() {
                    Place::Local(keyspace) => keyspace,
                    Place::Server(link) => {
                        let request = |$seconds| Request::waiting($used, Kind::$kind, |$request| _ = $sends);
                        return Turns::new(link, timeout.into(), request).block();
                    }
                };
                // Most pops need not wait, and are spared the cost of a place in line.
                let mut first = keyspace.access();
                if !first.is_awaited(&$used[$awaited], Kind::$kind)?
                    && let $access = &mut first
                    && let Some(popped) = $attempt?
                {
                    return Ok(Some(popped));
                }
                let (awaited, keys) = (owned(&$used[$awaited]), owned($used));
                keyspace.wait(awaited, Kind::$kind, move |$access| { let $used = &keys[..]; $attempt }).block(timeout.into())
            }

            #[doc = concat!("As [`Self::", stringify!($name), "`], as a future that borrows nothing.")]
            fn $future(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> WaitFuture<$output>
            where
                Self: InProcess,
            {
                let (awaited, keys) = (owned(&$keys[$awaited]), owned($keys));
                self.keyspace().wait_async(awaited, Kind::$kind, timeout.into(), move |$access| { let $used = &keys[..]; $attempt })
            }
        )*}

        impl<B: Backend> Async<B> {$(
            $(#[$doc])*
            pub async fn $name(&self, $($argument: $type,)* timeout: impl Into<Option<Duration>>) -> Result<Option<$output>> {
                let (keys, timeout) = (owned($keys), timeout.into());
                match self.0.place() {
                    Place::Local(keyspace) => {
                        let wait = (owned(&keys[$awaited]), Kind::$kind, timeout, None);
                        wait_locally(keyspace, wait, $pops, move |$access| { let $used = &keys[..]; $attempt }).await
                    }
                    Place::Server(link) => {
                        let $used = &keys[..];
                        let request = |$seconds| Request::waiting($used, Kind::$kind, |$request| _ = $sends);
                        Turns::new(link, timeout, request).wait($pops).await
                    }
                }
            }
        )*}
    };
}

blocking! {
    /// `BLPOP`: the first of `keys` to have an element, and its leftmost one.
    #[doc(alias = "BLPOP")]
    fn blpop, blpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List, pops Source::List(End::Left).named(),
        sends |r, seconds| r.name("BLPOP").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Left));

    /// `BRPOP`: the first of `keys` to have an element, and its rightmost one.
    #[doc(alias = "BRPOP")]
    fn brpop, brpop_async(keys: &[impl Key]) -> (Value, Value),
        uses keys, waits .. => List, pops Source::List(End::Right).named(),
        sends |r, seconds| r.name("BRPOP").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| list::pop(access, key, End::Right));

    /// `BLMPOP`: the first of `keys` to have an element, and up to `count` from one end.
    #[doc(alias = "BLMPOP")]
    fn blmpop, blmpop_async(keys: &[impl Key], end: End, count: usize) -> (Value, Vec<Value>),
        uses keys, waits .. => List, pops Source::List(end).named(),
        sends |r, seconds| r.name("BLMPOP").arg(seconds).counted(keys).end(end).arg("COUNT").count(count),
        tries |access, keys| from_first(access, keys, |access, key| list::pop_many(access, key, end, count));

    /// `BLMOVE` or `BRPOPLPUSH`: moves an element from one list to another, and returns it.
    #[doc(alias("BLMOVE", "BRPOPLPUSH"))]
    fn blmove, blmove_async(source: impl Key, destination: impl Key, from: End, to: End) -> Value,
        uses &[source.as_ref(), destination.as_ref()], waits ..1 => List, pops None,
        sends |r, seconds| r.name("BLMOVE").keys(keys).end(from).end(to).arg(seconds),
        tries |access, keys| cmd::lmove(&keys[0], &keys[1], from, to).apply(access);

    /// `BZPOPMIN`: the first of `keys` to have a member, and its lowest one with its score.
    #[doc(alias = "BZPOPMIN")]
    fn bzpopmin, bzpopmin_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZPOPMIN").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Min));

    /// `BZPOPMAX`: the first of `keys` to have a member, and its highest one with its score.
    #[doc(alias = "BZPOPMAX")]
    fn bzpopmax, bzpopmax_async(keys: &[impl Key]) -> (Value, (Value, f64)),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZPOPMAX").keys(keys).arg(seconds),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop(access, key, Extreme::Max));

    /// `BZMPOP`: the first of `keys` to have a member, and up to `count` from one end.
    #[doc(alias = "BZMPOP")]
    fn bzmpop, bzmpop_async(keys: &[impl Key], from: Extreme, count: usize) -> (Value, Vec<(Value, f64)>),
        uses keys, waits .. => ZSet, pops Source::ZSet.named(),
        sends |r, seconds| r.name("BZMPOP").arg(seconds).counted(keys).extreme(from).arg("COUNT").count(count),
        tries |access, keys| from_first(access, keys, |access, key| zset::pop_many(access, key, from, count));
}

impl<T: Backend> BlockingCommands for T {}
