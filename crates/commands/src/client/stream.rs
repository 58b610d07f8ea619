//! The stream commands as requests to a server, and its replies to them.

use std::time::Duration;

use shardis_keyspace::{Value, references_word};
use shardis_stream::{
    AutoClaim, ClaimOptions, Deletion, Error as StreamError, GroupPosition, Id, Marks, NewId,
    ReadOptions, References, Release, Threshold, Trim,
};

use crate::families::stream::*;
use crate::{Frame, FromFrame, Key, Request, ToValue};

/// Caps a number at `i64::MAX`, since Redis takes only signed numbers.
fn signed(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

impl Request {
    pub(crate) fn entry(
        &mut self,
        fields: &[(impl ToValue, impl ToValue)],
        options: XAddOptions<'_>,
    ) -> &mut Self {
        self.flag(options.must_exist, "NOMKSTREAM");
        if let Some(Dedup { producer, name }) = options.dedup {
            self.arg(if name.is_some() { "IDMP" } else { "IDMPAUTO" }).arg(producer);
            if let Some(name) = name {
                self.arg(name);
            }
        }
        if let Some(trim) = options.trim {
            self.trim(trim);
        }
        match options.id {
            NewId::Auto => self.arg("*"),
            NewId::InMs(ms) => self.arg(format!("{ms}-*")),
            NewId::Exact(id) => self.arg(id),
        };
        if fields.is_empty() { self.fail(StreamError::NoFields.into()) } else { self.pairs(fields) }
    }

    pub(crate) fn trim(&mut self, trim: Trim) -> &mut Self {
        let sign = if trim.is_approximate { "~" } else { "=" };
        match trim.threshold {
            Threshold::MaxLen(len) => self.arg("MAXLEN").arg(sign).arg(signed(len)),
            Threshold::MinId(id) => self.arg("MINID").arg(sign).arg(id),
        };
        self.option("LIMIT", trim.limit.filter(|_| trim.is_approximate).map(signed))
            .references(trim.references)
    }

    pub(crate) fn references(&mut self, references: References) -> &mut Self {
        match references_word(references) {
            Some(word) => self.arg(word),
            None => self,
        }
    }

    pub(crate) fn ids(&mut self, ids: &[Id]) -> &mut Self {
        self.arg("IDS").arg(ids.len()).args(ids)
    }

    pub(crate) fn range(
        &mut self,
        key: &[u8],
        XRange { ids, count, is_reversed }: XRange,
    ) -> &mut Self {
        match is_reversed {
            true => self.on("XREVRANGE", &key).arg(ids.end()).arg(ids.start()),
            false => self.on("XRANGE", &key).arg(ids.start()).arg(ids.end()),
        }
        .arg("COUNT")
        .count(count)
    }

    pub(crate) fn read_from(
        &mut self,
        streams: &[(impl Key, ReadFrom)],
        count: Option<usize>,
    ) -> &mut Self {
        self.check(check_count(count)).option("COUNT", count.map(signed)).arg("STREAMS");
        self.each(streams, |request, (key, _)| request.key(key)).each(
            streams,
            |request, (_, from)| match from {
                ReadFrom::After(id) => request.arg(id),
                ReadFrom::End => request.arg("$"),
                ReadFrom::Last => request.arg("+"),
            },
        )
    }

    pub(crate) fn reader(&mut self, group: &impl Key, consumer: &impl Key) -> &mut Self {
        self.name("XREADGROUP").arg("GROUP").key(group).key(consumer)
    }

    pub(crate) fn read_new(&mut self, keys: &[impl Key], options: ReadOptions) -> &mut Self {
        self.check(check_count(options.count))
            .option("COUNT", options.count.map(signed))
            .flag(options.no_ack, "NOACK");
        self.option("CLAIM", options.claim_after.map(|idle| signed(idle.as_millis())));
        self.arg("STREAMS").keys(keys).each(keys, |request, _| request.arg(">"))
    }

    pub(crate) fn xgroup(&mut self, verb: &str, key: &impl Key, group: &impl Key) -> &mut Self {
        self.name("XGROUP").arg(verb).key(key).key(group)
    }

    pub(crate) fn start(&mut self, GroupStart { after, entries_read }: GroupStart) -> &mut Self {
        match after {
            Some(id) => self.arg(id),
            None => self.arg("$"),
        }
        .option("ENTRIESREAD", entries_read.map(signed))
    }

    pub(crate) fn release(&mut self, ids: &[Id], release: Release) -> &mut Self {
        match release {
            Release::Silent => self.arg("SILENT").ids(ids),
            Release::Fail => self.arg("FAIL").ids(ids),
            Release::Fatal => self.arg("FATAL").ids(ids),
            Release::Count(count) => self.arg("FAIL").ids(ids).arg("RETRYCOUNT").arg(signed(count)),
        }
    }

    /// Writes the arguments of `XCLAIM`. `LASTID` is always sent, since Redis wants at least one
    /// word after the idle time, and `ids` may be empty.
    pub(crate) fn claim(&mut self, ids: &[Id], options: ClaimOptions) -> &mut Self {
        self.arg(signed(options.min_idle.as_millis())).args(ids).arg("LASTID").arg(options.last_id);
        self.option("TIME", options.delivered_ms.map(signed))
            .option("RETRYCOUNT", options.deliveries.map(signed));
        self.flag(options.force, "FORCE").flag(options.just_id, "JUSTID")
    }

    pub(crate) fn auto_claim(&mut self, scan: AutoClaim) -> &mut Self {
        self.arg(signed(scan.min_idle.as_millis()))
            .arg(scan.start)
            .arg("COUNT")
            .arg(scan.count.min(1 << 24));
        self.flag(scan.just_id, "JUSTID").check(check_count(Some(scan.count)))
    }

    pub(crate) fn pending_range(&mut self, range: PendingRange<'_>) -> &mut Self {
        self.arg("IDLE")
            .arg(signed(range.min_idle.as_millis()))
            .arg(range.ids.start())
            .arg(range.ids.end())
            .count(range.count);
        match range.consumer {
            Some(consumer) => self.arg(consumer),
            None => self,
        }
    }
}

/// A reply of named fields, as `XINFO` gives.
struct Facts(Vec<(Value, Frame)>);

impl Facts {
    fn new(frame: Frame) -> Option<Self> {
        FromFrame::from_frame(frame).map(Self)
    }

    /// Removes and converts the field `name`. A field that an older server lacks is read as nil.
    fn take<T: FromFrame>(&mut self, name: &str) -> Option<T> {
        let at = self.0.iter().position(|(other, _)| other == name);
        T::from_frame(at.map_or(Frame::Nil, |at| self.0.swap_remove(at).1))
    }
}

/// Converts milliseconds to a duration. A negative number gives `None`.
fn duration(ms: i64) -> Option<Duration> {
    ms.try_into().ok().map(Duration::from_millis)
}

impl FromFrame for Id {
    fn from_frame(frame: Frame) -> Option<Self> {
        Self::parse(&Value::from_frame(frame)?, 0)
    }
}

impl FromFrame for Deletion {
    fn from_frame(frame: Frame) -> Option<Self> {
        Some(match i64::from_frame(frame)? {
            1 => Self::Deleted,
            2 => Self::StillNeeded,
            _ => Self::Missing,
        })
    }
}

impl FromFrame for StreamEntry {
    fn from_frame(frame: Frame) -> Option<Self> {
        if matches!(frame, Frame::Text(_)) {
            return Id::from_frame(frame).map(Self::id_only);
        }
        let (id, fields): (_, Option<_>) = FromFrame::from_frame(frame)?;
        Some(Self { id, fields: fields.unwrap_or_default() })
    }
}

impl FromFrame for Delivery {
    fn from_frame(frame: Frame) -> Option<Self> {
        let mut parts = Vec::<Frame>::from_frame(frame)?;
        // Only a read with `CLAIM` has the last two parts: the idle time and the delivery count.
        parts.resize(4, Frame::Int(0));
        let (id, fields, idle, earlier_deliveries) = FromFrame::from_frame(Frame::List(parts))?;
        Some(Self {
            entry: StreamEntry { id, fields },
            idle: duration(idle).unwrap_or_default(),
            earlier_deliveries,
        })
    }
}

impl FromFrame for PendingEntry {
    fn from_frame(frame: Frame) -> Option<Self> {
        let (id, consumer, idle, deliveries) = FromFrame::from_frame(frame)?;
        Some(Self { id, holder: duration(idle).map(|idle| (consumer, idle)), deliveries })
    }
}

impl FromFrame for PendingSummary {
    fn from_frame(frame: Frame) -> Option<Self> {
        let (count, first, last, consumers): (_, Option<_>, _, Option<_>) =
            FromFrame::from_frame(frame)?;
        Some(Self { count, ids: first.zip(last), consumers: consumers.unwrap_or_default() })
    }
}

impl FromFrame for AutoClaimed {
    fn from_frame(frame: Frame) -> Option<Self> {
        let (next, entries, deleted) = FromFrame::from_frame(frame)?;
        Some(Self { next: Some(next).filter(|&it| it > Id::MIN), entries, deleted })
    }
}

impl FromFrame for StreamInfo {
    fn from_frame(frame: Frame) -> Option<Self> {
        let mut facts = Facts::new(frame)?;
        let len: usize = facts.take("length")?;
        let marks = Marks {
            last_id: facts.take("last-generated-id")?,
            entries_added: facts.take("entries-added").unwrap_or(len as u64),
            max_deleted_id: facts.take("max-deleted-entry-id").unwrap_or(Id::MIN),
        };
        Some(Self {
            len,
            groups: facts.take("groups")?,
            marks,
            first_entry: facts.take("first-entry")?,
            last_entry: facts.take("last-entry")?,
        })
    }
}

impl FromFrame for GroupInfo {
    fn from_frame(frame: Frame) -> Option<Self> {
        let mut facts = Facts::new(frame)?;
        let position = GroupPosition {
            last_id: facts.take("last-delivered-id")?,
            entries_read: facts.take("entries-read")?,
        };
        Some(Self {
            name: facts.take("name")?,
            consumers: facts.take("consumers")?,
            pending: facts.take("pending")?,
            position,
            lag: facts.take("lag"),
        })
    }
}

impl FromFrame for ConsumerInfo {
    fn from_frame(frame: Frame) -> Option<Self> {
        let mut facts = Facts::new(frame)?;
        let idle = duration(facts.take("idle")?).unwrap_or_default();
        let inactive = facts.take("inactive").and_then(duration);
        Some(Self { name: facts.take("name")?, pending: facts.take("pending")?, idle, inactive })
    }
}
