//! All that a store or a server holds, in a form that compares; and random data to fill one with.

use std::collections::BTreeMap;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis::Store;
use shardis_servers::{Client, Reply};

use crate::generate::Request;
use crate::local::Local;

/// Something that answers requests.
pub trait Calls {
    /// Sends a request, which must succeed.
    fn ask(&mut self, request: &[&[u8]]) -> Reply {
        let reply = self.try_ask(request);
        assert!(
            !reply.is_error(),
            "{}: {}",
            request[0].escape_ascii(),
            reply.text().escape_ascii()
        );
        reply
    }

    /// As [`Self::ask`], for words with spaces between them.
    fn say(&mut self, request: &str) -> Reply {
        self.ask(&request.split(' ').map(str::as_bytes).collect::<Vec<_>>())
    }

    /// Sends a request.
    fn try_ask(&mut self, request: &[&[u8]]) -> Reply;
}

impl Calls for Local {
    fn try_ask(&mut self, request: &[&[u8]]) -> Reply {
        self.call(request)
    }
}

impl Calls for Client {
    fn try_ask(&mut self, request: &[&[u8]]) -> Reply {
        self.call(request).unwrap()
    }
}

/// Each key's type, deadline and elements as text, by database and name.
#[derive(Debug, PartialEq, Eq)]
pub struct Contents(pub BTreeMap<(usize, String), Vec<String>>);

fn text(reply: &Reply) -> String {
    match reply {
        Reply::Integer(number) => number.to_string(),
        _ => reply.text().escape_ascii().to_string(),
    }
}

impl Contents {
    /// What a store holds.
    pub fn of(store: &Store) -> Self {
        Self::read(&mut Local::new(store), true)
    }

    /// What a server holds. One from before Redis 7 cannot tell deadlines.
    pub fn read(client: &mut impl Calls, with_deadlines: bool) -> Self {
        let mut all = BTreeMap::new();
        for db in (0..16).rev() {
            client.say(&format!("select {db}"));
            for key in client.say("keys *").items() {
                all.insert((db, text(key)), describe(client, key.text(), with_deadlines));
            }
        }
        Self(all)
    }

    /// Panics with the first difference, since all of both would be too much to read.
    #[track_caller]
    pub fn assert_same(&self, other: &Self) {
        for key in self.0.keys().chain(other.0.keys()) {
            let [ours, theirs] = [self, other].map(|it| it.0.get(key).map_or(&[][..], |it| it));
            let at = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
            assert_eq!(ours.get(at), theirs.get(at), "{key:?}, part {at}");
        }
    }
}

fn describe(client: &mut impl Calls, key: &[u8], with_deadlines: bool) -> Vec<String> {
    let mut ask =
        |name: &str, rest: &[&[u8]]| client.ask(&[&[name.as_bytes(), key], rest].concat());
    let (kind, deadline) =
        (text(&ask("type", &[])), with_deadlines.then(|| ask("pexpiretime", &[])));
    let mut parts: Vec<String> = match &*kind {
        "string" => vec![text(&ask("get", &[]))],
        "list" => ask("lrange", &[b"0", b"-1"]).items().iter().map(text).collect(),
        "set" => ask("smembers", &[]).items().iter().map(text).collect(),
        "zset" => {
            let reply = ask("zrange", &[b"0", b"-1", b"withscores"]);
            let score = |score| text(score).parse::<f64>().unwrap() + 0.0;
            reply
                .items()
                .chunks(2)
                .map(|it| format!("{} {}", text(&it[0]), score(&it[1])))
                .collect()
        }
        _ => {
            let reply = ask("hgetall", &[]);
            let count = (reply.items().len() / 2).to_string();
            let mut fields = vec![&b"fields"[..], count.as_bytes()];
            fields.extend(reply.items().iter().step_by(2).map(Reply::text));
            let deadlines = with_deadlines.then(|| ask("hpexpiretime", &fields));
            let deadline = |at: usize| deadlines.as_ref().map(|it| text(&it.items()[at]));
            let pairs = reply.items().chunks(2).enumerate();
            pairs
                .map(|(at, it)| format!("{} {} {:?}", text(&it[0]), text(&it[1]), deadline(at)))
                .collect()
        }
    };
    if kind == "set" || kind == "hash" {
        parts.sort();
    }
    [vec![kind, format!("{deadline:?}")], parts].concat()
}

/// Bytes of a kind that the formats treat specially: integers of each width, or text that compresses.
fn element(rng: &mut SmallRng, kinds: u32) -> Vec<u8> {
    match rng.random_range(0..kinds) {
        0 => (rng.random::<i64>() >> rng.random_range(0..64)).to_string().into(),
        1 => (0..rng.random_range(0..20)).map(|_| rng.random()).collect(),
        2 => ["007", "-0", "", "+1", "12", "#S1 0 0 0 0\r\n"][rng.random_range(0..6)].into(),
        3 => b"ab".repeat(rng.random_range(10..200)),
        _ => {
            let len =
                [63, 64, 125, 126, 254, 4095, 4096, 16377, 16378, 16384][rng.random_range(0..10)];
            (0..len).map(|_| rng.random()).collect()
        }
    }
}

/// Writes `keys` keys of every type and encoding, in three databases, with deadlines in the year 2100.
pub fn fill(client: &mut impl Calls, seed: u64, keys: usize, with_field_deadlines: bool) {
    let rng = &mut SmallRng::seed_from_u64(seed);
    let deadline = |rng: &mut SmallRng| {
        Vec::from(rng.random_range(4_102_444_800_000u64..4_200_000_000_000).to_string())
    };
    let mut send =
        |request: Request| client.ask(&request.iter().map(|it| &it[..]).collect::<Vec<_>>());
    for at in 0..keys {
        send(vec!["select".into(), ["0", "1", "15"][at % 3].into()]);
        let key = [format!("{seed}:{at}:").into(), element(rng, 4)].concat();
        let key =
            if at % 11 == 0 { (seed as usize * 100_000 + at).to_string().into() } else { key };
        let (len, kinds) = match rng.random_range(0..8) {
            0 => (rng.random_range(130..700), rng.random_range(1..5)),
            _ => (rng.random_range(1..20), rng.random_range(1..6)),
        };
        let name = ["set", "rpush", "sadd", "zadd", "hset"][at % 5];
        let mut request = vec![name.into(), key.clone()];
        for _ in 0..if name == "set" { 1 } else { len } {
            let scores =
                ["inf", "-inf", "0", "-7", "1e300", "5e-324", &rng.random::<f64>().to_string()]
                    .map(Vec::from);
            request.extend((name == "zadd").then(|| scores[rng.random_range(0..7)].clone()));
            request.extend((0..1 + u32::from(name == "hset")).map(|_| element(rng, kinds)));
        }
        send(request.clone());
        if name == "hset" && with_field_deadlines && at % 2 == 0 {
            for field in request[2..].iter().step_by(4).take(30) {
                send(vec![
                    "hpexpireat".into(),
                    key.clone(),
                    deadline(rng),
                    "fields".into(),
                    "1".into(),
                    field.clone(),
                ]);
            }
        }
        if rng.random_bool(0.3) {
            send(vec!["pexpireat".into(), key, deadline(rng)]);
        }
    }
    send(vec!["select".into(), "0".into()]);
}
