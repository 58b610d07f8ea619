//! Lists.

use shardis_keyspace::{Access, Arg, Entry, Error, Kind, Log, Result, Room, Value, check_len};
use shardis_list::{End, Iter, List, ListRef};

use crate::arguments::with_bytes;
use crate::footprint::growth;
use crate::run::pop::Source;
use crate::span::position;
use crate::{Effect, Key, Span, ToValue};

/// The side of the pivot on which `LINSERT` puts an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// The element goes to the left of the pivot.
    Before,
    /// The element goes to the right of the pivot.
    After,
}

impl Side {
    fn word(self) -> &'static [u8] {
        if self == Self::After { b"AFTER" } else { b"BEFORE" }
    }
}

/// The options of `LPOS`. The default finds every match, from the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PosOptions {
    /// The end to search from.
    pub from: End,
    /// How many matches to skip first.
    pub skip: usize,
    /// `COUNT`: the maximum number of matches to return.
    pub count: usize,
    /// `MAXLEN`: the maximum number of elements to compare.
    pub max_len: usize,
}

impl Default for PosOptions {
    fn default() -> Self {
        Self::new()
    }
}

impl PosOptions {
    /// Returns the default options.
    pub const fn new() -> Self {
        Self { from: End::Left, skip: 0, count: usize::MAX, max_len: usize::MAX }
    }

    /// Sets [`from`](field@Self::from).
    #[must_use]
    pub const fn starting_from(self, from: End) -> Self {
        Self { from, ..self }
    }

    /// Sets [`skip`](field@Self::skip).
    #[must_use]
    pub const fn skip(self, skip: usize) -> Self {
        Self { skip, ..self }
    }

    /// Sets [`count`](field@Self::count).
    #[must_use]
    pub const fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Sets [`max_len`](field@Self::max_len).
    #[must_use]
    pub const fn max_len(self, max_len: usize) -> Self {
        Self { max_len, ..self }
    }
}

