//! A store's counts for Prometheus.

use shardis_keyspace::Result;

use crate::Store;

impl Store {
    /// The store's counts in Prometheus's text format, version 0.0.4.
    pub fn prometheus(&self) -> Result<String> {
        let (stats, limit) = (self.stats()?, self.keyspace.access().max_memory()?);
        let log = self.log_status().ok();
        let log = log.as_ref();
        let metrics = [
            ("hits_total", "Reads that found their key.", Some(stats.hits)),
            ("misses_total", "Reads that did not.", Some(stats.misses)),
            ("evictions_total", "Keys removed to stay within a limit.", Some(stats.evictions)),
            ("expirations_total", "Keys reclaimed after their deadline.", Some(stats.expirations)),
            ("keys", "Keys held.", Some(stats.keys as u64)),
            ("memory_bytes", "Memory held.", Some(stats.bytes as u64)),
            ("memory_limit_bytes", "The limit on memory.", limit.map(|it| it.limit as u64)),
            ("log_bytes", "The log since its snapshot.", log.map(|it| it.log_bytes)),
            ("log_rewrites_total", "Rewrites of the log.", log.map(|it| it.rewrites)),
            (
                "log_failed",
                "1 while writes are refused.",
                log.map(|it| it.failure.is_some().into()),
            ),
            (
                "log_rewrite_failed",
                "1 if the last rewrite failed.",
                log.map(|it| it.rewrite_error.is_some().into()),
            ),
            (
                "save_failed",
                "1 if the last background save failed.",
                log.map(|it| it.save_error.is_some().into()),
            ),
        ];
        let lines = metrics.into_iter().filter_map(|(name, help, value)| {
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            let name = format!("shardis_{name}");
            Some(format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{name} {}\n", value?))
        });
        Ok(lines.collect())
    }
}
