//! Checks the running counts that writes maintain against a recount of the records.

use shardis_types::Result;

use super::Access;
use crate::record::Stored;

impl Access<'_> {
    /// Describes each count that differs from a recount. It walks every key, so it is for tests.
    #[doc(hidden)]
    pub fn miscounts(&self) -> Result<Vec<String>> {
        let mut wrong = Vec::new();
        for index in 0..self.core.shards.len() {
            self.with_shard(index, |shard, _| {
                let mut compare = |what: &str, kept: usize, found: usize| {
                    if kept != found {
                        wrong.push(format!("shard {index} counts {kept} {what}, and has {found}"));
                    }
                };
                for (_, db) in shard.dbs.iter() {
                    let outside = db.iter().map(Stored::measure_outside).sum();
                    let with_deadline = db.iter().filter_map(Stored::deadline).count();
                    compare("keys", db.table().len(), db.iter().count());
                    compare("deadlines", db.books.with_deadline, with_deadline);
                    compare("bytes outside its pages", db.books.outside_bytes(), outside);
                }
                for quota in shard.state.rules.quotas() {
                    let leased = shard.state.leases[quota.resource as usize].leased;
                    let used = shard.usage(quota.resource);
                    compare("within its lease", used.min(leased), used);
                }
                Ok(())
            })?;
        }
        Ok(wrong)
    }
}
