//! A blacklist of 200,000 users, as one big hash and as a bucketed one.

use shardis::recipes::BucketedHash;
use shardis::{Result, Store, prelude::*};

fn main() -> Result<()> {
    let (plain, store) = (Store::new(), Store::new());
    let blacklist = BucketedHash::open(&store, "blacklist", 2048)?;
    for user in (0..400_000).step_by(2) {
        plain.hset("blacklist", user, "spam")?;
        blacklist.set(user, "spam")?;
    }
    assert!(blacklist.contains(1234)? && !blacklist.contains(1235)?);
    assert_eq!(blacklist.len()?, 200_000);

    let [before, after] = [plain.inspect()?, store.inspect()?];
    for (name, report) in [("one hash", &before), ("bucketed", &after)] {
        let (all, biggest) = (report.total.bytes, report.biggest_by_bytes[0].size);
        println!("{name}: {all} bytes, of which the biggest key has {biggest}");
    }
    assert!(after.total.bytes < before.total.bytes);
    assert!(after.warnings.is_empty() && !before.warnings.is_empty());
    Ok(())
}
