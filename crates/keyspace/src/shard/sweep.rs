//! Reclaiming what has expired in one shard, a page at a time.

use shardis_types::Value;

use super::db::Db;
use super::gate::Step;
use super::state::Shard;

impl Shard {
    /// Reclaims what has expired in one page, and returns whether anything was due.
    pub fn sweep(&mut self, step: &mut Step<'_>) -> bool {
        let now = step.now;
        let is_due = |(index, db): (usize, &Db)| {
            now.has_reached(db.books.deadlines.earliest()).then_some(index)
        };
        let Some(index) = self.dbs.iter().find_map(is_due) else { return false };
        let db = self.dbs.existing(index);
        let Some(page) = db.books.deadlines.take_next(now.ms()) else { return true };
        let (mut expired, mut next_due) = (Vec::new(), None::<u64>);
        for (_, stored) in db.page(page) {
            match stored.due() {
                Some(due) if now.has_reached(due) => {
                    let hash = db.table().hash(stored.key());
                    db.table().prefetch(hash);
                    expired.push((hash, Value::new(stored.key())));
                }
                due => next_due = next_due.into_iter().chain(due).min(),
            }
        }
        if let Some(due) = next_due {
            db.books.deadlines.note(page, due);
        }
        for (hash, key) in expired {
            self.slot(step.reborrow(), (index, hash, &key)).reclaim_expired();
        }
        let db = self.dbs.existing(index);
        (0..2).for_each(|_| db.compact());
        true
    }
}
