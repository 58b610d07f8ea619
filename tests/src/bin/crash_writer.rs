//! Writes to a folder from two threads and rewrites its log until it is killed. It prints each
//! writer's number and count once a write has returned.

use std::io::Write;

use shardis::{Fsync, Result, Store, cmd};

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let fsync = if args[2] == "always" { Fsync::Always } else { Fsync::EverySecond };
    let store = Store::builder().persist(&args[1], fsync).open()?;
    for writer in 0..2 {
        let store = store.clone();
        std::thread::spawn(move || {
            let keys = [format!("count:{writer}"), format!("echo:{writer}"), "total".into()];
            loop {
                let count = store.transaction(&keys, |tx| {
                    let count = tx.queue(cmd::incr(&keys[0]));
                    tx.queue(cmd::hincr_by(&keys[1], "count", 1));
                    tx.queue(cmd::zincr_by(&keys[2], "count", 1.0));
                    Ok(count)
                });
                let line = format!("{writer} {}\n", count.unwrap().take().unwrap());
                std::io::stdout().write_all(line.as_bytes()).unwrap();
            }
        });
    }
    loop {
        store.rewrite_log()?;
    }
}
