//! Any bytes, offered to each reader of files. What it takes must come out again the same.

use shardis::{Builder, Eviction, Fsync, ManualClock, Store, prelude::*};

use crate::contents::Contents;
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
