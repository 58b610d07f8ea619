//! What 100,000 pairs cost as one hash, as strings and as small hashes:
//! `cargo run --release --example three_ways`.

use shardis::{Result, Store, prelude::*};

const PAIRS: usize = 100_000;

fn main() -> Result<()> {
    measure("one big hash", "test:big:hash", |store, i| {
        store.hset("test:big:hash", format!("key_{i}"), format!("value_{i}")).map(drop)
    })?;
    measure("strings", "test:str:key_0", |store, i| {
        store.set(format!("test:str:key_{i}"), format!("value_{i}"))
    })?;
    measure("1,000 hashes of 100", "test:small:hash_0", |store, i| {
        let (key, i) = (format!("test:small:hash_{}", i / 100), i % 100);
        store.hset(key, format!("key_{i}"), format!("value_{i}")).map(drop)
    })
}

fn measure(way: &str, some_key: &str, put: impl Fn(&Store, usize) -> Result<()>) -> Result<()> {
    let store = Store::new();
    (0..PAIRS).try_for_each(|i| put(&store, i))?;
    let (bytes, encoding) = (store.stats()?.bytes, store.object_encoding(some_key)?);
    let each = bytes as f64 / PAIRS as f64;
    println!("{way:<20} {bytes:>8} bytes  {each:>4.1} a pair  {}", encoding.unwrap_or_default());
    Ok(())
}
