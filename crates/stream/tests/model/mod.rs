//! Replays random operations on a stream and on plain maps, which must agree. The fuzzer uses it too.

use std::collections::BTreeMap;
use std::time::Duration;

use arbitrary::{Arbitrary, Unstructured};
use shardis_stream::*;

const TEXTS: [&[u8]; 9] =
    [b"", b"a", b"b", b"0", b"-0", b"-17", b"007", b"999999999999999999", &[b'x'; 300]];
const NAMES: [&[u8]; 2] = [b"one", b"two, which is too long to be inline"];

type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

#[derive(Arbitrary, Debug)]
enum Op {
    Add { ms: u8, seq: u8, fields: Vec<(u8, u8)> },
    AddMany(u8),
    Delete(u8, u8),
    Trim { by_len: bool, at: u8, references: u8, is_approximate: bool },
    Range(u8, u8),
    Read { group: bool, consumer: bool, count: u8, claims: bool },
    Acknowledge(bool, u8),
    Claim { group: bool, consumer: bool, at: u8, force: bool },
    Release(bool, u8),
    DeleteConsumer(bool, bool),
    Rewind(bool, u8),
    Snapshot,
}

#[derive(Clone, Default)]
struct PlainGroup {
    last: Id,
    /// The consumer, the time and the count.
    pending: BTreeMap<Id, (Option<&'static [u8]>, u64, u64)>,
}

#[derive(Clone, Default)]
struct Plain {
    entries: BTreeMap<Id, Pairs>,
    groups: [PlainGroup; 2],
    /// Every id that has been used.
    ids: Vec<Id>,
}

fn pairs(entry: Entry<'_>) -> (Id, Pairs) {
    (entry.id, entry.fields.map(|(name, value)| (name.to_vec(), value.to_vec())).collect())
}

fn references(choice: u8) -> References {
    [References::Keep, References::Delete, References::Respect][usize::from(choice) % 3]
}

impl Plain {
    fn pick(&self, at: u8) -> Id {
        self.ids.get(usize::from(at) * self.ids.len() / 250).copied().unwrap_or(Id::MAX)
    }

    fn delete(&mut self, id: Id, references: References) -> Deletion {
        let is_needed = self.groups.iter().any(|it| it.last < id || it.pending.contains_key(&id));
        match references {
            References::Respect if is_needed => return Deletion::StillNeeded,
            References::Delete => self.groups.iter_mut().for_each(|it| _ = it.pending.remove(&id)),
            _ => {}
        }
        self.entries.remove(&id).map_or(Deletion::Missing, |_| Deletion::Deleted)
    }

