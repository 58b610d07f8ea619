//! Transactions: all or nothing, and what they refuse.

use std::panic::{AssertUnwindSafe, catch_unwind};

use shardis::list::End::Left;
use shardis::{Error, Eviction, Kind, SetOptions, Store, cmd, prelude::*};

#[test]
fn transfers_keep_their_total() {
    let (store, accounts) = (Store::new(), ["a", "b", "c", "d", "e"]);
    store.mset(&accounts.map(|account| (account, 100))).unwrap();
    let balance =
        |value: Option<shardis::Value>| value.unwrap().to_string().parse::<i64>().unwrap();
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let store = &store;
            scope.spawn(move || {
                for step in 0..2000 {
                    let keys = [accounts[step % 5], accounts[(step + 1 + thread) % 5]];
                    let transfer = store.transaction(&keys, |tx| {
                        let amount = balance(tx.read(cmd::get(keys[0]))?).min(37);
                        tx.queue(cmd::decr_by(keys[0], amount));
                        Ok(tx.queue(cmd::incr_by(keys[1], amount)))
                    });
                    assert!(transfer.unwrap().take().unwrap() >= 0);
                    assert_eq!(
                        store.mget(&accounts).unwrap().into_iter().map(balance).sum::<i64>(),
                        500
                    );
                }
            });
        }
    });
}

#[test]
fn a_refused_transaction_changes_nothing() {
    let store = Store::new();
    store.rpush("list", 1).unwrap();
    let after_a_write =
        |then: &dyn Fn(&mut shardis::Transaction<'_, '_>) -> shardis::Result<()>| {
            let result = store.transaction(&["k", "list"], |tx| {
                tx.queue(cmd::set("k", 1));
                then(tx)
            });
            assert_eq!(store.exists("k"), Ok(false));
            result.unwrap_err()
        };
    let wrong = |key: &str, expected, found| Error::WrongType {
        key: Box::new(key.into()),
        expected,
        found,
    };
    let undeclared =
        |key: Option<&str>| Error::UndeclaredKey { key: key.map(|it| Box::new(it.into())) };
    assert_eq!(after_a_write(&|_| Err(Error::Overflow)), Error::Overflow);
    assert_eq!(after_a_write(&|tx| tx.read(cmd::get("k")).map(drop)), Error::ReadAfterWrite);
    assert_eq!(
        after_a_write(&|tx| tx.read(cmd::get("other")).map(drop)),
        undeclared(Some("other"))
    );
    assert_eq!(after_a_write(&|tx| tx.read(cmd::lpop("list")).map(drop)), Error::WriteInRead);
    assert_eq!(after_a_write(&|tx| Ok(_ = tx.queue(cmd::del("other")))), undeclared(Some("other")));
    assert_eq!(after_a_write(&|tx| Ok(_ = tx.queue(cmd::flushdb()))), undeclared(None));
    assert_eq!(
        after_a_write(&|tx| Ok(_ = tx.queue(cmd::sadd("list", 1)))),
        wrong("list", Kind::Set, Kind::List)
    );
    assert_eq!(
        after_a_write(&|tx| Ok(_ = tx.queue(cmd::sadd("k", 1)))),
        wrong("k", Kind::Set, Kind::String)
    );
    assert_eq!(after_a_write(&|_| store.get("k").map(drop)), Error::Reentrant);
    assert!(catch_unwind(AssertUnwindSafe(|| after_a_write(&|_| panic!("in the body")))).is_err());
    assert_eq!((store.exists("k"), store.llen("list")), (Ok(false), Ok(1)));
}

#[test]
fn kinds_are_followed_through_the_queue() {
    let store = Store::new();
    store.rpush("a", 1).unwrap();
    let replies = store.transaction(&["a", "b"], |tx| {
        tx.queue(cmd::rename("a", "b"));
        tx.queue(cmd::sadd("a", "member"));
        let len = tx.queue(cmd::rpush("b", 2));
        tx.queue(cmd::del("b"));
        Ok((len, tx.queue(cmd::incr("b"))))
    });
    let (len, sum) = replies.unwrap();
    assert_eq!((len.take(), sum.take()), (Ok(2), Ok(1)));
}

#[test]
fn a_late_failure_says_which_command_it_was() {
    let store = Store::new();
    store.set("most", i64::MAX).unwrap();
    let result = store.transaction(&["a", "most", "b"], |tx| {
        Ok(["a", "most", "b"].map(|key| tx.queue(cmd::incr(key))))
    });
    assert_eq!(
        result.unwrap_err(),
        Error::PartlyApplied { index: 1, cause: Error::Overflow.into() }
    );
    assert_eq!(store.exists_many(&["a", "b"]), Ok(2));
}

#[test]
fn room_is_made_before_anything_is_applied() {
    let store = Store::builder().max_memory(1 << 20, Eviction::AllKeys).open().unwrap();
    (0..20_000).for_each(|id| store.set(id.to_string(), [0; 100]).unwrap());
    let mut runs = 0;
    let result = store.transaction(&["count", "big"], |tx| {
        runs += 1;
        tx.queue(cmd::incr("count"));
        Ok(_ = tx.queue(cmd::set("big", vec![0; 400_000])))
    });
    assert_eq!((result, runs), (Ok(()), 2));
    assert_eq!((store.get_as("count"), store.strlen("big")), (Ok(Some(1)), Ok(400_000)));
    assert!(store.stats().unwrap().bytes <= 1 << 20);
}

#[test]
fn kinds_are_checked_as_a_conditional_write_will_leave_them() {
    type Queue = fn(&mut shardis::Transaction<'_, '_>);
    // The condition of each of these fails.
    let writes: [Queue; _] = [
        |tx| _ = tx.queue(cmd::rename_nx("text", "list")),
        |tx| _ = tx.queue(cmd::copy("text", "list", false)),
        |tx| _ = tx.queue(cmd::set_opts("none", 1, SetOptions::new().xx())),
        |tx| _ = tx.queue(cmd::getset("none", 1, SetOptions::new().xx())),
        |tx| _ = tx.queue(cmd::mset_nx(&[("none", 1), ("list", 1)])),
        |tx| _ = tx.queue(cmd::msetex(&[("list", 1), ("none", 1)], SetOptions::new().xx())),
    ];
    for write in writes {
        let store = Store::new();
        store.set("text", 1).and(store.rpush("list", 1)).unwrap();
        let followed_by = |then: Queue| {
            store.transaction(&["text", "list", "none"], |tx| {
                tx.queue(cmd::incr("text"));
                write(tx);
                then(tx);
                Ok(())
            })
        };
        let refusal = followed_by(|tx| _ = tx.queue(cmd::incr("list")));
        assert!(matches!(refusal, Err(Error::WrongType { .. })), "{refusal:?}");
        assert_eq!(store.get_as("text"), Ok(Some(1)));
        assert_eq!(followed_by(|tx| _ = tx.queue(cmd::lmove("list", "none", Left, Left))), Ok(()));
        assert_eq!((store.get_as("text"), store.llen("none")), (Ok(Some(2)), Ok(1)));
    }
}
