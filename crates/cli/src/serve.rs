//! `shardis serve`: a store on its own, behind Redis's protocol.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use shardis::{Eviction, Fsync, ServerOptions, Store};
use tracing::level_filters::LevelFilter;
use tracing::{info, warn};

/// Serve a store to Redis clients
#[derive(clap::Args)]
pub struct Serve {
    /// The port, or 0 for any free port
    #[arg(long, env = "SHARDIS_PORT", default_value_t = 6379)]
    port: u16,
    /// The address or host name to listen on. Any address but loopback needs a password
    #[arg(long, env = "SHARDIS_BIND", default_value = "127.0.0.1")]
    bind: String,
    /// A Unix socket to listen on as well
    #[cfg(unix)]
    #[arg(long, env = "SHARDIS_UNIXSOCKET", value_name = "PATH")]
    unixsocket: Option<PathBuf>,
    /// The permissions of the Unix socket, in octal
    #[cfg(unix)]
    #[arg(long, env = "SHARDIS_UNIXSOCKETPERM", default_value = "600", value_name = "MODE", value_parser = |text: &str| u32::from_str_radix(text, 8))]
    unixsocketperm: u32,
    /// The password that clients must give
    #[arg(long, env = "SHARDIS_PASSWORD", hide_env_values = true, value_name = "PASSWORD")]
    requirepass: Option<String>,
    /// The data folder, which may be one that Redis wrote. Without it, nothing is saved to disk
    #[arg(long, env = "SHARDIS_DIR")]
    dir: Option<PathBuf>,
    /// When the log is synced to disk
    #[arg(
        long,
        env = "SHARDIS_APPENDFSYNC",
        requires = "dir",
        default_value = "always",
        value_name = "WHEN"
    )]
    appendfsync: AppendFsync,
    /// The most memory that the store holds, such as 256mb
    #[arg(long, env = "SHARDIS_MAXMEMORY", requires = "maxmemory_policy", value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory: Option<usize>,
    /// What to evict at the limit: noeviction, allkeys-lru, allkeys-lfu, volatile-lru or
    /// volatile-lfu
    #[arg(long, env = "SHARDIS_MAXMEMORY_POLICY", requires = "maxmemory", value_name = "POLICY", value_parser = |name: &str| shardis_session::parse_policy(name.as_bytes()))]
    maxmemory_policy: Option<Eviction>,
    /// The most memory for all clients' buffers together, or 0 for no limit [default: 640mb]
    #[arg(long, env = "SHARDIS_MAXMEMORY_CLIENTS", value_name = "SIZE", value_parser = crate::parse_bytes)]
    maxmemory_clients: Option<usize>,
    /// Which keyspace notifications to publish, as Redis's class letters, such as KEA
    #[arg(long, env = "SHARDIS_NOTIFY_KEYSPACE_EVENTS", value_name = "CLASSES")]
    notify_keyspace_events: Option<String>,
    /// Stop a script after this many seconds
    #[arg(long, env = "SHARDIS_SCRIPT_MAX_SECONDS", default_value_t = 30, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(1..))]
    script_max_seconds: u64,
    /// The most memory that scripts may take
    #[arg(long, env = "SHARDIS_SCRIPT_MAX_MEMORY", default_value = "256mb", value_name = "SIZE", value_parser = crate::parse_bytes)]
    script_max_memory: usize,
    /// What to log on standard error: off, error, warn, info, debug or trace
    #[arg(long, env = "SHARDIS_LOGLEVEL", default_value = "info", value_name = "LEVEL")]
    loglevel: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum AppendFsync {
    Always,
    Everysec,
}

/// Why the server stops.
enum Stop {
    Signal,
    Command { is_script_busy: bool },
}

impl Serve {
    fn open(&self) -> Result<Store> {
        let mut builder = Store::builder()
            .script_limits(Duration::from_secs(self.script_max_seconds), self.script_max_memory);
        if let (Some(bytes), Some(eviction)) = (self.maxmemory, self.maxmemory_policy) {
            builder = builder.max_memory(bytes, eviction);
        }
        let Some(dir) = &self.dir else {
            warn!("there is no --dir, so nothing is kept when the server stops");
            return Ok(builder.open()?);
        };
        let fsync = match self.appendfsync {
            AppendFsync::Always => Fsync::Always,
            AppendFsync::Everysec => Fsync::EverySecond,
        };
        info!(dir = %dir.display(), ?fsync, "loading");
        let started = Instant::now();
        let store = builder.persist(dir, fsync).open()?;
        if let Some(torn_tail) = store.log_status()?.torn_tail {
            warn!("{torn_tail}");
        }
        info!(keys = store.stats()?.keys, time = ?started.elapsed(), "loaded");
        Ok(store)
    }

    fn options(&self, stop: mpsc::Sender<Stop>) -> ServerOptions {
        let mut options = ServerOptions::default();
        options.password = self.requirepass.clone();
        options.max_buffer_bytes = match self.maxmemory_clients {
            Some(0) => usize::MAX,
            bytes => bytes.unwrap_or(options.max_buffer_bytes),
        };
        #[cfg(unix)]
        {
            options.unix_socket = self.unixsocket.clone();
            options.unix_socket_mode = self.unixsocketperm;
        }
        options.on_shutdown =
            Some(Arc::new(move |is_script_busy| _ = stop.send(Stop::Command { is_script_busy })));
        options
    }

    pub fn run(self) -> Result<()> {
        // If the terminal is closed, each write to it fails. Those errors are ignored, so that the
        // server keeps running.
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .with_max_level(self.loglevel)
            .with_target(false)
            .log_internal_errors(false)
            .init();
        #[cfg(unix)]
        signal_hook::flag::register(signal_hook::consts::SIGHUP, Arc::default())?;
        info!(version = env!("CARGO_PKG_VERSION"), pid = std::process::id(), "starting");
        let store = self.open()?;
        if let Some(classes) = &self.notify_keyspace_events {
            store.notify_keyspace_events(classes).context("--notify-keyspace-events")?;
        }
        let (stop, stopped) = mpsc::channel();
        let options = self.options(stop.clone());
        rlimit::increase_nofile_limit(options.max_clients as u64 + 64)?;
        on_signal(move || _ = stop.send(Stop::Signal))?;
        let server = store.serve_with((self.bind.as_str(), self.port), options);
        let server =
            server.with_context(|| format!("cannot listen on {} port {}", self.bind, self.port))?;
        info!(address = %server.address(), "ready");
        println!("listening on {}", server.address());

        match stopped.recv()? {
            Stop::Command { is_script_busy: true } => {
                // The script's writes reach the log only when it ends, so none of them is kept.
                warn!("shutting down in the middle of a script");
                std::mem::forget(server);
            }
            stop => {
                info!(
                    cause = if matches!(stop, Stop::Signal) { "a signal" } else { "SHUTDOWN" },
                    "shutting down"
                );
                server.shutdown()?;
            }
        }
        if self.dir.is_some() {
            store.sync()?;
        }
        info!("stopped");
        Ok(())
    }
}

#[cfg(unix)]
fn on_signal(stop: impl Fn() + Send + 'static) -> Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM};
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || signals.forever().for_each(|_| stop()))?;
    Ok(())
}

#[cfg(not(unix))]
fn on_signal(stop: impl Fn() + Send + 'static) -> Result<()> {
    Ok(ctrlc::set_handler(stop)?)
}
