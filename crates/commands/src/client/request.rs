//! A command as it is sent to a server.

use std::fmt::Display;
use std::marker::PhantomData;

use shardis_keyspace::{Error, Kind, RemoteError, Result, Value};
use shardis_resp::{Mark, Writer};
use smallvec::SmallVec;

use crate::client::frame::{Frame, FromFrame};
use crate::{Command, Effect, Expiry, Footprint, Key, NewTtl, Span, ToValue};

/// Which nodes of a cluster answer a command that has no key.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Spread {
    /// Any one node answers.
    #[default]
    Any,
    /// Every node answers, and their counts are added or their lists joined.
    Every,
    /// The nodes are asked in turn until one has an answer.
    First,
    /// The nodes are scanned one after another, starting from this cursor.
    Scan(u64),
}

/// One or more Redis commands that run as one step, with what is needed to route them.
#[derive(Debug, Default)]
pub struct Request {
    out: Writer,
    /// Where the last command starts, and how many words it has, until its header is written.
    open: Option<(Mark, usize)>,
    /// How many commands there are. The reply to several is the list of their replies.
    pub commands: usize,
    /// The name of the first command.
    pub name: &'static str,
    /// Each key, with the kind that it must hold.
    pub keys: SmallVec<(Value, Option<Kind>), 1>,
    /// Whether sending the request twice could do harm.
    pub writes: bool,
    /// Whether the request may block on the server, and so needs a connection of its own.
    pub waits: bool,
    /// Which nodes of a cluster answer the request, if it has no key.
    pub spread: Spread,
    pub(crate) is_for_valkey: bool,
    /// Whether a list of arguments was empty. See [`Self::or`].
    has_empty_list: bool,
    /// The reply to use in place of the server's, unless the server's is an error.
    substitute: Option<Frame>,
    error: Option<Error>,
}

/// Wraps the function that reads the reply to a `C`, so that it is `Send` whenever `C` is.
pub(crate) struct Reader<C, F>(F, PhantomData<C>);

// SAFETY: `Command` is sealed, and the function that each `send` returns captures only parts of its
// command and plain data. So it is safe to send if the command is.
#[allow(unsafe_code)]
unsafe impl<C: Send, F> Send for Reader<C, F> {}

impl<C: Command> Reader<C, ()> {
    /// As [`Request::of`].
    #[inline]
    #[allow(clippy::type_complexity, reason = "the function has no name")]
    pub fn of(
        command: C,
        is_for_valkey: bool,
    ) -> (Result<Request>, Reader<C, impl FnOnce(Frame) -> Result<C::Output> + use<C>>) {
        let (request, read) = Request::of(command, is_for_valkey);
        (request, Reader(read, PhantomData))
    }
}

impl<C: Command, F: FnOnce(Frame) -> Result<C::Output>> Reader<C, F> {
    #[inline]
    pub fn read(self, reply: Frame) -> Result<C::Output> {
        self.0(reply)
    }
}

impl Request {
    /// The request for a command, and the function that reads its reply.
    #[inline]
    pub fn of<C: Command>(
        command: C,
        is_for_valkey: bool,
    ) -> (Result<Self>, impl FnOnce(Frame) -> Result<C::Output> + use<C>) {
        let mut footprint = Footprint::default();
        command.footprint(&mut footprint);
        let expected = |effect| match effect {
            Effect::Reads(kind) => kind,
            Effect::Grows(kind) | Effect::Edits(kind) => Some(kind),
            _ => None,
        };
        let keys =
            footprint.uses.iter().map(|used| (used.key.into(), expected(used.effect))).collect();
        let writes = footprint.writes();
        drop(footprint);
        let mut request = Self { keys, writes, is_for_valkey, ..Self::default() };
        let read = command.send(&mut request);
        request.close();
        let substitute = request.substitute.take();
        let read = move |frame| match frame {
            Frame::Failed(_) => read(frame),
            frame => read(substitute.unwrap_or(frame)),
        };
        (request.error.take().map_or(Ok(request), Err), read)
    }

    /// A command that has no typed form, and goes to any node.
    pub fn raw(name: &'static str, args: &[impl ToValue]) -> Self {
        let mut request = Self::default();
        request.name(name).args(args).close();
        request
    }

    /// `TIME`, for [`Frame::read_time_ms`].
    pub fn for_time() -> Self {
        Self::raw("TIME", &[] as &[&str])
    }

    /// Builds a blocking request on `keys`, whose words are written by `write`.
    pub(crate) fn waiting(
        keys: &[impl Key],
        kind: Kind,
        write: impl FnOnce(&mut Self),
    ) -> Result<Self> {
        let keys = keys.iter().map(|key| (key.as_ref().into(), Some(kind))).collect();
        let mut request = Self { keys, writes: true, waits: true, ..Self::default() };
        write(&mut request);
        request.close();
        request.error.take().map_or(Ok(request), Err)
    }

