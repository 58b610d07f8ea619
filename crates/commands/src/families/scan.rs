//! Going through keys, fields or members a page at a time.

use shardis_hash::Hash;
use shardis_keyspace::{Access, Kind, Pattern, Result, Value};
use shardis_set::Set;
use shardis_zset::ZSet;

use crate::Key;

/// The options of a scan. A glob pattern, such as `"user:*"`, converts to `ScanOptions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScanOptions<'a> {
    /// `MATCH`: the glob pattern that names must match.
    pub pattern: &'a [u8],
    /// `COUNT`: about how many names a page looks at, matching or not.
    pub count: usize,
    /// `TYPE`: the kind of value that keys must hold. Only a scan of keys uses this option.
    pub kind: Option<Kind>,
}

impl Default for ScanOptions<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl ScanOptions<'_> {
    /// Returns the default options, which match everything and look at about 256 names for each
    /// page.
    pub const fn new() -> Self {
        Self { pattern: b"*", count: 256, kind: None }
    }

    /// Sets [`count`](field@Self::count).
    #[must_use]
    pub const fn count(self, count: usize) -> Self {
        Self { count, ..self }
    }

    /// Sets [`kind`](field@Self::kind).
    #[must_use]
    pub const fn kind(self, kind: Kind) -> Self {
        Self { kind: Some(kind), ..self }
    }
}

impl<'a, P: AsRef<[u8]> + ?Sized> From<&'a P> for ScanOptions<'a> {
    fn from(pattern: &'a P) -> Self {
        Self { pattern: pattern.as_ref(), ..Self::default() }
    }
}

/// One step of a scan.
#[derive(Clone, Debug, PartialEq)]
pub struct Page<T> {
    /// The cursor for the next page, or zero if the scan has finished.
    pub cursor: u64,
    /// The items that this step found. A page may be empty before the scan has finished.
    pub items: Vec<T>,
}

commands! {
    /// Commands that fetch one page of a scan, for callers that keep the cursor themselves. A scan
    /// starts and ends at cursor 0. [`Scans`] has the iterators.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.set("user:1", "Alice")?;
    /// let (mut cursor, mut keys) = (0, Vec::new());
    /// loop {
    ///     let page = store.scan_page(cursor, shardis::key::ScanOptions::default())?;
    ///     keys.extend(page.items);
    ///     cursor = page.cursor;
    ///     if cursor == 0 {
    ///         break;
    ///     }
    /// }
    /// assert_eq!(keys, ["user:1"]);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is of another kind, and `PatternTooCostly` if a
    /// glob takes too long to match.
    pub trait ScanCommands {}

    /// `SCAN`: returns a page of keys.
    #[doc(alias = "SCAN")]
    ScanPage: fn scan_page<'a,>(cursor: u64, options: ScanOptions<'a>) -> Page<Value>,
        uses |f| f.unbounded(),
        sends |r| r.whole("SCAN", Spread::Scan(cursor), false).arg(0).scan_options(options)
            .option("TYPE", options.kind.map(Kind::name)).ask(),
        runs |a| scan_keys(a, cursor, options);

    /// `HSCAN`: returns a page of fields, with their values.
    #[doc(alias = "HSCAN")]
    HScanPage: fn hscan_page<'a, K: Key>(key: K, cursor: u64, options: ScanOptions<'a>) -> Page<(Value, Value)>,
        uses |f| f.reads(key, Kind::Hash),
        sends |r| r.on("HSCAN", &key).arg(cursor).scan_options(options).ask(),
        runs |a| a.view::<Hash, _>(key.as_ref(), |hash| fill(cursor, options, |at, page| {
            hash.scan(at, |entry| page.offer(entry.field, |field| (field, entry.value.into())))
        }));

    /// `SSCAN`: returns a page of members.
    #[doc(alias = "SSCAN")]
    SScanPage: fn sscan_page<'a, K: Key>(key: K, cursor: u64, options: ScanOptions<'a>) -> Page<Value>,
        uses |f| f.reads(key, Kind::Set),
        sends |r| r.on("SSCAN", &key).arg(cursor).scan_options(options).ask(),
        runs |a| a.view::<Set, _>(key.as_ref(), |set| fill(cursor, options, |at, page| {
            set.scan(at, |member| member.with_bytes(|bytes| page.offer(bytes, |member| member)))
        }));

    /// `ZSCAN`: returns a page of members, with their scores.
    #[doc(alias = "ZSCAN")]
    ZScanPage: fn zscan_page<'a, K: Key>(key: K, cursor: u64, options: ScanOptions<'a>) -> Page<(Value, f64)>,
        uses |f| f.reads(key, Kind::ZSet),
        sends |r| r.on("ZSCAN", &key).arg(cursor).scan_options(options).ask(),
        runs |a| a.view::<ZSet, _>(key.as_ref(), |zset| fill(cursor, options, |at, page| {
            zset.scan(at, |member, score| page.offer(member, |member| (member, score)))
        }));
}

