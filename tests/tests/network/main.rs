//! Tests that use the server, the redis-rs connection or `Remote`. They share one program, as those in `store` do.

mod asynchronous;
mod cache_faults;
mod cache_features;
mod differential;
mod limiter_and_queue;
mod loading_cache;
mod managed;
mod notifications;
mod redis_rs;
mod remote;
mod scripts;
mod server;
mod web_service;
