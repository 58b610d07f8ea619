//! The peers as stores of collections.

use std::hint::black_box;

use kevy_embedded::{Config, Store};
use shardis_servers::{Client, Program};

use super::Op;
use super::store::{Collections, Driver, Open};
use super::workload::{Batch, PAGE, Request};
use crate::remote::{DEPTH, Remote, read_replies};
use crate::strings::peers::SHARDS;
use crate::{Contender, Kind, touch};

pub(crate) const PEERS: &[Contender<Open>] = &[
    Contender {
        name: "kevy",
        kind: Kind::Library,
        open: || Ok(Box::new(Kevy(Store::open(Config::default().with_shards(SHARDS))?))),
    },
    Contender {
        name: "redis",
        kind: Kind::Server,
        open: || Ok(Box::new(Remote::start(&Program::Redis)?)),
    },
    Contender {
        name: "valkey",
        kind: Kind::Server,
        open: || Ok(Box::new(Remote::start(&Program::Valkey)?)),
    },
];

/// Its methods for collections all return copies; it has none that lend.
struct Kevy(Store);

fn touch_all(elements: Vec<Vec<u8>>) -> usize {
    elements.iter().for_each(|element| touch(element));
    elements.len()
}

fn touch_scored(members: Vec<(Vec<u8>, f64)>) -> usize {
    for (member, score) in &members {
        touch(member);
        black_box(*score);
    }
    members.len()
}

impl Collections for Kevy {
    fn hset(&self, key: &[u8], field: &[u8], value: &[u8]) {
        self.0.hset(key, &[(field, value)]).unwrap();
    }
    fn hget(&self, key: &[u8], field: &[u8]) -> bool {
        self.0.hget(key, field).unwrap().map(|value| touch(&value)).is_some()
    }
    fn hgetall(&self, key: &[u8]) -> usize {
        let pairs = self.0.hgetall(key).unwrap();
        for (field, value) in &pairs {
            touch(field);
            touch(value);
        }
        pairs.len()
    }
    fn hincrby(&self, key: &[u8], field: &[u8], by: i64) -> i64 {
        self.0.hincrby(key, field, by).unwrap()
    }
    fn zadd(&self, key: &[u8], member: &[u8], score: f64) {
        self.0.zadd(key, &[(score, member)]).unwrap();
    }
    fn zincrby(&self, key: &[u8], member: &[u8], by: f64) -> f64 {
        self.0.zincrby(key, by, member).unwrap()
    }
    fn zscore(&self, key: &[u8], member: &[u8]) -> Option<f64> {
        self.0.zscore(key, member).unwrap()
    }
    fn zrank(&self, key: &[u8], member: &[u8]) -> Option<usize> {
        self.0.zrank(key, member).unwrap()
    }
    fn zrange(&self, key: &[u8], first: i64, last: i64) -> usize {
        touch_scored(self.0.zrange(key, first, last).unwrap())
    }
    fn zrange_by_score(&self, key: &[u8], min: f64, max: f64) -> usize {
        touch_scored(self.0.zrange_by_score(key, min, max).unwrap())
    }
    fn zpopmin(&self, key: &[u8]) -> usize {
        touch_scored(self.0.zpopmin(key, 1).unwrap())
    }
    fn lpush(&self, key: &[u8], element: &[u8]) {
        self.0.lpush(key, &[element]).unwrap();
    }
    fn rpop(&self, key: &[u8]) -> usize {
        touch_all(self.0.rpop(key, 1).unwrap())
    }
    fn lrange(&self, key: &[u8], first: i64, last: i64) -> usize {
        touch_all(self.0.lrange(key, first, last).unwrap())
    }
    fn sadd(&self, key: &[u8], member: &[u8]) {
        self.0.sadd(key, &[member]).unwrap();
    }
    fn sismember(&self, key: &[u8], member: &[u8]) -> bool {
        self.0.sismember(key, member).unwrap()
    }
    fn sinter(&self, keys: [&[u8]; 2]) -> usize {
        touch_all(self.0.sinter(&keys).unwrap())
    }
    fn flushall(&self) {
        self.0.flushall().unwrap();
    }
}

impl Driver for Remote {
    fn run(&self, batch: &Batch) -> usize {
        let mut client = self.client();
        let pipeline = |requests: &[Request]| {
            requests.iter().for_each(|request| queue(&mut client, batch, request));
            read_replies(&mut client, requests.len(), |it| batch.op != Op::Sismember || it != b"0")
        };
        batch.requests.chunks(DEPTH).map(pipeline).sum()
    }

    fn clear(&self) {
        self.call(&[b"FLUSHALL"]);
    }

    fn pid(&self) -> u32 {
        Remote::pid(self)
    }
}

fn queue(client: &mut Client, batch: &Batch, Request { key, name, number }: &Request) {
    let (command, key, name) = (batch.op.name().as_bytes(), &**key, &**name);
    let (mut start, mut end) = (itoa::Buffer::new(), itoa::Buffer::new());
    let start = start.format(*number as i64).as_bytes();
    match batch.op {
        Op::Hgetall | Op::Zpopmin | Op::Rpop => client.queue([command, key]),
        Op::Hget | Op::Zscore | Op::Zrank | Op::Lpush | Op::Sadd | Op::Sismember | Op::Sinter => {
            client.queue([command, key, name]);
        }
        Op::Hset => client.queue([command, key, name, &batch.value]),
        Op::Hincrby => client.queue([command, key, name, start]),
        Op::Zadd => client.queue([command, key, start, name]),
        Op::Zincrby => client.queue([command, key, number.to_string().as_bytes(), name]),
        Op::Lrange | Op::Zrange | Op::Zrangebyscore => {
            let span =
                if batch.op == Op::Zrangebyscore { batch.score_span } else { PAGE as f64 - 1.0 };
            let range =
                [command, key, start, end.format((number + span) as i64).as_bytes(), b"WITHSCORES"];
            client.queue(&range[..if batch.op == Op::Lrange { 4 } else { 5 }]);
        }
    }
}
