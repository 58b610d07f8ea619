//! A store at a limit that evicts nothing: no command passes it, and its folder reopens whole.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::{Error, Eviction, Fsync, ManualClock, Store, prelude::*};
use shardis_tests::contents::Contents;
use shardis_tests::generate::{Generator, Request};
use shardis_tests::local::Local;
use shardis_tests::miscounts;
use shardis_tests::sim_fs::SimFs;

const HOUR: Duration = Duration::from_secs(3600);
const MIB: usize = 1 << 20;
const KEYS: [&str; 11] = ["s0", "s1", "s2", "h0", "h1", "l0", "l1", "t0", "t1", "z0", "z1"];

fn open(fs: &SimFs, limit: usize, eviction: Eviction) -> Store {
    let builder = Store::builder().file_system(fs.clone()).persist("/data", Fsync::EverySecond);
    builder.clock(ManualClock::at_ms(1 << 40)).max_memory(limit, eviction).open().unwrap()
}

#[track_caller]
fn assert_reopens_whole(store: &Store, fs: &SimFs, limit: usize, eviction: Eviction) {
    store.sync().unwrap();
    Contents::of(store).assert_same(&Contents::of(&open(&fs.after_kill(), limit, eviction)));
}

/// Adds until that is refused, and returns how many went in.
fn fill<T>(mut add: impl FnMut(usize) -> shardis::Result<T>) -> usize {
    let (count, refusal) = (0..).find_map(|id| Some((id, add(id).err()?))).unwrap();
    assert!(matches!(refusal, Error::OutOfMemory { .. }), "{refusal}");
    count
}

fn fill_the_last_scraps(store: &Store) {
    (0..2000).for_each(|id| _ = store.set(format!("scrap:{id}"), ""));
    fill(|id| store.set(format!("last:{id}"), ""));
}

/// A key of each name that requests are generated for. One of each pair of collections is as big as
/// its packed form allows, so that one more element multiplies its size.
fn add_group(store: &Store, group: usize) -> shardis::Result<()> {
    let [s0, s1, s2, h0, h1, l0, l1, t0, t1, z0, z1] = KEYS.map(|key| format!("{key}:{group}"));
    store.mset(&[(s0, "1"), (s1, "ohmytext"), (s2, "")])?;
    let numbers: Vec<_> = (0..512).collect();
    store.hset_many(h0, &numbers.iter().map(|&it| (it, "")).collect::<Vec<_>>())?;
    store.sadd_many(t0, &numbers)?;
    (0..128).try_for_each(|number| store.zadd(&z0, number, 1.0).map(drop))?;
    for member in ["a", "b", "c", "ab"] {
        store.hset(&h1, member, 1)?;
        store.sadd(&t1, member)?;
        store.zadd(&z1, member, 2.0)?;
        [&l0, &l1].into_iter().try_for_each(|key| store.rpush(key, member).map(drop))?;
    }
    Ok(())
}

/// Requests for each command that the table says writes.
fn writes(each: usize) -> BTreeMap<Vec<u8>, Vec<Request>> {
    let table = Local::new(&Store::new()).call(&["command"]);
    let writes = table.items().iter().map(|command| command.items());
    let writes = writes.filter(|info| info[2].items().iter().any(|flag| flag.text() == b"write"));
    let mut writes: BTreeMap<_, _> = writes.map(|info| (info[0].text().to_vec(), vec![])).collect();
    let mut rng = SmallRng::seed_from_u64(1);
    let mut generator = Generator::new(|below| rng.random_range(0..below));
    for _ in 0..each * 1000 {
        for request in [generator.request(), generator.bloom_request()] {
            let wanted = writes.get_mut(&request[0]).filter(|requests| requests.len() < each);
            wanted.into_iter().for_each(|requests| requests.push(request.clone()));
        }
    }
    assert!(writes.len() > 90, "{}", writes.len());
    assert_eq!(writes.iter().find(|(_, requests)| requests.len() < each), None);
    writes
}

#[test]
fn no_command_in_the_table_passes_the_limit() {
    const LIMIT: usize = 128 << 10;
    let full = SimFs::new(0);
    let store = open(&full, LIMIT, Eviction::Never);
    let groups = fill(|group| add_group(&store, group));
    store.rewrite_log().unwrap();
    for (name, requests) in writes(4 * groups) {
        let (fs, name) = (full.after_kill(), name.escape_ascii());
        let store = open(&fs, LIMIT, Eviction::Never);
        fill_the_last_scraps(&store);
        for (number, mut request) in requests.into_iter().enumerate() {
            let keys =
                request.iter_mut().filter(|word| KEYS.iter().any(|it| it.as_bytes() == *word));
            keys.for_each(|key| key.extend(format!(":{}", number % groups).bytes()));
            Local::new(&store).call_raw(&request);
            assert!(store.stats().unwrap().bytes <= LIMIT, "{name}: {:?}", store.stats());
        }
        assert_eq!(miscounts(&store), [""; 0], "{name}");
        store.sync().unwrap();
        let keys = |store: &Store| store.stats().unwrap().keys;
        assert_eq!(keys(&open(&fs.after_kill(), LIMIT, Eviction::Never)), keys(&store), "{name}");
    }
}

