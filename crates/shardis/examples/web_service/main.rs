//! An axum service with sliding sessions, cached products, a rate limit, jobs and metrics. It sends itself some
//! requests, and shuts down cleanly.

mod shop;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::{ConnectInfo, Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use shardis::{Backend, Eviction, Store};
use shop::{Order, Product, Shop};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Shared<B> = State<Arc<Shop<B>>>;

fn unavailable<E>(_: E) -> StatusCode {
    StatusCode::SERVICE_UNAVAILABLE
}

async fn throttle<B: Backend>(
    State(shop): Shared<B>,
    ConnectInfo(client): ConnectInfo<SocketAddr>,
    request: Request,
    next: Next,
) -> Response {
    match shop.throttle(client.ip()).await {
        Some(wait) => {
            (StatusCode::TOO_MANY_REQUESTS, [("retry-after", wait.as_secs() + 1)]).into_response()
        }
        None => next.run(request).await,
    }
}

async fn log_in<B: Backend>(
    State(shop): Shared<B>,
    Path(user): Path<String>,
) -> Result<String, StatusCode> {
    shop.log_in(user).await.map_err(unavailable)
}

async fn product<B: Backend>(
    State(shop): Shared<B>,
    Path(id): Path<u64>,
) -> Result<Response, StatusCode> {
    let product = shop.product(id).await.map_err(unavailable)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(Json::<&Product>(&product).into_response())
}

async fn order<B: Backend>(
    State(shop): Shared<B>,
    Path((token, product)): Path<(String, u64)>,
) -> Result<StatusCode, StatusCode> {
    let user = shop.user(&token).await.map_err(unavailable)?.ok_or(StatusCode::UNAUTHORIZED)?;
    shop.order(&Order { user, product }).await.map(|_| StatusCode::ACCEPTED).map_err(unavailable)
}

async fn metrics<B: Backend>(State(shop): Shared<B>) -> Result<String, StatusCode> {
    shop.metrics().await.map(|metrics| metrics.to_string()).map_err(unavailable)
}

fn routes<B: Backend>(shop: Arc<Shop<B>>) -> Router {
    Router::new()
        .route("/sessions/{user}", post(log_in))
        .route("/products/{id}", get(product))
        .route("/orders/{token}/{product}", post(order))
        .layer(middleware::from_fn_with_state(shop.clone(), throttle::<B>))
        .route("/metrics", get(metrics))
        .with_state(shop)
}

async fn send(address: SocketAddr, request: &str) -> anyhow::Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address).await?, String::new());
    stream.write_all(format!("{request} HTTP/1.0\r\n\r\n").as_bytes()).await?;
    stream.read_to_string(&mut response).await?;
    Ok(response)
}

async fn visit(address: SocketAddr) -> anyhow::Result<()> {
    let crowd: tokio::task::JoinSet<_> =
        (0..100).map(|_| send(address, "GET /products/7")).collect();
    for response in crowd.join_all().await {
        assert!(response?.ends_with(r#"{"id":7,"name":"Product 7"}"#));
    }
    let session = send(address, "POST /sessions/alice").await?;
    let token = session.lines().last().unwrap_or_default();
    assert!(send(address, &format!("POST /orders/{token}/7")).await?.contains("202 Accepted"));
    assert!(send(address, "POST /orders/forged/7").await?.contains("401 Unauthorized"));
    while !send(address, "GET /products/404").await?.contains("429 Too Many Requests") {}
    while !send(address, "GET /metrics")
        .await?
        .contains(r#"ready_jobs{service="shop",queue="orders"} 0"#)
    {}
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // For Redis, this line becomes `shardis::Remote::connect("redis://127.0.0.1")?`.
    let store = Store::builder().max_memory(64 << 20, Eviction::AllKeys).open()?;

    let shop = Arc::new(Shop::open(&store)?);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let (address, (stop, stopped)) =
        (listener.local_addr()?, tokio::sync::oneshot::channel::<()>());
    let service = routes(shop.clone()).into_make_service_with_connect_info::<SocketAddr>();
    let server = axum::serve(listener, service).with_graceful_shutdown(async { _ = stopped.await });
    let (server, for_worker) = (tokio::spawn(server.into_future()), shop.clone());
    let worker = tokio::spawn(async move { for_worker.work().await });

    visit(address).await?;

    drop(stop);
    server.await??;
    shop.stop();
    worker.await?;
    print!("{}", shop.metrics().await?);
    assert_eq!((shop.database.queries.load(Relaxed), shop.database.orders.load(Relaxed)), (3, 1));
    Ok(())
}
