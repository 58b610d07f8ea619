//! A server process that lives as long as its handle.

use std::io::{self, BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use tempfile::TempDir;

use crate::Client;

const PORTS: Range<u16> = 7500..7600;

/// A server that can be started.
#[derive(Clone, Debug)]
pub enum Program {
    /// Redis, as `scripts/install-servers` installs it.
    Redis,
    /// Redis 6, for its older files.
    OldRedis,
    /// Redis's Sentinel, whose first argument is its file of settings.
    Sentinel,
    /// Valkey, as `scripts/install-servers` installs it.
    Valkey,
    /// The `shardis` binary at this path.
    Shardis(PathBuf),
}

impl Program {
    /// The path of a tool that comes with Redis, such as `redis-benchmark`.
    pub fn redis_tool(name: &str) -> PathBuf {
        installed("redis").join(name)
    }

    fn path_and_args(&self) -> (PathBuf, &'static [&'static str]) {
        match self {
            Self::Redis => (Self::redis_tool("redis-server"), &["--save", ""]),
            Self::OldRedis => (installed("redis6").join("redis-server"), &["--save", ""]),
            Self::Sentinel => (Self::redis_tool("redis-sentinel"), &[]),
            Self::Valkey => (installed("valkey").join("valkey-server"), &["--save", ""]),
            Self::Shardis(path) => (path.clone(), &["serve"]),
        }
    }

    /// Part of the line that the program prints once it has its port.
    fn ready_text(&self) -> &'static str {
        match self {
            Self::Redis | Self::OldRedis | Self::Valkey => "Ready to accept connections",
            Self::Sentinel => "Sentinel ID is",
            Self::Shardis(_) => "127.0.0.1:",
        }
    }

    fn how_to_get(&self) -> &'static str {
        match self {
            Self::Redis | Self::OldRedis | Self::Sentinel | Self::Valkey => {
                "scripts/install-servers"
            }
            Self::Shardis(_) => "cargo build --release -p shardis-cli",
        }
    }
}

fn installed(prefix: &str) -> PathBuf {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.servers");
    env::var_os("SHARDIS_SERVERS").map_or_else(default, PathBuf::from).join(prefix).join("bin")
}

/// A running server, killed on drop.
#[derive(Debug)]
pub struct Server {
    child: Child,
    address: SocketAddr,
    greeting: String,
    _folder: TempDir,
}

impl Server {
    /// Starts `program` and waits until it listens.
    ///
    /// Readiness comes from the child's own output rather than from trying the port, so a caller
    /// never talks to a stranger who took the port first.
    pub fn start(program: &Program) -> io::Result<Self> {
        Self::start_with(program, &[])
    }

    /// As [`Self::start`], with more arguments.
    pub fn start_with(program: &Program, more_args: &[&str]) -> io::Result<Self> {
        let (path, args) = program.path_and_args();
        let path = std::path::absolute(path)?;
        let addresses = PORTS.map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        let mut output = String::from("no port is free");
        for address in addresses.filter(|address| TcpListener::bind(address).is_ok()) {
            let folder = TempDir::new()?;
            let (reader, writer) = io::pipe()?;
            let child = Command::new(&path)
                .args(args)
                .args(more_args)
                .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
                // SORT ALPHA follows the locale.
                .env("LC_ALL", "C")
                .current_dir(&folder)
                .stdin(Stdio::null())
                .stdout(writer.try_clone()?)
                .stderr(writer)
                .spawn()
                .map_err(|error| {
                    let (path, remedy) = (path.display(), program.how_to_get());
                    io::Error::new(error.kind(), format!("{path}: {error}; run `{remedy}`"))
                })?;
            let mut server = Self { child, address, greeting: String::new(), _folder: folder };

            let mut log = BufReader::new(reader);
            output.clear();
            let mut line = Vec::new();
            while log.read_until(b'\n', &mut line)? > 0 {
                output += &String::from_utf8_lossy(&std::mem::take(&mut line));
                if output.contains(program.ready_text()) {
                    // A full pipe would block the server.
                    thread::spawn(move || io::copy(&mut log, &mut io::sink()));
                    server.greeting = output;
                    return Ok(server);
                }
            }
            if !output.contains("in use") {
                break;
            }
        }
        Err(io::Error::other(format!("{program:?} did not start: {output}")))
    }

    /// Opens a new connection.
    pub fn connect(&self) -> io::Result<Client> {
        Client::connect(self.address)
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
    }

    /// Where the server listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// How long the server says that it took to load its data.
    pub fn load_seconds(&self) -> Option<f64> {
        self.greeting.split_once("DB loaded from disk: ")?.1.split(' ').next()?.parse().ok()
    }

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Both fail only when the process is already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
