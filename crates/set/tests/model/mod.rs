//! Random edits applied to three sets and to `Vec`s of members. The fuzz target shares this file.

use std::ops::ControlFlow;

use arbitrary::{Arbitrary, Unstructured};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use shardis_set::{Encoding, Limits, Member, Set, SetRef, difference, intersection, union};

#[derive(Arbitrary, Debug)]
enum Op {
    Insert(u8),
    InsertRun { first: u8, count: u8 },
    Remove(u8),
    Pop(u8),
    Repack,
    CopyFromNext,
    Check,
}

/// Mostly integers of each width; then their near misses, and other strings.
fn member(seed: u8) -> Vec<u8> {
    const EDGES: [&str; 16] = [
        "32767",
        "32768",
        "-32768",
        "-32769",
        "2147483647",
        "2147483648",
        "-2147483649",
        "9223372036854775807",
        "-9223372036854775808",
        "9223372036854775808",
        "-9223372036854775809",
        "-0",
        "07",
        "+7",
        "-",
        "",
    ];
    match seed {
        0..200 => (i32::from(seed) - 100).to_string().into(),
        200..216 => EDGES[usize::from(seed - 200)].into(),
        255 => vec![seed; 300],
        _ => vec![seed; usize::from(seed % 12) + 1],
    }
}

fn integer(member: &[u8]) -> Option<i64> {
    let parsed: i64 = str::from_utf8(member).ok()?.parse().ok()?;
    (parsed.to_string().as_bytes() == member).then_some(parsed)
}

/// A set, and its members in the order that its packed forms keep.
#[derive(Clone)]
struct Both {
    set: Set,
    model: Vec<Vec<u8>>,
    encoding: Encoding,
}

/// Panics if a set disagrees with the model.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let limits = Limits {
        max_intset_entries: *input.choose(&[512, 0, 40]).unwrap(),
        max_listpack_entries: *input.choose(&[512, 0, 30, 128]).unwrap(),
        max_listpack_value: *input.choose(&[400, 10, 64]).unwrap(),
    };
    let empty = Both { set: Set::new(), model: Vec::new(), encoding: Encoding::Listpack };
    let mut sets = [empty.clone(), empty.clone(), empty];
    while !input.is_empty() {
        let (which, op): (u8, Op) = input.arbitrary().expect("any bytes make an operation");
        sets.rotate_left(usize::from(which % 3));
        let [both, next, _] = &mut sets;
        match op {
            Op::Insert(seed) => both.insert(member(seed), &limits),
            Op::InsertRun { first, count } => (0..count % 32)
                .for_each(|i| both.insert(member(first.wrapping_sub(i * 3)), &limits)),
            Op::Remove(seed) => {
                let removed = both.forget(&member(seed));
                assert_eq!(both.set.remove(&member(seed)), removed);
            }
            Op::Pop(seed) => {
                match both.set.pop(&mut SmallRng::seed_from_u64(seed.into()), <[u8]>::to_vec) {
                    Some(popped) => assert!(both.forget(&popped)),
                    None => assert!(both.model.is_empty()),
                }
            }
            Op::Repack => {
                if let Some(bytes) = both.set.as_packed() {
                    assert_eq!(listed(SetRef::from_packed(bytes)), both.model);
                    both.set = Set::from_packed(both.set.clone().into_packed().unwrap());
                }
            }
            Op::CopyFromNext => *both = next.clone(),
            Op::Check => both.check(),
        }
        assert_eq!((both.set.len(), both.set.view().encoding()), (both.model.len(), both.encoding));
    }
    sets.iter().for_each(Both::check);
    check_algebra(&sets, &limits);
}

impl Both {
    fn insert(&mut self, member: Vec<u8>, limits: &Limits) {
        let is_new = !self.model.contains(&member);
        assert_eq!(self.set.insert(&member, limits).unwrap(), is_new);
        if !is_new {
            return;
        }
        let (is_integer, first) = (integer(&member).is_some(), self.model.is_empty());
        self.model.push(member);
        let packs = self.model.len() <= limits.max_listpack_entries
            && self.model.iter().all(|member| member.len() <= limits.max_listpack_value);
        let few_integers = is_integer && self.model.len() <= limits.max_intset_entries;
        self.encoding = match self.encoding {
            Encoding::Intset if few_integers => Encoding::Intset,
            Encoding::Listpack if few_integers && first => Encoding::Intset,
            Encoding::Intset if packs && !is_integer => Encoding::Listpack,
            Encoding::Listpack if packs => Encoding::Listpack,
            _ => Encoding::Hashtable,
        };
        if self.encoding == Encoding::Intset {
            self.model.sort_by_cached_key(|member| integer(member));
        }
    }

    fn forget(&mut self, member: &[u8]) -> bool {
        let at = self.model.iter().position(|other| other == member);
        at.map(|at| self.model.remove(at)).is_some()
    }

    fn check(&self) {
        let view = self.set.view();
        for member in (0..=255).map(member) {
            assert_eq!(view.contains(&member), self.model.contains(&member));
        }
        if self.encoding != Encoding::Hashtable {
            assert_eq!(listed(view), self.model);
        }
        let mut scanned = Vec::new();
        let mut cursor = view.scan(0, |member| scanned.push(member.to_vec()));
        while cursor != 0 {
            cursor = view.scan(cursor, |member| scanned.push(member.to_vec()));
        }
        assert_eq!(sorted(scanned), sorted(self.model.clone()));
        assert_eq!(sorted(listed(view)), sorted(self.model.clone()));
    }
}

fn check_algebra(sets: &[Both; 3], limits: &Limits) {
    let views = sets.each_ref().map(|both| both.set.view());
    let matching = |wanted: fn([bool; 3]) -> bool| {
        let presence = |member: &Vec<u8>| sets.each_ref().map(|both| both.model.contains(member));
        sorted((0..=255).map(member).filter(|member| wanted(presence(member))).collect())
    };
    let (mut common, mut only_first) = (Vec::new(), Vec::new());
    intersection(&mut views.clone(), keeping(&mut common));
    difference(views[0], &views[1..], keeping(&mut only_first));
    let all = listed(union(&views, limits).unwrap().view());
    assert_eq!(sorted(common), matching(|is_in| is_in == [true; 3]));
    assert_eq!(sorted(only_first), matching(|is_in| is_in == [true, false, false]));
    assert_eq!(sorted(all), matching(|is_in| is_in != [false; 3]));
}

fn keeping(kept: &mut Vec<Vec<u8>>) -> impl FnMut(Member<'_>) -> ControlFlow<()> {
    |member| {
        kept.push(member.to_vec());
        ControlFlow::Continue(())
    }
}

fn listed(view: SetRef<'_>) -> Vec<Vec<u8>> {
    view.iter().map(Member::to_vec).collect()
}

fn sorted(mut members: Vec<Vec<u8>>) -> Vec<Vec<u8>> {
    members.sort();
    members
}
