//! shardis alone, through each way of calling it, on a small store and a large one.

use std::hint::black_box;
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use shardis::bitmap::BitUnit;
use shardis::{BloomOptions, Store, cmd, prelude::*};

const GROUP: usize = 32;
const VALUE: &str = "sixteen byte val";

/// Each iteration uses the next 32 keys, in an order that the hardware cannot predict.
fn keyed(criterion: &mut Criterion, len: usize) {
    let keys: Vec<_> = (0..len).map(|id| format!("key:{:012}", id * 7919 % len)).collect();
    let store = Store::new();
    (0..len).for_each(|id| store.set(format!("key:{id:012}"), VALUE).unwrap());
    let mut group = criterion.benchmark_group(format!("{len} keys"));
    group.throughput(Throughput::Elements(GROUP as u64));
    let mut groups = keys.as_chunks::<GROUP>().0.iter().cycle();
    let mut bench = |name: &str, run: &dyn Fn(&[String])| {
        group.bench_function(name, |bencher| bencher.iter(|| run(groups.next().unwrap())));
    };
    bench("get", &|keys| keys.iter().for_each(|key| _ = black_box(store.get(key))));
    bench("get_with", &|keys| {
        keys.iter().for_each(|key| _ = black_box(store.get_with(key, <[u8]>::len)))
    });
    bench("mget", &|keys| _ = black_box(store.mget(keys)));
    bench("batch of gets", &|keys| {
        let mut batch = store.batch();
        let replies: Vec<_> = keys.iter().map(|key| batch.push(cmd::get(key))).collect();
        batch.run().unwrap();
        replies.into_iter().for_each(|reply| _ = black_box(reply.take()));
    });
    bench("set", &|keys| keys.iter().for_each(|key| store.set(key, VALUE).unwrap()));
    bench("mset", &|keys| {
        store.mset(&keys.iter().map(|key| (key, VALUE)).collect::<Vec<_>>()).unwrap()
    });
    bench("batch of sets", &|keys| {
        let mut batch = store.batch();
        keys.iter().for_each(|key| _ = batch.push(cmd::set(key, VALUE)));
        batch.run().unwrap();
    });
    bench("transaction on two keys", &|keys| {
        for pair in keys.chunks(2) {
            let copy = store.transaction(pair, |tx| {
                let value = tx.read(cmd::get(&pair[0]))?.unwrap_or_default();
                Ok(tx.queue(cmd::set(&pair[1], value)))
            });
            copy.unwrap().take().unwrap();
        }
    });
    let hour = Duration::from_secs(3600);
    bench("set_ex", &|keys| keys.iter().for_each(|key| store.set_ex(key, VALUE, hour).unwrap()));
    store.bf_reserve("filter", BloomOptions::new(len as u64, 0.01)).unwrap();
    bench("bf_add", &|keys| keys.iter().for_each(|key| _ = store.bf_add("filter", key).unwrap()));
    bench("bf_mexists", &|keys| _ = black_box(store.bf_mexists("filter", keys)));
    group.throughput(Throughput::Elements(len as u64));
    group.bench_function("scan", |bencher| bencher.iter(|| store.scan("key:*7").count()));
}

fn commands(criterion: &mut Criterion) {
    keyed(criterion, 10_000);
    keyed(criterion, 2_000_000);

    let store = Store::new();
    criterion.bench_function("incr", |bencher| bencher.iter(|| store.incr("count")));
    criterion.bench_function("incr_by_float", |bencher| {
        bencher.iter(|| store.incr_by_float("sum", 0.25))
    });
    store.set("bits", vec![0x5A; 1 << 20]).unwrap();
    criterion.bench_function("setbit", |bencher| bencher.iter(|| store.setbit("bits", 77, true)));
    criterion.bench_function("bitcount of 1 MiB", |bencher| {
        bencher.iter(|| store.bitcount("bits", .., BitUnit::Byte))
    });
}

criterion_group! {
    name = benches;
    config = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_millis(600));
    targets = commands
}
criterion_main!(benches);
