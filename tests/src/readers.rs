//! Any bytes, offered to each reader of files. What it takes must come out again the same.

use shardis::{Builder, Eviction, Fsync, ManualClock, Store, prelude::*};

use crate::contents::{Calls, Contents};
use crate::sim_fs::SimFs;

fn on(fs: &SimFs) -> Builder {
    let builder = Store::builder().shards(2).clock(ManualClock::at_ms(1 << 40));
    builder.max_memory(64 << 20, Eviction::Never).file_system(fs.clone())
}

/// As an RDB file. A checksum of zero is added, so that the contents are not refused for that.
pub fn rdb(bytes: &[u8]) {
    let fs = SimFs::new(0);
    fs.put("/in.rdb", &[bytes, &[0; 8]].concat());
    let (store, again) = (on(&fs).open().unwrap(), on(&fs).open().unwrap());
    if store.load_rdb("/in.rdb").is_err() {
        return assert_eq!(store.stats().unwrap().keys, 0);
    }
    store.save_rdb("/out.rdb").unwrap();
    again.load_rdb("/out.rdb").unwrap();
    Contents::of(&store).assert_same(&Contents::of(&again));
}

/// As a payload for `RESTORE`, from Redis and from Valkey.
pub fn payload(bytes: &[u8]) {
    for version in [14, 80] {
        let payload = [bytes, &[version, 0], &[0; 8]].concat();
        let store = on(&SimFs::new(0)).open().unwrap();
        let outcome = store.restore("key", &payload, None, false);
        let Some(dumped) = store.dump("key").unwrap() else { continue };
        let before = outcome.map(|()| Contents::of(&store)).unwrap();
        store.restore("key", &dumped, None, true).unwrap();
        before.assert_same(&Contents::of(&store));
    }
}

/// As a log, or as a manifest if it starts like one.
pub fn log(bytes: &[u8]) {
    let fs = SimFs::new(0);
    let manifest = if bytes.starts_with(b"file") { bytes } else { b"file log seq 1 type i" };
    fs.put("/data/appendonlydir/appendonly.aof.manifest", manifest);
    fs.put("/data/appendonlydir/log", bytes);
    let (before, open) = (fs.files(), || on(&fs).persist("/data", Fsync::EverySecond).open());
    let Ok(store) = open() else { return assert_eq!(fs.files(), before) };
    // A log may hold SPOP or the like, which Redis never writes and no two replays agree on.
    store.rewrite_log().unwrap();
    let contents = Contents::of(&store);
    drop(store);
    contents.assert_same(&Contents::of(&open().unwrap()));
}

/// As changes to a real payload of a stream, in each of its encodings, so that the fuzzer starts deep inside them.
pub fn stream(bytes: &[u8]) {
    let store = on(&SimFs::new(0)).open().unwrap();
    let mut client = crate::local::Local::new(&store);
    let requests = "xadd s 1-1 a 1; xadd s 1-2 a text; xadd s 7-0 b -5000 c x; xgroup create s g 0; \
        xreadgroup group g c count 2 streams s >; xdel s 1-1; xadd s idmp p i * a 2; xnack s g fail ids 1 1-2";
    let Some((&kind, edits)) = bytes.split_first() else { return };
    requests
        .split("; ")
        .take(if kind < 128 { 6 } else { 8 })
        .for_each(|request| _ = client.say(request));
    let mut body = store.dump("s").unwrap().unwrap();
    body.truncate(body.len() - 10);
    body[0] = [body[0], body[0], 15, 19, 21, 26, 27][usize::from(kind) % 7];
    for &[how, at, byte] in edits.as_chunks().0 {
        let at = 1 + usize::from(at) % (body.len() - 1);
        match how % 4 {
            0 => body.insert(at, byte),
            1 if body.len() > 2 => _ = body.remove(at),
            _ => body[at] = byte,
        }
    }
    payload(&body);
}
