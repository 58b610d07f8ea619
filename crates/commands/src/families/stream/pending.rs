//! A group's pending entries: acknowledging, listing, claiming and releasing them.

use shardis_keyspace::{Access, Error, Kind, Result, Value};
use shardis_stream::{
    AutoClaim, ClaimOptions, Deletion, Entry, Group, Id, Pending, References, Release, Stream,
};

use super::edit::{check_count, edit, edit_as_reader, elapsed, existing_group};
use super::{AutoClaimed, PendingEntry, PendingRange, PendingSummary, StreamEntry};
use crate::Key;

commands! {
    /// Commands on pending entries, which a group has delivered but which have not been
    /// acknowledged.
    ///
    /// ```
    /// # use shardis::prelude::*;
    /// use std::time::Duration;
    /// use shardis::stream::{AutoClaim, GroupStart};
    /// # let store = shardis::Store::new();
    /// # store.xgroup_create("orders", "packers", GroupStart::END, true)?;
    ///
    /// // Take over what another worker has had for a minute.
    /// let stale = store.xautoclaim("orders", "packers", "worker-2", AutoClaim::idle_for(Duration::from_secs(60)))?;
    /// for entry in stale.entries {
    ///     store.xack("orders", "packers", entry.id)?;
    /// }
    /// # Ok::<(), shardis::Error>(())
    /// ```
    ///
    /// # Errors
    /// These commands return `WrongType` if the key is not a stream. All but the acknowledgements
    /// return `NoSuchGroup` if the stream or the group does not exist.
    pub trait StreamPendingCommands {}

    /// `XACK`: acknowledges an entry, and returns whether it was pending.
    #[doc(alias = "XACK")]
    XAck: fn xack<K: Key, G: Key>(key: K, group: G, id: Id) -> bool,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XACK", &key).key(&group).arg(id).ask(),
        runs |a| Ok(acknowledge(a, key.as_ref(), group.as_ref(), &[id])? > 0);

    /// `XACK`: acknowledges several entries, and returns how many were pending.
    #[doc(alias = "XACK")]
    XAckMany: fn xack_many<'a, K: Key, G: Key>(key: K, group: G, ids: &'a [Id]) -> usize,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XACK", &key).key(&group).args(ids).or("XLEN", 0).ask(),
        runs |a| acknowledge(a, key.as_ref(), group.as_ref(), ids);

    /// `XACKDEL`: acknowledges entries, and removes them as `xdelex` does. An entry that is not
    /// pending is reported as missing.
    #[doc(alias = "XACKDEL")]
    XAckDel: fn xackdel<'a, K: Key, G: Key>(key: K, group: G, ids: &'a [Id], references: References) -> Vec<Deletion>,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XACKDEL", &key).key(&group).references(references).ids(ids).or_empty("XLEN").ask(),
        runs |a| {
            let group = group.as_ref();
            a.write(key.as_ref(), |slot| edit(slot, 0, |stream, log| {
                Ok(ids.iter().map(|&id| match stream.acknowledge(group, &[id], log) {
                    0 => Deletion::Missing,
                    _ if stream.delete(id, references, log) == Deletion::StillNeeded => Deletion::StillNeeded,
                    _ => Deletion::Deleted,
                }).collect())
            }))
        };

    /// `XNACK`: releases pending entries so that any consumer can claim them at once, and returns
    /// how many were released. With `force`, an entry that is not pending becomes pending.
    #[doc(alias = "XNACK")]
    XNack: fn xnack<'a, K: Key, G: Key>(key: K, group: G, ids: &'a [Id], release: Release, force: bool) -> usize,
        uses |f| f.edits(key, Kind::Stream),
        notifies &"",
        sends |r| r.on("XNACK", &key).key(&group).release(ids, release).flag(force, "FORCE")
            .check(check_ids(ids)).ask(),
        runs |a| {
            let (key, group) = (key.as_ref(), group.as_ref());
            check_ids(ids)?;
            a.write(key, |slot| {
                existing_group(slot.view::<Stream>()?, key, group)?;
                edit(slot, 0, |stream, log| stream.release(group, ids, (release, force), log))
            })
        };

    /// `XCLAIM`: transfers pending entries to a consumer, and returns the entries that were
    /// transferred.
    #[doc(alias = "XCLAIM")]
    XClaim: fn xclaim<'a, K: Key, G: Key, C: Key>(
        key: K, group: G, consumer: C, ids: &'a [Id], options: ClaimOptions
    ) -> Vec<StreamEntry>,
        uses |f| f.edits(key, Kind::Stream),
        sends |r| r.on("XCLAIM", &key).key(&group).key(&consumer).claim(ids, options).ask(),
        runs |a| edit_as_reader(a, [key.as_ref(), group.as_ref(), consumer.as_ref()], |stream, reader, log| {
            let mut entries = Vec::new();
            stream.claim(reader, (ids, options), log, |it| entries.push(claimed(it, options.just_id)))?;
            Ok(entries)
        });

    /// `XAUTOCLAIM`: scans the pending entries, and transfers the idle ones to a consumer.
    #[doc(alias = "XAUTOCLAIM")]
    XAutoClaim: fn xautoclaim<K: Key, G: Key, C: Key>(key: K, group: G, consumer: C, scan: AutoClaim) -> AutoClaimed,
        uses |f| f.edits(key, Kind::Stream),
        sends |r| r.on("XAUTOCLAIM", &key).key(&group).key(&consumer).auto_claim(scan).ask(),
        runs |a| {
            check_count(Some(scan.count))?;
            edit_as_reader(a, [key.as_ref(), group.as_ref(), consumer.as_ref()], |stream, reader, log| {
                let mut entries = Vec::new();
                let (next, deleted) =
                    stream.auto_claim(reader, scan, log, |it| entries.push(claimed(it, scan.just_id)))?;
                Ok(AutoClaimed { next: Some(next).filter(|&it| it > Id::MIN), entries, deleted })
            })
        };

    /// `XPENDING`: returns how many entries are pending, in all and for each consumer.
    #[doc(alias = "XPENDING")]
    XPending: fn xpending<K: Key, G: Key>(key: K, group: G) -> PendingSummary,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.on("XPENDING", &key).key(&group).ask(),
        runs |a| view(a, key.as_ref(), group.as_ref(), |group| {
            let holders = group.consumers().filter(|(_, it)| it.pending_len() > 0);
            PendingSummary {
                count: group.pending_len(),
                ids: group.pending_from(Id::MIN).next().map(|it| it.id).zip(group.last_pending()),
                consumers: holders.map(|(name, it)| (Value::new(name), it.pending_len())).collect(),
            }
        });

    /// `XPENDING` with a range: lists the pending entries in that range.
    #[doc(alias = "XPENDING")]
    XPendingRange: fn xpending_range<'a, K: Key, G: Key>(
        key: K, group: G, range: PendingRange<'a>
    ) -> Vec<PendingEntry>,
        uses |f| f.reads(key, Kind::Stream),
        sends |r| r.on("XPENDING", &key).key(&group).pending_range(range).ask(),
        runs |a| view(a, key.as_ref(), group.as_ref(), |group| list(group, &range, a.now_ms()));
}

