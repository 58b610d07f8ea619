//! Adding, reading and removing a stream's entries.

use shardis_keyspace::{Access, Error, Kind, Result, Slot, Value, check_len};
use shardis_stream::{
    Deletion, Error as StreamError, Id, Marks, References, Retention, Stream, Trim,
};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

use super::edit::{MEMBER_BYTES, check_count, edit};
use super::{Dedup, ReadFrom, StreamEntry, StreamInfo, XAddOptions, XIter, XRange, XSetIdOptions};
use crate::arguments::{Pair, with_fields};
use crate::families::hash::pairs_growth;
use crate::{Effect, Key, ToValue};

/// The result of a read: the key of each stream that had entries, with those entries.
pub(super) type Read<T> = Vec<(Value, Vec<T>)>;

commands! {
    /// Commands on streams, which are logs of entries with increasing ids. An absent key reads as
    /// an empty stream, but a stream that has been emptied still exists.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// use shardis::stream::{Trim, XAddOptions, XRange};
    /// # let store = shardis::Store::new();
    ///
    /// let first = store.xadd("readings", &[("room", "kitchen"), ("celsius", "21.5")])?;
    /// let capped = XAddOptions::new().trim(Trim::max_len(1000).approximate());
    /// store.xadd_opts("readings", &[("room", "hall"), ("celsius", "18")], capped)?;
    /// let newer = store.xrange("readings", XRange::after(first).count(10))?;
    /// assert_eq!(newer[0].get("room").unwrap(), "hall");
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a stream, and `Stream` if an id is not
    /// valid for the stream or an entry has no fields.
    pub trait StreamCommands {}

    /// `XADD`: appends an entry with an id taken from the clock, and returns that id.
    #[doc(alias = "XADD")]
    XAdd: fn xadd<'a, K: Key, F: ToValue, V: ToValue>(key: K, fields: &'a [(F, V)]) -> Id,
        uses |f| f.grows(key, Kind::Stream, pairs_growth(fields)),
        notifies &"",
        sends |r| r.on("XADD", &key).entry(fields, XAddOptions::new()).ask(),
        runs |a| with_fields(fields, |fields| {
            add(a, key.as_ref(), fields, XAddOptions::new())?.ok_or(Error::NoSuchKey)
        });

    /// `XADD` with options: appends an entry and returns its id. Returns `None` if `must_exist` is
    /// set and the stream does not exist.
    #[doc(alias = "XADD")]
    XAddOpts: fn xadd_opts<'a, K: Key, F: ToValue, V: ToValue>(
        key: K, fields: &'a [(F, V)], options: XAddOptions<'a>
    ) -> Option<Id>,
        uses |f| {
            let effect = if options.must_exist { Effect::Edits(Kind::Stream) } else { Effect::Grows(Kind::Stream) };
            f.add(key, effect, pairs_growth(fields))
        },
        notifies &"",
        sends |r| r.on("XADD", &key).entry(fields, options).ask(),
        runs |a| with_fields(fields, |fields| add(a, key.as_ref(), fields, options));

    /// `XLEN`: returns how many entries there are.
    #[doc(alias = "XLEN")]
    XLen: fn xlen<K: Key>(key: K) -> usize,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.on("XLEN", &key).ask(),
        runs |a| a.view::<Stream, _>(key.as_ref(), |stream| Ok(stream.map_or(0, Stream::len)));

    /// `XRANGE`: returns the entries in a range of ids, or in an [`XRange`].
    #[doc(alias = "XRANGE")]
    XRangeOf: fn xrange<K: Key, R: Into<XRange>>(key: K, range: R) -> Vec<StreamEntry>,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.range(key.as_ref(), range.into()).then(Option::unwrap_or_default),
        runs |a| range_with(a, key.as_ref(), range.into(), owned);

    /// `XREVRANGE`: works like `xrange`, but returns the newest entry first.
    #[doc(alias = "XREVRANGE")]
    XRevRange: fn xrevrange<K: Key, R: Into<XRange>>(key: K, range: R) -> Vec<StreamEntry>,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.range(key.as_ref(), range.into().rev()).then(Option::unwrap_or_default),
        runs |a| range_with(a, key.as_ref(), range.into().rev(), owned);

    /// `XRANGE` with no copy: lends the entries to `read`, which must not call a store.
    #[doc(alias = "XRANGE")]
    XRangeWith: fn xrange_with<K: Key, R: Into<XRange>, F: FnOnce(XIter<'_>) -> T, T>(key: K, range: R, read: F) -> T,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| {
            let range = range.into();
            r.range(key.as_ref(), range.clone()).try_then(move |all: Option<_>| {
                Ok(read(range.of(Some(&stream_of(all.unwrap_or_default())?))))
            })
        },
        runs |a| range_with(a, key.as_ref(), range.into(), read);

    /// `XREAD`: returns up to `count` entries from each stream. Streams with no entries to return
    /// are left out.
    #[doc(alias = "XREAD")]
    XRead: fn xread<'a, K: Key>(streams: &'a [(K, ReadFrom)], count: Option<usize>) -> Vec<(Value, Vec<StreamEntry>)>,
        uses |f| streams.iter().for_each(|(key, _)| f.reads(key, Kind::Stream)),
        sends |r| r.name("XREAD").read_from(streams, count).or_empty("").then(Option::unwrap_or_default),
        runs |a| {
            let (keys, mut starts): (smallvec::SmallVec<_, 4>, smallvec::SmallVec<_, 4>) =
                streams.iter().map(|(key, from)| (key.as_ref(), *from)).unzip();
            read(a, (&keys, &mut starts), count, true)
        };

    /// `XDEL`: removes an entry, and returns whether it was there.
    #[doc(alias = "XDEL")]
    XDel: fn xdel<K: Key>(key: K, id: Id) -> bool,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XDEL", &key).arg(id).ask(),
        runs |a| a.write(key.as_ref(), |slot| {
            edit(slot, 0, |stream, log| Ok(stream.delete(id, References::Keep, log) == Deletion::Deleted))
        });

    /// `XDEL`: removes several entries, and returns how many were there.
    #[doc(alias = "XDEL")]
    XDelMany: fn xdel_many<'a, K: Key>(key: K, ids: &'a [Id]) -> usize,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XDEL", &key).args(ids).or("XLEN", 0).ask(),
        runs |a| {
            let deletions = delete(a, key.as_ref(), ids, References::Keep)?;
            Ok(deletions.iter().filter(|it| **it == Deletion::Deleted).count())
        };

    /// `XDELEX`: removes entries, and returns what happened to each. `references` says what to do
    /// about groups that still need an entry.
    #[doc(alias = "XDELEX")]
    XDelEx: fn xdelex<'a, K: Key>(key: K, ids: &'a [Id], references: References) -> Vec<Deletion>,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XDELEX", &key).references(references).ids(ids).or_empty("XLEN").ask(),
        runs |a| delete(a, key.as_ref(), ids, references);

    /// `XTRIM`: removes the oldest entries, and returns how many were removed.
    #[doc(alias = "XTRIM")]
    XTrim: fn xtrim<K: Key>(key: K, trim: Trim) -> usize,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XTRIM", &key).trim(trim).ask(),
        runs |a| a.write(key.as_ref(), |slot| {
            let limits = slot.thresholds().stream;
            edit(slot, 0, |stream, log| Ok(stream.trim(trim, limits, log)))
        });

    /// `XSETID`: sets the stream's last id. Every new id must be greater than it.
    #[doc(alias = "XSETID")]
    XSetId: fn xsetid<K: Key>(key: K, last_id: Id, options: XSetIdOptions) -> (),
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| {
            r.on("XSETID", &key).arg(last_id)
                .option("ENTRIESADDED", options.entries_added)
                .option("MAXDELETEDID", options.max_deleted_id);
            if options.max_deleted_id > Some(last_id) {
                r.fail(StreamError::BelowDeleted.into());
            }
            r.ask()
        },
        runs |a| a.write(key.as_ref(), |slot| {
            let added_so_far = existing(slot)?.marks().entries_added;
            let entries_added = options.entries_added.unwrap_or(added_so_far).min(i64::MAX as u64);
            let marks = Marks { last_id, entries_added, max_deleted_id: options.max_deleted_id.unwrap_or(Id::MIN) };
            edit(slot, 0, |stream, log| stream.set_marks(marks, log))
        });

    /// `XCFGSET`: sets how many entry names a stream remembers for [`XAddOptions::dedup`], and for
    /// how long. Changing the setting makes the stream forget all the names.
    #[doc(alias = "XCFGSET")]
    XCfgSet: fn xcfgset<K: Key>(key: K, retention: Retention) -> (),
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| {
            r.on("XCFGSET", &key).arg("IDMP-DURATION").arg(retention.seconds).arg("IDMP-MAXSIZE").arg(retention.names);
            r.check(shardis_stream::Idempotence::new(retention).map_err(Error::from)).ask()
        },
        runs |a| a.write(key.as_ref(), |slot| {
            shardis_stream::Idempotence::new(retention)?;
            existing(slot)?;
            edit(slot, MEMBER_BYTES, |stream, log| stream.set_retention(retention, log))
        });

    /// `XIDMPRECORD`: records a producer's name for an entry, as if the entry had been added with
    /// that name in [`XAddOptions::dedup`].
    #[doc(alias = "XIDMPRECORD")]
    XIdmpRecord: fn xidmprecord<K: Key, P: Key, N: Key>(key: K, producer: P, name: N, id: Id) -> (),
        uses |f| f.add(key, Effect::Edits(Kind::Stream), MEMBER_BYTES),
        notifies &"",
        sends |r| r.on("XIDMPRECORD", &key).key(&producer).key(&name).arg(id).ask(),
        runs |a| {
            let names = (producer.as_ref(), name.as_ref());
            a.write(key.as_ref(), |slot| {
                existing(slot)?;
                let now_ms = slot.now_ms();
                let growth = names.0.len() + names.1.len() + MEMBER_BYTES;
                edit(slot, growth, |stream, log| stream.name_entry(id, names, now_ms, log))
            })
        };

    /// `XINFO STREAM`: returns the state of a stream, which must exist.
    #[doc(alias = "XINFO STREAM")]
    XInfoStream: fn xinfo_stream<K: Key>(key: K) -> StreamInfo,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.name("XINFO").arg("STREAM").key(&key).ask(),
        runs |a| a.view::<Stream, _>(key.as_ref(), |stream| {
            let stream = stream.ok_or(Error::NoSuchKey)?;
            Ok(StreamInfo {
                len: stream.len(),
                groups: stream.group_count(),
                marks: stream.marks(),
                first_entry: stream.range(..).next().map(Into::into),
                last_entry: stream.range(..).next_back().map(Into::into),
            })
        });
}

