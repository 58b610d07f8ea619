//! `SORT`.

use std::cmp::Ordering;

use shardis_hash::Hash;
use shardis_keyspace::{Access, Error, Kind, Result, Value};
use shardis_list::List;
use shardis_set::Set;
use shardis_zset::ZSet;

use crate::families::key::put;
use crate::{Effect, Footprint, Key};

/// The options of `SORT`. The default sorts the elements as numbers, lowest first.
///
/// In a pattern, the first `*` is replaced by the element: `weight:*` names a string, and
/// `user:*->name` names a field of a hash. If any pattern has a `*`, the command locks the whole
/// store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct SortOptions<'a> {
    /// `BY`: sorts by the value that this pattern names. A pattern with no `*` leaves the elements
    /// unsorted.
    pub by: Option<&'a [u8]>,
    /// `GET`: returns the value that each of these patterns names, in place of the element. The
    /// pattern `#` names the element itself.
    pub get: &'a [&'a [u8]],
    /// `LIMIT`: how many elements to skip, and the maximum number to return.
    pub limit: Option<(usize, usize)>,
    /// `DESC`: puts the highest element first.
    pub descending: bool,
    /// `ALPHA`: compares bytes rather than numbers.
    pub alpha: bool,
}

impl<'a> SortOptions<'a> {
    /// Returns the default options.
    pub const fn new() -> Self {
        Self { by: None, get: &[], limit: None, descending: false, alpha: false }
    }

    /// Sets [`by`](field@Self::by).
    #[must_use]
    pub const fn by(self, pattern: &'a [u8]) -> Self {
        Self { by: Some(pattern), ..self }
    }

    /// Sets [`get`](field@Self::get).
    #[must_use]
    pub const fn get(self, patterns: &'a [&'a [u8]]) -> Self {
        Self { get: patterns, ..self }
    }

    /// Sets [`limit`](field@Self::limit).
    #[must_use]
    pub const fn limit(self, offset: usize, count: usize) -> Self {
        Self { limit: Some((offset, count)), ..self }
    }

    /// Sets [`descending`](field@Self::descending).
    #[must_use]
    pub const fn descending(self) -> Self {
        Self { descending: true, ..self }
    }

    /// Sets [`alpha`](field@Self::alpha).
    #[must_use]
    pub const fn alpha(self) -> Self {
        Self { alpha: true, ..self }
    }

    fn reads_other_keys(&self) -> bool {
        self.by.iter().chain(self.get).any(|pattern| pattern.contains(&b'*'))
    }

    fn note<'f>(&self, footprint: &mut Footprint<'f>, key: &'f impl Key) {
        footprint.reads(key, None);
        if self.reads_other_keys() {
            footprint.unbounded();
        }
    }
}

commands! {
    /// Commands that sort a list, a set or a sorted set.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.rpush_many("sizes", &[10, 9, 30])?;
    /// let sorted = store.sort("sizes", shardis::key::SortOptions::default())?;
    /// assert_eq!(sorted[0], Some("9".into()));
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a list, a set or a sorted set, and
    /// `NotAFloat` if a numeric sort meets a value that is not a number.
    pub trait SortCommands {}

    /// `SORT`: returns the elements in order, or the values that the `get` patterns name for each
    /// element.
    #[doc(alias("SORT", "SORT_RO"))]
    Sort: fn sort<'a, K: Key>(key: K, options: SortOptions<'a>) -> Vec<Option<Value>>,
        uses |f| options.note(f, key),
        sends |r| r.on("SORT_RO", &key).sort_options(options).ask(),
        runs |a| match options.reads_other_keys() {
            true => a.lock_all(|a| sort(a, key.as_ref(), options, false)),
            false => sort(a, key.as_ref(), options, false),
        };

    /// `SORT` with `STORE`: stores the result as a list, with an empty string for each missing
    /// value. Returns the list's length.
    #[doc(alias = "SORT")]
    SortStore: fn sort_store<'a, K: Key, D: Key>(key: K, options: SortOptions<'a>, destination: D) -> usize,
        uses |f| { options.note(f, key); f.add(destination, Effect::Replaces(Kind::List), 0) },
        notifies &"sortstore",
        sends |r| r.on("SORT", &key).sort_options(options).arg("STORE").key(&destination).ask(),
        runs |a| sort_store(a, [key.as_ref(), destination.as_ref()], options);
}

