//! A bounded cache in front of a slow source: `cargo run --release --example cache`.

use std::time::{Duration, Instant};

use shardis::{Eviction, Store, prelude::*};

const REQUESTS: u64 = 2_000_000;

fn main() -> shardis::Result<()> {
    let store = Store::builder().max_memory(8 << 20, Eviction::AllKeys).open()?;
    let start = Instant::now();
    for request in 0..REQUESTS {
        let key = format!("user:{}", popular_user(request));
        if store.get(&key)?.is_none() {
            let profile = format!("{{\"name\": \"{key}\", \"plan\": \"free\"}}");
            store.set_ex(&key, profile, Duration::from_secs(60))?;
        }
    }
    let stats = store.stats()?;
    println!("{REQUESTS} requests in {:.0?}", start.elapsed());
    println!("{} hits, {} misses, {} evictions", stats.hits, stats.misses, stats.evictions);
    println!("{} keys in {} of {} bytes", stats.keys, stats.bytes, 8 << 20);
    Ok(())
}

/// One of a million users, the low numbers far more often than the high.
fn popular_user(request: u64) -> u64 {
    let uniform = request.wrapping_mul(0x9E37_79B9_7F4A_7C15) as f64 / u64::MAX as f64;
    1e6f64.powf(uniform) as u64
}
