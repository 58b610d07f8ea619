//! Bloom filters, each held in a string.

use std::sync::LazyLock;

use shardis_bloom::{Error as BloomError, Filter, Info, Options};
use shardis_keyspace::{Access, Error, Kind, Result, Slot};

use crate::arguments::with_bytes;
use crate::families::string::with_string;
use crate::{Key, ToValue};

/// The size of a default filter. It is computed once, because that takes longer than adding an
/// item.
static DEFAULT_BYTES: LazyLock<usize> = LazyLock::new(|| Options::default().bytes().unwrap_or(0));

commands! {
    /// Commands on Bloom filters. A filter is a string with a header, so it can be copied and
    /// stored like any string. Adding to an absent key creates a filter with the default options.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.bf_reserve("seen", shardis::BloomOptions::new(10_000, 0.001))?;
    /// store.bf_add("seen", "order:1")?;
    /// assert!(store.bf_exists("seen", "order:1")?);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a string, and `KeyExists` if a key to be
    /// reserved exists. They return `Bloom` if the options are invalid, the string is not a filter,
    /// or the filter is full and may not scale.
    pub trait BloomCommands {}

    /// `BF.RESERVE`: makes an empty filter at `key`, which must be absent.
    #[doc(alias = "BF.RESERVE")]
    BfReserve: fn bf_reserve<K: Key>(key: K, options: Options) -> (),
        uses |f| f.grows(key, Kind::String, options.bytes().unwrap_or(0)),
        notifies &"bf.reserve",
        sends |r| r.on("BF.RESERVE", &key).arg(options.error_rate).arg(options.capacity).scaling(options).ask(),
        runs |a| a.write(key.as_ref(), |slot| match slot.exists() {
            true => Err(slot.string().err().unwrap_or(Error::KeyExists)),
            false => add(slot, &[] as &[&[u8]], Some(options), |_| {}),
        });

    /// `BF.ADD`: adds an item. Returns false if it was probably there already.
    #[doc(alias = "BF.ADD")]
    BfAdd: fn bf_add<K: Key, V: ToValue>(key: K, item: V) -> bool,
        uses |f| f.grows(key, Kind::String, *DEFAULT_BYTES),
        notifies &"bf.add",
        sends |r| r.on("BF.ADD", &key).arg(item).ask(),
        runs |a| {
            let items = [&*item.to_bytes()];
            let mut answer = Ok(false);
            a.write(key.as_ref(), |slot| add(slot, &items, Some(Options::default()), |it| answer = it))?;
            answer
        };

    /// `BF.MADD`: works like `bf_add` for each item. An item fails only if a non-scaling filter is
    /// full.
    #[doc(alias = "BF.MADD")]
    BfMAdd: fn bf_madd<'a, K: Key, V: ToValue>(key: K, items: &'a [V]) -> Vec<Result<bool>>,
        uses |f| f.grows(key, Kind::String, *DEFAULT_BYTES),
        notifies &"bf.add",
        sends |r| r.on("BF.MADD", &key).args(items).or_lack("BF.MADD with no items").ask(),
        runs |a| add_many(a, key.as_ref(), items, Some(Options::default()));

    /// `BF.INSERT`: works like `bf_madd`. If the filter is absent, it is created with `options`, or
    /// the command fails if `options` is `None`.
    #[doc(alias = "BF.INSERT")]
    BfInsert: fn bf_insert<'a, K: Key, V: ToValue>(
        key: K, items: &'a [V], options: Option<Options>
    ) -> Vec<Result<bool>>,
        uses |f| f.grows(key, Kind::String, options.and_then(|it| it.bytes().ok()).unwrap_or(0)),
        notifies &"bf.add",
        sends |r| {
            r.on("BF.INSERT", &key).flag(options.is_none(), "NOCREATE");
            if let Some(options) = options {
                r.arg("CAPACITY").arg(options.capacity).arg("ERROR").arg(options.error_rate).scaling(options);
            }
            r.arg("ITEMS").args(items).or_lack("BF.INSERT with no items").ask()
        },
        runs |a| add_many(a, key.as_ref(), items, options);

    /// `BF.EXISTS`: returns true if an item may have been added, and false if it certainly has not.
    #[doc(alias = "BF.EXISTS")]
    BfExists: fn bf_exists<K: Key, V: ToValue>(key: K, item: V) -> bool,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("BF.EXISTS", &key).arg(item).ask(),
        runs |a| Ok(view(a, key.as_ref(), |filter| filter.contains(&*item.to_bytes()))?.unwrap_or(false));

    /// `BF.MEXISTS`: works like `bf_exists` for each item.
    #[doc(alias = "BF.MEXISTS")]
    BfMExists: fn bf_mexists<'a, K: Key, V: ToValue>(key: K, items: &'a [V]) -> Vec<bool>,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("BF.MEXISTS", &key).args(items).or_empty("EXISTS").ask(),
        runs |a| with_bytes(items, |items| {
            let mut answers = Vec::with_capacity(items.len());
            view(a, key.as_ref(), |filter| filter.contains_many(items, |it| answers.push(it)))?;
            answers.resize(items.len(), false);
            Ok(answers)
        });

    /// `BF.INFO` or `BF.CARD`: returns a filter's settings, and how full it is.
    #[doc(alias("BF.INFO", "BF.CARD"))]
    BfInfo: fn bf_info<K: Key>(key: K) -> Option<Info>,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("BF.INFO", &key).lack("a way to tell a filter's error rate").then(|()| None),
        runs |a| view(a, key.as_ref(), |filter| filter.info());
}

