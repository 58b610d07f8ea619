//! Code written for redis-rs, on a store.

use std::pin::pin;
use std::task::{Context, Waker};

use redis::{ErrorKind, RedisResult, ServerErrorKind};
use shardis::Store;

#[test]
fn commands_pipelines_and_scans() -> RedisResult<()> {
    use redis::Commands;
    let store = Store::new();
    let mut connection = store.db(2).unwrap().connection();
    let mut pipeline = redis::pipe();
    (0..3000).for_each(|id| _ = pipeline.set(id, "x".repeat(1000)).ignore().get(id));
    assert_eq!(pipeline.query::<Vec<String>>(&mut connection)?.len(), 3000);
    assert_eq!(shardis::prelude::KeyCommands::dbsize(&store.db(2).unwrap()), Ok(3000));
    assert_eq!(connection.scan_match::<_, u32>("1*")?.count(), 1111);
    assert_eq!(connection.lpush::<_, _, ()>(7, 1).unwrap_err().code(), Some("WRONGTYPE"));
    assert_eq!(connection.blpop::<_, Option<(String, String)>>("none", 0.005)?, None);

    let refused = redis::pipe().atomic().del(7).cmd("nonsense").exec(&mut connection).unwrap_err();
    assert!(matches!(
        refused.kind(),
        ErrorKind::Server(ServerErrorKind::ResponseError | ServerErrorKind::ExecAbort)
    ));
    assert!(connection.exists(7)?);
    Ok(())
}

#[test]
fn transactions_retry_on_conflict() {
    use redis::Commands;
    let mut connection = Store::new().connection();
    std::thread::scope(|scope| {
        for mut connection in [(); 4].map(|()| connection.clone()) {
            scope.spawn(move || {
                for _ in 0..500 {
                    let _: () =
                        redis::transaction(&mut connection, &["count"], |connection, pipeline| {
                            let old: Option<i64> = connection.get("count")?;
                            pipeline.set("count", old.unwrap_or(0) + 1).ignore().query(connection)
                        })
                        .unwrap();
                }
            });
        }
    });
    assert_eq!(connection.get("count"), Ok(2000));
}

#[test]
fn async_atomic_pipelines_scans_and_dropped_pops() -> RedisResult<()> {
    use redis::AsyncCommands;
    let mut connection = Store::new().connection();
    let mut other = connection.clone();
    pollster::block_on(async {
        let sums: (i64, i64) =
            redis::pipe().atomic().incr("n", 1).incr("n", 2).query_async(&mut connection).await?;
        assert_eq!(sums, (1, 3));
        redis::cmd("watch").arg("n").exec_async(&mut connection).await?;
        let _: () = other.del("n").await?;
        let aborted: Option<(i64,)> =
            redis::pipe().atomic().incr("n", 1).query_async(&mut connection).await?;
        assert_eq!(aborted, None);

        let _: () = connection.sadd("set", (0..2000).collect::<Vec<_>>()).await?;
        let (mut members, mut sum) = (connection.sscan::<_, i64>("set").await?, 0);
        while let Some(member) = members.next_item().await {
            sum += member?;
        }
        assert_eq!(sum, 1999 * 1000);
        drop(members);

        {
            let pop = pin!(connection.blpop::<_, (String, String)>("jobs", 0.0));
            assert!(pop.poll(&mut Context::from_waker(Waker::noop())).is_pending());
            let _: () = other.rpush("jobs", "job").await?;
        }
        assert_eq!(connection.blpop("jobs", 0.0).await, Ok(("jobs".to_owned(), "job".to_owned())));
        Ok(())
    })
}