    /// Marks the request as safe to send twice.
    pub(crate) fn repeatable(self) -> Self {
        Self { writes: false, ..self }
    }

    /// Copies this `SCAN` request for one node, with that node's own `cursor`.
    pub fn scanning_from(&self, cursor: u64) -> Self {
        let mut words = Vec::new();
        let _ = shardis_resp::Parser::default().parse(self.as_bytes(), &mut words);
        Self::raw("SCAN", &[&[&*cursor.to_bytes()], &words[2..]].concat())
    }

    /// The commands in RESP.
    pub fn as_bytes(&self) -> &[u8] {
        self.out.as_bytes()
    }

    fn close(&mut self) {
        if let Some((start, words)) = self.open.take() {
            self.out.insert_at(start, |out| out.array(words));
        }
        if self.out.overflowed() {
            self.fail(Error::TooLong {
                bytes: self.out.as_bytes().len(),
                max_bytes: self.out.capacity(),
            });
        }
    }

    /// Starts a command.
    pub(crate) fn name(&mut self, name: &'static str) -> &mut Self {
        self.close();
        if self.commands == 0 {
            self.name = name;
        }
        self.commands += 1;
        self.open = Some((self.out.mark(), 0));
        self.arg(name)
    }

    /// Starts a command on a key.
    #[inline]
    pub(crate) fn on(&mut self, name: &'static str, key: &impl Key) -> &mut Self {
        self.name(name).key(key)
    }

    /// Starts a command on a whole database.
    pub(crate) fn whole(&mut self, name: &'static str, spread: Spread, writes: bool) -> &mut Self {
        self.spread = spread;
        self.writes = writes;
        self.name(name)
    }

    fn word(&mut self, word: &[u8]) -> &mut Self {
        if let Some((_, words)) = &mut self.open {
            *words += 1;
        }
        match shardis_keyspace::check_len(word.len()) {
            Ok(()) => self.out.bulk(word),
            Err(error) => _ = self.fail(error),
        }
        self
    }

    #[inline]
    pub(crate) fn key(&mut self, key: &impl Key) -> &mut Self {
        self.word(key.as_ref())
    }

    #[inline]
    pub(crate) fn arg(&mut self, arg: impl ToValue) -> &mut Self {
        self.word(&arg.to_bytes())
    }

