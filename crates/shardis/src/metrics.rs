//! Metrics for Prometheus.

use std::fmt::{self, Display};

use shardis_keyspace::Result;

use crate::Store;
use crate::recipes::{CacheStats, JobCounts, LimiterStats};

/// The metrics of stores and recipes. `Display` writes Prometheus's text format, version 0.0.4.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Metrics {
    /// Each label's name, with its value already quoted.
    labels: Vec<(String, String)>,
    families: Vec<Family>,
}

#[derive(Clone, Debug)]
struct Family {
    name: &'static str,
    help: &'static str,
    /// The labels and value of each sample, which follow the name on its line.
    samples: Vec<String>,
}

/// A metric's name, its help text, and its value if it has one.
type Figure = (&'static str, &'static str, Option<f64>);

fn count(count: u64) -> Option<f64> {
    Some(count as f64)
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Metrics {
    /// An empty set of metrics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a label on all metrics that are added from now on. Characters that Prometheus does not
    /// allow in the label's name become `_`.
    pub fn label(mut self, name: &str, value: &str) -> Self {
        let mut name = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        if name.chars().next().is_none_or(|first| first.is_ascii_digit()) {
            name.insert(0, '_');
        }
        self.labels.retain(|(other, _)| *other != name);
        self.labels.push((name, quoted(value)));
        self
    }

    /// Adds a store's metrics.
    pub fn store(self, store: &Store) -> Result<Self> {
        let stats = store.stats()?;
        let limit = store.keyspace.access().max_memory()?;
        let log = store.log_status().ok();
        let of_log = |figure: fn(&crate::persistence::LogStatus) -> u64| {
            log.as_ref().map(figure).and_then(count)
        };
        let figures = [
            ("hits_total", "Reads that found their key.", count(stats.hits)),
            ("misses_total", "Reads that did not.", count(stats.misses)),
            ("evictions_total", "Keys removed to stay within a limit.", count(stats.evictions)),
            ("expirations_total", "Keys reclaimed after their deadline.", count(stats.expirations)),
            ("keys", "Keys held.", count(stats.keys as u64)),
            ("memory_bytes", "Memory held.", count(stats.bytes as u64)),
            ("memory_limit_bytes", "The limit on memory.", limit.map(|it| it.limit as f64)),
            ("log_bytes", "The log since its snapshot.", of_log(|it| it.log_bytes)),
            ("log_rewrites_total", "Rewrites of the log.", of_log(|it| it.rewrites)),
            ("log_failed", "1 while writes are refused.", of_log(|it| it.failure.is_some().into())),
            (
                "log_rewrite_failed",
                "1 if the last rewrite failed.",
                of_log(|it| it.rewrite_error.is_some().into()),
            ),
            (
                "save_failed",
                "1 if the last background save failed.",
                of_log(|it| it.save_error.is_some().into()),
            ),
        ];
        Ok(self.add(None, &figures))
    }

    /// Adds a cache's metrics, with `name` as the label `cache`.
    pub fn cache(self, name: &str, stats: CacheStats) -> Self {
        let figures = [
            ("cache_hits_total", "Lookups that found an answer.", count(stats.hits)),
            ("cache_misses_total", "Lookups that did not.", count(stats.misses)),
            ("cache_waits_total", "Misses that waited for another load.", count(stats.waits)),
            ("cache_loads_total", "Loaders that ran to their end.", count(stats.loads)),
            ("cache_load_failures_total", "Loaders that failed.", count(stats.load_failures)),
            (
                "cache_load_seconds_total",
                "The time that loaders took.",
                Some(stats.load_time.as_secs_f64()),
            ),
            (
                "cache_store_faults_total",
                "Calls that a load had to do without.",
                count(stats.store_faults),
            ),
        ];
        self.add(Some(("cache", name)), &figures)
    }

    /// Adds a rate limiter's metrics, with `name` as the label `limiter`.
    pub fn limiter(self, name: &str, stats: LimiterStats) -> Self {
        let figures = [
            ("limiter_allowed_total", "Requests that were allowed.", count(stats.allowed)),
            ("limiter_denied_total", "Requests that were denied.", count(stats.denied)),
        ];
        self.add(Some(("limiter", name)), &figures)
    }

    /// Adds a queue's metrics, with `name` as the label `queue`.
    pub fn queue(self, name: &str, counts: JobCounts) -> Self {
        let figures = [
            ("queue_ready_jobs", "Jobs that are due.", count(counts.ready as u64)),
            ("queue_delayed_jobs", "Jobs that are not due yet.", count(counts.delayed as u64)),
            ("queue_reserved_jobs", "Jobs that a worker has.", count(counts.reserved as u64)),
            (
                "queue_dead_jobs",
                "Jobs that have had all their attempts.",
                count(counts.dead as u64),
            ),
        ];
        self.add(Some(("queue", name)), &figures)
    }

    fn add(mut self, own: Option<(&str, &str)>, figures: &[Figure]) -> Self {
        let common = self.labels.iter().filter(|(name, _)| own.is_none_or(|(own, _)| own != name));
        let common = common.map(|(name, value)| format!("{name}={value}"));
        let labels: Vec<_> =
            common.chain(own.map(|(name, value)| format!("{name}={}", quoted(value)))).collect();
        let labels =
            if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        for &(name, help, value) in figures {
            let Some(sample) = value.map(|value| format!("{labels} {value}")) else { continue };
            match self.families.iter_mut().find(|family| family.name == name) {
                Some(family) => family.samples.push(sample),
                None => self.families.push(Family { name, help, samples: vec![sample] }),
            }
        }
        self
    }
}

impl Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.families.iter().try_for_each(|Family { name, help, samples }| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(f, "# HELP shardis_{name} {help}\n# TYPE shardis_{name} {kind}")?;
            samples.iter().try_for_each(|sample| writeln!(f, "shardis_{name}{sample}"))
        })
    }
}

impl Store {
    /// The store's metrics in Prometheus's text format. Use [`Metrics`] to add labels, or the
    /// metrics of recipes.
    pub fn prometheus(&self) -> Result<String> {
        Ok(Metrics::new().store(self)?.to_string())
    }
}
