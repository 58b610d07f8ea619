//! Futures beside blocking calls, and beside redis-rs's multiplexed connection.

use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use harness::report::{self, figure};
use harness::{median, turns};
use shardis::{Fsync, Remote, Store, cmd, prelude::*};
use shardis_servers::{Program, Server};
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

const WRITERS: usize = 64;

fn row(name: &str, [ours, theirs]: [f64; 2]) {
    report::row(&[name, &figure(ours), &figure(theirs), &(figure(theirs / ours) + "x")]);
}

/// Each contender makes `calls`, in turns. The figure is the time of one in seconds.
fn time(rounds: usize, calls: usize, contenders: [&dyn Fn(); 2]) -> [f64; 2] {
    let mut samples = [Vec::new(), Vec::new()];
    for turn in turns(rounds, 2) {
        let start = Instant::now();
        contenders[turn]();
        samples[turn].push(start.elapsed().as_secs_f64() / calls as f64);
    }
    samples.map(median)
}

/// Runs `tasks` of what `task` makes, to their end.
fn spawn<F: Future<Output = ()> + Send + 'static>(
    runtime: &Runtime,
    tasks: usize,
    task: impl Fn(usize) -> F,
) {
    runtime.block_on(async { (0..tasks).map(task).collect::<JoinSet<_>>().join_all().await });
}

pub fn run() -> Result<()> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    in_memory(&runtime);
    synced(&runtime)?;
    remote(&runtime)
}

fn in_memory(runtime: &Runtime) {
    report::head("A call in memory, nanoseconds", &["call", "async", "blocking", "lead"]);
    let (store, keys): (_, Vec<_>) =
        (Store::new(), (0..10_000).map(|at| format!("key:{at:012}")).collect());
    let (futures, value) = (store.to_async(), [7; 16]);
    macro_rules! compare {
        ($name:ident($($argument:expr),*)) => {
            let ours = || runtime.block_on(async {
                for key in &keys {
                    black_box(futures.$name(key, $($argument),*).await.unwrap());
                }
            });
            let theirs = || keys.iter().for_each(|key| _ = black_box(store.$name(key, $($argument),*).unwrap()));
            row(stringify!($name), time(401, keys.len(), [&ours, &theirs]).map(|it| it * 1e9));
        };
    }
    compare!(set(&value));
    compare!(get());
    store.flushall().unwrap();
    compare!(incr());
    store.flushall().unwrap();
    compare!(hset("field", &value));
    compare!(hget("field"));
}

/// The median time of a 1 ms sleep, in a task of its own, while `work` runs.
fn sleep_during(runtime: &Runtime, work: impl FnOnce()) -> f64 {
    let (stop, mut stopped) = tokio::sync::oneshot::channel::<()>();
    let sleeper = runtime.spawn(async move {
        let mut samples = Vec::new();
        while samples.is_empty()
            || stopped.try_recv() == Err(tokio::sync::oneshot::error::TryRecvError::Empty)
        {
            let start = Instant::now();
            tokio::time::sleep(Duration::from_millis(1)).await;
            samples.push(start.elapsed().as_secs_f64() * 1e3);
        }
        median(samples)
    });
    work();
    drop(stop);
    runtime.block_on(sleeper).unwrap()
}

fn synced(runtime: &Runtime) -> Result<()> {
    const WRITES: usize = 30;
    report::head("64 tasks that write under `Always`", &["", "async", "blocking", "lead"]);
    let folder = tempfile::tempdir()?;
    let store = Store::builder().persist(folder.path(), Fsync::Always).open()?;
    let write = |is_async: bool| {
        spawn(runtime, WRITERS, |task| {
            let (store, key) = (store.to_async(), format!("key:{task}"));
            async move {
                for round in 0..WRITES {
                    if is_async {
                        store.set(&key, round).await.unwrap();
                    } else {
                        store.blocking().set(&key, round).unwrap();
                        tokio::task::yield_now().await;
                    }
                }
            }
        });
    };
    row(
        "a write, microseconds",
        time(5, WRITERS * WRITES, [&|| write(true), &|| write(false)]).map(|it| it * 1e6),
    );
    let busy = [(true, 20), (false, 1)].map(|(is_async, times)| {
        sleep_during(runtime, || (0..times).for_each(|_| write(is_async)))
    });
    row("another task's 1 ms sleep, ms", busy);
    let idle = sleep_during(runtime, || std::thread::sleep(Duration::from_millis(300)));
    println!("\nOn the idle runtime that sleep takes {} ms.", figure(idle));
    Ok(())
}

fn remote(runtime: &Runtime) -> Result<()> {
    report::head("A call on one Redis, microseconds", &["call", "Remote", "redis-rs", "lead"]);
    let server = Server::start(&Program::Redis)?;
    let remote = Remote::connect(&server.url())?.to_async();
    let plain =
        runtime.block_on(redis::Client::open(server.url())?.get_multiplexed_async_connection())?;
    macro_rules! compare {
        ($name:expr, $tasks:expr, $calls:expr, |$remote:ident| $ours:expr, |$plain:ident| $theirs:expr) => {
            let ours = || {
                spawn(runtime, $tasks, |_| {
                    let $remote = remote.clone();
                    async move {
                        for _ in 0..$calls {
                            black_box($ours);
                        }
                    }
                })
            };
            let theirs = || {
                spawn(runtime, $tasks, |_| {
                    let mut $plain = plain.clone();
                    async move {
                        for _ in 0..$calls {
                            black_box($theirs);
                        }
                    }
                })
            };
            row(
                &format!("{}, {} tasks", $name, $tasks),
                time(31, $tasks * $calls, [&ours, &theirs]).map(|it| it * 1e6),
            );
        };
    }
    static LONG: [u8; 100_000] = [7; _];
    for (tasks, calls, value) in
        [(1, 200, &LONG[..16]), (64, 50, &LONG[..16]), (1, 50, &LONG[..]), (8, 10, &LONG[..])]
    {
        let name = |command| format!("{command}, {} bytes", value.len());
        compare!(name("set"), tasks, calls, |it| it.set("key", value).await.unwrap(), |it| {
            redis::cmd("SET").arg("key").arg(value).exec_async(&mut it).await.unwrap()
        });
        compare!(name("get"), tasks, calls, |it| it.get("key").await.unwrap(), |it| {
            redis::cmd("GET").arg("key").query_async::<Vec<u8>>(&mut it).await.unwrap()
        });
    }
    let keys: &[String] = (0..100).map(|at| format!("count:{at}")).collect::<Vec<_>>().leak();
    for tasks in [1, 8] {
        compare!(
            "a batch of 100",
            tasks,
            20,
            |it| {
                let mut batch = it.batch();
                let replies: Vec<_> = keys.iter().map(|key| batch.push(cmd::incr(key))).collect();
                batch.run_async().await.unwrap();
                replies.into_iter().map(|reply| reply.take().unwrap()).collect::<Vec<_>>()
            },
            |it| {
                let mut pipe = redis::pipe();
                keys.iter().for_each(|key| _ = pipe.incr(key, 1));
                pipe.query_async::<Vec<i64>>(&mut it).await.unwrap()
            }
        );
    }
    Ok(())
}
