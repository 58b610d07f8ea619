//! INFO, TIME and MEMORY.

use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;

use shardis_commands::{Command as _, cmd};
use shardis_keyspace::DATABASES;
use shardis_pubsub::Topic;
use shardis_wire::args::{Args, Options, int, is};
use shardis_wire::failure::{Outcome, SYNTAX};
use shardis_wire::spec::*;

use super::config::Settings;
use super::{help, needs_subcommand};
use crate::Host;
use crate::context::{Command, Context, spec};
use crate::timing::Tally;

/// The version of Redis whose replies this server matches.
pub(super) const REDIS_VERSION: &str = "8.8.0";

pub(super) static SPECS: &[Command] = &[
    spec("info", -1, ANY_KEY, NO_KEY, info),
    spec("time", 1, 0, NO_KEY, |cx, _| {
        let now = cx.access.now_ms();
        cx.reply(((now / 1000).to_string(), (now % 1000 * 1000).to_string()))
    }),
    spec("memory", -2, 0, NO_KEY, needs_subcommand),
    spec("memory|usage", -3, READS, keys(2, 2), |cx, a| {
        // A value's size is tracked as it changes, so `SAMPLES` is validated and ignored.
        let mut options = Options(&a[3..]);
        while let Some(word) = options.next_keyword() {
            if *word != *b"samples" || int(options.value()?)? < 0 {
                return Err(SYNTAX);
            }
        }
        let bytes = cmd::memory_usage(a[2]).apply(cx.access)?;
        cx.reply(bytes)
    }),
    spec("memory|help", 2, 0, NO_KEY, help),
];

macro_rules! lines {
    ($($name:ident: $value:expr),* $(,)?) => {
        [$(format!("{}:{}\r\n", stringify!($name), $value)),*].concat()
    };
}

fn persistence(host: &Host) -> String {
    let status = host.folder.as_ref().map(|folder| folder.status());
    let last_save_ms = status.as_ref().map_or(host.started_ms, |status| status.last_save_ms);
    let status = status.unwrap_or_default();
    let verdict = |is_ok| if is_ok { "ok" } else { "err" };
    lines! {
        loading: 0,
        rdb_bgsave_in_progress: u8::from(status.is_saving),
        rdb_last_save_time: last_save_ms / 1000,
        rdb_last_bgsave_status: verdict(status.save_error.is_none()),
        aof_enabled: u8::from(host.folder.is_some()),
        aof_rewrite_in_progress: u8::from(status.is_rewriting),
        aof_rewrites: status.rewrites,
        aof_last_bgrewrite_status: verdict(status.rewrite_error.is_none()),
        aof_last_write_status: verdict(status.failure.is_none()),
        aof_current_size: status.base_bytes + status.log_bytes,
        aof_base_size: status.base_bytes,
    }
}

fn command_stats(host: &Host) -> String {
    let line = |(name, Tally { calls, time, rejected, failed }): (&str, Tally)| {
        let micros = time.as_micros();
        let mean = time.as_secs_f64() * 1e6 / calls.max(1) as f64;
        format!(
            "cmdstat_{name}:calls={calls},usec={micros},usec_per_call={mean:.2},rejected_calls={rejected},failed_calls={failed}\r\n"
        )
    };
    host.tallies().0.into_iter().map(line).collect()
}

fn info(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    cx.client.publish_activity(cx.out.is_resp3());
    let host = cx.host;
    let stats = cx.access.stats()?;
    let settings = Settings::current(cx)?;
    let mut databases = String::new();
    for db in 0..DATABASES {
        let held = cx.access.in_db(db, |access| access.db_stats())?;
        if held.keys > 0 {
            let _ = write!(
                databases,
                "db{db}:keys={},expires={},avg_ttl=0\r\n",
                held.keys, held.with_deadline
            );
        }
    }
    let server = lines! {
        redis_version: REDIS_VERSION,
        shardis_version: env!("CARGO_PKG_VERSION"),
        redis_mode: "standalone",
        os: std::env::consts::OS,
        arch_bits: usize::BITS,
        process_id: std::process::id(),
        tcp_port: cx.client.peer.local_address.rsplit(':').next().unwrap_or_default(),
        uptime_in_seconds: host.started.elapsed().as_secs(),
        shards: host.keyspace.shard_count(),
    };
    let clients = lines! {
        connected_clients: host.clients.lock().len(),
        blocked_clients: std::sync::Arc::strong_count(&host.blocked_token) - 1,
    };
    let memory = lines! {
        used_memory: stats.bytes,
        used_memory_human: format_args!("{:.2}M", stats.bytes as f64 / f64::from(1 << 20)),
        maxmemory: settings.max_memory,
        maxmemory_policy: settings.policy(),
    };
    #[cfg(feature = "scripts")]
    let memory = {
        let [scripts, live_bytes, all_bytes] = host.scripts.figures();
        memory
            + &lines! { used_memory_lua: live_bytes, used_memory_vm_total: all_bytes, number_of_cached_scripts: scripts }
    };
    let counts = lines! {
        total_connections_received: host.connections_received.load(Relaxed),
        total_commands_processed: host.tallies().0.iter().map(|(_, tally)| tally.calls).sum::<u64>(),
        expired_keys: stats.expirations,
        evicted_keys: stats.evictions,
        keyspace_hits: stats.hits,
        keyspace_misses: stats.misses,
        pubsub_channels: host.broker.names(Topic::Channel).len(),
        pubsub_patterns: host.broker.names(Topic::Pattern).len(),
    };
    let sections = [
        ("Server", server),
        ("Clients", clients),
        ("Memory", memory),
        ("Persistence", persistence(host)),
        ("Stats", counts),
        ("Replication", lines!(role: "master", connected_slaves: 0)),
        ("Commandstats", command_stats(host)),
        ("Cluster", lines!(cluster_enabled: 0)),
        ("Keyspace", databases),
    ];
    let asks_for = |name: &str| a[1..].iter().any(|arg| is(arg, name));
    let wants_defaults = a.len() == 1 || asks_for("default");
    let is_wanted = |name: &str| {
        [name, "all", "everything"].into_iter().any(asks_for)
            || wants_defaults && name != "Commandstats"
    };
    let chosen = sections.iter().filter(|(name, _)| is_wanted(name));
    let text =
        chosen.map(|(name, lines)| format!("# {name}\r\n{lines}")).collect::<Vec<_>>().join("\r\n");
    cx.reply_with(|out| out.text(&text))
}
