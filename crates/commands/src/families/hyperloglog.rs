//! HyperLogLog counters, each held in a string.

use shardis_hyperloglog::{self as hll, Counter, DENSE_BYTES, HEADER_BYTES, Register, Union};
use shardis_keyspace::{Access, Entry, Kind, Result, Slot};
use smallvec::SmallVec;

use crate::{Effect, Key, ToValue};

commands! {
    /// Commands that count distinct items in at most 12 KB, with a standard error of 0.81%. A
    /// counter is a string in Redis's own format. An absent key reads as an empty counter.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// # let store = shardis::Store::new();
    /// store.pfadd_many("visitors:monday", &["ann", "bo"])?;
    /// store.pfadd_many("visitors:tuesday", &["bo", "cy"])?;
    /// assert_eq!(store.pfcount_many(&["visitors:monday", "visitors:tuesday"])?, 3);
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a string, and `HyperLogLog` if the
    /// string is not a counter or is damaged.
    pub trait HyperLogLogCommands {}

    /// `PFADD`: adds an item, and returns whether that changed the counter.
    #[doc(alias = "PFADD")]
    PfAdd: fn pfadd<K: Key, V: ToValue>(key: K, item: V) -> bool,
        uses |f| f.grows(key, Kind::String, DENSE_BYTES),
        notifies &"pfadd",
        sends |r| r.on("PFADD", &key).arg(item).ask(),
        runs |a| add(a, key.as_ref(), &[item.with_bytes(Register::of)]);

    /// `PFADD`: adds several items, and returns whether that changed or made the counter.
    #[doc(alias = "PFADD")]
    PfAddMany: fn pfadd_many<'a, K: Key, V: ToValue>(key: K, items: &'a [V]) -> bool,
        uses |f| f.grows(key, Kind::String, DENSE_BYTES),
        notifies &"pfadd",
        sends |r| r.on("PFADD", &key).args(items).ask(),
        runs |a| add(
            a,
            key.as_ref(),
            &items.iter().map(|it| it.with_bytes(Register::of)).collect::<SmallVec<_, 16>>(),
        );

    /// `PFCOUNT`: estimates how many distinct items have been added.
    #[doc(alias = "PFCOUNT")]
    PfCount: fn pfcount<K: Key>(key: K) -> u64,
        uses |f| f.reads(key, Kind::String),
        sends |r| r.on("PFCOUNT", &key).ask(),
        runs |a| count(a, key.as_ref());

    /// `PFCOUNT`: estimates how many distinct items several counters have together.
    #[doc(alias = "PFCOUNT")]
    PfCountMany: fn pfcount_many<'a, K: Key>(keys: &'a [K]) -> u64,
        uses |f| f.add_each(keys, Effect::Reads(Some(Kind::String))),
        sends |r| r.name("PFCOUNT").keys(keys).or("", 0).ask(),
        runs |a| {
            let mut union = Union::default();
            match keys {
                [key] => count(a, key.as_ref()),
                _ => gather(a, keys, &mut union).map(|()| union.count()),
            }
        };

    /// `PFMERGE`: adds the items of the counters at `keys` to the one at `destination`.
    #[doc(alias = "PFMERGE")]
    PfMerge: fn pfmerge<'a, D: Key, K: Key>(destination: D, keys: &'a [K]) -> (),
        uses |f| {
            f.grows(destination, Kind::String, DENSE_BYTES);
            f.add_each(keys, Effect::Reads(Some(Kind::String)))
        },
        notifies &"pfadd",
        sends |r| r.on("PFMERGE", &destination).keys(keys).ask(),
        runs |a| merge(
            a,
            &[destination.as_ref()].into_iter().chain(keys.iter().map(AsRef::as_ref)).collect::<Vec<_>>(),
        );
}

#[inline]
fn open(entry: Option<Entry<'_>>) -> Result<Option<Counter<'_>>> {
    entry.map(|entry| Ok(Counter::open(entry.string()?)?)).transpose()
}

fn copy_of(slot: &Slot<'_>) -> Result<Vec<u8>> {
    /// The most bytes that one item can add to a sparse counter.
    const SPARE_BYTES: usize = 4;
    let Some(bytes) = slot.string()? else { return Ok(hll::empty()) };
    let mut copy = Vec::with_capacity(bytes.len() + SPARE_BYTES);
    copy.extend_from_slice(bytes);
    Ok(copy)
}

fn add(access: &mut Access<'_>, key: &[u8], mut items: &[Register]) -> Result<bool> {
    access.write(key, |slot| {
        let counter = open(slot.entry())?;
        if let Some(counter) = counter {
            // Most items change nothing, and then nothing is copied or logged.
            while let [first, rest @ ..] = items
                && counter.covers(*first)?
            {
                items = rest;
            }
            if items.is_empty() {
                return Ok(false);
            }
        }
        if !counter.is_some_and(Counter::is_dense) {
            let mut bytes = copy_of(slot)?;
            hll::add(&mut bytes, items.iter().copied(), slot.thresholds().hyperloglog)?;
            return slot.put_string(&bytes, slot.deadline()).map(|()| true);
        }
        slot.edit_string(DENSE_BYTES, |bytes, log| {
            for &item in items {
                if let Some(range) = hll::add_to_dense(bytes, item) {
                    log.range(bytes, range);
                }
            }
            log.range(bytes, 0..HEADER_BYTES);
            true
        })
    })
}

#[inline]
fn count(access: &mut Access<'_>, key: &[u8]) -> Result<u64> {
    match access.read(key, |entry| Ok(open(entry)?.map_or(Some(0), Counter::cached_count)))? {
        Some(count) => Ok(count),
        None => recount(access, key),
    }
}

/// Computes the count, and caches it in the counter's header as Redis does. It only reads if the
/// write is refused, or if an enclosing `lock` may still run its closure again, which a write would
/// rule out.
fn recount(access: &mut Access<'_>, key: &[u8]) -> Result<u64> {
    let count_in = |entry: Option<Entry<'_>>| Ok(open(entry)?.map(Counter::count).transpose()?);
    if !access.may_run_again() {
        access.name_event(&"");
        let cached = access.write(key, |slot| {
            let Some(count) = count_in(slot.entry())? else { return Ok(0) };
            slot.edit_string(0, |bytes, log| {
                hll::cache(bytes, count);
                log.range(bytes, 0..HEADER_BYTES);
                log.hand_over();
                count
            })
        });
        if cached.is_ok() {
            return cached;
        }
    }
    access.peek(key, count_in).map(|count| count.unwrap_or(0))
}

fn gather(access: &Access<'_>, keys: &[impl Key], union: &mut Union) -> Result<()> {
    access.read_many(keys, |reader| {
        reader.try_for_each(|entry| Ok(open(entry)?.map_or(Ok(()), |it| union.add(it))?))
    })
}

/// Merges all the counters at `keys` into the first of them.
fn merge(access: &mut Access<'_>, keys: &[&[u8]]) -> Result<()> {
    access.lock(keys, |access| {
        let mut union = Union::default();
        gather(access, keys, &mut union)?;
        access.write(keys[0], |slot| {
            let mut bytes = copy_of(slot)?;
            union.write_to(&mut bytes, slot.thresholds().hyperloglog)?;
            slot.put_string(&bytes, slot.deadline())
        })
    })
}
