//! Replays operations on a list and on a `VecDeque`, and compares them.

use std::collections::VecDeque;

use arbitrary::{Arbitrary, Unstructured};
use shardis_list::{End, List, ListRef};

/// One of few elements, so that they repeat, with lengths around each size that matters.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Element(u8);

impl Element {
    fn bytes(self) -> Vec<u8> {
        let len = match self.0 {
            0..240 => [0, 1, 1, 2, 16, 16, 16, 40][usize::from(self.0 % 8)],
            long => [254, 255, 256, 257, 499, 3000, 8192, 9000][usize::from(long % 8)],
        };
        (0..len).map(|at: usize| (at as u8).wrapping_add(self.0 / 8 % 2)).collect()
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Push { left: bool, element: Element },
    PushMany { left: bool, element: Element, stride: u8, count: u8 },
    Pop { left: bool },
    PopMany { left: bool, count: u8 },
    Set { index: u16, element: Element },
    Insert { index: u16, element: Element },
    RemoveEqual { left: bool, element: Element, limit: Option<u8> },
    Trim { left: u8, right: u8 },
    Read { start: u16, len: u16, turns: u64 },
    Snapshot,
    Reload,
}

type Model = VecDeque<Vec<u8>>;

fn end(left: bool) -> End {
    if left { End::Left } else { End::Right }
}

fn push(list: &mut List, model: &mut Model, left: bool, element: Element) {
    list.push(end(left), &element.bytes());
    model.insert(if left { 0 } else { model.len() }, element.bytes());
}

fn pop(list: &mut List, model: &mut Model, left: bool) {
    let expected = if left { model.pop_front() } else { model.pop_back() };
    assert_eq!(list.pop(end(left), <[u8]>::to_vec), expected);
}

fn remove_equal(model: &mut Model, left: bool, unwanted: &[u8], limit: usize) -> usize {
    let mut found: Vec<_> = (0..model.len()).filter(|&at| model[at] == unwanted).collect();
    if left {
        found.truncate(limit);
    } else {
        found.drain(..found.len().saturating_sub(limit));
    }
    found.iter().rev().filter_map(|&at| model.remove(at)).count()
}

/// Reads a range from both ends, in the order that the bits of `turns` give.
fn read(list: ListRef, model: &Model, start: usize, len: usize, mut turns: u64) {
    assert_eq!(list.get(start), model.get(start).map(Vec::as_slice));
    let mut expected = model.iter().map(Vec::as_slice).skip(start).take(len);
    let mut actual = list.range(start..start + len);
    let mut folded = Vec::new();
    actual.clone().for_each(|element| folded.push(element));
    assert!(expected.clone().eq(folded));
    for _ in 0..=expected.len() {
        assert_eq!(actual.len(), expected.len());
        turns = turns.rotate_left(1);
        match turns & 1 {
            0 => assert_eq!(actual.next(), expected.next()),
            _ => assert_eq!(actual.next_back(), expected.next_back()),
        }
    }
}

fn assert_same(list: &List, model: &Model) {
    assert!(list.view().iter().eq(model.iter().map(Vec::as_slice)));
    assert_eq!(list.view().element_bytes(), model.iter().map(Vec::len).sum());
    assert!(list.heap_bytes() >= list.view().element_bytes());
}

fn apply(op: Op, list: &mut List, model: &mut Model, snapshot: &mut (List, Model)) {
    match op {
        Op::Push { left, element } => push(list, model, left, element),
        Op::PushMany { left, element, stride, count } => {
            for step in 0..u16::from(count) * 2 {
                let varied = element.0.wrapping_add((step as u8).wrapping_mul(stride % 4));
                push(list, model, left, Element(if stride < 224 { varied % 240 } else { varied }));
            }
        }
        Op::Pop { left } => pop(list, model, left),
        Op::PopMany { left, count } => (0..count).for_each(|_| pop(list, model, left)),
        Op::Set { index, element } => {
            if let Some(index) = usize::from(index).checked_rem(model.len()) {
                list.set(index, &element.bytes());
                model[index] = element.bytes();
            }
        }
        Op::Insert { index, element } => {
            let index = usize::from(index) % (model.len() + 1);
            list.insert(index, &element.bytes());
            model.insert(index, element.bytes());
        }
        Op::RemoveEqual { left, element, limit } => {
            let (unwanted, limit) = (element.bytes(), limit.map_or(usize::MAX, usize::from));
            let expected = remove_equal(model, left, &unwanted, limit);
            assert_eq!(list.remove_equal(&unwanted, end(left), limit), expected);
        }
        Op::Trim { left, right } => {
            let kept = model.len() * usize::from(left) / 512
                ..model.len() + 1 - model.len() * usize::from(right) / 512;
            list.trim(kept.clone());
            *model = model.drain(..).take(kept.end).skip(kept.start).collect();
        }
        Op::Read { start, len, turns } => {
            let [start, len] = [start, len].map(|n| usize::from(n) % (model.len() + 2));
            read(list.view(), model, start, len, turns);
        }
        Op::Snapshot => {
            assert_same(&snapshot.0, &snapshot.1);
            *snapshot = (list.clone(), model.clone());
        }
        Op::Reload => {
            if let Some(bytes) = list.as_packed() {
                read(ListRef::from_packed(bytes), model, 0, model.len(), 0);
                *list = List::from_packed(list.clone().into_packed().unwrap());
            }
        }
    }
}

pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let (mut list, mut model) = (List::new(), Model::new());
    let mut snapshot = Default::default();
    while !input.is_empty()
        && let Ok(op) = input.arbitrary()
    {
        apply(op, &mut list, &mut model, &mut snapshot);
        assert_eq!(list.len(), model.len());
    }
    assert_same(&list, &model);
    assert_same(&snapshot.0, &snapshot.1);
    list.trim(0..0);
    assert_eq!(list.as_packed(), Some(&[][..]));
}