fn sort_store(
    access: &mut Access<'_>,
    keys: [&[u8]; 2],
    options: SortOptions<'_>,
) -> Result<usize> {
    let store = |access: &mut Access<'_>| {
        let sorted = sort(access, keys[0], options, true)?;
        let list: List = sorted.iter().map(|value| value.as_deref().unwrap_or_default()).collect();
        put(access, keys[1], list.into(), None).map(|()| sorted.len())
    };
    if options.reads_other_keys() { access.lock_all(store) } else { access.lock(keys, store) }
}

fn sort(
    access: &Access<'_>,
    key: &[u8],
    options: SortOptions,
    stores: bool,
) -> Result<Vec<Option<Value>>> {
    let (kind, mut elements) = access.read(key, |entry| {
        let Some(entry) = entry else { return Ok((Kind::List, Vec::new())) };
        let elements = match entry.kind() {
            Kind::Set => crate::families::set::members(entry.view::<Set>()?),
            Kind::ZSet => entry.view::<ZSet>()?.iter().map(|(member, _)| member.into()).collect(),
            _ => entry.view::<List>()?.iter().map(Value::new).collect(),
        };
        Ok((entry.kind(), elements))
    })?;
    match (options.by.is_some_and(|by| !by.contains(&b'*')), kind) {
        (false, _) => elements = order(access, elements, options)?,
        // What is stored must not depend on the order of a set.
        (true, Kind::Set) if stores => {
            elements = order(access, elements, SortOptions { by: None, alpha: true, ..options })?;
        }
        (true, Kind::List | Kind::ZSet) if options.descending => elements.reverse(),
        (true, _) => {}
    }
    let (offset, count) = options.limit.unwrap_or((0, usize::MAX));
    let chosen = elements.into_iter().skip(offset).take(count);
    if options.get.is_empty() {
        return Ok(chosen.map(Some).collect());
    }
    let max_bytes = access.max_result_bytes()?;
    let mut found = Vec::new();
    let mut bytes = 0;
    for element in chosen {
        for pattern in options.get {
            let value = look_up(access, pattern, &element)?;
            bytes += size_of::<Value>() + value.as_ref().map_or(0, |value| value.len());
            if bytes > max_bytes {
                return Err(Error::TooLong { bytes, max_bytes });
            }
            found.push(value);
        }
    }
    Ok(found)
}

fn order(
    access: &Access<'_>,
    mut elements: Vec<Value>,
    options: SortOptions<'_>,
) -> Result<Vec<Value>> {
    if options.alpha && options.by.is_none() {
        elements.sort_unstable_by(|a, b| if options.descending { b.cmp(a) } else { a.cmp(b) });
        return Ok(elements);
    }
    let weight = |element: &Value| look_up(access, options.by.unwrap_or(b"#"), element);
    if options.alpha {
        return order_by(elements, options.descending, weight, |a, b| a.0.cmp(&b.0));
    }
    let score = |element: &Value| match weight(element)? {
        Some(text) => shardis_resp::parse_f64(&text).ok_or(Error::NotAFloat),
        None => Ok(0.0),
    };
    order_by(elements, options.descending, score, |a, b| {
        (a.0 + 0.0).total_cmp(&(b.0 + 0.0)).then_with(|| a.1.cmp(&b.1))
    })
}

fn order_by<W>(
    elements: Vec<Value>,
    descending: bool,
    weight: impl Fn(&Value) -> Result<W>,
    compare: impl Fn(&(W, Value), &(W, Value)) -> Ordering,
) -> Result<Vec<Value>> {
    let weighed = elements.into_iter().map(|element| Ok((weight(&element)?, element)));
    let mut weighed = weighed.collect::<Result<Vec<_>>>()?;
    weighed.sort_by(|a, b| if descending { compare(b, a) } else { compare(a, b) });
    Ok(weighed.into_iter().map(|(_, element)| element).collect())
}

/// Returns the value that `pattern` names for `element`. A key of the wrong kind counts as absent.
fn look_up(access: &Access<'_>, pattern: &[u8], element: &Value) -> Result<Option<Value>> {
    let Some(star) = pattern.iter().position(|&byte| byte == b'*') else {
        return Ok((pattern == b"#").then(|| element.clone()));
    };
    let after = &pattern[star + 1..];
    let arrow = after.windows(2).position(|pair| pair == b"->").filter(|at| at + 2 < after.len());
    let key = [&pattern[..star], element, &after[..arrow.unwrap_or(after.len())]].concat();
    access.read(&key, |entry| {
        Ok(entry.and_then(|entry| match arrow {
            Some(at) => entry.view::<Hash>().ok()?.get(&after[at + 2..]).map(Value::new),
            None => entry.value().ok(),
        }))
    })
}
