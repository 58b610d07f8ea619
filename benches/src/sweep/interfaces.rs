//! The ways to call a command, each with a store or a server of its own.

use std::hint::black_box;
use std::sync::{Arc, Barrier};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use harness::on_threads;
use parking_lot::Mutex;
use redis::{ConnectionLike, Pipeline};
use shardis::{Eviction, Fsync, Store};
use shardis_commands::Internals;
use shardis_keyspace::Keyspace;
use shardis_servers::{Program, Server};
use shardis_session::{Host, Peer, Session};
use tempfile::TempDir;

use super::setting::{Feature, LIMIT_BYTES, Plan, Setting};
use super::workloads::Call;

const BATCH_LEN: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interface {
    Typed,
    Batch,
    /// From the bytes of requests to those of replies: what the next two share.
    ByName,
    Connection,
    Server,
}

impl Interface {
    pub const ALL: [Self; 5] =
        [Self::Typed, Self::Batch, Self::ByName, Self::Connection, Self::Server];

    pub fn name(self) -> &'static str {
        ["typed", "batch", "by name", "connection", "server"][self as usize]
    }

    /// Whether it stands beside a pipeline to Redis, rather than Redis's execution alone.
    pub fn is_pipeline(self) -> bool {
        matches!(self, Self::Connection | Self::Server)
    }
}

/// A connection for each thread.
type Connections = Vec<Mutex<Box<dyn ConnectionLike + Send>>>;

fn connections<C: ConnectionLike + Send + 'static>(
    setting: &Setting,
    connect: impl Fn() -> Result<C>,
) -> Result<Connections> {
    (0..setting.threads).map(|_| Ok(Mutex::new(Box::new(connect()?) as _))).collect()
}

fn connect(url: String) -> Result<redis::Connection> {
    Ok(redis::Client::open(url)?.get_connection()?)
}

pub struct Ours {
    pub store: Store,
    interface: Interface,
    connections: Connections,
    _server: Option<shardis::Server>,
    _folder: TempDir,
}

impl Ours {
    pub fn open(interface: Interface, setting: &Setting) -> Result<Self> {
        let (builder, folder) = (Store::builder(), TempDir::new()?);
        let store = match setting.feature {
            Feature::Limit => builder.max_memory(LIMIT_BYTES, Eviction::AllKeys),
            Feature::Log => builder.persist(&folder, Fsync::EverySecond),
            _ => builder,
        }
        .open()?;
        let server =
            (interface == Interface::Server).then(|| store.serve("127.0.0.1:0")).transpose()?;
        let connections = match &server {
            Some(server) => {
                connections(setting, || connect(format!("redis://{}", server.address())))
            }
            None => connections(setting, || Ok(store.connection())),
        }?;
        Ok(Self { store, interface, connections, _server: server, _folder: folder })
    }

    /// Nanoseconds a call, unless the command has no form for this interface.
    pub fn time(&self, plan: &Plan) -> Result<Option<f64>> {
        let (store, typed) = (&self.store, plan.workload.typed);
        if self.interface == Interface::Batch && plan.workload.batched.is_none() {
            return Ok(None);
        }
        plan.setup.exec(&mut **self.connections[0].lock())?;
        let calls = |_, calls| warmed(calls);
        Ok(Some(match (self.interface, plan.workload.batched) {
            (Interface::Typed, _) => time(plan, calls, |calls| {
                calls.iter().fold(true, |is_ok, call| is_ok & typed(store, call))
            }),
            (Interface::Batch, Some(push)) => time(plan, calls, |calls| {
                calls.chunks(BATCH_LEN).fold(true, |is_ok, calls| {
                    let mut batch = store.batch();
                    calls.iter().for_each(|call| push(&mut batch, call));
                    is_ok & batch.run().is_ok()
                })
            }),
            (Interface::ByName, _) => time_sessions(plan, store.keyspace()),
            _ => time_pipelines(plan, &self.connections),
        }?))
    }
}

/// Redis or Valkey.
pub struct Redis {
    connections: Connections,
    _server: Server,
}

impl Redis {
    pub fn start(program: &Program, setting: &Setting) -> Result<Self> {
        let limit = LIMIT_BYTES.to_string();
        let args: &[&str] = match setting.feature {
            Feature::Limit => &["--maxmemory", &limit, "--maxmemory-policy", "allkeys-lru"],
            Feature::Log => &["--appendonly", "yes"],
            _ => &[],
        };
        let server = Server::start_with(program, args)?;
        Ok(Self { connections: connections(setting, || connect(server.url()))?, _server: server })
    }

