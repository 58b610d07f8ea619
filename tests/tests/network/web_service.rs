//! The example's service on its bad days.

#[path = "../../../crates/shardis/examples/web_service/shop.rs"]
mod shop;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use shardis::{Builder, Eviction, Fsync, ManualClock, Remote, Server, Store, prelude::*};
use shardis_tests::sim_fs::SimFs;
use shop::{Order, Shop};

const MINUTE: Duration = Duration::from_secs(60);
const CLIENT: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

struct World {
    store: Store,
    clock: ManualClock,
    fs: SimFs,
    server: Option<Server>,
}

impl World {
    fn new() -> Self {
        let (clock, fs) = (ManualClock::new(), SimFs::new(0));
        let builder: Builder =
            Store::builder().clock(clock.clone()).max_memory(4 << 20, Eviction::AllKeys);
        let store =
            builder.file_system(fs.clone()).persist("/data", Fsync::EverySecond).open().unwrap();
        Self { server: Some(store.serve("127.0.0.1:0").unwrap()), store, clock, fs }
    }

    fn remote(&self) -> Remote {
        Remote::connect(&format!("redis://{}", self.server.as_ref().unwrap().address())).unwrap()
    }
}

/// A test of a shop on a store, and of one on a server.
macro_rules! on_both {
    ($name:ident, |$world:ident, $shop:ident| $body:block) => {
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            async fn check<B: Backend>($world: &World, $shop: Arc<Shop<B>>) $body
            let world = World::new();
            check(&world, Shop::open(&world.store).unwrap().into()).await;
            let world = World::new();
            check(&world, Shop::open(&world.remote()).unwrap().into()).await;
        }
    };
}

async fn until_shown<B: Backend>(shop: &Shop<B>, name: &str, value: u64) {
    let is_shown = |text: String| {
        text.lines().any(|line| line.contains(name) && line.ends_with(&format!("}} {value}")))
    };
    let wait = async {
        while !is_shown(shop.metrics().await.unwrap().to_string()) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(MINUTE, wait).await.expect(name);
}

on_both!(a_session_lasts_while_it_is_used_and_no_longer_than_its_ttl, |world, shop| {
    let (busy, idle) =
        (shop.log_in("alice".into()).await.unwrap(), shop.log_in("bob".into()).await.unwrap());
    for minutes in (29..720).step_by(29) {
        world.clock.advance(29 * MINUTE);
        assert_eq!(shop.user(&busy).await, Ok(Some("alice".into())), "{minutes}");
    }
    assert_eq!(shop.user(&idle).await, Ok(None));
    world.clock.advance(24 * MINUTE);
    assert_eq!(shop.user(&busy).await, Ok(None));
});

on_both!(while_the_database_is_down_old_products_are_served_and_orders_wait, |world, shop| {
    let known = shop.product(1).await.unwrap();
    world.clock.advance(10 * MINUTE);
    shop.database.is_down.store(true, Relaxed);
    assert_eq!(shop.product(1).await.unwrap(), known);
    assert!(shop.product(2).await.unwrap_err().to_string().contains("the database is down"));

    let for_worker = shop.clone();
    let worker = tokio::spawn(async move { for_worker.work().await });
    shop.order(&Order { user: "alice".into(), product: 1 }).await.unwrap();
    until_shown(&shop, "queue_delayed_jobs", 1).await;
    shop.database.is_down.store(false, Relaxed);
    world.clock.advance(Duration::from_secs(1));
    until_shown(&shop, "queue_ready_jobs", 0).await;
    shop.stop();
    worker.await.unwrap();
    assert_eq!(shop.database.orders.load(Relaxed), 1);
});

on_both!(with_a_full_disk_products_and_sessions_are_still_served, |world, shop| {
    let token = shop.log_in("alice".into()).await.unwrap();
    world.fs.fail(0..usize::MAX);
    assert!(shop.log_in("bob".into()).await.is_err());
    world.clock.advance(MINUTE);
    assert_eq!(
        (shop.throttle(CLIENT).await, shop.user(&token).await),
        (None, Ok(Some("alice".into())))
    );
    assert_eq!(shop.product(1).await.unwrap().unwrap().id, 1);
    let metrics = shop.metrics().await.unwrap().to_string();
    assert!(
        metrics.contains("faults_total")
            && !metrics.contains("faults_total{service=\"shop\",cache=\"products\"} 0")
    );
});

on_both!(after_a_deploy_products_in_the_old_form_are_loaded_again, |world, shop| {
    world.store.set("product:1", r#"{"id":1}"#).unwrap();
    for _ in 0..2 {
        assert_eq!(shop.product(1).await.unwrap().unwrap().name, "Product 1");
    }
    assert_eq!(shop.database.queries.load(Relaxed), 1);
});

#[tokio::test]
async fn a_crawler_with_many_addresses_leaves_the_cache_and_the_sessions_alone() {
    let store = Store::builder()
        .max_memory(4 << 20, Eviction::AllKeys)
        .clock(ManualClock::new())
        .open()
        .unwrap();
    let shop = Shop::open(&store).unwrap();
    let token = shop.log_in("alice".into()).await.unwrap();
    for address in 0..300_000 {
        assert_eq!(shop.throttle(Ipv4Addr::from_bits(address).into()).await, None);
    }
    assert_eq!(
        (store.stats().unwrap().evictions, shop.user(&token).await),
        (0, Ok(Some("alice".into())))
    );
}

#[tokio::test]
async fn with_its_server_down_products_come_from_the_database() {
    let mut world = World::new();
    let shop = Shop::open(&world.remote()).unwrap();
    world.server = None;
    assert_eq!(shop.product(1).await.unwrap().unwrap().id, 1);
}