pub(super) fn existing<'s>(slot: &'s Slot<'_>) -> Result<&'s Stream> {
    slot.view::<Stream>()?.ok_or(Error::NoSuchKey)
}

/// Hashes an entry's fields, to serve as its name when the producer gives none. The order of the
/// fields does not matter.
fn digest(fields: &[Pair<'_>]) -> [u8; 16] {
    let each = fields.iter().map(|(name, value)| xxh3_128_with_seed(value, xxh3_64(name)));
    each.fold(0, u128::wrapping_add).to_le_bytes()
}

fn add(
    access: &mut Access<'_>,
    key: &[u8],
    fields: &[Pair<'_>],
    options: XAddOptions<'_>,
) -> Result<Option<Id>> {
    /// An entry's header and lengths, and its share of its block.
    const OVERHEAD_BYTES: usize = 32;
    let mut growth =
        fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>() + OVERHEAD_BYTES;
    let needs_digest = options.dedup.is_some_and(|dedup| dedup.name.is_none());
    let digest = if needs_digest { digest(fields) } else { [0; 16] };
    let names = options.dedup.map(|Dedup { producer, name }| (producer, name.unwrap_or(&digest)));
    if let Some((producer, name)) = names {
        growth += producer.len() + name.len() + MEMBER_BYTES;
        if producer.is_empty() || name.is_empty() {
            return Err(StreamError::EmptyName.into());
        }
    }
    check_len(growth - OVERHEAD_BYTES)?;
    access.write(key, |slot| {
        let stream = slot.view::<Stream>()?;
        if options.must_exist && stream.is_none() {
            return Ok(None);
        }
        let now_ms = if names.is_some() { slot.now_ms() } else { 0 };
        let sent =
            names.and_then(|(producer, name)| stream?.idempotence()?.find(producer, name, now_ms));
        if sent.is_some() {
            return edit(slot, 0, |stream, _| {
                stream.idempotence_mut().duplicates += 1;
                Ok(sent)
            });
        }
        let id =
            options.id.after(stream.map_or(Id::MIN, |it| it.marks().last_id), || slot.now_ms())?;
        let limits = slot.thresholds().stream;
        edit(slot, growth, |stream, log| {
            stream.add(id, fields, limits, log)?;
            if let Some(names) = names {
                stream.name_entry(id, names, now_ms, log)?;
            }
            if let Some(trim) = options.trim {
                stream.trim(trim, limits, log);
            }
            Ok(Some(id))
        })
    })
}

#[inline]
fn range_with<T>(
    access: &Access<'_>,
    key: &[u8],
    range: XRange,
    read: impl FnOnce(XIter<'_>) -> T,
) -> Result<T> {
    access.view::<Stream, _>(key, |stream| Ok(read(range.of(stream))))
}

fn owned(entries: XIter<'_>) -> Vec<StreamEntry> {
    let mut all = Vec::with_capacity(entries.usual_len());
    all.extend(entries.map(StreamEntry::from));
    all
}

/// Reads each stream from its start, and resolves that start to an id for any later attempt. Unless
/// `is_strict` is set, a key of another kind reads as empty.
pub(super) fn read(
    access: &Access<'_>,
    (keys, starts): (&[impl Key], &mut [ReadFrom]),
    count: Option<usize>,
    is_strict: bool,
) -> Result<Read<StreamEntry>> {
    check_count(count)?;
    let mut found = Vec::new();
    let mut starts = keys.iter().zip(starts);
    let mut visit = |entry: Option<shardis_keyspace::Entry<'_>>| {
        let (key, start) = starts.next().expect("each key has a start");
        let stream =
            entry.filter(|it| is_strict || it.kind() == Kind::Stream).map(|it| it.view::<Stream>());
        let stream = stream.transpose()?.flatten();
        let end = stream.map_or(Id::MIN, |it| it.marks().last_id);
        let after = match *start {
            ReadFrom::After(id) => id,
            ReadFrom::End => end,
            ReadFrom::Last => {
                stream.and_then(|it| it.range(..).next_back()?.id.previous()).unwrap_or(end)
            }
        };
        *start = ReadFrom::After(after);
        if after < end {
            let entries = owned(XRange::after(after).count(count.unwrap_or(usize::MAX)).of(stream));
            if !entries.is_empty() {
                found.push((key.as_ref().into(), entries));
            }
        }
        Ok(())
    };
    match keys {
        [key] => access.read(key.as_ref(), visit),
        _ => access.read_many(keys, |reader| reader.try_for_each(&mut visit)),
    }?;
    Ok(found)
}

fn delete(
    access: &mut Access<'_>,
    key: &[u8],
    ids: &[Id],
    references: References,
) -> Result<Vec<Deletion>> {
    access.write(key, |slot| {
        edit(slot, 0, |stream, log| {
            Ok(ids.iter().map(|&id| stream.delete(id, references, log)).collect())
        })
    })
}
