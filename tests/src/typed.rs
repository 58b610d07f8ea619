//! Random calls of every typed command, made on a store and on another backend, which must agree.

use std::cell::Cell;
use std::fmt::Debug;
use std::ops::{Bound, Deref};
use std::time::Duration;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::geo::{GeoOrder, GeoSearch, Position};
use shardis::prelude::*;
use shardis::stream::*;
use shardis::{
    Error,
    bitmap::*,
    hash::FieldsIf,
    key::*,
    list::{End, PosOptions, Side},
    string::*,
    zset::*,
    *,
};

/// In the year 2100.
const LATER_MS: u64 = 4_102_444_800_000;

thread_local! {
    /// How many more calls into the arguments' own code succeed, before one panics.
    pub static FUSE: Cell<usize> = const { Cell::new(usize::MAX) };
}

/// A key or a value whose every use runs code of the caller's.
#[derive(Clone, Copy)]
struct Own<T>(T);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Own<T> {
    fn as_ref(&self) -> &[u8] {
        if FUSE.replace(FUSE.get().wrapping_sub(1)) == 0 {
            std::panic::resume_unwind(Box::new("the fuse has burnt down"));
        }
        self.0.as_ref()
    }
}

impl<T: AsRef<[u8]>> ToValue for Own<T> {
    fn to_bytes(&self) -> impl Deref<Target = [u8]> {
        self.as_ref()
    }
}

struct Draw(SmallRng);

impl Draw {
    fn of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.0.random_range(0..choices.len())].clone()
    }

    /// A key that mostly holds the kind that its letter says. All share a Cluster slot.
    fn key(&mut self, letter: char) -> Own<String> {
        let letter = if self.0.random_ratio(1, 15) {
            self.of(&['s', 'h', 'l', 't', 'z', 'x'])
        } else {
            letter
        };
        Own(format!("{{k}}{letter}{}", self.0.random_range(0..2)))
    }

    fn word(&mut self) -> Own<&'static str> {
        Own(self.of(&["a", "b", "ab", "", "1", "-7", "2.5", "9223372036854775807", "n\0l"]))
    }

    fn some<T>(&mut self, one: impl Fn(&mut Self) -> T) -> Vec<T> {
        (0..self.0.random_range(0..4)).map(|_| one(self)).collect()
    }

    fn index(&mut self) -> i64 {
        self.0.random_range(-4..5)
    }

    fn expiry(&mut self) -> Expiry {
        Expiry::AtMs(self.of(&[0, LATER_MS, LATER_MS, LATER_MS + 1, LATER_MS + 2, u64::MAX]))
    }

    fn ttl(&mut self) -> NewTtl {
        let set = NewTtl::Set(self.expiry());
        self.of(&[NewTtl::Keep, NewTtl::Clear, set])
    }

    fn condition(&mut self) -> Condition<'static> {
        let word = self.word().0.as_bytes();
        self.of(&[
            Condition::Always,
            Condition::Absent,
            Condition::Present,
            Condition::Equal(word),
            Condition::NotEqual(word),
            Condition::NotDigest(7),
        ])
    }

    fn range(&mut self) -> ZRange<'static> {
        let mut bound = || {
            self.of(&[
                Bound::Unbounded,
                Bound::Included(1.0),
                Bound::Excluded(1.0),
                Bound::Included(2.5),
            ])
        };
        let scores = ZRange::scores((bound(), bound()));
        let ranks = ZRange::ranks(self.index()..=self.index());
        let range = self.of(&[scores, ranks]);
        self.of(&[range, range.rev()])
    }
}

fn sorted<T: Debug>(items: Vec<T>) -> Vec<String> {
    let mut texts: Vec<_> = items.iter().map(|item| format!("{item:?}")).collect();
    texts.sort();
    texts
}

/// A Cluster gives each node's keys in pages of their own.
fn all_pages(page_at: impl Fn(u64) -> Result<Page<Value>>) -> Result<Vec<String>> {
    let mut page = page_at(0)?;
    let mut keys = page.items;
    while page.cursor != 0 {
        page = page_at(page.cursor)?;
        keys.extend(page.items);
    }
    Ok(sorted(keys))
}