    fn check(&self, stream: &Stream) {
        assert_eq!(stream.len(), self.entries.len());
        assert_eq!(stream.first_id(), self.entries.keys().next().copied().unwrap_or(Id::MIN));
        assert!(stream.range(..).map(pairs).eq(self.entries.clone()));
        for (name, plain) in NAMES.into_iter().zip(&self.groups) {
            let group = stream.group(name).unwrap();
            let pending = group
                .pending_from(Id::MIN)
                .map(|it| (it.id, (it.consumer, it.delivered_ms, it.deliveries)));
            assert!(pending.eq(plain.pending.clone()));
            assert_eq!(group.position.last_id, plain.last);
            for (name, consumer) in group.consumers() {
                let own =
                    plain.pending.iter().filter(|(_, it)| it.0 == Some(name)).map(|(id, _)| *id);
                assert!(consumer.pending_from(Id::MIN).eq(own));
            }
        }
    }
}

/// Takes a step as a log's reader would.
fn apply(stream: &mut Stream, change: Change<'_>) {
    let limits = Limits { max_block_entries: 5, ..Limits::default() };
    let reader = |group, consumer| Reader { group, consumer, now_ms: u64::MAX };
    match change {
        Change::Added { id, fields } => stream.add(id, fields, limits, &mut ()).unwrap(),
        Change::Deleted(id) => {
            assert_eq!(stream.delete(id, References::Keep, &mut ()), Deletion::Deleted)
        }
        Change::Trimmed { last, references } => {
            stream.trim(Trim::min_id(last.next().unwrap()).references(references), limits, &mut ());
        }
        Change::Marked(marks) => stream.set_marks(marks, &mut ()).unwrap(),
        Change::GroupCreated { group, position } => {
            stream.create_group(group, position, &mut ()).unwrap()
        }
        Change::GroupMoved { group, position } => {
            stream.move_group(group, position, &mut ()).unwrap()
        }
        Change::ConsumerCreated { group, consumer } => {
            assert_eq!(stream.create_consumer(reader(group, consumer), &mut ()), Ok(true))
        }
        Change::ConsumerDeleted { group, consumer } => {
            _ = stream.delete_consumer(group, consumer, &mut ()).unwrap()
        }
        Change::Acknowledged { group, id } => {
            assert_eq!(stream.acknowledge(group, &[id], &mut ()), 1)
        }
        Change::Pending { group, pending: Pending { id, consumer: None, deliveries, .. } } => {
            assert_eq!(
                stream.release(group, &[id], (Release::Count(deliveries), true), &mut ()),
                Ok(1)
            );
        }
        Change::Pending {
            group,
            pending: Pending { id, consumer: Some(consumer), delivered_ms, deliveries },
        } => {
            let mut options = ClaimOptions::default();
            (options.force, options.delivered_ms, options.deliveries) =
                (true, Some(delivered_ms), Some(deliveries));
            stream.claim(reader(group, consumer), (&[id], options), &mut (), |_| {}).unwrap();
        }
        change => panic!("no operation makes {change:?}"),
    }
}

struct Run {
    stream: Stream,
    plain: Plain,
    /// It is changed only by what the stream tells its observer.
    follower: Stream,
    limits: Limits,
}

impl Run {
    fn add(&mut self, id: Id, fields: &[(&[u8], &[u8])]) {
        let outcome = self
            .stream
            .add(id, fields, self.limits, &mut |it: Change<'_>| apply(&mut self.follower, it));
        assert_eq!(
            outcome.is_ok(),
            !fields.is_empty() && id > self.plain.ids.last().copied().unwrap_or(Id::MIN)
        );
        if outcome.is_ok() {
            self.plain
                .entries
                .insert(id, fields.iter().map(|(a, b)| (a.to_vec(), b.to_vec())).collect());
            self.plain.ids.push(id);
        }
    }

    fn step(&mut self, op: Op, now_ms: u64) {
        let last = self.stream.marks().last_id;
        let Self { stream, plain, follower, limits } = self;
        let log = &mut |change: Change<'_>| apply(follower, change);
        let name = |second: bool| NAMES[usize::from(second)];
        let reader =
            |group, consumer| Reader { group: name(group), consumer: name(consumer), now_ms };
        match op {
            Op::Add { ms, seq, fields } => {
                let text = |at: u8| TEXTS[usize::from(at) % TEXTS.len()];
                let fields: Vec<_> =
                    fields.iter().take(3).map(|&(a, b)| (text(a % 4), text(b))).collect();
                self.add(
                    Id::new(last.ms + u64::from(ms % 4).pow(20), u64::from(seq).pow(5)),
                    &fields,
                );
            }
            Op::AddMany(count) => {
                (1..count.into()).for_each(|ms| self.add(Id::new(last.ms + ms, 0), &[(b"a", b"1")]))
            }
            Op::Delete(at, choice) => {
                let (id, references) = (plain.pick(at), references(choice));
                assert_eq!(stream.delete(id, references, log), plain.delete(id, references));
            }
            Op::Trim { by_len, at, references: choice, is_approximate } => {
                let (least, references) = (plain.pick(at), references(choice));
                let mut trim = if by_len { Trim::max_len(at.into()) } else { Trim::min_id(least) }
                    .references(references);
                trim.is_approximate = is_approximate;
                let (old_len, removed) = (stream.len(), stream.trim(trim, *limits, log));
                let may_stop_short = is_approximate || by_len && references == References::Respect;
                for id in plain.entries.keys().copied().collect::<Vec<_>>() {
                    let is_old = if by_len { plain.entries.len() > at.into() } else { id < least };
                    if is_old && !(may_stop_short && plain.entries.len() + removed == old_len) {
                        plain.delete(id, references);
                    }
                }
                assert_eq!(plain.entries.len() + removed, old_len);
            }
            Op::Range(first, end) => {
                let range = plain.pick(first)..plain.pick(end);
                let expected = plain.entries.keys().copied().filter(|id| range.contains(id));
                assert!(stream.range(range.clone()).map(|it| it.id).eq(expected.clone()));
                assert!(stream.range(range.clone()).rev().map(|it| it.id).eq(expected.rev()));
                assert_eq!(
                    stream.get(range.start).map(|it| pairs(it).1).as_ref(),
                    plain.entries.get(&range.start)
                );
            }
            Op::Read { group, consumer, count, claims } => {
                let (mut options, mut read) = (ReadOptions::new().count(count.into()), Vec::new());
                options.claim_after = claims.then_some(Duration::from_millis(3));
                stream
                    .read_new(reader(group, consumer), options, log, |entry, old| {
                        read.push((entry.id, old.is_some()))
                    })
                    .unwrap();
                let group = &mut plain.groups[usize::from(group)];
                let is_idle = |id: &Id| {
                    claims && plain.entries.contains_key(id) && group.pending[id].1 + 3 <= now_ms
                };
                let idle = group.pending.keys().copied().filter(is_idle).count().min(count.into());
                assert!(read[..idle].iter().all(|(id, was_claimed)| *was_claimed && is_idle(id)));
                assert!(read[..idle].is_sorted_by_key(|(id, _)| group.pending[id].1));
                let new = plain
                    .entries
                    .keys()
                    .filter(|id| **id > group.last)
                    .take(usize::from(count) - idle);
                assert!(new.map(|&id| (id, false)).eq(read[idle..].iter().copied()));
                for (id, was_claimed) in read {
                    let before = if was_claimed { group.pending[&id].2 } else { 0 };
                    group.pending.insert(id, (Some(name(consumer)), now_ms, before + 1));
                    group.last = if was_claimed { group.last } else { id };
                }
            }
            Op::Acknowledge(group, at) => {
                let ids: Vec<_> =
                    (at..at.saturating_add(at % 16)).map(|at| plain.pick(at)).collect();
                let pending = &mut plain.groups[usize::from(group)].pending;
                assert_eq!(
                    stream.acknowledge(name(group), &ids, log),
                    ids.iter().filter_map(|id| pending.remove(id)).count()
                );
            }
            Op::Claim { group, consumer, at, force } => {
                let (id, mut options) = (plain.pick(at), ClaimOptions::default());
                options.force = force;
                stream
                    .claim(reader(group, consumer), (&[id], options), log, |entry| {
                        assert_eq!(entry.id, id)
                    })
                    .unwrap();
                let pending = &mut plain.groups[usize::from(group)].pending;
                let before = pending.remove(&id).map(|it| it.2).or(force.then_some(1));
                pending.extend(
                    before
                        .filter(|_| plain.entries.contains_key(&id))
                        .map(|it| (id, (Some(name(consumer)), now_ms, it + 1))),
                );
            }
            Op::Release(group, at) => {
                let id = plain.pick(at);
                let released = plain.groups[usize::from(group)]
                    .pending
                    .get_mut(&id)
                    .map(|it| *it = (None, 0, it.2));
                assert_eq!(
                    stream.release(name(group), &[id], (Release::Fail, false), log),
                    Ok(released.iter().len())
                );
            }
            Op::DeleteConsumer(group, consumer) => {
                let pending = &mut plain.groups[usize::from(group)].pending;
                let removed = pending.extract_if(.., |_, it| it.0 == Some(name(consumer))).count();
                assert_eq!(stream.delete_consumer(name(group), name(consumer), log), Ok(removed));
            }
            Op::Rewind(group, at) => {
                plain.groups[usize::from(group)].last = plain.pick(at);
                stream.move_group(name(group), GroupPosition::after(plain.pick(at)), log).unwrap();
            }
            Op::Snapshot => {}
        }
    }
}

/// Runs the operations that `bytes` stand for.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let limits =
        Limits { max_block_entries: input.int_in_range(0..=9).unwrap_or(0), max_block_bytes: 500 };
    let mut stream = Stream::new();
    NAMES
        .iter()
        .for_each(|name| stream.create_group(name, GroupPosition::default(), &mut ()).unwrap());
    let (mut run, mut snapshot) =
        (Run { follower: stream.clone(), stream, plain: Plain::default(), limits }, None);
    for now_ms in 10..90 {
        let Some(op) = (!input.is_empty()).then(|| Op::arbitrary(&mut input).ok()).flatten() else {
            break;
        };
        if matches!(op, Op::Snapshot) {
            run.plain.check(&run.stream);
            snapshot = Some((run.plain.clone(), run.stream.clone()));
        }
        run.step(op, now_ms);
    }
    let mut rebuilt = Stream::new();
    run.stream.rebuild(&mut |change: Change<'_>| apply(&mut rebuilt, change));
    for stream in [&run.stream, &run.follower, &rebuilt] {
        run.plain.check(stream);
        assert_eq!((stream, stream.marks()), (&run.stream, run.stream.marks()));
    }
    snapshot.iter().for_each(|(plain, stream)| plain.check(stream));
    run.stream.trim(Trim::max_len(0), limits, &mut ());
    NAMES.iter().for_each(|name| assert!(run.stream.destroy_group(name, &mut ())));
    assert!(run.stream.heap_bytes() < 1024, "{} bytes are left", run.stream.heap_bytes());
}
