//! Runs the same operations on a `ZSet` and on a sorted `Vec`.

use std::collections::BTreeSet;
use std::ops::{Bound, Range, RangeBounds};

use arbitrary::{Arbitrary, Unstructured};
use shardis_zset::{Error, Limits, ZSet, ZSetRef};

type Entry = (Vec<u8>, f64);

/// One of few members, so that operations collide. The shapes aim at the edges of a 16-byte head.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Member {
    shape: u8,
    number: u8,
}

impl Member {
    fn bytes(self) -> Vec<u8> {
        let number = usize::from(self.number);
        match self.shape % 6 {
            0 => vec![0; number % 20],
            1 => [&b"a"[..], &vec![0; number % 20]].concat(),
            2 => format!("{number:016}").into(),
            3 => format!("a prefix longer than a head {number}").into(),
            4 => [vec![0xff; number % 16], vec![self.number]].concat(),
            _ => number.to_string().into(),
        }
    }
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Score(u8);

impl Score {
    fn value(self) -> f64 {
        const ODD: [f64; 8] =
            [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, 5e-324, -5e-324, f64::MAX, 0.1];
        match self.0 {
            0..128 => f64::from(self.0 % 3),
            128..240 => f64::from(self.0) - 180.5,
            _ => ODD[usize::from(self.0) % ODD.len()],
        }
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Insert(Member, Score),
    InsertMany { first: Member, count: u8, score: Score, step: Score },
    InsertManyTied { first: Member, count: u8 },
    Increment(Member, Score),
    Remove(Member),
    RemoveMany { first: Member, count: u8 },
    RemoveRange(u8, u8),
    PopMin(u8),
    PopMax(u8),
    Range { start: u8, len: u8, turns: u32 },
    ByScore(Bound<Score>, Bound<Score>),
    ByLex(Bound<Member>, Bound<Member>),
    Scan,
    Snapshot,
    Repack,
}

#[derive(Default)]
struct Both {
    zset: ZSet,
    plain: Vec<Entry>,
    limits: Limits,
    snapshot: (ZSet, Vec<Entry>),
}

/// Decodes operations from `bytes`, and panics if the set and the model ever differ.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    shardis_host::seed_thread(bytes.len() as u64);
    let (entries, value): (u8, u8) = input.arbitrary().unwrap_or_default();
    let limits = Limits { max_listpack_entries: entries.into(), max_listpack_value: value.into() };
    let mut both = Both { limits, ..Both::default() };
    while !input.is_empty() {
        let Ok(op) = input.arbitrary() else { break };
        both.apply(op);
        assert_eq!(both.zset.len(), both.plain.len());
    }
    assert_holds(both.zset.view(), &both.plain);
    assert_holds(both.snapshot.0.view(), &both.snapshot.1);
}

fn assert_holds(view: ZSetRef<'_>, plain: &[Entry]) {
    view.check_invariants();
    let exact = |member: &[u8], score: f64| (member.to_vec(), score.to_bits());
    assert!(view.iter().map(|(m, s)| exact(m, s)).eq(plain.iter().map(|(m, s)| exact(m, *s))));
}

fn members(first: Member, count: u8) -> impl Iterator<Item = Member> {
    let stride = first.shape / 6;
    (0..count).map(move |i| Member { number: i.wrapping_mul(stride) ^ first.number, ..first })
}

impl Both {
    fn apply(&mut self, op: Op) {
        let len = self.plain.len();
        let rank = |fraction: u8| usize::from(fraction) * (len + 2) / 255;
        match op {
            Op::Insert(member, score) => self.insert(member, score.value()),
            Op::InsertMany { first, count, score, step } => {
                for (index, member) in (0..).zip(members(first, count)) {
                    self.insert(member, score.value() + step.value() * f64::from(index));
                }
            }
            Op::InsertManyTied { first, count } => {
                members(first, count).for_each(|member| self.insert(member, 0.0));
            }
            Op::Increment(member, by) => {
                let member = member.bytes();
                let sum = self.score(&member).unwrap_or(0.0) + by.value();
                let expected = self.set(&member, sum).map(|_| sum);
                assert_eq!(self.zset.increment(&member, by.value(), self.limits), expected);
            }
            Op::Remove(member) => self.remove(member),
            Op::RemoveMany { first, count } => members(first, count).for_each(|m| self.remove(m)),
            Op::RemoveRange(start, end) => {
                let ranks = rank(start)..rank(end);
                let expected = self.plain.drain(self.clamp(ranks.clone())).len();
                assert_eq!(self.zset.remove_range(ranks), expected);
            }
            Op::PopMin(count) => {
                let (count, mut popped) = (usize::from(count % 16), Vec::new());
                self.zset.pop_min(count, |member, score| popped.push((member.to_vec(), score)));
                assert!(self.plain.drain(..count.min(len)).eq(popped));
            }
            Op::PopMax(count) => {
                let (count, mut popped) = (usize::from(count % 16), Vec::new());
                self.zset.pop_max(count, |member, score| popped.push((member.to_vec(), score)));
                assert!(self.plain.drain(len.saturating_sub(count)..).rev().eq(popped));
            }
            Op::Range { start, len, turns } => {
                self.walk(rank(start)..rank(start) + usize::from(len), turns);
            }
            Op::ByScore(start, end) => {
                let scores = (start.map(Score::value), end.map(Score::value));
                self.assert_ranks(self.zset.view().ranks_by_score(scores), |e| {
                    scores.contains(&e.1)
                });
            }
            Op::ByLex(start, end) => self.by_lex(start.map(Member::bytes), end.map(Member::bytes)),
            Op::Scan => self.scan(),
            Op::Snapshot => {
                assert_holds(self.snapshot.0.view(), &self.snapshot.1);
                self.snapshot = (self.zset.clone(), self.plain.clone());
            }
            Op::Repack => {
                if let Some(bytes) = self.zset.as_packed() {
                    assert!(len <= self.limits.max_listpack_entries);
                    assert_holds(ZSetRef::from_packed(bytes), &self.plain);
                    self.zset = ZSet::from_packed(bytes.into());
                }
            }
        }
    }