/// The call that `seed` stands for, as its source text, and its outcome.
pub fn call(b: &impl Backend, seed: u64) -> (&'static str, Result<String>) {
    let d = &mut Draw(SmallRng::seed_from_u64(seed));
    let ([s, h, l, t, z], [s2, l2, t2, z2]) =
        (['s', 'h', 'l', 't', 'z'].map(|it| d.key(it)), ['s', 'l', 't', 'z'].map(|it| d.key(it)));
    let (any, [ss, ts, zs]) =
        (d.of(&[&s, &h, &l, &t, &z]).clone(), ['s', 't', 'z'].map(|it| d.some(|d| d.key(it))));
    let (w, v, words, pairs) =
        (d.word(), d.word(), d.some(Draw::word), d.some(|d| (d.word(), d.word())));
    let (i, j, n, flag) = (d.index(), d.index(), d.of(&[0, 1, 2, 5usize]), d.of(&[false, true]));
    let (score, scored) =
        (d.of(&[0.0, 1.0, 2.5, -3.0, f64::INFINITY]), d.some(|d| (d.word(), d.index() as f64)));
    let (expiry, ttl, range, entries) =
        (d.expiry(), d.ttl(), d.range(), d.some(|d| (d.key('s'), d.word())));
    let set = SetOptions::new().condition(d.condition()).ttl(ttl);
    let when = d.of(&[
        ExpireIf::Always,
        ExpireIf::NoTtl,
        ExpireIf::HasTtl,
        ExpireIf::Later,
        ExpireIf::Sooner,
    ]);
    let (end, to, from) = (
        d.of(&[End::Left, End::Right]),
        d.of(&[End::Left, End::Right]),
        d.of(&[Extreme::Min, Extreme::Max]),
    );
    let [nx, xx, gt, lt] = [0; 4].map(|_| d.of(&[false, false, true]));
    let (zadd, unit) = (
        d.of(&[
            ZAddIf::Always,
            ZAddIf::Absent,
            ZAddIf::Present,
            ZAddIf::Higher,
            ZAddIf::Lower,
            ZAddIf::PresentAndHigher,
            ZAddIf::PresentAndLower,
        ]),
        d.of(&[BitUnit::Byte, BitUnit::Bit]),
    );
    let weights = vec![2.0; zs.len()];
    let combine = Combine::new().weights(d.of(&[&weights[..], &[]])).aggregate(d.of(&[
        Aggregate::Sum,
        Aggregate::Max,
        Aggregate::Count,
    ]));
    let (field, overflow) = (
        BitField { is_signed: flag, bits: 5, offset: n as u64 },
        d.of(&[Overflow::Wrap, Overflow::Saturate, Overflow::Fail]),
    );
    let (sample, op) = (
        d.of(&[Sample::Distinct(n), Sample::Repeating(n)]),
        d.of(&[BitOp::And, BitOp::Xor, BitOp::Not, BitOp::Diff1, BitOp::One]),
    );
    let (mut sort, fields_if) = (
        SortOptions::new().alpha().limit(1, n).get(&[b"#"]),
        d.of(&[FieldsIf::Always, FieldsIf::NoneExist, FieldsIf::AllExist]),
    );
    sort.descending = flag;
    let mut incr = IncrOptions::new().max(3).ttl(valid(ttl));
    (incr.saturate, incr.only_new_ttl) = (flag, nx);
    let (x, p, ps, g) = (d.key('x'), d.key('p'), d.some(|d| d.key('p')), Own("{k}places"));
    let (id, ids) = (Id::new(9, n as u64), d.some(|d| Id::new(9, d.of(&[0, 1, 2, 3, 5]))));
    let (group, references) = (
        Own(d.of(&["g", "g", "g", "h"])),
        d.of(&[References::Keep, References::Delete, References::Respect]),
    );
    let mut add = XAddOptions::new();
    (add.id, add.must_exist, add.trim) =
        (NewId::InMs(9), nx, (gt && lt).then(|| Trim::max_len(n as u64)));
    let mut claim = ClaimOptions::default();
    (claim.force, claim.just_id, claim.deliveries) = (nx, xx, gt.then_some(7));
    let (towns, all) = (
        [
            ("a", Position::new(13.4, 38.1)),
            ("b", Position::new(15.1, 37.5)),
            ("1", Position::new(14.0, 39.0)),
        ],
        ScanOptions::new().count(9999),
    );
    let (town, search) = (
        d.of(&towns),
        GeoSearch::within(Position::new(15.0, 37.0), 60_000.0 * n as f64)
            .order(d.of(&[GeoOrder::Nearest, GeoOrder::Farthest])),
    );
    macro_rules! one_of {
        ($($call:expr;)*) => {{
            let calls: &[(&str, &dyn Fn() -> Result<String>)] = &[$((stringify!($call), &|| $call.map(|it| format!("{it:?}")))),*];
            let (text, call) = d.of(calls);
            (text, call())
        }};
    }
    one_of! {
        b.get(&s); b.get_with(&s, <[u8]>::len); b.get_as::<i64>(&s); b.mget(&ss); b.set(&s, w); b.set_ex(&s, w, expiry);
        b.set_nx(&s, w); b.set_opts(&s, w, set); b.getset(&s, w, set); b.getex(&s, valid(ttl)); b.getdel(&s);
        b.delex(&s, set.condition); b.digest(&s); b.mset(&entries); b.mset_nx(&entries); b.append(&s, w);
        b.msetex(&entries, SetOptions::new().xx().keep_ttl()); b.setrange(&s, n, w); b.getrange(&s, i..=j); b.strlen(&s);
        b.lcs(&s, &s2); b.incr(&s); b.decr(&s); b.incr_by(&s, i); b.decr_by(&s, i); b.incr_by_float(&s, 0.1);
        b.increx(&s, i, incr);
        b.getbit(&s, n as u64); b.setbit(&s, 9, flag); b.bitcount(&s, i..=j, unit); b.bitpos(&s, flag, i, nx.then_some(j), unit);
        b.bitop(op, &s, &ss); b.bitfield(&s, &[BitFieldOp::IncrBy(field, 9 * i, overflow), BitFieldOp::Get(field)]);
        b.del(&any); b.del_many(&ss); b.unlink(&any); b.unlink_many(&ts); b.exists(&any); b.exists_many(&zs); b.key_type(&any);
        b.object_encoding(&l).map(|it| it == Some("listpack")); b.memory_usage(&any).map(|it| it.is_some()); b.rename(&s, &s2); b.rename_nx(&l, &l2);
        b.copy(&t, &t2, flag); b.expire(&any, expiry); b.expire_if(&any, expiry, when); b.persist(&any); b.expire_time(&any);
        b.ttl(&any).map(|it| std::mem::discriminant(&it)); b.keys("*0").map(sorted); b.dbsize(); b.randomkey().map(|it| it.is_some());
        b.scan("*1").collect::<Result<_>>().map(sorted); b.sort(&l, sort); b.sort_store(&t, sort, &l);
        b.dump(&z).and_then(|it| it.map(|it| b.restore(&z2, &it, nx.then_some(Expiry::AtMs(LATER_MS)), flag)).transpose());
        b.hset(&h, w, v); b.hset_many(&h, &pairs); b.hset_nx(&h, w, v); b.hget(&h, w); b.hget_with(&h, w, <[u8]>::len); b.hmget(&h, &words);
        b.hgetall(&h).map(sorted); b.hgetall_with(&h, |it| it.len()); b.hkeys(&h).map(sorted); b.hvals(&h).map(sorted); b.hlen(&h);
        b.hexists(&h, w); b.hstrlen(&h, w); b.hdel(&h, w); b.hdel_many(&h, &words); b.hgetdel(&h, &words); b.hincr_by(&h, w, i);
        b.hincr_by_float(&h, w, 0.1); b.hrandfield(&h).map(|it| it.is_some()); b.hrandfield_many(&h, sample).map(|it| it.len());
        b.hexpire(&h, Expiry::AtMs(LATER_MS + n as u64), when, &words); b.hpersist(&h, &words); b.hexpire_time(&h, &words);
        b.httl(&h, &words).map(|it| it.len()); b.hgetex(&h, valid(ttl), &words); b.hsetex(&h, valid(ttl), fields_if, &pairs);
        b.hscan(&h, "*").collect::<Result<_>>().map(sorted);
        b.lpush(&l, w); b.rpush(&l, w); b.lpush_many(&l, &words); b.rpush_many(&l, &words); b.lpushx(&l, w); b.rpushx(&l, w); b.lpushx_many(&l, &words); b.rpushx_many(&l, &words);
        b.lpop(&l); b.rpop(&l); b.lpop_many(&l, n); b.rpop_many(&l, n); b.lmpop(&[&l, &l2][..n.min(2)], end, n + 1); b.lmove(&l, &l2, end, to);
        b.llen(&l); b.lindex(&l, i); b.lrange(&l, i..j); b.lrange_with(&l, i.., |it| it.map(<[u8]>::to_vec).collect::<Vec<_>>());
        b.lpos(&l, w); b.lpos_many(&l, w, PosOptions::new().starting_from(end).skip(flag.into()).count(n).max_len(4)); b.lset(&l, i, w);
        b.linsert(&l, if flag { Side::After } else { Side::Before }, w, v); b.lrem(&l, i, w); b.ltrim(&l, i..=j);
        b.sadd(&t, w); b.sadd_many(&t, &words); b.srem(&t, w); b.srem_many(&t, &words); b.sismember(&t, w); b.smismember(&t, &words);
        b.scard(&t); b.smembers(&t).map(sorted); b.smembers_with(&t, |it| it.len()); b.srandmember(&t).map(|it| it.is_some());
        b.srandmember_many(&t, sample).map(|it| it.len()); b.spop(&t).and_then(|it| it.map(|it| b.sadd(&t, it).and(b.persist(&t)).map(drop)).transpose());
        b.spop_many(&t, 100).map(sorted); b.smove(&t, &t2, w); b.sinter(&ts).map(sorted); b.sintercard(&ts, flag.then_some(n));
        b.sunion(&ts).map(sorted); b.sdiff(&ts).map(sorted); b.sinterstore(&t, &ts); b.sunionstore(&t, &ts); b.sdiffstore(&t, &ts);
        b.sscan(&t, "a*").collect::<Result<_>>().map(sorted);
        b.zadd(&z, w, score); b.zadd_many(&z, &scored, zadd); b.zincr_by(&z, w, 0.0 - score); b.zadd_incr(&z, w, 1.0, zadd); b.zscore(&z, w);
        b.zmscore(&z, &words); b.zrank(&z, w); b.zrevrank(&z, w); b.zrank_withscore(&z, w, from); b.zcard(&z); b.zrem(&z, w);
        b.zrem_many(&z, &words); b.zpopmin(&z); b.zpopmax(&z); b.zpop_many(&z, from, n); b.zmpop(&[&z, &z2][..n.min(2)], from, n + 1);
        b.zrandmember(&z).map(|it| it.is_some()); b.zrandmember_many(&z, sample).map(|it| it.len()); b.zrange(&z, i..j); b.zrevrange(&z, i..);
        b.zrange_by_score(&z, score..); b.zrange_opts(&z, range.limit(1, n)); b.zrange_with(&z, range, |it| it.map(|it| it.1).collect::<Vec<_>>());
        b.zrangestore(&z, &z2, range); b.zcount(&z, ..score); b.zcount_opts(&z, range.limit(1, n)); b.zremrange(&z, range);
        b.zadd("{k}tied", w, 2.0); b.zrange_opts("{k}tied", ZRange::lex("1"..v.0).rev().limit(0, n)); b.zremrange("{k}tied", ZRange::lex(w.0..=v.0));
        b.zunion(&zs, combine); b.zinter(&zs, combine); b.zdiff(&zs); b.zintercard(&zs, flag.then_some(n)); b.zunionstore(&z, &zs, combine);
        b.zinterstore(&z, &zs, combine); b.zdiffstore(&z, &zs); b.zscan(&z, "*").collect::<Result<_>>().map(sorted);
        b.mget_with(&ss, |_| {}); b.sinter_with(&ts, |_| {}); b.incr_by_long_double(&s, LongDouble::default()); b.hincr_by_long_double(&h, w, LongDouble::default());
        all_pages(|cursor| b.scan_page(cursor, all)); b.hscan_page(&h, 0, all).map(|it| sorted(it.items));
        b.sscan_page(&t, 0, all).map(|it| sorted(it.items)); b.zscan_page(&z, 0, all).map(|it| sorted(it.items));
        b.xadd_opts(&x, &[(w, v)], add); b.xadd_opts(&x, &[(w, v), (v, w)], add); b.xadd_opts(&x, &[(Own("a"), v)], add); b.xlen(&x); b.xrange(&x, id..);
        b.xadd("{k}auto", &[(w, v)]).and(b.del("{k}auto")); b.xrevrange(&x, XRange::new(..=id).count(n)); b.xrange_with(&x, .., |it| it.count());
        b.xread(&[(&x, ReadFrom::After(id))], flag.then_some(n)); b.xdel(&x, id); b.xdel_many(&x, &ids); b.xdelex(&x, &ids, references);
        b.xtrim(&x, Trim::min_id(id)); b.xsetid(&x, id, XSetIdOptions::default()); b.xcfgset(&x, Retention { seconds: 900, names: n as u64 });
        b.xidmprecord(&x, "producer", "name", Id::MAX); b.xinfo_stream(&x); b.xinfo_groups(&x); b.xinfo_consumers(&x, group).map(|it| it.len());
        b.xgroup_create(&x, group, GroupStart::BEGINNING, flag); b.xgroup_create(&x, group, GroupStart::END, true); b.xgroup_setid(&x, group, GroupStart::after(id));
        b.xgroup_destroy(&x, "h"); b.xgroup_createconsumer(&x, group, w); b.xgroup_delconsumer(&x, group, w);
        b.xreadgroup(&[&x], group, w, ReadOptions::new().count(n)); b.xreadgroup_pending(&x, group, w, Id::MIN, None); b.xack(&x, group, id);
        b.xack_many(&x, group, &ids); b.xackdel(&x, group, &ids, references); b.xnack(&x, group, &ids, Release::Fail, nx); b.xclaim(&x, group, w, &ids, claim);
        b.xautoclaim(&x, group, w, AutoClaim::idle_for(Duration::ZERO)); b.xpending(&x, group);
        b.xpending_range(&x, group, PendingRange::new(id.., n)).map(|all| Vec::from_iter(all.iter().map(|it| (it.id, it.deliveries))));
        b.pfadd(&p, w); b.pfadd_many(&p, &words); b.pfcount(&p); b.pfcount_many(&ps); b.pfmerge(&p, &ps);
        b.geoadd(g, town.0, town.1); b.geoadd_many(g, &towns[..n.min(3)], zadd); b.geopos(g, w); b.geopos_many(g, &words);
        b.geohash(g, w); b.geodist(g, town.0, w); b.geosearchstore("{k}found", g, search, None);
        b.geosearch(g, search).map(|all| Vec::from_iter(all.into_iter().map(|it| (it.member, it.distance.round(), it.score))));
        b.set_ex("{k}lease", 1, Duration::from_secs(9999)).and(b.set_ex(&s, 1, Duration::ZERO)).or(b.del("{k}lease").map(drop));
        {
            let mut batch = b.batch();
            let replies = (batch.push(cmd::incr(&s)), batch.push(cmd::zadd(&z, w, f64::NAN)), batch.push(cmd::dbsize()), batch.push(cmd::get(&s)));
            Ok::<_, Error>((batch.run(), replies))
        };
        b.transaction(&[&s, &h, &z], |tx| {
            let len = tx.read(cmd::strlen(&s))?;
            let replies = (tx.queue(cmd::hset(&h, w, len)), tx.queue(cmd::zadd_many(&z, &scored, zadd)), tx.queue(cmd::incr(&s)));
            if flag && nx { Err(Error::NotRun) } else { Ok(replies) }
        });
    }
}

