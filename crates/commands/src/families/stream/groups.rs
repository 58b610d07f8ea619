//! Consumer groups: making them, and reading through them.

use shardis_keyspace::{Access, Error, Kind, Result, Slot, Value, check_len};
use shardis_stream::{Error as StreamError, GroupPosition, Id, ReadOptions, Reader, Stream};

use super::edit::{
    MEMBER_BYTES, Recorder, check_count, edit, edit_as_reader, elapsed, existing_group,
};
use super::entries::{Read, existing};
use super::{ConsumerInfo, Delivery, GroupInfo, GroupStart, StreamEntry};
use crate::arguments::with_keys;
use crate::{Effect, Key};

commands! {
    /// Commands on consumer groups. A group delivers each entry of its stream to one of its
    /// consumers, and keeps the entry pending until it is acknowledged.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// use shardis::stream::{GroupStart, ReadOptions};
    /// # let store = shardis::Store::new();
    ///
    /// store.xgroup_create("orders", "packers", GroupStart::END, true)?;
    /// store.xadd("orders", &[("item", "tea")])?;
    /// for (_, deliveries) in store.xreadgroup(&["orders"], "packers", "worker-1", ReadOptions::new().count(10))? {
    ///     assert!(store.xack("orders", "packers", deliveries[0].entry.id)?);
    /// }
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a stream, `NoSuchKey` or `NoSuchGroup`
    /// if a stream or a group that they need does not exist, and `Stream` if a group to be created
    /// already exists.
    pub trait StreamGroupCommands {}

    /// `XGROUP CREATE`: creates a group. With `make_stream`, it also creates an empty stream if the
    /// key is absent.
    #[doc(alias = "XGROUP CREATE")]
    XGroupCreate: fn xgroup_create<K: Key, G: Key>(key: K, group: G, start: GroupStart, make_stream: bool) -> (),
        uses |f| {
            let effect = if *make_stream { Effect::Grows(Kind::Stream) } else { Effect::Edits(Kind::Stream) };
            f.add(key, effect, MEMBER_BYTES)
        },
        notifies &"",
        sends |r| r.xgroup("CREATE", &key, &group).start(start).flag(make_stream, "MKSTREAM").ask(),
        runs |a| {
            let group = group.as_ref();
            check_len(group.len())?;
            a.write(key.as_ref(), |slot| {
                if !make_stream {
                    existing(slot)?;
                }
                edit(slot, group.len() + MEMBER_BYTES, |stream, log| {
                    stream.create_group(group, position(stream, start), log)
                })
            })
        };

    /// `XGROUP SETID`: sets the position from which a group reads next.
    #[doc(alias = "XGROUP SETID")]
    XGroupSetId: fn xgroup_setid<K: Key, G: Key>(key: K, group: G, start: GroupStart) -> (),
        uses |f| f.edits(key, Kind::Stream),
        notifies &"xgroup-setid",
        sends |r| r.xgroup("SETID", &key, &group).start(start).ask(),
        runs |a| {
            let group = group.as_ref();
            edit_group(a, [key.as_ref(), group], 0, |stream, _, log| {
                stream.move_group(group, position(stream, start), log)
            })
        };

    /// `XGROUP DESTROY`: removes a group, and returns whether there was one.
    #[doc(alias = "XGROUP DESTROY")]
    XGroupDestroy: fn xgroup_destroy<K: Key, G: Key>(key: K, group: G) -> bool,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.xgroup("DESTROY", &key, &group).ask(),
        runs |a| {
            let group = group.as_ref();
            a.write(key.as_ref(), |slot| {
                existing(slot)?;
                edit(slot, 0, |stream, log| Ok(stream.destroy_group(group, log)))
            })
        };

    /// `XGROUP CREATECONSUMER`: adds a consumer, and returns whether it is new. Reading as a new
    /// consumer also adds it.
    #[doc(alias = "XGROUP CREATECONSUMER")]
    XGroupCreateConsumer: fn xgroup_createconsumer<K: Key, G: Key, C: Key>(key: K, group: G, consumer: C) -> bool,
        uses |f| f.add(key, Effect::Edits(Kind::Stream), MEMBER_BYTES),
        notifies &"",
        sends |r| r.xgroup("CREATECONSUMER", &key, &group).key(&consumer).ask(),
        runs |a| {
            let (group, consumer) = (group.as_ref(), consumer.as_ref());
            check_len(consumer.len())?;
            edit_group(a, [key.as_ref(), group], consumer.len() + MEMBER_BYTES, |stream, now_ms, log| {
                stream.create_consumer(Reader { group, consumer, now_ms }, log)
            })
        };

    /// `XGROUP DELCONSUMER`: removes a consumer, and returns how many pending entries it had. Those
    /// entries are no longer pending.
    #[doc(alias = "XGROUP DELCONSUMER")]
    XGroupDelConsumer: fn xgroup_delconsumer<K: Key, G: Key, C: Key>(key: K, group: G, consumer: C) -> usize,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.xgroup("DELCONSUMER", &key, &group).key(&consumer).ask(),
        runs |a| {
            let (group, consumer) = (group.as_ref(), consumer.as_ref());
            edit_group(a, [key.as_ref(), group], 0, |stream, _, log| stream.delete_consumer(group, consumer, log))
        };

    /// `XREADGROUP` with `>`: gives a consumer the entries of each stream that its group has not
    /// read.
    #[doc(alias = "XREADGROUP")]
    XReadGroup: fn xreadgroup<'a, K: Key, G: Key, C: Key>(
        keys: &'a [K], group: G, consumer: C, options: ReadOptions
    ) -> Vec<(Value, Vec<Delivery>)>,
        uses |f| f.add_each(keys, Effect::Edits(Kind::Stream)),
        sends |r| r.reader(&group, &consumer).read_new(keys, options).or_empty("").then(Option::unwrap_or_default),
        runs |a| with_keys(keys, |keys| read_new(a, keys, [group.as_ref(), consumer.as_ref()], options));

    /// `XREADGROUP` with an id: delivers again up to `count` of a consumer's own pending entries,
    /// starting after the id `after`.
    #[doc(alias = "XREADGROUP")]
    XReadGroupPending: fn xreadgroup_pending<K: Key, G: Key, C: Key>(
        key: K, group: G, consumer: C, after: Id, count: Option<usize>
    ) -> Vec<StreamEntry>,
        uses |f| f.edits(key, Kind::Stream),
        sends |r| {
            // Redis treats the greatest id as `>`, so the id before it is sent in its place. No
            // pending entry can follow either id.
            let after = after.min(Id::new(u64::MAX, u64::MAX - 1));
            r.reader(&group, &consumer).read_from(&[(&key, super::ReadFrom::After(after))], count);
            r.then(|mut read: Read<StreamEntry>| read.pop().unwrap_or_default().1)
        },
        runs |a| {
            check_count(count)?;
            edit_as_reader(a, [key.as_ref(), group.as_ref(), consumer.as_ref()], |stream, reader, log| {
                let mut entries = Vec::new();
                let count = count.unwrap_or(usize::MAX);
                stream.read_pending(reader, (after, count), log, |it| entries.push(it.into()))?;
                Ok(entries)
            })
        };

    /// `XINFO GROUPS`: returns the state of each of a stream's groups. The stream must exist.
    #[doc(alias = "XINFO GROUPS")]
    XInfoGroups: fn xinfo_groups<K: Key>(key: K) -> Vec<GroupInfo>,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.name("XINFO").arg("GROUPS").key(&key).ask(),
        runs |a| a.view::<Stream, _>(key.as_ref(), |stream| {
            let stream = stream.ok_or(Error::NoSuchKey)?;
            Ok(stream.groups().map(|(name, it)| GroupInfo {
                name: name.into(),
                consumers: it.consumer_count(),
                pending: it.pending_len(),
                position: it.position,
                lag: stream.lag(it),
            }).collect())
        });

    /// `XINFO CONSUMERS`: returns the state of each consumer in a group.
    #[doc(alias = "XINFO CONSUMERS")]
    XInfoConsumers: fn xinfo_consumers<K: Key, G: Key>(key: K, group: G) -> Vec<ConsumerInfo>,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.name("XINFO").arg("CONSUMERS").key(&key).key(&group).ask(),
        runs |a| a.view::<Stream, _>(key.as_ref(), |stream| {
            let group = existing_group(Some(stream.ok_or(Error::NoSuchKey)?), key.as_ref(), group.as_ref())?;
            let since = |at_ms| elapsed(at_ms, a.now_ms());
            Ok(group.consumers().map(|(name, it)| ConsumerInfo {
                name: name.into(),
                pending: it.pending_len(),
                idle: since(it.seen_ms),
                inactive: it.active_ms.map(since),
            }).collect())
        });
}

