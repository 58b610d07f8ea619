//! Reading a stream, and checking that its parts agree.

use std::collections::BTreeMap;
use std::ops::Range;

use shardis_set::Member;
use shardis_stream::{
    Group, GroupPosition, Id, Idempotence, Limits, Marks, Pending, Retention, Stream,
};

use super::{DELETED, SAME_NAMES, UNKNOWN};
use crate::containers::{Container, Elements};
use crate::{Fault, Input};

/// Unwraps `value`, or fails with a fault that says `what` is wrong with the stream.
fn require<T>(input: &Input<'_>, value: Option<T>, what: &str) -> Result<T, Fault> {
    value.ok_or_else(|| Fault::damaged(input.offset(), format!("a stream's {what}")))
}

fn id(input: &mut Input<'_>) -> Result<Id, Fault> {
    Ok(Id::new(input.length()?, input.length()?))
}

fn raw_id(input: &mut Input<'_>) -> Result<Id, Fault> {
    input.array().map(|bytes| u128::from_be_bytes(bytes).into())
}

/// A negative time is taken as none.
fn time(input: &mut Input<'_>) -> Result<Option<u64>, Fault> {
    input.array().map(|bytes| i64::from_le_bytes(bytes).try_into().ok())
}

fn name(input: &mut Input<'_>) -> Result<Vec<u8>, Fault> {
    let mut name = Vec::new();
    input.string_into(&mut name).map(|()| name)
}

/// Redis writes some counts as signed numbers.
fn count(input: &mut Input<'_>) -> Result<u64, Fault> {
    input.length().map(|count| count.min(i64::MAX as u64))
}

pub(crate) fn read(
    input: &mut Input<'_>,
    version: usize,
    scratch: &mut Vec<u8>,
) -> Result<Stream, Fault> {
    let mut stream = Stream::new();
    for _ in 0..input.length()? {
        let base = input
            .string(scratch)?
            .try_into()
            .ok()
            .map(|bytes| Id::from(u128::from_be_bytes(bytes)));
        let block = Container::Listpack.open(input.string(scratch)?);
        let outcome = block.zip(base).and_then(|(block, base)| add_block(&mut stream, block, base));
        require(input, outcome, "block is malformed")?;
    }
    let len = input.length()?;
    require(
        input,
        (len == stream.len() as u64).then_some(()),
        "length is not that of its entries",
    )?;
    let mut marks = Marks { last_id: id(input)?, entries_added: len, max_deleted_id: Id::MIN };
    if version >= 2 {
        // Skip the first id, which can be derived from the entries.
        id(input)?;
        (marks.max_deleted_id, marks.entries_added) = (id(input)?, count(input)?);
    }
    require(input, stream.set_marks(marks, &mut ()).ok(), "last id or count is too low")?;
    for _ in 0..input.length()? {
        let (name, last_id) = (name(input)?, id(input)?);
        let entries_read = match version {
            1 => stream.added_up_to(last_id),
            _ => match input.length()? {
                UNKNOWN => None,
                entries => Some(entries.min(i64::MAX as u64)),
            },
        };
        let group =
            read_group(input, Group::new(GroupPosition { last_id, entries_read }), version)?;
        require(input, stream.insert_group(&name, group).ok(), "group comes twice")?;
    }
    if version >= 4 {
        read_producers(input, &mut stream)?;
    }
    Ok(stream)
}