fn scan_keys(access: &Access<'_>, cursor: u64, options: ScanOptions<'_>) -> Result<Page<Value>> {
    let mut items = Vec::new();
    let cursor = access.scan(cursor, options.count, |entry| {
        let is_wanted = options.kind.is_none_or(|kind| kind == entry.kind());
        if is_wanted && Pattern(options.pattern).matches(entry.key())? {
            items.push(entry.key().into());
        }
        Ok(())
    })?;
    Ok(Page { cursor, items })
}

struct Filling<'a, T> {
    pattern: Pattern<'a>,
    seen: usize,
    items: Result<Vec<T>>,
}

impl<T> Filling<'_, T> {
    fn offer(&mut self, name: &[u8], item: impl FnOnce(Value) -> T) {
        self.seen += 1;
        let Ok(items) = &mut self.items else { return };
        match self.pattern.matches(name) {
            Ok(true) => items.push(item(name.into())),
            Ok(false) => {}
            Err(error) => self.items = Err(error),
        }
    }
}

/// Fills a page by repeating `step`, which advances a collection's cursor, until `options.count`
/// names have been seen or the scan ends.
fn fill<T>(
    cursor: u64,
    options: ScanOptions<'_>,
    mut step: impl FnMut(u32, &mut Filling<'_, T>) -> u32,
) -> Result<Page<T>> {
    let mut page = Filling { pattern: Pattern(options.pattern), seen: 0, items: Ok(Vec::new()) };
    let mut cursor = step(cursor as u32, &mut page);
    while cursor != 0 && page.seen < options.count && page.items.is_ok() {
        cursor = step(cursor, &mut page);
    }
    Ok(Page { cursor: cursor.into(), items: page.items? })
}

/// Scans as iterators, which hold no lock between pages. A scan returns every item that is present
/// from its start to its end. It may or may not return an item that is added or removed meanwhile.
/// The iterator ends after an error.
pub trait Scans: ScanCommands {
    /// `SCAN`: iterates over the keys.
    fn scan<'a>(&self, options: impl Into<ScanOptions<'a>>) -> impl Iterator<Item = Result<Value>> {
        let options = options.into();
        pages(move |cursor| self.scan_page(cursor, options))
    }

    /// `HSCAN`: iterates over the fields of a hash, with their values.
    fn hscan<'a>(
        &self,
        key: impl Key,
        options: impl Into<ScanOptions<'a>>,
    ) -> impl Iterator<Item = Result<(Value, Value)>> {
        let options = options.into();
        pages(move |cursor| self.hscan_page(&key, cursor, options))
    }

    /// `SSCAN`: iterates over the members of a set.
    fn sscan<'a>(
        &self,
        key: impl Key,
        options: impl Into<ScanOptions<'a>>,
    ) -> impl Iterator<Item = Result<Value>> {
        let options = options.into();
        pages(move |cursor| self.sscan_page(&key, cursor, options))
    }

    /// `ZSCAN`: iterates over the members of a sorted set, with their scores.
    fn zscan<'a>(
        &self,
        key: impl Key,
        options: impl Into<ScanOptions<'a>>,
    ) -> impl Iterator<Item = Result<(Value, f64)>> {
        let options = options.into();
        pages(move |cursor| self.zscan_page(&key, cursor, options))
    }
}

impl<T: ScanCommands> Scans for T {}

/// Goes through a scan, given the function that fetches the page at a cursor.
#[doc(hidden)]
pub fn pages<T>(mut fetch: impl FnMut(u64) -> Result<Page<T>>) -> impl Iterator<Item = Result<T>> {
    let mut next = Some(0);
    let mut items = Vec::new().into_iter();
    std::iter::from_fn(move || {
        while items.len() == 0 {
            match fetch(next.take()?) {
                Ok(page) => {
                    next = (page.cursor != 0).then_some(page.cursor);
                    items = page.items.into_iter();
                }
                Err(error) => return Some(Err(error)),
            }
        }
        items.next().map(Ok)
    })
}
