//! The small form: a listpack of (member, score) rows in order.
//!
//! A score takes four bytes if an `f32` holds it exactly, which is true of most counts. Any other
//! score takes eight.

use shardis_listpack::{Pairs, PairsRef, Position};

use crate::order::Place;

const MAX_STEPPED_ROWS: usize = 24;

#[inline(always)]
pub(crate) fn entry([member, score]: [&[u8]; 2]) -> (&[u8], f64) {
    let score = match score.try_into() {
        Ok(narrow) => f32::from_le_bytes(narrow).into(),
        Err(_) => f64::from_le_bytes(score.try_into().expect("a score of four or eight bytes")),
    };
    (member, score)
}

/// Encodes a score. Returns a buffer and the number of its bytes that are used.
#[inline(always)]
fn encoded(score: f64) -> ([u8; 8], usize) {
    match score as f32 {
        narrow if f64::from(narrow) == score => (u64::from(narrow.to_bits()).to_le_bytes(), 4),
        _ => (score.to_le_bytes(), 8),
    }
}

#[inline]
fn with_encoded<R>(score: f64, then: impl FnOnce(&[u8]) -> R) -> R {
    let (bytes, len) = encoded(score);
    then(&bytes[..len])
}

#[inline(always)]
fn precedes(row: [&[u8]; 2], place: &Place<'_>) -> bool {
    let (member, score) = entry(row);
    place.follows(score, member)
}

/// The number of entries before `place`.
#[inline]
pub(crate) fn count_before(rows: PairsRef<'_>, place: &Place<'_>) -> usize {
    // Stepping to the next row costs a quarter as much as finding a row by index. So bisect only
    // while the range is long, and then scan.
    let mut run = 0..rows.len();
    while run.len() > MAX_STEPPED_ROWS {
        let middle = run.start.midpoint(run.end);
        let is_before = precedes(rows.get(middle).expect("an index below the length"), place);
        run = if is_before { middle + 1..run.end } else { run.start..middle };
    }
    let start = run.start;
    let candidates = if run.len() == rows.len() { rows.iter() } else { rows.range(run) };
    start + candidates.take_while(|&row| precedes(row, place)).count()
}

/// Sorts `members` and packs them. Returns `None` if a member repeats. A negative zero keeps its
/// sign, but sorts as zero.
pub(crate) fn of_distinct<'a>(members: impl Iterator<Item = (&'a [u8], f64)>) -> Option<Pairs> {
    let encode = |(member, score): (_, f64)| {
        let (bytes, len) = encoded(score);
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