fn add_block(stream: &mut Stream, mut elements: Elements<'_>, base: Id) -> Option<()> {
    fn integer(elements: &mut Elements<'_>) -> Option<i64> {
        elements.next()?.to_integer()
    }
    let append = |text: &mut Vec<u8>, element: Member<'_>| -> Range<usize> {
        let start = text.len();
        element.with_bytes(|bytes| text.extend_from_slice(bytes));
        start..text.len()
    };
    let live = integer(&mut elements)?;
    let deleted = integer(&mut elements)?;
    let mut text = Vec::new();
    let names = (0..integer(&mut elements)?).map(|_| Some(append(&mut text, elements.next()?)));
    let names: Vec<_> = names.collect::<Option<_>>()?;
    if integer(&mut elements)? != 0 {
        return None;
    }
    let names_len = text.len();
    let old_len = stream.len();
    let mut spans = Vec::new();
    for _ in 0..live.checked_add(deleted)? {
        let [flags, ms, seq] =
            [integer(&mut elements)?, integer(&mut elements)?, integer(&mut elements)?];
        text.truncate(names_len);
        spans.clear();
        if flags & SAME_NAMES != 0 {
            for name in &names {
                spans.push((name.clone(), append(&mut text, elements.next()?)));
            }
        } else {
            for _ in 0..integer(&mut elements)? {
                spans.push((
                    append(&mut text, elements.next()?),
                    append(&mut text, elements.next()?),
                ));
            }
        }
        integer(&mut elements)?;
        if flags & DELETED == 0 {
            let id = Id::new(base.ms.wrapping_add_signed(ms), base.seq.wrapping_add_signed(seq));
            let fields: smallvec::SmallVec<_, 8> = spans
                .iter()
                .map(|(name, value)| (&text[name.clone()], &text[value.clone()]))
                .collect();
            // Keep the file's block boundaries: a limit of one starts a new block for the first
            // entry, and zero (no limit) lets the other entries join it.
            let max_block_entries = usize::from(stream.len() == old_len);
            stream
                .add(id, &fields, Limits { max_block_entries, max_block_bytes: 0 }, &mut ())
                .ok()?;
        }
    }
    (elements.was_whole() && (stream.len() - old_len) as i64 == live).then_some(())
}

fn read_group(input: &mut Input<'_>, mut group: Group, version: usize) -> Result<Group, Fault> {
    // Each pending entry's delivery time, its delivery count, and its consumer's index in
    // `consumers`.
    let mut pending = BTreeMap::new();
    let mut consumers = Vec::new();
    for _ in 0..input.length()? {
        let id = raw_id(input)?;
        let delivered_ms = time(input)?.unwrap_or(0);
        let deliveries = count(input)?;
        let old = pending.insert(id, (delivered_ms, deliveries, None));
        require(input, old.is_none().then_some(()), "pending entry comes twice")?;
    }
    for number in 0..input.length()? {
        let (name, seen_ms) = (name(input)?, time(input)?);
        let active_ms = if version >= 3 { time(input)? } else { seen_ms };
        let is_new = group.add_consumer(&name, seen_ms.unwrap_or(0), active_ms);
        require(input, is_new.then_some(()), "consumer comes twice")?;
        for _ in 0..input.length()? {
            let found = pending.get_mut(&raw_id(input)?).filter(|(.., owner)| owner.is_none());
            let (.., owner) = require(input, found, "consumer has an entry that is not its own")?;
            *owner = Some(number as usize);
        }
        consumers.push(name);
    }
    let released = if version >= 5 { input.length()? } else { 0 };
    for _ in 0..released {
        let id = raw_id(input)?;
        let found = pending.remove(&id).filter(|(.., owner)| owner.is_none());
        let (_, deliveries, _) = require(input, found, "released entry is not pending")?;
        group.set_pending(Pending { id, consumer: None, delivered_ms: 0, deliveries });
    }
    for (id, (delivered_ms, deliveries, owner)) in pending {
        let owner: usize = require(input, owner, "pending entry has no consumer")?;
        let consumer = Some(&consumers[owner][..]);
        group.set_pending(Pending { id, consumer, delivered_ms, deliveries });
    }
    Ok(group)
}

fn read_producers(input: &mut Input<'_>, stream: &mut Stream) -> Result<(), Fault> {
    let retention = Retention { seconds: input.length()?, names: input.length()? };
    let mut idempotence =
        require(input, Idempotence::new(retention).ok(), "retention is out of range")?;
    let producers = input.length()?;
    for _ in 0..producers {
        let producer = name(input)?;
        for _ in 0..input.length()? {
            let (name, id) = (name(input)?, id(input)?);
            require(
                input,
                (!producer.is_empty() && !name.is_empty()).then_some(()),
                "producer has an empty name",
            )?;
            idempotence.insert(&producer, &name, id);
        }
    }
    (idempotence.added, idempotence.duplicates) = (count(input)?, count(input)?);
    if (retention, producers, idempotence.added, idempotence.duplicates) != Default::default() {
        *stream.idempotence_mut() = idempotence;
    }
    Ok(())
}