#[inline]
fn view<T>(
    access: &Access<'_>,
    key: &[u8],
    read: impl FnOnce(Filter<&[u8]>) -> T,
) -> Result<Option<T>> {
    Ok(with_string(access, key, |bytes| Filter::open(bytes).map(read))?.transpose()?)
}

fn add_many(
    access: &mut Access<'_>,
    key: &[u8],
    items: &[impl ToValue],
    options: Option<Options>,
) -> Result<Vec<Result<bool>>> {
    let mut answers = Vec::with_capacity(items.len());
    with_bytes(items, |items| {
        access.write(key, |slot| add(slot, items, options, |it| answers.push(it)))
    })?;
    Ok(answers)
}

/// Adds `items` to the filter. The string is resized once, for the worst case, so that a lack of
/// memory is reported before any change.
#[inline]
fn add(
    slot: &mut Slot<'_>,
    items: &[&[u8]],
    options: Option<Options>,
    mut answer: impl FnMut(Result<bool>),
) -> Result<()> {
    let (len, new_filter) = match slot.string()? {
        Some(bytes) => {
            let filter = Filter::open(bytes)?;
            let fits = filter.bytes_after(items.len() as u64).is_ok_and(|len| len <= bytes.len());
            let new =
                if fits { 0 } else { items.iter().filter(|item| !filter.contains(item)).count() };
            (filter.bytes_after(new as u64)?, None)
        }
        None => {
            let options = options.ok_or(Error::NoSuchKey)?;
            (options.bytes_after(items.len() as u64)?, Some(options))
        }
    };
    slot.edit_string(len, |bytes, log| {
        let mut filter = match new_filter {
            Some(options) => Filter::create(bytes, options)?,
            None => Filter::open(bytes)?,
        };
        let old = filter.info();
        let mut done = 0;
        while let Err(error) = filter.insert_many(&items[done..], |is_new| {
            done += 1;
            answer(Ok(is_new));
        }) {
            done += 1;
            answer(Err(error.into()));
        }
        if log.is_on() && (new_filter.is_some() || filter.info() != old) {
            let old_len = if new_filter.is_some() { 0 } else { old.bytes };
            filter.changed_by(items, old_len, |range| log.range(filter.as_bytes(), range));
        }
        Ok::<_, BloomError>(())
    })?
    .map_err(Error::from)
}
