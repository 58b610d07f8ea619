//! All that a store or a server holds, in a form that compares.

use std::collections::BTreeMap;

use shardis::Store;
use shardis_servers::{Client, Reply};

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
        "stream" => {
            return [vec![kind, format!("{deadline:?}")], describe_stream(client, key)].concat();
        }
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

/// What every version of Redis tells of a stream, without its times.
fn describe_stream(client: &mut impl Calls, key: &[u8]) -> Vec<String> {
    let fact = |facts: &Reply, name: &str| {
        let pair = facts.items().chunks(2).find(|pair| pair[0].text() == name.as_bytes());
        pair.unwrap()[1].clone()
    };
    let stream = client.ask(&[b"xinfo", b"stream", key, b"full", b"count", b"0"]);
    let mut parts = vec![text(&fact(&stream, "last-generated-id"))];
    parts.extend(fact(&stream, "entries").items().iter().map(|entry| format!("{entry:?}")));
    for group in fact(&stream, "groups").items() {
        parts.extend(["name", "last-delivered-id"].map(|name| text(&fact(group, name))));
        parts.extend(
            fact(group, "pending")
                .items()
                .iter()
                .map(|it| [0, 1, 3].map(|at| text(&it.items()[at])).join(" ")),
        );
        parts.extend(fact(group, "consumers").items().iter().map(|it| text(&fact(it, "name"))));
    }
    parts
}
