//! A request for each command.
//!
//! A word in capitals is a key, filled anew for each call: `S` a string, `N` a number, `E` a string with
//! a deadline, `H` a hash, `F` one whose fields have deadlines, `L` a list, `T` a set, `Z` a sorted set
//! and `Y` one whose scores tie. With a `2` it is another of its kind, which shares half of its elements.
//! `X` is a key that is absent, `V` a value, `M` an element in the middle, and `P` the dump of a hash.
//! A key after `#` is filled and not sent.

/// Separated by semicolons.
pub const WORKLOADS: &str = "\
    append S V; decr N; decrby N 5; delex S ifne x; digest S; get S; getdel S; getex S ex 900; \
    getrange S 3 -3; getset S V; incr N; incrby N 5; incrbyfloat N 0.25; increx N byint 2 ex 900; \
    lcs N N2; mget S S2 N X; mset S V X V; msetex 2 S V X V ex 900; msetnx X V X2 V; psetex S 900000 V; \
    set S V; setex S 900 V; setnx X V; setrange S 3 V; strlen S; substr S 3 9; \
    bitcount S; bitfield S incrby u8 9 1 get i16 20; bitfield_ro S get u8 9; bitop xor X S S2; \
    bitpos S 1 -8; getbit S 70; setbit S 70 1; \
    hdel H M; hexists H M; hexpire H 900 fields 1 M; hexpireat H 4000000000 fields 1 M; \
    hexpiretime F fields 1 M; hget H M; hgetall H; hgetdel H fields 1 M; hgetex F ex 900 fields 1 M; \
    hincrby H M 1; hincrbyfloat H M 0.25; hkeys H; hlen H; hmget H M x; hmset H M 1 x 2; \
    hpersist F fields 1 M; hpexpire F 900000 fields 1 M; hpexpireat F 4000000000000 fields 1 M; \
    hpexpiretime F fields 1 M; hpttl F fields 1 M; hrandfield H 5; hscan H 0; hset H x 1; \
    hsetex F ex 900 fields 1 x 1; hsetnx H x 1; hstrlen H M; httl F fields 1 M; hvals H; \
    blmove L L2 left right 1; blmpop 1 1 L left count 3; blpop L 1; brpop L 1; brpoplpush L L2 1; \
    lindex L 7; linsert L before M x; llen L; lmove L L2 left right; lmpop 1 L left count 3; lpop L; \
    lpos L M; lpush L x; lpushx L x; lrange L 0 -1; lrem L 0 M; lset L 7 x; ltrim L 2 -3; rpop L; \
    rpoplpush L L2; rpush L x; rpushx L x; \
    sadd T x; scard T; sdiff T T2; sdiffstore X T T2; sinter T T2; sintercard 2 T T2; sinterstore X T T2; \
    sismember T M; smembers T; smismember T M x; smove T T2 M; spop T; srandmember T 5; srem T M; \
    sscan T 0; sunion T T2; sunionstore X T T2; \
    bzmpop 1 1 Z min count 3; bzpopmax Z 1; bzpopmin Z 1; zadd Z 4.5 x; zcard Z; zcount Z 2 700; \
    zdiff 2 Z Z2; zdiffstore X 2 Z Z2; zincrby Z 2.5 M; zinter 2 Z Z2; zintercard 2 Z Z2; \
    zinterstore X 2 Z Z2; zlexcount Y [member:3 +; zmpop 1 Z min count 3; zmscore Z M x; zpopmax Z; \
    zpopmin Z; zrandmember Z 5; zrange Z 0 -1 withscores; zrangebylex Y [member:3 +; zrangebyscore Z 2 700; \
    zrangestore X Z 2 -2; zrank Z M; zrem Z M; zremrangebylex Y [member:3 [member:6; \
    zremrangebyrank Z 2 -3; zremrangebyscore Z 2 700; zrevrange Z 0 -1; zrevrangebylex Y + [member:3; \
    zrevrangebyscore Z 700 2; zrevrank Z M; zscan Z 0; zscore Z M; zunion 2 Z Z2; zunionstore X 2 Z Z2; \
    copy H X; del H; dump Z; exists S; expire S 900; expireat S 4000000000; expiretime E; keys *7 #S; \
    move H 1; persist E; pexpire S 900000; pexpireat S 4000000000000; pexpiretime E; pttl E; \
    randomkey #S; rename H X; renamenx H X; restore X 0 P; scan 0 #S; sort L alpha; sort_ro T alpha; \
    touch S; ttl E; type S; unlink T; dbsize #S";

/// Those about connections, settings or the whole store, and the Bloom filter's, which Redis has only as a module.
pub const UNTIMED: &str = "\
    auth bgrewriteaof bgsave client command config discard echo exec flushall flushdb hello info lastsave \
    memory multi object ping psubscribe publish pubsub punsubscribe quit reset save select spublish \
    ssubscribe subscribe sunsubscribe swapdb time unsubscribe unwatch wait waitaof watch bf";