commands! {
    /// Commands on lists. An absent key reads as an empty list, and removing the last element
    /// removes the key. Index -1 is the last element.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.rpush_many("jobs", &["resize", "send", "log"])?;
    /// assert_eq!(store.lpop("jobs")?.unwrap(), "resize");
    /// assert_eq!(store.lrange("jobs", ..)?, ["send", "log"]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if a key is not a list. `lset` returns `NoSuchKey` if the
    /// list does not exist, and `IndexOutOfRange` if the element does not.
    pub trait ListCommands {}

    /// `LPUSH`: adds an element on the left, and returns the new length.
    #[doc(alias = "LPUSH")]
    LPush: fn lpush<K: Key, V: ToValue>(key: K, element: V) -> usize,
        uses |f| f.grows(key, Kind::List, growth([element])),
        sends |r| r.on("LPUSH", &key).arg(element).ask(),
        runs |a| push(a, key.as_ref(), End::Left, &[&*element.to_bytes()], true);

    /// `RPUSH`: adds an element on the right, and returns the new length.
    #[doc(alias = "RPUSH")]
    RPush: fn rpush<K: Key, V: ToValue>(key: K, element: V) -> usize,
        uses |f| f.grows(key, Kind::List, growth([element])),
        sends |r| r.on("RPUSH", &key).arg(element).ask(),
        runs |a| push(a, key.as_ref(), End::Right, &[&*element.to_bytes()], true);

    /// `LPUSH`: adds each element on the left in turn, and returns the new length.
    #[doc(alias = "LPUSH")]
    LPushMany: fn lpush_many<'a, K: Key, V: ToValue>(key: K, elements: &'a [V]) -> usize,
        uses |f| f.grows(key, Kind::List, growth(*elements)),
        sends |r| r.on("LPUSH", &key).args(elements).or("LLEN", None).ask(),
        runs |a| with_bytes(elements, |elements| push(a, key.as_ref(), End::Left, elements, true));

    /// `RPUSH`: adds each element on the right in turn, and returns the new length.
    #[doc(alias = "RPUSH")]
    RPushMany: fn rpush_many<'a, K: Key, V: ToValue>(key: K, elements: &'a [V]) -> usize,
        uses |f| f.grows(key, Kind::List, growth(*elements)),
        sends |r| r.on("RPUSH", &key).args(elements).or("LLEN", None).ask(),
        runs |a| with_bytes(elements, |elements| push(a, key.as_ref(), End::Right, elements, true));

    /// `LPUSHX`: works like `lpush`, if the list exists.
    #[doc(alias = "LPUSHX")]
    LPushX: fn lpushx<K: Key, V: ToValue>(key: K, element: V) -> usize,
        uses |f| f.add(key, Effect::Edits(Kind::List), growth([element])),
        sends |r| r.on("LPUSHX", &key).arg(element).ask(),
        runs |a| push(a, key.as_ref(), End::Left, &[&*element.to_bytes()], false);

    /// `LPUSHX`: works like `lpush_many`, if the list exists.
    #[doc(alias = "LPUSHX")]
    LPushXMany: fn lpushx_many<'a, K: Key, V: ToValue>(key: K, elements: &'a [V]) -> usize,
        uses |f| f.add(key, Effect::Edits(Kind::List), growth(*elements)),
        sends |r| r.on("LPUSHX", &key).args(elements).or("LLEN", None).ask(),
        runs |a| with_bytes(elements, |elements| push(a, key.as_ref(), End::Left, elements, false));

    /// `RPUSHX`: works like `rpush`, if the list exists.
    #[doc(alias = "RPUSHX")]
    RPushX: fn rpushx<K: Key, V: ToValue>(key: K, element: V) -> usize,
        uses |f| f.add(key, Effect::Edits(Kind::List), growth([element])),
        sends |r| r.on("RPUSHX", &key).arg(element).ask(),
        runs |a| push(a, key.as_ref(), End::Right, &[&*element.to_bytes()], false);

    /// `RPUSHX`: works like `rpush_many`, if the list exists.
    #[doc(alias = "RPUSHX")]
    RPushXMany: fn rpushx_many<'a, K: Key, V: ToValue>(key: K, elements: &'a [V]) -> usize,
        uses |f| f.add(key, Effect::Edits(Kind::List), growth(*elements)),
        sends |r| r.on("RPUSHX", &key).args(elements).or("LLEN", None).ask(),
        runs |a| with_bytes(elements, |elements| push(a, key.as_ref(), End::Right, elements, false));

    /// `LPOP`: removes and returns the leftmost element.
    #[doc(alias = "LPOP")]
    LPop: fn lpop<K: Key>(key: K) -> Option<Value>,
        uses |f| f.edits(key, Kind::List),
        pops Source::List(End::Left).at(key),
        sends |r| r.on("LPOP", &key).ask(),
        runs |a| pop(a, key.as_ref(), End::Left);

    /// `RPOP`: removes and returns the rightmost element.
    #[doc(alias = "RPOP")]
    RPop: fn rpop<K: Key>(key: K) -> Option<Value>,
        uses |f| f.edits(key, Kind::List),
        pops Source::List(End::Right).at(key),
        sends |r| r.on("RPOP", &key).ask(),
        runs |a| pop(a, key.as_ref(), End::Right);

    /// `LPOP` with a count: removes and returns up to `count` elements from the left.
    #[doc(alias = "LPOP")]
    LPopMany: fn lpop_many<K: Key>(key: K, count: usize) -> Vec<Value>,
        uses |f| f.edits(key, Kind::List),
        pops Source::List(End::Left).at(key),
        sends |r| r.on("LPOP", &key).count(count).then(Option::unwrap_or_default),
        runs |a| Ok(pop_many(a, key.as_ref(), End::Left, count)?.unwrap_or_default());

    /// `RPOP` with a count: removes and returns up to `count` elements from the right.
    #[doc(alias = "RPOP")]
    RPopMany: fn rpop_many<K: Key>(key: K, count: usize) -> Vec<Value>,
        uses |f| f.edits(key, Kind::List),
        pops Source::List(End::Right).at(key),
        sends |r| r.on("RPOP", &key).count(count).then(Option::unwrap_or_default),
        runs |a| Ok(pop_many(a, key.as_ref(), End::Right, count)?.unwrap_or_default());

    /// `LMPOP`: pops up to `count` elements from the first of `keys` that has a list. Returns that
    /// key and the elements.
    #[doc(alias = "LMPOP")]
    LMPop: fn lmpop<'a, K: Key>(keys: &'a [K], end: End, count: usize) -> Option<(Value, Vec<Value>)>,
        uses |f| f.add_each(keys, Effect::Edits(Kind::List)),
        pops Source::List(*end).named(),
        sends |r| r.name("LMPOP").counted(keys).end(end).pop_count(count).or_nil().ask(),
        runs |a| from_first(a, keys, |a, key| pop_many(a, key, end, count));

    /// `LMOVE` or `RPOPLPUSH`: pops an element from one list and pushes it on another, in one step.
    #[doc(alias("LMOVE", "RPOPLPUSH"))]
    LMove: fn lmove<K: Key, L: Key>(source: K, destination: L, from: End, to: End) -> Option<Value>,
        uses |f| { f.edits(source, Kind::List); f.grows(destination, Kind::List, 0) },
        sends |r| r.on("LMOVE", &source).key(&destination).end(from).end(to).ask(),
        runs |a| lmove(a, (source.as_ref(), from), (destination.as_ref(), to));

    /// `LLEN`: returns how many elements there are.
    #[doc(alias = "LLEN")]
    LLen: fn llen<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LLEN", &key).ask(),
        runs |a| view(a, key, |list| list.len());

    /// `LINDEX`: returns the element at `index`.
    #[doc(alias = "LINDEX")]
    LIndex: fn lindex<K: Key>(key: K, index: i64) -> Option<Value>,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LINDEX", &key).arg(index).ask(),
        runs |a| view(a, key, |list| list.get(position(index, list.len())?).map(Value::new));

    /// `LRANGE`: returns the elements in a range of indexes, such as `..` or `-10..`.
    #[doc(alias = "LRANGE")]
    LRange: fn lrange<K: Key, R: Into<Span>>(key: K, range: R) -> Vec<Value>,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LRANGE", &key).span(range).ask(),
        runs |a| lrange_with(a, key, range.into(), |elements| crate::convert::collect(elements, Value::new));

    /// `LRANGE` with no copy: lends the elements to `read`, which must not call a store.
    #[doc(alias = "LRANGE")]
    LRangeWith: fn lrange_with<K: Key, R: Into<Span>, F: FnOnce(Iter<'_>) -> T, T>(key: K, range: R, read: F) -> T,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LRANGE", &key).span(range).then(|all: Vec<Value>| read(List::from_iter(all).view().iter())),
        runs |a| lrange_with(a, key, range.into(), read);

    /// `LPOS`: returns the index of the first element equal to `element`.
    #[doc(alias = "LPOS")]
    LPos: fn lpos<K: Key, V: ToValue>(key: K, element: V) -> Option<usize>,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LPOS", &key).arg(element).ask(),
        runs |a| { let wanted = &*element.to_bytes(); view(a, key, |list| list.iter().position(|it| it == wanted)) };

    /// `LPOS` with options: returns the indexes of elements equal to `element`.
    #[doc(alias = "LPOS")]
    LPosMany: fn lpos_many<K: Key, V: ToValue>(key: K, element: V, options: PosOptions) -> Vec<usize>,
        uses |f| f.reads(key, Kind::List),
        sends |r| r.on("LPOS", &key).arg(element).positions(options).ask(),
        runs |a| view(a, key, |list| positions(list, &element.to_bytes(), options));

    /// `LSET`: replaces the element at `index`, which must exist.
    #[doc(alias = "LSET")]
    LSet: fn lset<K: Key, V: ToValue>(key: K, index: i64, element: V) -> (),
        uses |f| f.add(key, Effect::Edits(Kind::List), growth([element])),
        notifies &"lset",
        sends |r| r.on("LSET", &key).arg(index).arg(element).ask(),
        runs |a| lset(a, key.as_ref(), index, &element.to_bytes());

    /// `LINSERT`: adds an element beside the first element that equals `pivot`. Returns the new
    /// length, zero if the list does not exist, or `None` if the list does not contain `pivot`.
    #[doc(alias = "LINSERT")]
    LInsert: fn linsert<K: Key, P: ToValue, V: ToValue>(key: K, side: Side, pivot: P, element: V) -> Option<usize>,
        uses |f| f.add(key, Effect::Edits(Kind::List), growth([element])),
        notifies &"linsert",
        sends |r| r.on("LINSERT", &key).arg(side.word()).arg(pivot).arg(element).then(|len: i64| len.try_into().ok()),
        runs |a| linsert(a, key.as_ref(), (side, &pivot.to_bytes()), &element.to_bytes());

    /// `LREM`: removes up to `count` elements equal to `element`, starting from the left. A
    /// negative `count` starts from the right, and zero removes every match. Returns how many
    /// elements were removed.
    #[doc(alias = "LREM")]
    LRem: fn lrem<K: Key, V: ToValue>(key: K, count: i64, element: V) -> usize,
        uses |f| f.edits(key, Kind::List),
        notifies &"lrem",
        sends |r| r.on("LREM", &key).arg(count.max(-i64::MAX)).arg(element).ask(),
        runs |a| lrem(a, key.as_ref(), count, &element.to_bytes());

    /// `LTRIM`: keeps only the elements in a range of indexes.
    #[doc(alias = "LTRIM")]
    LTrim: fn ltrim<K: Key, R: Into<Span>>(key: K, range: R) -> (),
        uses |f| f.edits(key, Kind::List),
        notifies &"ltrim",
        sends |r| r.on("LTRIM", &key).span(range).ask(),
        runs |a| ltrim(a, key.as_ref(), range.into());
}

