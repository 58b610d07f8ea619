//! A flash sale: a window of time, a semaphore against the rush, a stock, and one item a buyer.
//!
//! 100,000 attempts from 64 threads compete for 100 items, while other keys are being evicted.
//! Given the URL of a Redis server or Cluster, it sells there instead, beside any other such process.

use std::time::Duration;

use shardis::recipes::{Namespace, Semaphore};
use shardis::{Eviction, Result, Store, cmd, prelude::*};

const STOCK: usize = 100;
const THREADS: usize = 64;
const ATTEMPTS: usize = 100_000;
const BUYERS: usize = 5000;

struct Sale<B> {
    backend: B,
    /// The keys of its window, its stock and its buyers.
    keys: [String; 3],
    checkouts: Semaphore<B>,
}

impl<B: Backend> Sale<B> {
    fn new(backend: &B, item: &str) -> Result<Self> {
        let sale = Namespace::new(backend, "sale").entity(item);
        let checkouts = Semaphore::new(backend, item, 8, Duration::from_secs(30))?;
        Ok(Self {
            backend: backend.clone(),
            keys: ["open", "stock", "buyers"].map(|it| sale.key(it)),
            checkouts,
        })
    }

    /// Does nothing if another process has opened it.
    fn open(&self, length: Duration) -> Result<()> {
        let [open, stock, _] = &self.keys;
        self.backend.transaction(&self.keys, |tx| {
            if !tx.read(cmd::exists(stock))? {
                tx.queue(cmd::set(stock, STOCK));
                tx.queue(cmd::set_ex(open, true, length));
            }
            Ok(())
        })
    }

    fn buy(&self, buyer: usize) -> Result<bool> {
        let [open, stock, buyers] = &self.keys;
        // Most attempts come too late, and are turned away by one read.
        if self.backend.get_as::<usize>(stock)? == Some(0) {
            return Ok(false);
        }
        let Some(_permit) = self.checkouts.acquire(Duration::from_secs(30))? else {
            return Ok(false);
        };
        self.backend.transaction(&self.keys, |tx| {
            let may_buy = tx.read(cmd::exists(open))?
                && tx.read(cmd::get(stock))?.is_some_and(|left| left != "0")
                && !tx.read(cmd::sismember(buyers, buyer))?;
            if may_buy {
                tx.queue(cmd::decr(stock));
                tx.queue(cmd::sadd(buyers, buyer));
            }
            Ok(may_buy)
        })
    }
}

/// Returns how many items this process sold.
fn run(backend: &impl Backend, browse: impl Fn(usize) -> Result<()> + Sync) -> Result<usize> {
    let sale = Sale::new(backend, "phone")?;
    assert!(!Sale::new(backend, "tablet")?.buy(0)?, "nothing sells before its sale opens");
    sale.open(Duration::from_secs(600))?;
    let shop = |thread| {
        // Every thread tries the same buyers at about the same time.
        let attempts = (thread..ATTEMPTS).step_by(THREADS);
        attempts
            .map(|at| browse(at).and_then(|()| sale.buy(at / THREADS % BUYERS)).map(usize::from))
            .sum::<Result<usize>>()
    };
    let sold = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|thread| scope.spawn(move || shop(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()
    })?;
    assert_eq!((backend.get_as(&sale.keys[1])?, backend.scard(&sale.keys[2])?), (Some(0), STOCK));
    println!("sold {sold}");
    Ok(sold)
}

fn main() -> Result<()> {
    if let Some(url) = std::env::args().nth(1) {
        return run(&shardis::Remote::connect(&url)?, |_| Ok(())).map(drop);
    }
    let store = Store::builder().max_memory(1 << 20, Eviction::AllKeys).protect("sale:").open()?;
    assert_eq!(run(&store, |at| store.set(format!("page:{at}"), [0; 1000]))?, STOCK);
    assert!(store.stats()?.evictions > 90_000);
    Ok(())
}
