//! `redis::Script`, rslock and apalis-redis each do their basic job on the server at `REDIS_URL`.

use std::time::Duration;

use anyhow::{Result, ensure};
use apalis::prelude::*;
use redis::Commands;
use tokio::time::{sleep, timeout};

const PATIENCE: Duration = Duration::from_secs(30);

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let url = std::env::var("REDIS_URL")?;
    let mut connection = redis::Client::open(&*url)?.get_connection()?;

    let script = redis::Script::new("return redis.call('incrby', KEYS[1], ARGV[1])");
    ensure!(script.key("rust-count").arg(7).invoke::<i64>(&mut connection)? == 7);
    println!("redis::Script: ok");

    let locks = rslock::LockManager::new(vec![&*url]);
    let lock = locks.lock("rust-lock", PATIENCE).await?;
    ensure!(connection.exists::<_, bool>("rust-lock")?);
    locks.unlock(&locks.extend(&lock, PATIENCE).await?).await;
    ensure!(!connection.exists::<_, bool>("rust-lock")?);
    println!("rslock: ok");

    let mut storage = apalis_redis::RedisStorage::new(apalis_redis::connect(&*url).await?);
    storage.push(41u32).await?;
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let run = move |number: u32, worker: WorkerContext| {
        let sender = sender.clone();
        async move {
            sender.send(number + 1)?;
            sleep(Duration::from_millis(10)).await;
            Ok::<_, BoxDynError>(worker.stop()?)
        }
    };
    timeout(PATIENCE, WorkerBuilder::new("worker").backend(storage).build(run).run()).await??;
    ensure!(receiver.try_recv()? == 42);
    println!("apalis-redis: ok");
    Ok(())
}