#[inline(always)]
fn view<T>(access: &Access<'_>, key: impl Key, read: impl FnOnce(ListRef<'_>) -> T) -> Result<T> {
    access.view::<List, _>(
        key.as_ref(),
        #[inline(always)]
        |list| Ok(read(list)),
    )
}

#[inline(always)]
fn lrange_with<T>(
    access: &Access<'_>,
    key: impl Key,
    span: Span,
    read: impl FnOnce(Iter<'_>) -> T,
) -> Result<T> {
    view(access, key, |list| read(list.range(span.of_elements(list.len()))))
}

#[inline(always)]
fn push_event(end: End) -> &'static &'static str {
    if end == End::Left { &"lpush" } else { &"rpush" }
}

#[inline(always)]
fn pop_event(end: End) -> &'static &'static str {
    if end == End::Left { &"lpop" } else { &"rpop" }
}

fn push(
    access: &mut Access<'_>,
    key: &[u8],
    end: End,
    elements: &[&[u8]],
    creates: bool,
) -> Result<usize> {
    elements.iter().try_for_each(|element| check_len(element.len()))?;
    access.name_event(push_event(end));
    access.write_often(
        key,
        #[inline(always)]
        |slot| {
            if !creates && !slot.exists() {
                return Ok(0);
            }
            slot.edit_often(
                growth(elements),
                #[inline(always)]
                |list: &mut List, _, log| {
                    elements.iter().for_each(|element| push_one(list, end, element, log));
                    Ok((list.len(), !elements.is_empty()))
                },
            )
        },
    )
}

#[inline(always)]
fn push_one(list: &mut List, end: End, element: &[u8], log: &mut Log<'_>) {
    list.push(end, element);
    log.element(if end == End::Left { "LPUSH" } else { "RPUSH" }, [Arg::Bytes(element)]);
}

#[inline(always)]
fn log_pops(log: &mut Log<'_>, end: End, count: usize) {
    if count > 0 {
        log.command(if end == End::Left { "LPOP" } else { "RPOP" }, [Arg::Int(count as i64)]);
        log.hand_over();
    }
}

pub(crate) fn pop(access: &mut Access<'_>, key: &[u8], end: End) -> Result<Option<Value>> {
    // The element is passed out through this variable. If the closure returned it, it would be
    // copied through the stack at each level of calls.
    let mut popped = None;
    access.name_event(pop_event(end));
    access.edit_often(
        key,
        #[inline(always)]
        |list: &mut List, _, log| {
            let has_any = list
                .pop(
                    end,
                    #[inline(always)]
                    |element| popped = Some(Value::new(element)),
                )
                .is_some();
            log_pops(log, end, has_any.into());
            Ok(((), has_any))
        },
    )?;
    Ok(popped)
}

pub(crate) fn pop_many(
    access: &mut Access<'_>,
    key: &[u8],
    end: End,
    count: usize,
) -> Result<Option<Vec<Value>>> {
    access.name_event(pop_event(end));
    access.edit(key, |list: &mut List, _, log| {
        let len = list.len();
        let count = count.min(len);
        let mut popped = Vec::with_capacity(count);
        popped.extend((0..count).filter_map(|_| list.pop(end, Value::new)));
        log_pops(log, end, count);
        Ok(((len > 0).then_some(popped), count > 0))
    })
}

/// Calls `pop` on each key until it returns something, and returns that key and the result.
pub(crate) fn from_first<T>(
    access: &mut Access<'_>,
    keys: &[impl Key],
    pop: impl Fn(&mut Access<'_>, &[u8]) -> Result<Option<T>>,
) -> Result<Option<(Value, T)>> {
    let first = |access: &mut Access<'_>| {
        for key in keys.iter().map(AsRef::as_ref) {
            if let Some(popped) = pop(access, key)? {
                return Ok(Some((key.into(), popped)));
            }
        }
        Ok(None)
    };
    if keys.len() == 1 { first(access) } else { access.lock(keys, first) }
}

fn lmove(
    access: &mut Access<'_>,
    (source, from): (&[u8], End),
    (destination, to): (&[u8], End),
) -> Result<Option<Value>> {
    // A rotation is one edit. As a pop and a push, it would delete a list of one element, which
    // would lose its time to live.
    if source == destination {
        access.name_event(push_event(to));
        let rotate = |list: &mut List, _: &_, log: &mut Log<'_>| {
            let Some(element) = list.pop(from, Value::new) else { return Ok((None, false)) };
            list.push(to, &element);
            let name = |end| Arg::Bytes(if end == End::Left { b"LEFT" } else { b"RIGHT" });
            log.command("LMOVE", [Arg::Bytes(source), name(from), name(to)]);
            Ok((Some(element), true))
        };
        return access.write(source, |slot| {
            slot.add_event(pop_event(from));
            slot.edit(0, rotate)
        });
    }
    check_len(destination.len())?;
    access.lock([source, destination], |access| {
        let destination_len =
            access.peek(destination, |it| it.map_or(Ok(0), |it| Ok(it.view::<List>()?.len())));
        // Usually the destination is a list that exists and the store has no limit. The push cannot
        // be refused then, so the source need not be read first.
        if !matches!(destination_len, Ok(1..)) || access.is_limited()? {
            let (source_len, element) = access.peek(source, |entry| {
                let list = entry.map_or(Ok(ListRef::default()), Entry::view::<List>)?;
                let index = if from == End::Left { 0 } else { list.len().saturating_sub(1) };
                Ok((list.len(), list.get(index).map(Value::new)))
            })?;
            let Some(element) = element else { return Ok(None) };
            let keeps_key_count = destination_len? == 0 && source_len == 1;
            if !keeps_key_count {
                // The push comes before the pop, since only the push can be refused.
                access.as_upkeep(|access| push(access, destination, to, &[&*element], true))?;
                return pop(access, source, from);
            }
            access.admit(Room::to_rename(source, destination))?;
        }
        let element = pop(access, source, from)?;
        push(access, destination, to, element.as_deref().as_slice(), true).map(|_| element)
    })
}

