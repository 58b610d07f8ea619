//! Writing the outputs of stream commands as replies.

use std::time::Duration;

use shardis_commands::{
    AutoClaimed, ConsumerInfo, Delivery, GroupInfo, PendingEntry, PendingSummary, StreamEntry,
};
use shardis_keyspace::Value;
use shardis_resp::Writer;
use shardis_stream::{Deletion, Entry, Id};

use crate::answer::{Answer, OrNullArray, answers, write_facts};

answers! {
    Id => |id, out| id.with_text(|text| out.bulk(text));
    Duration => |time, out| out.int(time.as_millis() as i64);
    Deletion => |deletion, out| out.int(match deletion {
        Deletion::Missing => -1,
        Deletion::Deleted => 1,
        Deletion::StillNeeded => 2,
    });
    Entry<'_> => |entry, out| {
        out.array(2);
        entry.id.write(out);
        out.array(2 * entry.fields.len());
        for (name, value) in entry.fields.clone() {
            name.with_bytes(|bytes| out.bulk(bytes));
            value.with_bytes(|bytes| out.bulk(bytes));
        }
    };
    StreamEntry => |entry, out| {
        out.array(2);
        write_id_and_fields(out, entry);
    };
    Delivery => |delivery, out| {
        out.array(4);
        write_id_and_fields(out, &delivery.entry);
        delivery.idle.write(out);
        delivery.earlier_deliveries.write(out);
    };
    PendingEntry => |entry, out| {
        let (name, idle_ms) = entry
            .holder
            .as_ref()
            .map_or((&[][..], -1), |(name, idle)| (name, idle.as_millis() as i64));
        vec![&entry.id as &dyn Answer, &name, &idle_ms, &entry.deliveries].write(out);
    };
    PendingSummary => |summary, out| {
        let (first, last) = summary.ids.unzip();
        let consumers = summary.consumers.iter().map(|(name, count)| (&**name, count.to_string()));
        let consumers = OrNullArray(first.map(|_| consumers.collect::<Vec<_>>()));
        vec![&summary.count as &dyn Answer, &first, &last, &consumers].write(out);
    };
    GroupInfo => |group, out| write_facts(out, &[
        ("name", &group.name),
        ("consumers", &group.consumers),
        ("pending", &group.pending),
        ("last-delivered-id", &group.position.last_id),
        ("entries-read", &group.position.entries_read),
        ("lag", &group.lag),
    ]);
    ConsumerInfo => |consumer, out| write_facts(out, &[
        ("name", &consumer.name),
        ("pending", &consumer.pending),
        ("idle", &consumer.idle),
        ("inactive", &consumer.inactive.map_or(-1, |it| it.as_millis() as i64)),
    ]);
}

/// An entry with no fields has been deleted, and gets a null in their place.
fn write_id_and_fields(out: &mut Writer, entry: &StreamEntry) {
    entry.id.write(out);
    match entry.fields.len() {
        0 => out.null_array(),
        len => out.array(2 * len),
    }
    for (name, value) in &entry.fields {
        out.bulk(name);
        out.bulk(value);
    }
}

pub(super) fn write_claimed(out: &mut Writer, entries: &[StreamEntry], just_id: bool) {
    out.array(entries.len());
    entries.iter().for_each(|entry| if just_id { entry.id.write(out) } else { entry.write(out) });
}

pub(super) fn write_auto_claimed(out: &mut Writer, claimed: &AutoClaimed, just_id: bool) {
    out.array(3);
    claimed.next.unwrap_or(Id::MIN).write(out);
    write_claimed(out, &claimed.entries, just_id);
    claimed.deleted.write(out);
}

/// What has been read from each of several streams.
pub(super) struct ByStream<T>(pub Vec<(Value, Vec<T>)>);

impl<T: Answer> Answer for ByStream<T> {
    fn write(&self, out: &mut Writer) {
        if out.is_resp3() {
            out.map(self.0.len());
            for (key, entries) in &self.0 {
                key.write(out);
                entries.write(out);
            }
        } else {
            self.0.write(out);
        }
    }
}
