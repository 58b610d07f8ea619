//! `shardis serve`: a store on its own, behind Redis's protocol.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Context, Result};
use shardis::{Eviction, Fsync, ServerOptions, Store};

/// Serve a store to Redis clients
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
    /// The folder that keeps the data, which may be one that Redis left. Without it, nothing is kept
    #[arg(long)]
    dir: Option<PathBuf>,
    /// When the log is synced to disk
    #[arg(long, requires = "dir", default_value = "always", value_name = "WHEN")]
    appendfsync: AppendFsync,
    /// The most memory that the store holds, such as 256mb
    #[arg(long, requires = "maxmemory_policy", value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory: Option<usize>,
    /// What to evict at the limit: noeviction, allkeys-lru, allkeys-lfu, volatile-lru or volatile-lfu
    #[arg(long, requires = "maxmemory", value_name = "POLICY", value_parser = |name: &str| shardis_wire::parse_policy(name.as_bytes()))]
    maxmemory_policy: Option<Eviction>,
    /// The most memory that all clients' buffers take together, or 0 for any amount [default: 640mb]
    #[arg(long, value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory_clients: Option<usize>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AppendFsync {
    Always,
    Everysec,
}

impl Serve {
    fn open(&self) -> Result<Store> {
        let mut builder = Store::builder();
        if let (Some(bytes), Some(eviction)) = (self.maxmemory, self.maxmemory_policy) {
            builder = builder.max_memory(bytes, eviction);
        }
        let Some(dir) = &self.dir else { return Ok(builder.open()?) };
        let fsync = match self.appendfsync {
            AppendFsync::Always => Fsync::Always,
            AppendFsync::Everysec => Fsync::EverySecond,
        };
        let store = builder.persist(dir, fsync).open()?;
        if let Some(torn_tail) = store.log_status()?.torn_tail {
            eprintln!("warning: {torn_tail}");
        }
        Ok(store)
    }

    pub fn run(self) -> Result<()> {
        let store = self.open()?;
        let mut options = ServerOptions::default();
        options.password = self.requirepass;
        options.max_buffer_bytes = match self.maxmemory_clients {
            Some(0) => usize::MAX,
            bytes => bytes.unwrap_or(options.max_buffer_bytes),
        };
        rlimit::increase_nofile_limit(options.max_clients as u64 + 64)?;

        let (stop, stopped) = mpsc::channel();
        ctrlc::set_handler(move || _ = stop.send(()))?;
        let server = store.serve_with((self.bind, self.port), options);
        let server =
            server.with_context(|| format!("cannot listen on {} port {}", self.bind, self.port))?;
        println!("listening on {}", server.address());
        stopped.recv()?;
        server.shutdown()?;
        Ok(self.dir.map_or(Ok(()), |_| store.sync())?)
    }
}