    fn score(&self, member: &[u8]) -> Option<f64> {
        self.plain.iter().find(|entry| entry.0 == member).map(|entry| entry.1)
    }

    fn take(&mut self, member: &[u8]) -> Option<f64> {
        self.plain.iter().position(|entry| entry.0 == member).map(|at| self.plain.remove(at).1)
    }

    fn set(&mut self, member: &[u8], score: f64) -> Result<Option<f64>, Error> {
        if score.is_nan() {
            return Err(Error::NotANumber);
        }
        let old = self.take(member);
        let at = self.plain.partition_point(|entry| (entry.1, &entry.0[..]) < (score, member));
        self.plain.insert(at, (member.to_vec(), if score == 0.0 { 0.0 } else { score }));
        Ok(old)
    }

    fn insert(&mut self, member: Member, score: f64) {
        let member = member.bytes();
        assert_eq!(self.zset.insert(&member, score, self.limits), self.set(&member, score));
    }

    fn remove(&mut self, member: Member) {
        let member = member.bytes();
        let expected = self.take(&member);
        assert_eq!(self.zset.view().score(&member), expected);
        assert_eq!(self.zset.remove(&member), expected);
    }

    fn clamp(&self, ranks: Range<usize>) -> Range<usize> {
        let end = ranks.end.min(self.plain.len());
        ranks.start.min(end)..end
    }

    /// Takes from the end that each bit of `turns` names.
    fn walk(&self, ranks: Range<usize>, turns: u32) {
        let mut actual = self.zset.view().range(ranks.clone());
        let mut expected = self.plain[self.clamp(ranks)].iter().map(|(m, score)| (&m[..], *score));
        for turn in 0..=expected.len() {
            assert_eq!(actual.len(), expected.len());
            if turns >> (turn % 32) & 1 == 0 {
                assert_eq!(actual.next(), expected.next());
            } else {
                assert_eq!(actual.next_back(), expected.next_back());
            }
        }
    }

    fn assert_ranks(&self, ranks: Range<usize>, wanted: impl Fn(&Entry) -> bool) {
        assert!(ranks.eq((0..self.plain.len()).filter(|&rank| wanted(&self.plain[rank]))));
    }

    fn by_lex(&self, start: Bound<Vec<u8>>, end: Bound<Vec<u8>>) {
        let bounds = (start.as_ref().map(Vec::as_slice), end.as_ref().map(Vec::as_slice));
        let ranks = self.zset.view().ranks_by_lex(bounds);
        assert!(ranks.start <= ranks.end && ranks.end <= self.plain.len());
        if self.plain.is_sorted_by_key(|entry| &entry.0) {
            self.assert_ranks(ranks, |entry| RangeBounds::<[u8]>::contains(&bounds, &entry.0[..]));
        }
    }

    fn scan(&self) {
        let (mut cursor, mut seen) = (0, BTreeSet::new());
        loop {
            cursor = self.zset.view().scan(cursor, |member, score| {
                seen.insert((member, score.to_bits()));
            });
            if cursor == 0 {
                break;
            }
        }
        assert_eq!(seen, self.plain.iter().map(|(m, score)| (&m[..], score.to_bits())).collect());
    }
}

#[cfg(test)]
mod properties {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 200,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn agrees_with_a_sorted_vec(bytes in proptest::collection::vec(any::<u8>(), 0..600)) {
            super::run(&bytes);
        }
    }
}
