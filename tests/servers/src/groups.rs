//! Several servers that work together.

use std::io;
use std::process::Command;
use std::time::{Duration, Instant};

use tempfile::NamedTempFile;

use crate::{Program, Server};

/// Asks until the reply shows `wanted`.
fn wait_for(server: &Server, request: &[&str], wanted: &str) -> io::Result<()> {
    let start = Instant::now();
    while !format!("{:?}", server.connect()?.call(request)?).contains(wanted) {
        if start.elapsed() > Duration::from_secs(60) {
            return Err(io::Error::other(format!("{request:?} never showed {wanted}")));
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// A Redis Cluster with no replicas.
#[derive(Debug)]
pub struct Cluster {
    /// Its servers.
    pub primaries: Vec<Server>,
}

impl Cluster {
    /// Starts three primaries with a third of the slots each.
    pub fn start() -> io::Result<Self> {
        let start = |_| Server::start_with(&Program::Redis, &["--cluster-enabled", "yes"]);
        let cluster = Self { primaries: (0..3).map(start).collect::<Result<_, _>>()? };
        let addresses: Vec<_> =
            cluster.primaries.iter().map(|it| it.address().to_string()).collect();
        cluster.manage("create", &addresses[1..])?;
        for server in &cluster.primaries {
            wait_for(server, &["cluster", "info"], "cluster_state:ok")?;
        }
        Ok(cluster)
    }

    /// Moves slots from the first primary to the second, key by key.
    pub fn reshard(&self, slots: usize) -> io::Result<()> {
        let id = |at: usize| {
            let reply = self.primaries[at].connect()?.call(["cluster", "myid"])?;
            io::Result::Ok(String::from_utf8_lossy(reply.text()).into_owned())
        };
        let words =
            format!("--cluster-from {} --cluster-to {} --cluster-slots {slots}", id(0)?, id(1)?);
        self.manage("reshard", &words.split(' ').map(Into::into).collect::<Vec<_>>())
    }

    fn manage(&self, verb: &str, args: &[String]) -> io::Result<()> {
        let mut command = Command::new(Program::redis_tool("redis-cli"));
        command.args(["--cluster", verb, &self.primaries[0].address().to_string()]);
        let output = command.args(args).arg("--cluster-yes").output()?;
        let failure = || io::Error::other(String::from_utf8_lossy(&output.stdout));
        output.status.success().then_some(()).ok_or_else(failure)
    }

    /// The URL of one of its servers.
    pub fn url(&self) -> String {
        self.primaries[0].url()
    }
}

/// A primary and a replica with the password `secret`, and a Sentinel with the password `guard`.
#[derive(Debug)]
pub struct SentinelGroup {
    /// Drop it to kill it.
    pub primary: Option<Server>,
    /// The primary's successor.
    pub replica: Server,
    sentinel: Server,
    _settings: NamedTempFile,
}

impl SentinelGroup {
    /// Starts them, and waits until a failover could succeed.
    pub fn start() -> io::Result<Self> {
        let common = ["--repl-diskless-sync-delay", "0", "--masterauth", "secret"];
        let primary = Server::start_with(&Program::Redis, &common)?;
        let port = primary.address().port().to_string();
        let replica = [&common[..], &["--replicaof", "127.0.0.1", &port]].concat();
        let replica = Server::start_with(&Program::Redis, &replica)?;
        // The primary takes any password for now, and then wants this one.
        primary.connect()?.call(["acl", "setuser", "default", "nopass"])?;
        replica.connect()?.call(["config", "set", "masteruser", "default"])?;
        wait_for(&replica, &["info", "replication"], "master_link_status:up")?;
        for server in [&primary, &replica] {
            server.connect()?.call(["config", "set", "requirepass", "secret"])?;
        }
        let settings = NamedTempFile::new()?;
        let lines = format!(
            "sentinel monitor group 127.0.0.1 {port} 1\nsentinel auth-pass group secret\n\
             sentinel down-after-milliseconds group 1500\nsentinel failover-timeout group 5000\n"
        );
        std::fs::write(&settings, lines)?;
        let sentinel =
            Server::start_with(&Program::Sentinel, &[&settings.path().to_string_lossy()])?;
        wait_for(&sentinel, &["sentinel", "replicas", "group"], "\"ok\"")?;
        sentinel.connect()?.call(["acl", "setuser", "default", ">guard"])?;
        Ok(Self { primary: Some(primary), replica, sentinel, _settings: settings })
    }

    /// Has the Sentinel promote the replica while the primary lives.
    pub fn fail_over(&self) -> io::Result<()> {
        let mut sentinel = self.sentinel.connect()?;
        sentinel.call(["auth", "guard"])?;
        match sentinel.call(["sentinel", "failover", "group"])? {
            reply if reply.is_error() => Err(io::Error::other(format!("{reply:?}"))),
            _ => Ok(()),
        }
    }

    /// The group's URL, with both passwords.
    pub fn url(&self) -> String {
        format!(
            "redis+sentinel://:secret@{}/group?sentinel_password=guard",
            self.sentinel.address()
        )
    }
}