    /// Nanoseconds a call: those that Redis says it spent executing, and those that the pipeline took.
    pub fn time(&self, plan: &Plan) -> Result<Option<[f64; 2]>> {
        let name = plan.workload.name();
        // Redis has these only as a module.
        if name.starts_with("bf.") {
            return Ok(None);
        }
        let control = || self.connections[0].lock();
        let known: Vec<redis::Value> =
            redis::cmd("command").arg(("info", name)).query(&mut **control())?;
        if known == [redis::Value::Nil] {
            return Ok(None);
        }
        // At its limit Redis now and then refuses a write, although it could evict.
        let fill = || plan.setup.exec(&mut **control());
        fill().or_else(|_| fill()).or_else(|_| fill())?;
        redis::cmd("config").arg("resetstat").exec(&mut **control())?;
        let whole = time_pipelines(plan, &self.connections)?;
        let info: String = redis::cmd("info").arg("commandstats").query(&mut **control())?;
        let counts = info.split_once(&format!("cmdstat_{name}")).context("not run")?.1;
        let micros = counts.split(',').find_map(|count| count.strip_prefix("usec="));
        let micros: f64 = micros.context("not timed")?.parse()?;
        Ok(Some([micros * 1e3 / plan.setting.calls as f64, whole]))
    }
}

/// Nanoseconds a call of kevy-embedded, for a stream or geo command that it has. It takes them only by name.
pub fn time_kevy(plan: &Plan) -> Result<Option<f64>> {
    let name = plan.workload.name();
    let is_compared = name.starts_with('x') || name.starts_with("geo");
    // Where a call may fail, kevy's error for a command that it lacks would be timed.
    if !is_compared || plan.setting.feature != Feature::None || plan.setting.may_lose_keys() {
        return Ok(None);
    }
    let store = kevy_embedded::Store::open(kevy_embedded::Config::default().with_shards(64))?;
    let run = |words: &[Vec<u8>]| {
        let mut reply = Vec::new();
        store.dispatch_argv(words, &mut reply);
        !black_box(reply).starts_with(b"-")
    };
    for command in plan.setup.cmd_iter() {
        let words = command.args_iter().filter_map(|arg| {
            if let redis::Arg::Simple(word) = arg { Some(word.to_vec()) } else { None }
        });
        ensure!(run(&words.collect::<Vec<_>>()), "kevy cannot fill the keys of {name}");
    }
    let owned = |_, calls: Vec<Call<'_>>| {
        Vec::from_iter(
            calls.iter().map(|call| Vec::from_iter(call.iter().map(|word| word.to_vec()))),
        )
    };
    Ok(time(plan, owned, |calls| calls.iter().fold(true, |is_ok, words| is_ok & run(words))).ok())
}

/// A caller has just made its arguments, as Redis has just parsed them.
fn warmed(calls: Vec<Call<'_>>) -> Vec<Call<'_>> {
    let words = calls.iter().flat_map(|call| &call.words);
    words.for_each(|word| word.iter().take(256).step_by(32).for_each(|&byte| _ = black_box(byte)));
    calls
}

fn pipeline(calls: &[Call<'_>]) -> Pipeline {
    let mut pipeline = redis::pipe();
    calls.iter().for_each(|call| _ = pipeline.add_command(redis::Cmd::new()).arg(&call.words));
    pipeline
}

fn time_sessions(plan: &Plan, keyspace: &Keyspace) -> Result<f64> {
    let host = Arc::new(Host::new(keyspace.clone(), Arc::default(), None));
    let prepare = |_, calls: Vec<_>| {
        (Session::new(host.clone(), Peer::local(0)), pipeline(&calls).get_packed_pipeline())
    };
    time(plan, prepare, |(session, requests)| {
        let (mut rest, mut is_ok) = (&requests[..], true);
        while !rest.is_empty() {
            rest = &rest[session.feed(rest)..];
            pollster::block_on(session.finish_pop());
            is_ok &= !session.output().as_bytes().starts_with(b"-");
            session.output().clear(usize::MAX);
        }
        is_ok
    })
}

fn time_pipelines(plan: &Plan, connections: &Connections) -> Result<f64> {
    let prepare = |thread: usize, calls: Vec<_>| (connections[thread].lock(), pipeline(&calls));
    time(plan, prepare, |(connection, pipeline)| pipeline.exec(&mut ***connection).is_ok())
}

/// Nanoseconds a call, from when the first thread starts to `run` until the last has finished.
fn time<'p, T>(
    plan: &'p Plan,
    prepare: impl Fn(usize, Vec<Call<'p>>) -> T + Sync,
    run: impl Fn(&mut T) -> bool + Sync,
) -> Result<f64> {
    let Setting { threads, calls, .. } = plan.setting;
    let (start, end) = (harness::StartLine::new(threads), Barrier::new(threads));
    let spans = on_threads(threads, |thread| {
        let mut work = prepare(thread, plan.calls(thread));
        start.wait();
        let (first, is_ok) = (Instant::now(), run(&mut work));
        let last = Instant::now();
        // A thread that ended now would take a core from those still at work.
        end.wait();
        (first, last, is_ok)
    });
    let whole = spans.into_iter().reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2 & b.2));
    let (first, last, is_ok) = whole.context("no threads")?;
    ensure!(is_ok || plan.setting.may_lose_keys(), "`{}` failed", plan.workload.request);
    Ok((last - first).as_secs_f64() * 1e9 / calls as f64)
}
