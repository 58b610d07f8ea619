//! Checks a counter's two forms against each other, and that no bytes make it panic. The fuzzer uses it too.

use shardis_hyperloglog::*;

const SMALL: Limits = Limits { max_sparse_bytes: 1000 };

fn count(bytes: &[u8]) -> Result<u64, Error> {
    let mut union = Union::default();
    union.add(Counter::open(bytes)?).map(|()| union.count())
}

/// Takes `bytes` as items, as the registers of a sparse counter, and as damage to a sound one.
pub fn run(bytes: &[u8]) {
    let items = || bytes.windows(2).map(Register::of);
    let [mut sparse, mut dense] = [empty(), empty()];
    for item in items() {
        let is_new = !Counter::open(&sparse).unwrap().covers(item).unwrap();
        assert_eq!(
            [
                add(&mut sparse, [item], SMALL),
                add(&mut dense, [item], Limits { max_sparse_bytes: 0 })
            ],
            [Ok(is_new); 2]
        );
    }
    let expected = count(&dense);
    assert_eq!(
        [
            count(&sparse),
            Counter::open(&sparse).unwrap().count(),
            Counter::open(&dense).unwrap().count()
        ],
        [expected; 3]
    );

    let mut damaged = sparse.clone();
    if let [a, b, byte, ..] = *bytes {
        damaged[usize::from(u16::from_le_bytes([a, b])) % sparse.len()] = byte;
    }
    for mut other in [damaged, [&empty()[..HEADER_BYTES], bytes].concat(), bytes.to_vec()] {
        let (before, mut union) = (count(&other), Union::default());
        let added = add(&mut other, items(), SMALL);
        if before.is_ok() {
            assert!(added.is_ok() && count(&other).ok() >= expected.ok());
            union.add(Counter::open(&other).unwrap()).unwrap();
            let mut copy = empty();
            union.write_to(&mut copy, SMALL).unwrap();
            assert_eq!(count(&copy), count(&other));
        }
    }
}