    pub(crate) fn each<T>(
        &mut self,
        items: &[T],
        add: impl for<'r> Fn(&'r mut Self, &T) -> &'r mut Self,
    ) -> &mut Self {
        self.has_empty_list |= items.is_empty();
        items.iter().fold(self, add)
    }

    pub(crate) fn args(&mut self, args: &[impl ToValue]) -> &mut Self {
        self.each(args, |request, arg| request.arg(arg))
    }

    pub(crate) fn keys(&mut self, keys: &[impl Key]) -> &mut Self {
        self.each(keys, |request, key| request.key(key))
    }

    /// The number of keys, and then the keys.
    pub(crate) fn counted(&mut self, keys: &[impl Key]) -> &mut Self {
        self.arg(keys.len()).keys(keys)
    }

    pub(crate) fn pairs(&mut self, pairs: &[(impl ToValue, impl ToValue)]) -> &mut Self {
        self.each(pairs, |request, (name, value)| request.arg(name).arg(value))
    }

    pub(crate) fn key_pairs(&mut self, pairs: &[(impl Key, impl ToValue)]) -> &mut Self {
        self.each(pairs, |request, (key, value)| request.key(key).arg(value))
    }

    pub(crate) fn fields(&mut self, fields: &[impl ToValue]) -> &mut Self {
        self.arg("FIELDS").arg(fields.len()).args(fields).or_empty("HLEN")
    }

    pub(crate) fn flag(&mut self, is_set: bool, word: &str) -> &mut Self {
        if is_set { self.arg(word) } else { self }
    }

    pub(crate) fn option(&mut self, word: &str, value: Option<impl ToValue>) -> &mut Self {
        match value {
            Some(value) => self.arg(word).arg(value),
            None => self,
        }
    }

    /// Adds a count, capped at the largest that Redis accepts. No collection has that many
    /// elements, so the cap changes no result.
    pub(crate) fn count(&mut self, count: usize) -> &mut Self {
        self.arg((count as u64).min(i64::MAX as u64 / 2))
    }

    /// The last option of `LMPOP` and its kin.
    pub(crate) fn pop_count(&mut self, count: usize) -> &mut Self {
        if count == 0 {
            return self.lack("a pop of no elements from the first of several keys");
        }
        self.arg("COUNT").count(count)
    }

    pub(crate) fn span(&mut self, span: impl Into<Span>) -> &mut Self {
        let Span { start, stop } = span.into();
        self.arg(start).arg(stop)
    }

    pub(crate) fn score(&mut self, score: f64) -> &mut Self {
        if score.is_nan() { self.fail(Error::ScoreIsNan) } else { self.arg(score) }
    }

    /// Adds an expiry in milliseconds. Redis refuses a deadline of 0, so that is sent as 1, which
    /// is also in the past.
    pub(crate) fn time(&mut self, expiry: Expiry) -> &mut Self {
        match expiry {
            Expiry::InMs(ms) | Expiry::AtMs(ms) if ms > i64::MAX as u64 => {
                self.fail(Error::InvalidExpiry)
            }
            Expiry::InMs(ms) => self.arg(ms),
            Expiry::AtMs(ms) => self.arg(ms.max(1)),
        }
    }

    /// Adds the option for `ttl`. `keep` and `clear` are the command's words for keeping and for
    /// clearing a time to live. The one that is the command's default is empty.
    pub(crate) fn ttl(&mut self, ttl: NewTtl, [keep, clear]: [&str; 2]) -> &mut Self {
        match ttl {
            NewTtl::Keep => self.flag(!keep.is_empty(), keep),
            NewTtl::Clear => self.flag(!clear.is_empty(), clear),
            NewTtl::Set(expiry) => self.arg(expiry.choose("PX", "PXAT")).time(expiry),
        }
    }

    pub(crate) fn fail(&mut self, error: Error) -> &mut Self {
        self.error.get_or_insert(error);
        self
    }

    /// Fails the request if `outcome`, the result of checking its arguments, is an error.
    pub(crate) fn check<T>(&mut self, outcome: Result<T>) -> &mut Self {
        match outcome {
            Ok(_) => self,
            Err(error) => self.fail(error),
        }
    }

    /// Fails the request because the server does not support `what`.
    pub(crate) fn lack(&mut self, what: impl Display) -> &mut Self {
        self.fail(RemoteError::Unsupported(what.to_string()).into())
    }

    /// Replaces the request with the command `probe` on the first key, which still checks that
    /// key's kind, or with `PING` if there is no key. If `answer` is given, it replaces a
    /// successful reply.
    pub(crate) fn instead(&mut self, probe: &'static str, answer: Option<Frame>) -> &mut Self {
        self.out.clear(0);
        self.open = None;
        self.commands = 0;
        self.substitute = answer;
        match self.keys.first().cloned() {
            Some((key, _)) => self.on(probe, &key),
            None => self.name("PING"),
        }
    }

    /// If a list of arguments was empty, which Redis refuses, replaces the request as
    /// [`Self::instead`] does.
    pub(crate) fn or(&mut self, probe: &'static str, answer: impl Into<Option<i64>>) -> &mut Self {
        if self.has_empty_list { self.instead(probe, answer.into().map(Frame::Int)) } else { self }
    }

    /// As [`Self::or`], for a command that answers with a list.
    pub(crate) fn or_empty(&mut self, probe: &'static str) -> &mut Self {
        if self.has_empty_list { self.instead(probe, Some(Frame::List(Vec::new()))) } else { self }
    }

    /// As [`Self::or`], for a command with no keys that answers with a null.
    pub(crate) fn or_nil(&mut self) -> &mut Self {
        if self.has_empty_list { self.instead("", Some(Frame::Nil)) } else { self }
    }

    /// As [`Self::lack`], if a list of arguments was empty.
    pub(crate) fn or_lack(&mut self, what: &str) -> &mut Self {
        if self.has_empty_list { self.lack(what) } else { self }
    }

    /// Returns a function that converts the reply directly to the output's type.
    pub(crate) fn ask<T: FromFrame>(&mut self) -> fn(Frame) -> Result<T> {
        Frame::read
    }

    /// Returns a function that reads the reply as a `T`, and passes it to `make` to get the output.
    pub(crate) fn then<T: FromFrame, U, F: FnOnce(T) -> U>(
        &mut self,
        make: F,
    ) -> impl FnOnce(Frame) -> Result<U> + use<T, U, F> {
        |frame| frame.read().map(make)
    }

    pub(crate) fn try_then<T: FromFrame, U, F: FnOnce(T) -> Result<U>>(
        &mut self,
        make: F,
    ) -> impl FnOnce(Frame) -> Result<U> + use<T, U, F> {
        |frame| frame.read().and_then(make)
    }
}

impl Expiry {
    pub(crate) fn choose(self, relative: &'static str, absolute: &'static str) -> &'static str {
        if matches!(self, Self::InMs(_)) { relative } else { absolute }
    }
}
