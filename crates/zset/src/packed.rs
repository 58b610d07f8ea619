//! The small form: a listpack of (member, score) rows in order.
//!
//! A score takes four bytes if an `f32` holds it exactly, as it does most counts, and else eight.

use shardis_listpack::{Pairs, PairsRef, Position};

use crate::order::{Place, partition_point};

#[inline]
pub(crate) fn entry([member, score]: [&[u8]; 2]) -> (&[u8], f64) {
    let score = match score.try_into() {
        Ok(narrow) => f32::from_le_bytes(narrow).into(),
        Err(_) => f64::from_le_bytes(score.try_into().expect("a score of four or eight bytes")),
    };
    (member, score)
}

#[inline]
fn with_encoded<R>(score: f64, then: impl FnOnce(&[u8]) -> R) -> R {
    let (narrow, wide) = ((score as f32).to_le_bytes(), score.to_le_bytes());
    then(if f64::from(score as f32) == score { &narrow } else { &wide })
}

/// The number of entries before `place`.
#[inline]
pub(crate) fn count_before(rows: PairsRef<'_>, place: &Place<'_>) -> usize {
    // Stepping from row to row costs a quarter of what finding one does.
    if rows.len() <= 16 {
        return rows
            .iter()
            .map(entry)
            .take_while(|&(member, score)| place.follows(score, member))
            .count();
    }
    partition_point(rows.len(), |index| {
        let (member, score) = entry(rows.get(index).expect("an index below the length"));
        place.follows(score, member)
    })
}

/// The rows for members in any order, unless one comes twice.
pub(crate) fn of_distinct<'a>(members: impl Iterator<Item = (&'a [u8], f64)>) -> Option<Pairs> {
    let encode = |(member, score): (_, f64)| {
        let mut bytes = [0; 8];
        let len =
            with_encoded(score + 0.0, |it| (bytes[..it.len()].copy_from_slice(it), it.len()).1);
        (score + 0.0, member, bytes, len)
    };
    let mut rows: Vec<_> = members.map(encode).collect();
    rows.sort_unstable_by(|a, b| a.0.total_cmp(&b.0).then_with(|| a.1.cmp(b.1)));
    Pairs::of_distinct(rows.iter().map(|(_, member, bytes, len)| [*member, &bytes[..*len]]))
}

/// Adds a member that is absent.
#[inline]
pub(crate) fn insert(rows: &mut Pairs, member: &[u8], score: f64) {
    let index = count_before(rows.view(), &Place::of(score, member));
    with_encoded(score, |score| rows.insert(index, [member, score]));
}

/// Changes the score of `member`, which is at `position`.
#[inline]
pub(crate) fn rescore(rows: &mut Pairs, position: Position, member: &[u8], score: f64) {
    let from = position.index();
    let before = count_before(rows.view(), &Place::of(score, member));
    let to = before - usize::from(before > from);
    with_encoded(score, |score| {
        if to == from {
            rows.replace(position, 1, score);
        } else {
            rows.remove(from);
            rows.insert(to, [member, score]);
        }
    });
}