/// Which of a wrong time and a missing key is reported first is open.
fn valid(ttl: NewTtl) -> NewTtl {
    if ttl == NewTtl::Set(Expiry::AtMs(u64::MAX)) { NewTtl::Keep } else { ttl }
}

/// Panics with the calls that `backend` answers differently from a store. A call that it refuses as
/// unsupported is not made on the store, and is returned.
pub fn compare(backend: &impl Backend, calls: u64) -> Vec<&'static str> {
    let (store, mut unsupported, mut differences) = (Store::new(), Vec::new(), Vec::new());
    for seed in 0..calls {
        if seed % 500 == 0 {
            backend.flushdb().and(store.flushdb()).unwrap();
        }
        match call(backend, seed) {
            (text, Err(Error::Remote(error))) if matches!(*error, RemoteError::Unsupported(_)) => {
                unsupported.push(text[2..].split('(').next().unwrap());
            }
            (text, outcome) => {
                let expected = call(&store, seed).1;
                if outcome != expected {
                    differences.push(format!("call {seed}, {text}: {outcome:?} for {expected:?}"));
                    backend.flushdb().and(store.flushdb()).unwrap();
                }
            }
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    unsupported.sort();
    unsupported.dedup();
    unsupported
}

/// A Cluster has one database, and to Redis a Bloom filter is only a string. Other tests cover these.
#[cfg(test)]
const NOT_COMPARED: &[&str] = &["copy_to_db", "move_key", "swapdb", "flushall", "bf_"];

#[test]
fn every_typed_command_is_called() {
    fn names_in(path: &std::path::Path) -> Vec<String> {
        if path.is_dir() {
            return path.read_dir().unwrap().flat_map(|it| names_in(&it.unwrap().path())).collect();
        }
        let text = std::fs::read_to_string(path).unwrap();
        let definitions = text
            .lines()
            .filter_map(|line| line.trim().split_once(": fn "))
            .filter(|(name, _)| name.chars().all(char::is_alphanumeric));
        definitions.map(|(_, rest)| rest.split(['<', '(']).next().unwrap().into()).collect()
    }
    let mut names =
        names_in(concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/commands/src").as_ref());
    assert!(names.len() > 200);
    let is_called = |name: &str| {
        ["(", "::"].iter().any(|end| include_str!("typed.rs").contains(&format!(".{name}{end}")))
    };
    names.retain(|name| {
        !is_called(name) && !NOT_COMPARED.iter().any(|start| name.starts_with(start))
    });
    assert_eq!(names, [""; 0]);
}