fn positions(list: ListRef<'_>, wanted: &[u8], options: PosOptions) -> Vec<usize> {
    let mut elements = list.iter().enumerate();
    let next = || if options.from == End::Left { elements.next() } else { elements.next_back() };
    let matches = std::iter::from_fn(next).take(options.max_len).filter(|(_, it)| *it == wanted);
    matches.skip(options.skip).take(options.count).map(|(index, _)| index).collect()
}

fn lset(access: &mut Access<'_>, key: &[u8], index: i64, element: &[u8]) -> Result<()> {
    check_len(element.len())?;
    access.write(key, |slot| {
        slot.entry().ok_or(Error::NoSuchKey)?;
        let index = position(index, slot.view::<List>()?.len()).ok_or(Error::IndexOutOfRange)?;
        let exactly = |list: ListRef<'_>| {
            element.len().saturating_sub(list.get(index).map_or(0, <[u8]>::len))
        };
        slot.edit(slot.growth::<List>(element.len(), exactly), |list: &mut List, _, log| {
            log.command("LSET", [Arg::Int(index as i64), Arg::Bytes(element)]);
            Ok((list.set(index, element), true))
        })
    })
}

fn linsert(
    access: &mut Access<'_>,
    key: &[u8],
    (side, pivot): (Side, &[u8]),
    element: &[u8],
) -> Result<Option<usize>> {
    check_len(element.len())?;
    access.write(key, |slot| {
        let Some(index) = slot.view::<List>()?.iter().position(|it| it == pivot) else {
            return Ok((!slot.exists()).then_some(0));
        };
        slot.edit(growth([&element]), |list: &mut List, _, log| {
            list.insert(index + usize::from(side == Side::After), element);
            log.command("LINSERT", [side.word(), pivot, element].map(Arg::Bytes));
            Ok((Some(list.len()), true))
        })
    })
}

fn lrem(access: &mut Access<'_>, key: &[u8], count: i64, element: &[u8]) -> Result<usize> {
    let end = if count < 0 { End::Right } else { End::Left };
    let limit = usize::try_from(count.unsigned_abs()).ok().filter(|&limit| limit > 0);
    access.edit(key, |list: &mut List, _, log| {
        let removed = list.remove_equal(element, end, limit.unwrap_or(usize::MAX));
        if removed > 0 {
            let count = if count < 0 { -(removed as i64) } else { removed as i64 };
            log.command("LREM", [Arg::Int(count), Arg::Bytes(element)]);
        }
        Ok((removed, removed > 0))
    })
}

fn ltrim(access: &mut Access<'_>, key: &[u8], span: Span) -> Result<()> {
    access.write(key, |slot| match span.of_elements(slot.view::<List>()?.len()) {
        kept if kept.is_empty() => {
            slot.remove();
            Ok(())
        }
        kept => slot.edit(0, |list: &mut List, _, log| {
            log.command("LTRIM", [kept.start, kept.end - 1].map(|at| Arg::Int(at as i64)));
            Ok((list.trim(kept), true))
        }),
    })
}
