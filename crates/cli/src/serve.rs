//! `shardis serve`: a store on its own, behind Redis's protocol.

use std::net::IpAddr;
use std::sync::mpsc;

use anyhow::{Context, Result};
use shardis::{Eviction, ServerOptions, Store};

/// Serve an empty store to Redis clients
#[derive(clap::Args)]
pub struct Serve {
    /// The port, or 0 for any that is free
    #[arg(long, default_value_t = 6379)]
    port: u16,
    /// The address to listen on. Any but loopback needs a password
    #[arg(long, default_value = "127.0.0.1")]
    bind: IpAddr,
    /// The password that clients must give
    #[arg(long, env = "SHARDIS_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    requirepass: Option<String>,
    /// The most memory that the store holds, such as 256mb
    #[arg(long, requires = "maxmemory_policy", value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory: Option<usize>,
    /// What to evict at the limit: noeviction, allkeys-lru, allkeys-lfu, volatile-lru or volatile-lfu
    #[arg(long, requires = "maxmemory", value_name = "POLICY", value_parser = |name: &str| shardis_wire::parse_policy(name.as_bytes()))]
    maxmemory_policy: Option<Eviction>,
    /// The most memory that all clients' buffers take together [default: 640mb]
    #[arg(long, value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory_clients: Option<usize>,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let store = match self.maxmemory.filter(|&bytes| bytes > 0).zip(self.maxmemory_policy) {
            Some((bytes, eviction)) => Store::builder().max_memory(bytes, eviction).open()?,
            None => Store::new(),
        };
        let mut options = ServerOptions::default();
        options.password = self.requirepass;
        options.max_buffer_bytes = self.maxmemory_clients.unwrap_or(options.max_buffer_bytes);
        rlimit::increase_nofile_limit(options.max_clients as u64 + 64)?;

        let (stop, stopped) = mpsc::channel();
        ctrlc::set_handler(move || _ = stop.send(()))?;
        let server = store.serve_with((self.bind, self.port), options);
        let server =
            server.with_context(|| format!("cannot listen on {} port {}", self.bind, self.port))?;
        println!("listening on {}", server.address());
        stopped.recv()?;
        Ok(server.shutdown()?)
    }
}
