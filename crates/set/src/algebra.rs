//! Intersection, difference and union.

use std::ops::ControlFlow;

use crate::view::{FormRef, SetRef};
use crate::{Full, Limits, Member, Set};

/// Members are looked up this many at a time, so that their cache misses overlap.
const BATCH: usize = 32;
/// Lookups are batched only if a set has at least this many members. A smaller table stays in the
/// cache, where batching only adds work.
const PREFETCH_MIN_MEMBERS: usize = 1 << 14;

/// Visits the members that are in all of `sets`, in the smallest set's order, until `visit` breaks.
/// As a side effect, `sets` is sorted by size.
#[inline]
pub fn intersection<'a>(sets: &mut [SetRef<'a>], visit: impl FnMut(Member<'a>) -> ControlFlow<()>) {
    sets.sort_by_key(|set| set.len());
    if let Some((smallest, others)) = sets.split_first() {
        let _ = sift(*smallest, others, true, visit);
    }
}

/// Visits the members of `first` that are in none of `others`, until `visit` breaks.
#[inline]
pub fn difference<'a>(
    first: SetRef<'a>,
    others: &[SetRef<'_>],
    visit: impl FnMut(Member<'a>) -> ControlFlow<()>,
) {
    let _ = sift(first, others, false, visit);
}

/// The members that are in any of `sets`.
pub fn union(sets: &[SetRef<'_>], limits: &Limits) -> Result<Set, Full> {
    let mut all = Set::new();
    for member in sets.iter().flat_map(|set| set.iter()) {
        all.insert(member, limits)?;
    }
    Ok(all)
}

/// Visits the members of `source` that are in all of `others` if `contained` is true, or in none of
/// them if it is false.
#[inline]
fn sift<'a>(
    source: SetRef<'a>,
    others: &[SetRef<'_>],
    contained: bool,
    mut visit: impl FnMut(Member<'a>) -> ControlFlow<()>,
) -> ControlFlow<()> {
    let mut members = source.iter();
    if others.iter().all(|other| other.len() < PREFETCH_MIN_MEMBERS) {
        return members.try_for_each(|member| {
            let passes = others.iter().all(|other| other.contains(member) == contained);
            if passes { visit(member) } else { ControlFlow::Continue(()) }
        });
    }
    let mut batch = Vec::with_capacity(BATCH);
    loop {
        batch.extend(members.by_ref().take(BATCH));
        if batch.is_empty() {
            return ControlFlow::Continue(());
        }
        for other in others {
            retain_batch(&mut batch, *other, contained);
        }
        batch.drain(..).try_for_each(&mut visit)?;
    }
}

fn retain_batch(batch: &mut Vec<Member<'_>>, other: SetRef<'_>, contained: bool) {
    let FormRef::Hashed(table) = other.0 else {
        return batch.retain(|member| other.contains(*member) == contained);
    };
    let mut hashes = [None; BATCH];
    for (member, slot) in batch.iter().zip(&mut hashes) {
        let hash = member.with_bytes(|bytes| table.hash(bytes));
        *slot = Some(hash);
        table.prefetch(hash);
    }
    let mut hashes = hashes.into_iter().flatten();
    batch.retain(|member| {
        let hash = hashes.next().expect("a hash for each member");
        member.with_bytes(|bytes| table.find(hash, bytes).is_some()) == contained
    });
}
