//! A transaction on a store, under the locks of its keys' shards.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use shardis_keyspace::{Access, Error, Result};

use super::state::{Admission, Source, Transaction, partly_applied};
use crate::Key;

pub(super) fn transact<'a, R, E: From<Error>>(
    access: &mut Access<'a>,
    keys: &[impl Key],
    mut body: impl FnMut(&mut Transaction<'_, 'a>) -> Result<R, E>,
) -> Result<R, E> {
    access.lock(keys, |access| {
        let mut transaction = Transaction::new(Source::Local(access), keys);
        match body(&mut transaction) {
            Ok(result) => commit(&mut transaction).map(|()| Ok(result)),
            Err(error) => Ok(Err(error)),
        }
    })?
}

fn commit(transaction: &mut Transaction<'_, '_>) -> Result<()> {
    let need = transaction.check()?;
    let writes = transaction.writes();
    let (Some(access), Some(queue)) = (transaction.source.access(), &mut transaction.queue) else {
        return Ok(());
    };
    if writes {
        access.check_writable()?;
    }
    match transaction.admission {
        Admission::Each => access.commit_to(need),
        Admission::Once | Admission::Never => access.admit(need),
    }?;
    // A panic while converting one command's arguments is treated like an error in that command:
    // the other commands still run. The panic resumes afterwards.
    let mut panic = None;
    let outcomes = queue.iter_mut(0).map(|command| {
        catch_unwind(AssertUnwindSafe(|| command.run(access))).unwrap_or_else(|payload| {
            panic.get_or_insert(payload);
            Ok(())
        })
    });
    let outcome = outcomes.enumerate().map(partly_applied).fold(Ok(()), Result::and);
    if let Some(payload) = panic {
        resume_unwind(payload);
    }
    outcome
}