fn position(stream: &Stream, GroupStart { after, entries_read }: GroupStart) -> GroupPosition {
    GroupPosition { last_id: after.unwrap_or(stream.marks().last_id), entries_read }
}

/// As [`edit`], for a stream and a group that must exist. `change` is also given the time.
fn edit_group<T>(
    access: &mut Access<'_>,
    [key, group]: [&[u8]; 2],
    growth: usize,
    change: impl Fn(&mut Stream, u64, &mut Recorder<'_, '_>) -> Result<T, StreamError>,
) -> Result<T> {
    access.write(key, |slot: &mut Slot<'_>| {
        existing_group(Some(existing(slot)?), key, group)?;
        let now_ms = slot.wall_ms();
        edit(slot, growth, |stream, log| change(stream, now_ms, log))
    })
}

pub(super) fn read_new(
    access: &mut Access<'_>,
    keys: &[impl Key],
    [group, consumer]: [&[u8]; 2],
    options: ReadOptions,
) -> Result<Read<Delivery>> {
    check_count(options.count)?;
    let read_one = |access: &mut Access<'_>, key: &[u8]| {
        edit_as_reader(access, [key, group, consumer], |stream, reader, log| {
            let mut deliveries = Vec::new();
            stream.read_new(reader, options, log, |entry, pending| {
                let (since_ms, earlier_deliveries) =
                    pending.map_or((reader.now_ms, 0), |it| (it.delivered_ms, it.deliveries));
                deliveries.push(Delivery {
                    entry: entry.into(),
                    idle: elapsed(since_ms, reader.now_ms),
                    earlier_deliveries,
                });
            })?;
            if options.no_ack && !deliveries.is_empty() {
                log.hand_over();
            }
            Ok((!deliveries.is_empty()).then(|| (Value::new(key), deliveries)))
        })
    };
    if let [key] = keys {
        return Ok(read_one(access, key.as_ref())?.into_iter().collect());
    }
    let each = || keys.iter().map(AsRef::as_ref);
    access.lock(keys, |access| {
        each().try_for_each(|key| {
            access.view::<Stream, _>(key, |stream| existing_group(stream, key, group).map(drop))
        })?;
        // Admission is decided once, so that no stream's read is refused after another stream has
        // been read.
        access.admit(Default::default())?;
        each().filter_map(|key| read_one(access, key).transpose()).collect()
    })
}
