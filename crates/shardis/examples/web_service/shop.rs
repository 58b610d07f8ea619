//! A shop's sessions, products, limits and jobs, on a store or on a server.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use shardis::recipes::{Cache, Decision, JobOptions, Json, Queue, RateLimiter, Shared};
use shardis::{Backend, Metrics};

const MINUTE: Duration = Duration::from_secs(60);
/// A worker looks this often at whether it should stop.
const STOP_WITHIN: Duration = Duration::from_millis(200);

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    pub name: String,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub user: String,
    pub product: u64,
}

/// It stands in for a real one.
#[derive(Default)]
pub struct Database {
    pub is_down: AtomicBool,
    pub queries: AtomicUsize,
    pub orders: AtomicUsize,
}

impl Database {
    async fn query(&self) -> anyhow::Result<()> {
        self.queries.fetch_add(1, Relaxed);
        tokio::time::sleep(Duration::from_millis(20)).await;
        anyhow::ensure!(!self.is_down.load(Relaxed), "the database is down");
        Ok(())
    }

    async fn product(&self, id: u64) -> anyhow::Result<Option<Arc<Product>>> {
        self.query().await?;
        Ok((id < 100).then(|| Product { id, name: format!("Product {id}") }.into()))
    }

    async fn record(&self, _: Order) -> anyhow::Result<()> {
        self.query().await.map(|()| _ = self.orders.fetch_add(1, Relaxed))
    }
}

pub struct Shop<B> {
    pub database: Database,
    sessions: Cache<B, String>,
    products: Cache<B, Arc<Product>, Shared<Json>>,
    limiter: RateLimiter<B>,
    orders: Queue<B>,
    is_stopping: AtomicBool,
}

impl<B: Backend> Shop<B> {
    pub fn open(store: &B) -> shardis::Result<Self> {
        let products = Cache::json(store, "product:").ttl(5 * MINUTE).jitter(MINUTE / 2);
        Ok(Self {
            database: Database::default(),
            sessions: Cache::new(store, "session:")
                .expire_after_idle(30 * MINUTE)
                .ttl(720 * MINUTE),
            products: products.serve_stale(60 * MINUTE).cache_not_found(MINUTE).shared(),
            limiter: RateLimiter::new(store, "requests", 200, MINUTE)?,
            orders: Queue::new(store, "orders", MINUTE)?.with_max_attempts(5)?,
            is_stopping: false.into(),
        })
    }

    /// How long a client must wait, if it must. While the store cannot count, everyone is let in.
    pub async fn throttle(&self, address: std::net::IpAddr) -> Option<Duration> {
        match self.limiter.check_async(address).await {
            Ok(Decision::Denied { retry_after }) => Some(retry_after),
            Ok(Decision::Allowed { .. }) | Err(_) => None,
        }
    }

    /// Returns the session's token.
    pub async fn log_in(&self, user: String) -> shardis::Result<String> {
        let token = format!("{:032x}", rand::random::<u128>());
        self.sessions.set_async(&token, &user).await.map(|()| token)
    }

    /// Whose session it is. That keeps it for another half hour.
    pub async fn user(&self, token: &str) -> shardis::Result<Option<String>> {
        self.sessions.get_async(token).await
    }

    pub async fn product(&self, id: u64) -> anyhow::Result<Option<Arc<Product>>> {
        self.products.get_or_load_async(id, self.database.product(id)).await
    }

    pub async fn order(&self, order: &Order) -> shardis::Result<u64> {
        self.orders.push_json_async(order, JobOptions::default()).await
    }

    /// Records orders until [`Self::stop`], and finishes the one that it has.
    pub async fn work(&self) {
        while !self.is_stopping.load(Relaxed) {
            if self.record_one().await.is_err() {
                // The store has a fault, and the job will be delivered again.
                tokio::time::sleep(STOP_WITHIN).await;
            }
        }
    }

    async fn record_one(&self) -> shardis::Result<()> {
        let Some(job) = self.orders.reserve_async(STOP_WITHIN).await? else { return Ok(()) };
        let recorded = async { self.database.record(job.json()?).await };
        match recorded.await {
            Ok(()) => self.orders.ack_async(&job).await,
            Err(_) => self.orders.fail_async(&job).await.map(drop),
        }
    }

    pub fn stop(&self) {
        self.is_stopping.store(true, Relaxed);
    }

    pub async fn metrics(&self) -> shardis::Result<Metrics> {
        let metrics =
            Metrics::new().label("service", "shop").cache("sessions", self.sessions.stats());
        let metrics = metrics
            .cache("products", self.products.stats())
            .limiter("requests", self.limiter.stats());
        Ok(metrics.queue("orders", self.orders.counts_async().await?))
    }
}
