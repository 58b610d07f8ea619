//! The stream against its model, and what it promises about memory and producers.

mod model;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use shardis_stream::{Error, Id, Limits, Retention, Stream};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn agrees_with_plain_maps(bytes in vec(any::<u8>(), 0..600)) {
        model::run(&bytes);
    }
}

#[test]
fn an_entry_costs_under_ten_bytes_beyond_its_values() {
    let mut stream = Stream::new();
    for number in 1..=50_000 {
        let id = Id::new(1_700_000_000_000 + number / 3, number % 3);
        stream
            .add(id, &[(b"sensor", b"kitchen"), (b"reading", b"21.5")], Limits::default(), &mut ())
            .unwrap();
    }
    assert!(stream.heap_bytes() < stream.len() * (11 + 10), "{}", stream.heap_bytes());
}

#[test]
fn huge_names_and_values_read_back() {
    let (mut stream, huge) = (Stream::new(), vec![7; 100_000]);
    let unlimited = Limits { max_block_entries: 0, max_block_bytes: 0 };
    let entries = [(&huge[..], &b"v"[..]), (b"a", &huge), (b"a", b"b")];
    (1..)
        .zip(entries)
        .for_each(|(ms, field)| stream.add(Id::new(ms, 0), &[field], unlimited, &mut ()).unwrap());
    let read = stream
        .range(..)
        .flat_map(|it| it.fields)
        .map(|(name, value)| (name.to_vec(), value.to_vec()));
    assert!(read.eq(entries.map(|(name, value)| (name.to_vec(), value.to_vec()))));
}

#[test]
fn a_producers_names_are_kept_only_for_their_time_and_number() {
    let mut stream = Stream::new();
    stream.set_retention(Retention { seconds: 10, names: 2 }, &mut ()).unwrap();
    for (ms, name) in [(1, b"a"), (2, b"b"), (3, b"c")] {
        stream.add(Id::new(ms, 0), &[(b"f", b"v")], Limits::default(), &mut ()).unwrap();
        stream.name_entry(Id::new(ms, 0), (b"p", name), ms, &mut ()).unwrap();
    }
    let find = |name, now_ms| stream.idempotence().unwrap().find(b"p", name, now_ms);
    assert_eq!(
        [find(b"a", 5), find(b"b", 10_001), find(b"b", 10_002)],
        [None, Some(Id::new(2, 0)), None]
    );
    assert_eq!(stream.name_entry(Id::new(1, 0), (b"p", b"c"), 5, &mut ()), Err(Error::NameInUse));
    let before = stream.heap_bytes();
    stream.name_entry(Id::new(1, 0), (b"q", b"c"), 20_000, &mut ()).unwrap();
    assert!(stream.heap_bytes() < before);
}

#[test]
fn a_name_that_is_used_again_after_its_time_is_the_newest() {
    let mut stream = Stream::new();
    stream.set_retention(Retention { seconds: 10, names: 2 }, &mut ()).unwrap();
    for (ms, name) in [(1, b"a"), (9_000, b"b"), (11_000, b"a"), (11_001, b"c")] {
        stream.add(Id::new(ms, 0), &[(b"f", b"v")], Limits::default(), &mut ()).unwrap();
        stream.name_entry(Id::new(ms, 0), (b"p", name), ms, &mut ()).unwrap();
    }
    let find = |name| stream.idempotence().unwrap().find(b"p", name, 11_002);
    assert_eq!([find(b"a"), find(b"b")], [Some(Id::new(11_000, 0)), None]);
}
