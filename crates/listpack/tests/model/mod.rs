//! Random edits applied to a listpack and to a `Vec` of rows. The fuzz target shares this file.

use std::array;

use arbitrary::{Arbitrary, Unstructured};
use shardis_listpack::{IndexedPairs, Listpack, ListpackRef};

/// Drawn from few strings, so that keys repeat. One in 256 needs a wide length.
#[derive(Arbitrary, Clone, Copy, Debug)]
struct Text(u8);

impl Text {
    fn bytes(self) -> Vec<u8> {
        let length = match self.0 {
            255 => 256,
            254 => 255,
            other => usize::from(other % 23),
        };
        vec![self.0; length]
    }
}

#[derive(Arbitrary, Debug)]
enum Op {
    Push([Text; 2]),
    Insert(u8, [Text; 2]),
    InsertAll(u8, [[Text; 2]; 12]),
    Replace { row: u8, column: u8, text: Text },
    Remove(u8),
    RemoveRange { start: u8, count: u8 },
    DropLength(u8),
    SplitAndRejoin(u8),
}

type Row<const N: usize> = [Vec<u8>; N];

fn owned<const N: usize>(texts: &[Text; 2]) -> Row<N> {
    array::from_fn(|column| texts[column].bytes())
}

fn lent<const N: usize>(row: &Row<N>) -> [&[u8]; N] {
    row.each_ref().map(Vec::as_slice)
}

/// Panics if any kind of listpack disagrees with the model.
pub fn run(bytes: &[u8]) {
    let mut input = Unstructured::new(bytes);
    let mut ops = Vec::new();
    while !input.is_empty() && ops.len() < 2000 {
        ops.push(input.arbitrary().expect("any bytes make an operation"));
    }
    check::<1, false>(&ops, |_, _| {});
    check::<1, true>(&ops, check_lookups);
    check::<2, true>(&ops, check_lookups);
    check_indexed(&ops);
}

/// Replays the edits that an index supports, keeping keys distinct.
fn check_indexed(ops: &[Op]) {
    let (mut pairs, mut model) = (IndexedPairs::new(Listpack::new()), Vec::<Row<2>>::new());
    for op in ops {
        let (rows, removes) = match op {
            Op::Push(texts) => (std::slice::from_ref(texts), false),
            Op::InsertAll(_, texts) => (&texts[..], false),
            Op::Insert(_, texts) => (std::slice::from_ref(texts), true),
            _ => continue,
        };
        for row in rows.iter().map(owned::<2>) {
            match pairs.find(&row[0]).map(|(position, _)| position) {
                Some(position) if removes => {
                    pairs.remove(position);
                    assert_eq!(model.remove(position.index())[0], row[0]);
                }
                Some(position) => {
                    pairs.replace_value(position, &row[1]);
                    model[position.index()] = row;
                }
                None => {
                    pairs.push(&row[0], &row[1]);
                    model.push(row);
                }
            }
        }
    }
    assert!(pairs.view().iter().eq(model.iter().map(lent)));
    check_lookups(pairs.view(), &model);
    for key in (0..=255).map(|byte| Text(byte).bytes()) {
        assert_eq!(pairs.find(&key), pairs.view().find(&key));
    }
}

fn check<const N: usize, const KEYED: bool>(
    ops: &[Op],
    check_more: fn(ListpackRef<'_, N, KEYED>, &[Row<N>]),
) {
    let (mut pack, mut model) = (Listpack::<N, KEYED>::new(), Vec::new());
    for op in ops {
        apply(op, &mut pack, &mut model);
        assert_eq!((pack.len(), pack.as_bytes().is_empty()), (model.len(), model.is_empty()));
        assert!(pack.view().iter().eq(model.iter().map(lent)), "after {op:?}");
    }
    let view = pack.view();
    assert!(view.iter().rev().eq(model.iter().rev().map(lent)));
    for index in 0..=model.len() {
        assert_eq!(view.get(index), model.get(index).map(lent));
        assert_eq!(view.range(index / 2..index).len(), index - index / 2);
        assert_eq!(view.range(index / 2..index).next_back(), model[..index].last().map(lent));
    }
    check_more(view, &model);
}

fn apply<const N: usize, const KEYED: bool>(
    op: &Op,
    pack: &mut Listpack<N, KEYED>,
    model: &mut Vec<Row<N>>,
) {
    let rows = model.len();
    let gap = |at: &u8| usize::from(*at) % (rows + 1);
    match op {
        Op::Push(texts) => {
            pack.push(lent(&owned(texts)));
            model.push(owned(texts));
        }
        Op::Insert(at, texts) => {
            pack.insert(gap(at), lent(&owned(texts)));
            model.insert(gap(at), owned(texts));
        }
        Op::InsertAll(at, texts) => {
            let new = texts.each_ref().map(owned);
            pack.insert_all(gap(at), new.iter().map(lent));
            model.splice(gap(at)..gap(at), new);
        }
        Op::Replace { row, column, text } => {
            if let Some(position) = pack.view().position(gap(row)) {
                pack.replace(position, usize::from(*column) % N, &text.bytes());
                model[gap(row)][usize::from(*column) % N] = text.bytes();
            }
        }
        Op::Remove(at) => {
            if gap(at) < rows {
                pack.remove(gap(at));
                model.remove(gap(at));
            }
        }
        Op::RemoveRange { start, count } => {
            let range = gap(start)..rows.min(gap(start) + usize::from(count % 8));
            pack.remove_range(range.clone());
            model.drain(range);
        }
        Op::DropLength(length) => {
            pack.retain(|row| row[0].len() != usize::from(length % 23));
            model.retain(|row| row[0].len() != usize::from(length % 23));
        }
        Op::SplitAndRejoin(at) => {
            let mut back = Listpack::<N, KEYED>::new();
            back.insert_all(0, pack.view().range(gap(at)..pack.len()));
            pack.remove_range(gap(at)..pack.len());
            pack.insert_all(0, back.view().iter());
            model.rotate_left(gap(at));
        }
    }
}

fn check_lookups<const N: usize>(view: ListpackRef<'_, N, true>, model: &[Row<N>]) {
    for key in (0..=255).map(|byte| Text(byte).bytes()) {
        let expected = model.iter().position(|row| row[0] == key).map(|at| (at, lent(&model[at])));
        assert_eq!(view.find(&key).map(|(position, row)| (position.index(), row)), expected);
    }
}
