//! An axum service whose slow query is cached. It sends itself 100 requests at once, which run it once.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Json, Router, routing::get};
use shardis::recipes::{self, Cache};
use shardis::{Eviction, Store};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(serde::Serialize, serde::Deserialize)]
struct Product {
    id: u64,
    name: String,
}

type Products = Cache<Store, Product, recipes::Json>;

static QUERIES: AtomicUsize = AtomicUsize::new(0);

async fn slow_query(id: u64) -> anyhow::Result<Option<Product>> {
    QUERIES.fetch_add(1, Relaxed);
    tokio::time::sleep(Duration::from_millis(200)).await;
    Ok((id < 100).then(|| Product { id, name: format!("Product {id}") }))
}

async fn product(
    State(products): State<Products>,
    Path(id): Path<u64>,
) -> Result<Json<Product>, StatusCode> {
    let found = products.get_or_load_async(id, slow_query(id)).await;
    found.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

async fn fetch(address: std::net::SocketAddr, id: u64) -> anyhow::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("GET /products/{id} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let store = Store::builder().max_memory(64 << 20, Eviction::AllKeys).open()?;
    let products: Products = Cache::json(&store, "product:")
        .ttl(Duration::from_secs(300))
        .jitter(Duration::from_secs(30))
        .cache_not_found(Duration::from_secs(60));
    let app = Router::new().route("/products/{id}", get(product)).with_state(products);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    tokio::spawn(axum::serve(listener, app).into_future());

    let requests: tokio::task::JoinSet<_> = (0..100).map(|_| fetch(address, 7)).collect();
    for response in requests.join_all().await {
        assert!(response?.ends_with(r#"{"id":7,"name":"Product 7"}"#));
    }
    for _ in 0..2 {
        assert!(fetch(address, 404).await?.contains("404 Not Found"));
    }
    println!("102 requests, {} queries", QUERIES.load(Relaxed));
    assert_eq!(QUERIES.load(Relaxed), 2);
    Ok(())
}