fn check_ids(ids: &[Id]) -> Result<()> {
    if ids.is_empty() {
        Err(Error::InvalidArgument("there must be at least one id"))
    } else {
        Ok(())
    }
}

#[inline]
fn claimed(entry: Entry<'_>, just_id: bool) -> StreamEntry {
    if just_id { StreamEntry::id_only(entry.id) } else { entry.into() }
}

fn acknowledge(access: &mut Access<'_>, key: &[u8], group: &[u8], ids: &[Id]) -> Result<usize> {
    access.write(key, |slot| edit(slot, 0, |stream, log| Ok(stream.acknowledge(group, ids, log))))
}

#[inline]
fn view<T>(
    access: &Access<'_>,
    key: &[u8],
    group: &[u8],
    read: impl FnOnce(&Group) -> T,
) -> Result<T> {
    access.view::<Stream, _>(key, |stream| existing_group(stream, key, group).map(read))
}

fn list(group: &Group, range: &PendingRange<'_>, now_ms: u64) -> Vec<PendingEntry> {
    let pick = |all: &mut dyn Iterator<Item = Pending<'_>>| {
        let entries = all.take_while(|it| it.id <= *range.ids.end()).map(|it| PendingEntry {
            id: it.id,
            holder: it.consumer.map(|name| (Value::new(name), elapsed(it.delivered_ms, now_ms))),
            deliveries: it.deliveries,
        });
        entries
            .filter(|it| it.holder.as_ref().is_none_or(|(_, idle)| *idle >= range.min_idle))
            .take(range.count)
            .collect()
    };
    let first = *range.ids.start();
    match range.consumer.map(|name| group.consumer(name)) {
        None => pick(&mut group.pending_from(first)),
        Some(own) => pick(
            &mut own
                .into_iter()
                .flat_map(|it| it.pending_from(first))
                .filter_map(|id| group.pending(id)),
        ),
    }
}
