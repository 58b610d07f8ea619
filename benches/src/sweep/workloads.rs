//! A request for each command, and the typed call that does the same.
//!
//! A word in capitals is a key, which is filled first: `S` a string, `N` a number, `E` a string with a
//! deadline, `B` a Bloom filter, `H` a hash, `F` one whose fields have deadlines, `L` a list, `T` a set, `Z` a
//! sorted set, `Y` one whose scores tie, `G` one of positions, `C` a counter, and `R` a stream whose group `g` has
//! given the first half to its consumer `c`. With a `2` it is another of its kind, which shares half of its
//! elements. `X` is a key that is absent, `V` a value, `M` an element in the middle, and `P` the dump of a hash.
//! `#` is not sent, and asks for a store with ten keys for each element.

use std::hint::black_box;
use std::ops::Deref;
use std::time::Duration;

use shardis::geo::{GeoSearch, Position};
use shardis::list::End::{Left, Right};
use shardis::stream::{
    AutoClaim, ClaimOptions, GroupStart, Id, PendingRange, ReadFrom, ReadOptions, References,
    Release, Retention, Trim, XRange, XSetIdOptions,
};
use shardis::{bitmap::*, hash::FieldsIf, key::*, list::Side, prelude::*, string::*, zset::*, *};

/// Commands about connections, settings, files, scripts or subscriptions, and those that replace a whole database.
pub const UNTIMED: &str = "\
    auth bgrewriteaof bgsave client command config discard echo exec flushall flushdb hello info lastsave \
    multi ping psubscribe pubsub punsubscribe quit reset save select spublish ssubscribe subscribe \
    eval eval_ro evalsha evalsha_ro script cluster readonly readwrite role shutdown slowlog \
    sunsubscribe swapdb time unsubscribe unwatch wait waitaof watch";

const SOON: Duration = Duration::from_secs(900);
const LATER: Expiry = Expiry::AtMs(4_000_000_000_000);
const WAIT: Duration = Duration::from_secs(1);
const ALWAYS: ExpireIf = ExpireIf::Always;
const TEN: ScanOptions<'_> = ScanOptions::new().count(10);
const ALPHA: SortOptions<'_> = SortOptions::new().alpha();
pub const THIRD: Id = Id::new(3, 0);
const CENTRE: Position = Position::new(13.0, 38.0);
const U8: BitField = BitField { is_signed: false, bits: 8, offset: 9 };
const I16: BitField = BitField { is_signed: true, bits: 16, offset: 20 };

fn first_three() -> AutoClaim {
    let mut scan = AutoClaim::idle_for(Duration::ZERO);
    scan.count = 3;
    scan
}

/// The words of one request.
pub struct Call<'a> {
    pub words: Vec<&'a [u8]>,
    /// Each value, with the word before it.
    pub pairs: Vec<(&'a [u8], &'a [u8])>,
    /// The stream that `XREAD` reads, and from where.
    pub starts: [(&'a [u8], ReadFrom); 1],
}

impl<'a> Deref for Call<'a> {
    type Target = [&'a [u8]];

    fn deref(&self) -> &Self::Target {
        &self.words
    }
}

/// How time grows with the size of the value, or of the store, by Redis's documentation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Complexity {
    Constant,
    Logarithmic,
    Linear,
    Linearithmic,
}

pub struct Workload {
    pub request: &'static str,
    pub complexity: Complexity,
    /// Returns whether the call succeeded.
    pub typed: fn(&Store, &Call<'_>) -> bool,
    /// A blocking pop or a message cannot go in a batch.
    pub batched: Option<for<'a> fn(&mut Batch<'a>, &'a Call<'a>)>,
}

impl Workload {
    pub fn name(&self) -> &'static str {
        self.request.split(' ').next().unwrap_or_default()
    }
}

macro_rules! workloads {
    (|$store:ident, $call:ident| $($complexity:ident {
        $($request:literal => $method:ident($($argument:expr),*);)*
        $(alone $lone_request:literal => $lone_call:expr;)*
    })*) => {
        &[$(
            $(Workload {
                request: $request,
                complexity: Complexity::$complexity,
                typed: |$store, $call| black_box($store.$method($($argument),*)).is_ok(),
                batched: Some(|batch, $call| drop(batch.push(cmd::$method($($argument),*)))),
            },)*
            $(Workload {
                request: $lone_request,
                complexity: Complexity::$complexity,
                typed: |$store, $call| black_box($lone_call).is_ok(),
                batched: None,
            },)*
        )*]
    };
}