#[test]
fn a_deadline_for_each_key_stays_within_the_limit() {
    let fs = SimFs::new(0);
    let store = open(&fs, MIB, Eviction::Never);
    let keys = fill(|id| store.set(id.to_string(), 1));
    let expiring = (0..keys).filter(|id| store.expire(id.to_string(), HOUR).is_ok()).count();
    assert!((1..keys).contains(&expiring), "{expiring} of {keys}");
    assert!(store.stats().unwrap().bytes <= MIB, "{:?}", store.stats());
    assert_reopens_whole(&store, &fs, MIB, Eviction::Never);
}

#[test]
fn a_word_moved_into_each_set_of_integers_stays_within_the_limit() {
    let (fs, numbers) = (SimFs::new(0), (0..512).collect::<Vec<_>>());
    let store = open(&fs, MIB, Eviction::Never);
    store.sadd_many("words", &(0..1000).map(|id| format!("w{id}")).collect::<Vec<_>>()).unwrap();
    let sets = fill(|id| store.sadd_many(id.to_string(), &numbers));
    let moves = (0..sets).map(|id| store.smove("words", id.to_string(), format!("w{id}")));
    let moved = moves.filter(Result::is_ok).count();
    assert!(moved < sets && store.stats().unwrap().bytes <= MIB);
    assert_eq!(store.scard("words"), Ok(1000 - moved));
    assert_reopens_whole(&store, &fs, MIB, Eviction::Never);
}

#[test]
fn writes_that_add_nothing_go_on() -> shardis::Result<()> {
    for fields in [3, 600] {
        let store = Store::builder().max_memory(MIB, Eviction::Never).open()?;
        store.mset(&[("a", [1; 900]), ("b", [1; 900])])?;
        (0..fields).try_for_each(|field| store.hset("hash", field, 1000).map(drop))?;
        store.zadd("board", "alice", 1.0)?;
        store.sadd("set", "alice")?;
        store.rpush("list", "alice")?;
        fill(|id| store.set(id.to_string(), [0; 100]));
        fill_the_last_scraps(&store);
        for round in 2..200 {
            store.mset(&[("a", [round; 900]), ("b", [round; 900])])?;
            store.hset("hash", 0, 2000)?;
            store.hset_many("hash", &[(0, 3000), (1, 3000)])?;
            store.hincr_by("hash", 2, 1)?;
            store.zadd("board", "alice", 1.0)?;
            store.sadd("set", "alice")?;
            store.lset("list", 0, "bruce")?;
        }
        assert_eq!(store.hget("hash", 2)?.unwrap(), "1198");
    }
    Ok(())
}

#[test]
fn a_lone_hash_that_nearly_fills_an_evicting_store_survives_reopening() {
    for value_bytes in [10, 100, 3000] {
        let fs = SimFs::new(0);
        let store = open(&fs, MIB, Eviction::AllKeys);
        let add = |field: usize| store.hset("hash", field, vec![7; value_bytes]);
        let fields = (0..).take_while(|&field| add(field).is_ok()).count();
        assert!(store.hlen("hash") == Ok(fields) && store.stats().unwrap().bytes > MIB * 9 / 10);
        assert_reopens_whole(&store, &fs, MIB, Eviction::AllKeys);
        store.rewrite_log().unwrap();
        assert_reopens_whole(&store, &fs, MIB, Eviction::AllKeys);
    }
}

#[test]
fn writes_to_unused_databases_do_not_pass_the_limit() {
    const LIMIT: usize = 256 << 10;
    let store = Store::builder().max_memory(LIMIT, Eviction::Never).open().unwrap();
    fill_the_last_scraps(&store);
    for (db, id) in (1..16).flat_map(|db| (0..50).map(move |id| (db, id))) {
        let (other, key) = (store.db(db).unwrap(), format!("scrap:{id}"));
        assert_eq!(other.del("absent"), Ok(false));
        assert!(other.set(&key, "").is_err_and(|error| error.is_full()));
        Local::new(&store).call(&["move", &key, &db.to_string()]);
        assert!(store.stats().unwrap().bytes <= LIMIT, "{:?}", store.stats());
    }
}
