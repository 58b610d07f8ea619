//! The heap and its containers against plain ones. One test, since the heap is the process's.

use std::collections::VecDeque;
use std::rc::Rc;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis_heap::{Deque, HeapBox, HeapVec, Shared, SharedBytes, usage};

#[repr(align(256))]
struct Aligned(u8);

/// Each vector is filled with its own byte, so an overlap or a released page shows.
fn blocks_keep_their_bytes(seed: u64) {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut blocks: Vec<_> =
        (0..200).map(|_| (HeapVec::new(), HeapBox::from(Aligned(0)))).collect();
    let mut lens = vec![0; blocks.len()];
    for _ in 0..6000 {
        let at = rng.random_range(0..blocks.len());
        let bits = if rng.random_ratio(1, 100) { 24 } else { rng.random_range(0..18) };
        let (len, (bytes, aligned)) = (rng.random_range(0..1 << bits), &mut blocks[at]);
        assert!(bytes[..] == vec![at as u8; lens[at]] && aligned.0 == lens[at] as u8);
        if rng.random() {
            *bytes = HeapVec::new();
        }
        bytes.truncate(len);
        bytes.shrink_to_fit();
        bytes.resize(len, at as u8);
        (lens[at], *aligned) = (len, Aligned(len as u8).into());
        assert!(std::ptr::from_ref::<Aligned>(aligned).is_aligned());
    }
}

fn a_deque_agrees_with_the_standard_one() {
    let (mut rng, witness) = (SmallRng::seed_from_u64(1), Rc::new(()));
    let (mut deque, mut plain) = (Deque::default(), VecDeque::new());
    for step in 0..4000 {
        let (item, at) = ((step, witness.clone()), rng.random_range(0..=plain.len()));
        match rng.random_range(if step / 500 % 2 == 0 { 0..5 } else { 2..5 }) {
            0 => _ = (deque.push_front(item.clone()), plain.push_front(item)),
            1 => _ = (deque.push_back(item.clone()), plain.push_back(item)),
            2 => _ = (deque.insert(at, item.clone()), plain.insert(at, item)),
            3 => assert_eq!(deque.pop_front(), plain.pop_front()),
            _ => assert_eq!(deque.pop_back(), plain.pop_back()),
        }
        assert!(deque.iter().eq(&plain) && deque.clone().iter().eq(&plain));
    }
    deque.push_back((0, witness.clone()));
    drop((deque, plain));
    assert_eq!(Rc::strong_count(&witness), 1);
}

fn writes_leave_other_owners_alone() {
    let (mut number, mut text) = (Shared::new(1), SharedBytes::concat(&[b"a", b"b"]));
    let (old_number, old_text) = (number.clone(), text.clone());
    *number.make_mut() += 1;
    text.extend_with_zeros(3, 3);
    text.extend_with_zeros(4, 100);
    let longer = text.clone();
    text.make_mut()[0] = b'c';
    assert_eq!((*old_number, *number, text.capacity()), (1, 2, 100));
    assert_eq!([&*old_text, &*longer, &*text], [&b"ab"[..], b"ab\0\0", b"cb\0\0"]);
}

/// Every twentieth block stays, so no chunk is wholly free.
fn free_pages_between_live_blocks_go_back() {
    let mut blocks: Vec<_> = (0..2000).map(|at| (at, SharedBytes::zeroed(20_000))).collect();
    blocks.retain(|(at, _)| at % 20 == 0);
    assert!(usage().resident_bytes <= 4 << 20, "{:?}", usage());
}

#[test]
fn the_heap_keeps_what_is_live_and_gives_back_the_rest() {
    std::thread::scope(|scope| {
        (0..3).for_each(|seed| _ = scope.spawn(move || blocks_keep_their_bytes(seed)));
    });
    a_deque_agrees_with_the_standard_one();
    writes_leave_other_owners_alone();
    free_pages_between_live_blocks_go_back();
    let left = usage();
    assert!(left.used_bytes == 0 && left.resident_bytes <= 1 << 20, "{left:?}");
}