#[allow(unused_variables, reason = "a few commands have no arguments")]
pub const WORKLOADS: &[Workload] = workloads! { |store, a|
    Constant {
        "pfadd C new" => pfadd(a[1], a[2]);
        "pfcount C" => pfcount(a[1]);
        "pfmerge C C2" => pfmerge(a[1], &a[2..]);
        "xadd R * name V" => xadd(a[1], &a.pairs);
        "xlen R" => xlen(a[1]);
        "xcfgset R idmp-duration 900 idmp-maxsize 9" => xcfgset(a[1], Retention { seconds: 900, names: 9 });
        "xinfo stream R" => xinfo_stream(a[2]);
        "xgroup create R other 0" => xgroup_create(a[2], a[3], GroupStart::BEGINNING, false);
        "xsetid R 99999" => xsetid(a[1], Id::new(99_999, 0), XSetIdOptions::default());
        "decr N" => decr(a[1]);
        "decrby N 5" => decr_by(a[1], 5);
        "delex S ifne x" => delex(a[1], Condition::NotEqual(b"x"));
        "get S" => get(a[1]);
        "getdel S" => getdel(a[1]);
        "getex S ex 900" => getex(a[1], SOON);
        "incr N" => incr(a[1]);
        "incrby N 5" => incr_by(a[1], 5);
        "incrbyfloat N 0.25" => incr_by_float(a[1], 0.25);
        "increx N byint 2 ex 900" => increx(a[1], 2, IncrOptions::new().ttl(SOON));
        "lcs N N2" => lcs(a[1], a[2]);
        "mget S S2 N X" => mget(&a[1..]);
        "strlen S" => strlen(a[1]);
        "substr S 3 9" => getrange(a[1], 3..=9);
        "bitfield S incrby u8 9 1 get i16 20" => bitfield(a[1], &[BitFieldOp::IncrBy(U8, 1, Overflow::Wrap), BitFieldOp::Get(I16)]);
        "bitfield_ro S get u8 9" => bitfield(a[1], &[BitFieldOp::Get(U8)]);
        "bitpos S 1 -8" => bitpos(a[1], true, -8, None, BitUnit::Byte);
        "getbit S 70" => getbit(a[1], 70);
        "setbit S 70 1" => setbit(a[1], 70, true);
        "bf.add B x" => bf_add(a[1], a[2]);
        "bf.card B" => bf_info(a[1]);
        "bf.exists B M" => bf_exists(a[1], a[2]);
        "bf.info B" => bf_info(a[1]);
        "bf.insert B items x y" => bf_insert(a[1], &a[3..], Some(BloomOptions::default()));
        "bf.madd B x y" => bf_madd(a[1], &a[2..]);
        "bf.mexists B M x" => bf_mexists(a[1], &a[2..]);
        "bf.reserve X 0.01 1000" => bf_reserve(a[1], BloomOptions::new(1000, 0.01));
        "hdel H M" => hdel(a[1], a[2]);
        "hexists H M" => hexists(a[1], a[2]);
        "hexpire H 900 fields 1 M" => hexpire(a[1], SOON, ALWAYS, &a[5..]);
        "hexpireat H 4000000000 fields 1 M" => hexpire(a[1], LATER, ALWAYS, &a[5..]);
        "hexpiretime F fields 1 M" => hexpire_time(a[1], &a[4..]);
        "hget H M" => hget(a[1], a[2]);
        "hgetdel H fields 1 M" => hgetdel(a[1], &a[4..]);
        "hgetex F ex 900 fields 1 M" => hgetex(a[1], SOON, &a[6..]);
        "hincrby H M 1" => hincr_by(a[1], a[2], 1);
        "hincrbyfloat H M 0.25" => hincr_by_float(a[1], a[2], 0.25);
        "hlen H" => hlen(a[1]);
        "hmget H M x" => hmget(a[1], &a[2..]);
        "hmset H member:5 1 x 2" => hset_many(a[1], &[("member:5", "1"), ("x", "2")]);
        "hpersist F fields 1 M" => hpersist(a[1], &a[4..]);
        "hpexpire F 900000 fields 1 M" => hexpire(a[1], SOON, ALWAYS, &a[5..]);
        "hpexpireat F 4000000000000 fields 1 M" => hexpire(a[1], LATER, ALWAYS, &a[5..]);
        "hpexpiretime F fields 1 M" => hexpire_time(a[1], &a[4..]);
        "hpttl F fields 1 M" => httl(a[1], &a[4..]);
        "hrandfield H 5" => hrandfield_many(a[1], Sample::Distinct(5));
        "hscan H 0" => hscan_page(a[1], 0, TEN);
        "hset H x 1" => hset(a[1], a[2], a[3]);
        "hsetex F ex 900 fields 1 x 1" => hsetex(a[1], SOON, FieldsIf::Always, &[("x", "1")]);
        "hsetnx H x 1" => hset_nx(a[1], a[2], a[3]);
        "hstrlen H M" => hstrlen(a[1], a[2]);
        "httl F fields 1 M" => httl(a[1], &a[4..]);
        "lindex L 7" => lindex(a[1], 7);
        "llen L" => llen(a[1]);
        "lmove L L2 left right" => lmove(a[1], a[2], Left, Right);
        "lmpop 1 L left count 3" => lmpop(&a[2..3], Left, 3);
        "lpop L" => lpop(a[1]);
        "lpush L x" => lpush(a[1], a[2]);
        "lpushx L x" => lpushx_many(a[1], &a[2..]);
        "lset L 7 x" => lset(a[1], 7, a[3]);
        "ltrim L 2 -3" => ltrim(a[1], Span { start: 2, stop: -3 });
        "rpop L" => rpop(a[1]);
        "rpoplpush L L2" => lmove(a[1], a[2], Right, Left);
        "rpush L x" => rpush(a[1], a[2]);
        "rpushx L x" => rpushx_many(a[1], &a[2..]);
        "sadd T x" => sadd(a[1], a[2]);
        "scard T" => scard(a[1]);
        "sismember T M" => sismember(a[1], a[2]);
        "smismember T M x" => smismember(a[1], &a[2..]);
        "smove T T2 M" => smove(a[1], a[2], a[3]);
        "spop T" => spop(a[1]);
        "srandmember T 5" => srandmember_many(a[1], Sample::Distinct(5));
        "srem T M" => srem(a[1], a[2]);
        "sscan T 0" => sscan_page(a[1], 0, TEN);
        "zcard Z" => zcard(a[1]);
        "zmscore Z M x" => zmscore(a[1], &a[2..]);
        "zrandmember Z 5" => zrandmember_many(a[1], Sample::Distinct(5));
        "zscan Z 0" => zscan_page(a[1], 0, TEN);
        "zscore Z M" => zscore(a[1], a[2]);
        "dbsize #" => dbsize();
        "exists S" => exists(a[1]);
        "expire S 900" => expire(a[1], SOON);
        "expireat S 4000000000" => expire(a[1], LATER);
        "expiretime E" => expire_time(a[1]);
        "memory usage H" => memory_usage(a[2]);
        "move H 1" => move_key(a[1], 1);
        "object encoding H" => object_encoding(a[2]);
        "persist E" => persist(a[1]);
        "pexpire S 900000" => expire(a[1], SOON);
        "pexpireat S 4000000000000" => expire(a[1], LATER);
        "pexpiretime E" => expire_time(a[1]);
        "pttl E" => ttl(a[1]);
        "randomkey #" => randomkey();
        "rename H X" => rename(a[1], a[2]);
        "renamenx H X" => rename_nx(a[1], a[2]);
        "scan 0 #" => scan_page(0, TEN);
        "touch S" => exists_many(&a[1..]);
        "ttl E" => ttl(a[1]);
        "type S" => key_type(a[1]);
        "unlink T" => unlink_many(&a[1..]);
        alone "blmove L L2 left right 1" => store.blmove(a[1], a[2], Left, Right, WAIT);
        alone "blmpop 1 1 L left count 3" => store.blmpop(&a[3..4], Left, 3, WAIT);
        alone "blpop L 1" => store.blpop(&a[1..2], WAIT);
        alone "brpop L 1" => store.brpop(&a[1..2], WAIT);
        alone "brpoplpush L L2 1" => store.blmove(a[1], a[2], Right, Left, WAIT);
        alone "publish X x" => Ok::<_, Error>(store.publish(a[1], a[2]));
    }
    Logarithmic {
        "geoadd G 13 38 new" => geoadd(a[1], a[4], CENTRE);
        "geodist G M member:1" => geodist(a[1], a[2], a[3]);
        "geohash G M" => geohash(a[1], a[2]);
        "geopos G M" => geopos(a[1], a[2]);
        "georadius G 13 38 5 km asc" => geosearch(a[1], GeoSearch::within(CENTRE, 5000.0));
        "georadius_ro G 13 38 5 km asc count 3" => geosearch(a[1], GeoSearch::within(CENTRE, 5000.0).count(3));
        "georadiusbymember G M 5 km asc" => geosearch(a[1], GeoSearch::within(geo::GeoCentre::Member(a[2]), 5000.0));
        "georadiusbymember_ro G M 2 km asc" => geosearch(a[1], GeoSearch::within(geo::GeoCentre::Member(a[2]), 2000.0));
        "geosearch G fromlonlat 13 38 bybox 9 9 km asc" => geosearch(a[1], GeoSearch::new(CENTRE, geo::Shape::Box { width: 9000.0, height: 9000.0 }));
        "geosearchstore X G fromlonlat 13 38 byradius 5 km" => geosearchstore(a[1], a[2], GeoSearch::within(CENTRE, 5000.0), None);
        "xack R g 3" => xack(a[1], a[2], THIRD);
        "xackdel R g ids 1 3" => xackdel(a[1], a[2], &[THIRD], References::Keep);
        "xautoclaim R g d 0 0 count 3" => xautoclaim(a[1], a[2], a[3], first_three());
        "xclaim R g d 0 3" => xclaim(a[1], a[2], a[3], &[THIRD], ClaimOptions::default());
        "xdel R 3" => xdel(a[1], THIRD);
        "xdelex R acked ids 1 3" => xdelex(a[1], &[THIRD], References::Respect);
        "xidmprecord R producer name 3" => xidmprecord(a[1], a[2], a[3], THIRD);
        "xnack R g fail ids 1 3" => xnack(a[1], a[2], &[THIRD], Release::Fail, false);
        "xpending R g - + 5" => xpending_range(a[1], a[2], PendingRange::new(.., 5));
        "xrange R 3 + count 5" => xrange(a[1], XRange::new(THIRD..).count(5));
        "xreadgroup group g c count 3 streams R >" => xreadgroup(&a[7..8], a[2], a[3], ReadOptions::new().count(3));
        "xrevrange R + - count 5" => xrevrange(a[1], XRange::new(..).count(5));
        "xtrim R minid 3" => xtrim(a[1], Trim::min_id(THIRD));
        "xread count 5 streams R 3" => xread(&a.starts, Some(5));
        "zadd Z 4.5 x" => zadd(a[1], a[3], 4.5);
        "zcount Z 2 700" => zcount(a[1], 2.0..=700.0);
        "zincrby Z 2.5 M" => zincr_by(a[1], a[3], 2.5);
        "zlexcount Y [member:3 +" => zcount_opts(a[1], ZRange::lex("member:3"..));
        "zmpop 1 Z min count 3" => zmpop(&a[2..3], Extreme::Min, 3);
        "zpopmax Z" => zpopmax(a[1]);
        "zpopmin Z" => zpopmin(a[1]);
        "zrangebyscore Z 2 700" => zrange_by_score(a[1], 2.0..=700.0);
        "zrank Z M" => zrank(a[1], a[2]);
        "zrem Z M" => zrem(a[1], a[2]);
        "zremrangebyscore Z 2 700" => zremrange(a[1], ZRange::scores(2.0..=700.0));
        "zrevrangebyscore Z 700 2" => zrange_opts(a[1], ZRange::scores(2.0..=700.0).rev());
        "zrevrank Z M" => zrevrank(a[1], a[2]);
        alone "bzmpop 1 1 Z min count 3" => store.bzmpop(&a[3..4], Extreme::Min, 3, WAIT);
        alone "bzpopmax Z 1" => store.bzpopmax(&a[1..2], WAIT);
        alone "bzpopmin Z 1" => store.bzpopmin(&a[1..2], WAIT);
    }
    // The writes among these are constant in the documentation, which does not count copying the value.
    Linear {
        "append S V" => append(a[1], a[2]);
        "digest S" => digest(a[1]);
        "getrange S 3 -3" => getrange(a[1], Span { start: 3, stop: -3 });
        "getset S V" => getset(a[1], a[2], SetOptions::new());
        "mset S V X V" => mset(&a.pairs);
        "msetex 2 S V X V ex 900" => msetex(&a.pairs, SetOptions::new().expire(SOON));
        "msetnx X V X2 V" => mset_nx(&a.pairs);
        "psetex S 900000 V" => set_ex(a[1], a[3], SOON);
        "set S V" => set(a[1], a[2]);
        "setex S 900 V" => set_ex(a[1], a[3], SOON);
        "setnx X V" => set_nx(a[1], a[2]);
        "setrange S 3 V" => setrange(a[1], 3, a[3]);
        "bitcount S" => bitcount(a[1], .., BitUnit::Byte);
        "bitop xor X S S2" => bitop(BitOp::Xor, a[2], &a[3..]);
        "hgetall H" => hgetall(a[1]);
        "hkeys H" => hkeys(a[1]);
        "hvals H" => hvals(a[1]);
        "linsert L after M x" => linsert(a[1], Side::After, a[3], a[4]);
        "lpos L M" => lpos(a[1], a[2]);
        "lrange L 0 -1" => lrange(a[1], ..);
        "lrem L 0 M" => lrem(a[1], 0, a[3]);
        "sdiff T T2" => sdiff(&a[1..]);
        "sdiffstore X T T2" => sdiffstore(a[1], &a[2..]);
        "sinter T T2" => sinter(&a[1..]);
        "sintercard 2 T T2" => sintercard(&a[2..], None);
        "sinterstore X T T2" => sinterstore(a[1], &a[2..]);
        "smembers T" => smembers(a[1]);
        "sunion T T2" => sunion(&a[1..]);
        "sunionstore X T T2" => sunionstore(a[1], &a[2..]);
        "zintercard 2 Z Z2" => zintercard(&a[2..], None);
        "zrange Z 0 -1 withscores" => zrange(a[1], ..);
        "zrangebylex Y [member:3 +" => zrange_opts(a[1], ZRange::lex("member:3"..));
        "zrangestore X Z 2 -2" => zrangestore(a[1], a[2], ZRange::ranks(Span { start: 2, stop: -2 }));
        "zremrangebylex Y [member:3 [member:6" => zremrange(a[1], ZRange::lex("member:3"..="member:6"));
        "zremrangebyrank Z 2 -3" => zremrange(a[1], ZRange::ranks(Span { start: 2, stop: -3 }));
        "zrevrange Z 0 -1" => zrevrange(a[1], ..);
        "zrevrangebylex Y + [member:3" => zrange_opts(a[1], ZRange::lex("member:3"..).rev());
        "copy H X" => copy(a[1], a[2], false);
        "del H" => del(a[1]);
        "dump Z" => dump(a[1]);
        "keys *7 #" => keys(a[1]);
        "restore X 0 P" => restore(a[1], a[3], None, false);
    }
    Linearithmic {
        "zdiff 2 Z Z2" => zdiff(&a[2..]);
        "zdiffstore X 2 Z Z2" => zdiffstore(a[1], &a[3..]);
        "zinter 2 Z Z2" => zinter(&a[2..], Combine::default());
        "zinterstore X 2 Z Z2" => zinterstore(a[1], &a[3..], Combine::default());
        "zunion 2 Z Z2" => zunion(&a[2..], Combine::default());
        "zunionstore X 2 Z Z2" => zunionstore(a[1], &a[3..], Combine::default());
        "sort L alpha" => sort(a[1], ALPHA);
        "sort_ro T alpha" => sort(a[1], ALPHA);
    }
};
