//! Sends the same requests to two servers, and compares what is specified of their replies.

use std::collections::VecDeque;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use shardis_servers::{Client, Reply};

use crate::generate::{Generator, Request};

const ROUND: usize = 200;
/// Deadlines that were given as durations differ by as long as a round takes.
const SLACK_MS: i64 = 30_000;

/// Commands whose order of results is open.
const UNORDERED: &[&str] =
    &["keys", "scan", "hkeys", "hvals", "smembers", "sscan", "sinter", "sunion", "sdiff"];
const UNORDERED_PAIRS: &[&str] = &["hgetall", "hscan", "zscan"];
/// Commands whose results are drawn at random, so that only their shape can be compared.
const RANDOM: &[&str] = &["randomkey", "hrandfield", "srandmember", "spop", "zrandmember"];
/// Commands whose successful replies describe the server itself.
const DESCRIPTIVE: &[&str] = &[
    "info",
    "time",
    "hello",
    "memory",
    "client id",
    "client info",
    "client list",
    "command",
    "lastsave",
    "slowlog",
];
const TIMES: &[&str] =
    &["ttl", "pttl", "expiretime", "pexpiretime", "httl", "hpttl", "hexpiretime", "hpexpiretime"];

fn request(text: &str) -> Request {
    text.split(' ').map(Vec::from).collect()
}

/// A request as one line in lower case.
pub fn words(request: &Request) -> String {
    request
        .iter()
        .map(|word| String::from_utf8_lossy(word).to_lowercase())
        .collect::<Vec<_>>()
        .join(" ")
}

/// Reduces a reply to the part that Redis specifies.
fn essence(request: &str, reply: Reply) -> Reply {
    let name = request.split(' ').next().unwrap_or_default();
    let is_descriptive = DESCRIPTIVE.iter().any(|it| request.starts_with(it))
        && !request.starts_with("command getkeys");
    match reply {
        Reply::Line(b'-', _) => reply,
        _ if is_descriptive || request.ends_with(" help") => Reply::Integer(0),
        // Which of two equivalent forms a hash has depends on commands that changed nothing. A
        // payload is one of several for the same value.
        Reply::Bulk(..) if name == "object" || name == "dump" => Reply::Integer(0),
        Reply::Bulk(marker, _) if RANDOM.contains(&name) => Reply::Bulk(marker, Vec::new()),
        Reply::Line(b',', _) if RANDOM.contains(&name) => Reply::Integer(0),
        // Redis keeps the sign of a zero score in one encoding and not in the other.
        Reply::Bulk(marker, text) if name.contains('z') && text == b"-0" => {
            Reply::Bulk(marker, b"0".into())
        }
        Reply::Line(b',', text) if text == b"-0" => Reply::Line(b',', b"0".into()),
        Reply::Many(marker, items) => {
            let mut items: Vec<_> = items.into_iter().map(|item| essence(request, item)).collect();
            if name.starts_with('x') {
                hide_times(&mut items);
            }
            let is_flat = items.iter().all(|item| !matches!(item, Reply::Many(..)));
            if is_flat
                && (UNORDERED.contains(&name)
                    || request.contains("novalues")
                    || request.contains("nosort"))
            {
                items.sort();
            } else if is_flat && UNORDERED_PAIRS.contains(&name) {
                // And ZSCAN prints more digits in one encoding than in the other.
                for score in items.iter_mut().skip(1).step_by(2).filter(|_| name == "zscan") {
                    let parsed: f64 = String::from_utf8_lossy(score.text()).parse().unwrap();
                    *score = Reply::Integer((parsed + 0.0).to_bits() as i64);
                }
                items.as_chunks_mut::<2>().0.sort();
            }
            Reply::Many(marker, items)
        }
        reply => reply,
    }
}

/// Keeps of each time in a stream's reply, and of each count of its inner nodes, only whether there is one.
fn hide_times(items: &mut [Reply]) {
    let is_id = |reply: &Reply| matches!(reply, Reply::Bulk(_, text) if text.contains(&b'-') && text[0].is_ascii_digit());
    let hide = |reply: &mut Reply| {
        if let Reply::Integer(number @ 0..) = reply {
            *number = 0;
        }
    };
    match items {
        [id, _, time, Reply::Integer(_)] | [id, time, Reply::Integer(_)] if is_id(id) => hide(time),
        _ => {}
    }
    for [name, value] in items.as_chunks_mut().0 {
        let names = [
            &b"idle"[..],
            b"inactive",
            b"seen-time",
            b"active-time",
            b"radix-tree-keys",
            b"radix-tree-nodes",
        ];
        if names.contains(&name.text()) {
            hide(value);
        }
    }
}

fn agree(request: &str, ours: &Reply, theirs: &Reply) -> bool {
    let name = request.split(' ').next().unwrap_or_default();
    let slack =
        if name.starts_with('p') || name.starts_with("hp") { SLACK_MS } else { SLACK_MS / 1000 };
    match (ours, theirs) {
        (&Reply::Integer(a @ 1..), &Reply::Integer(b @ 1..)) if TIMES.contains(&name) => {
            a.abs_diff(b) <= slack as u64
        }
        (Reply::Many(a, ours), Reply::Many(b, theirs)) if TIMES.contains(&name) => {
            a == b
                && ours.len() == theirs.len()
                && ours.iter().zip(theirs).all(|(a, b)| agree(request, a, b))
        }
        _ => essence(request, ours.clone()) == essence(request, theirs.clone()),
    }
}

/// The requests that stand for one that was generated: wrapped so that it neither blocks, nor leaves
/// the two sides apart by chance.
pub fn tame(generated: Request) -> Vec<Request> {
    let text = words(&generated);
    let name = text.split(' ').next().unwrap_or_default();
    let is_giant = generated.iter().any(|word| word.len() >= 19 && word.ends_with(b"807"));
    match name {
        "quit" => Vec::new(),
        // Redis refuses the first in a pipeline, and knows the subcommands of the second.
        "script" if text.contains("debug") => Vec::new(),
        "cluster" if text != "cluster info" => Vec::new(),
        // With a last id in the future, the clock has no part in the next.
        "xadd" if generated.contains(&b"*".into()) => {
            let future = [&generated[..2], &request("9000000000000-* a 1")].concat();
            vec![request("exec"), future, generated]
        }
        "xread" | "xreadgroup" if text.contains("block") => {
            vec![request("exec"), request("multi"), generated, request("exec")]
        }
        // Redis gives two replies to this, and reads that count as 1.
        "set"
            if text.contains("ifd")
                && text.contains(" get")
                && !generated.iter().any(|it| it.len() == 16) =>
        {
            Vec::new()
        }
        "command" if text.contains("1.5") => Vec::new(),
        // Redis's arithmetic overflows on these.
        "bitfield" if text.contains("sat") && text.contains("-9223372036854775808") => Vec::new(),
        "restore" if is_giant => Vec::new(),
        "lset" if generated.get(2).is_some_and(|index| index.len() >= 19) => Vec::new(),
        "config" if generated.iter().any(|word| word.is_empty() || word.starts_with(b"9999")) => {
            Vec::new()
        }
        // The order of a set is open.
        "sort" | "sort_ro"
            if text.contains(" by ")
                && !text.contains("by s*")
                && !text.contains("by h*")
                && !text.contains("nosort") =>
        {
            Vec::new()
        }
        // Redis stores keys whose deadline has passed, and counts them until they are looked at.
        "msetex" => vec![generated.clone(), [&[b"exists".to_vec()], &generated[..]].concat()],
        "auth" | "hello" => vec![request("discard"), generated],
        // Redis waits for replicas that will never come, or draws for ever.
        "wait" | "waitaof" if text.contains("807") => Vec::new(),
        "zrange" | "zrevrange" | "zrangebyscore" | "zrevrangebyscore" | "zrangebylex"
        | "zrevrangebylex" | "sort"
            if is_giant =>
        {
            Vec::new()
        }
        "scan" | "hscan" | "sscan" | "zscan" if !text.ends_with("count 10000") || is_giant => {
            Vec::new()
        }
        "spop" if generated.len() > 1 => {
            vec![generated.clone(), vec!["del".into(), generated[1].clone()]]
        }
        "subscribe" | "psubscribe" | "ssubscribe" | "unsubscribe" | "punsubscribe"
        | "sunsubscribe"
            if generated.len() > 2 =>
        {
            Vec::new()
        }
        "subscribe" | "psubscribe" | "ssubscribe" => {
            vec![
                request("reset"),
                generated,
                request("ping"),
                request("get s0"),
                request("pubsub numpat"),
                request("reset"),
            ]
        }
        _ if name.starts_with("bl") || name.starts_with("br") || name.starts_with("bz") => {
            vec![request("exec"), request("multi"), generated, request("exec")]
        }
        _ => vec![generated],
    }
}

/// Reads all that is held, in the databases that requests use.
fn inventory() -> Vec<Request> {
    let mut requests = vec![request("reset")];
    for db in 0..2 {
        requests.extend([request(&format!("select {db}")), request("keys *")]);
        for key in [
            "s0", "s1", "s2", "h0", "h1", "l0", "l1", "t0", "t1", "z0", "z1", "tied", "x0", "x1",
            "p0", "p1", "p2", "places", "found",
        ] {
            let reads = [
                "get K",
                "hgetall K",
                "lrange K 0 -1",
                "smembers K",
                "zrange K 0 -1 withscores",
                "pexpiretime K",
                "xinfo stream K full count 0",
            ];
            let reads = reads.into_iter().chain(["hpexpiretime K fields 6 a b c 0 1 2"]);
            requests.extend(reads.map(|read| request(&read.replace('K', key))));
        }
    }
    requests.push(request("select 0"));
    requests
}

fn exchange(client: &mut Client, requests: &[Request]) -> Vec<Reply> {
    requests.iter().for_each(|request| client.queue(request));
    let read =
        |request| client.read().unwrap_or_else(|error| panic!("{}: {error}", words(request)));
    requests.iter().map(read).collect()
}

/// Two servers that are sent the same requests.
pub struct Comparison {
    /// The one under test, and then the one that is right.
    pub clients: [Client; 2],
    /// Whether to leave out requests that change when collections are packed.
    pub keeps_thresholds: bool,
}

impl Comparison {
    /// Sends at least `commands` requests, comparing each reply and, every few hundred, all that is
    /// held. Returns the first difference of each round, after which both sides start afresh.
    pub fn run(&mut self, seed: u64, commands: usize) -> Vec<String> {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut generator = Generator::new(|below| rng.random_range(0..below));
        let (mut sent, mut differences) = (0, Vec::new());
        while sent < commands && differences.len() < 200 {
            let generated = std::iter::repeat_with(|| generator.request());
            let generated =
                generated.filter(|it| !(self.keeps_thresholds && words(it).starts_with("config")));
            let mut requests: Vec<_> = generated.take(ROUND).flat_map(tame).collect();
            sent += requests.len();
            requests.extend(inventory());
            if let Some(difference) = self.round(&requests) {
                differences.push(difference);
                self.round(&[request("reset"), request("flushall")]);
            }
        }
        differences
    }

    fn round(&mut self, requests: &[Request]) -> Option<String> {
        let [ours, theirs] = self.clients.each_mut().map(|client| {
            // Redis leaves out the reply to a failed login while earlier replies are unsent.
            let is_login = |it: &Request| {
                it[0].eq_ignore_ascii_case(b"auth") || it[0].eq_ignore_ascii_case(b"hello")
            };
            let pipelines = requests.chunk_by(|_, next| !is_login(next));
            pipelines.flat_map(|pipeline| exchange(client, pipeline)).collect::<Vec<_>>()
        });
        let mut queued = VecDeque::new();
        for (at, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
            let text = words(&requests[at]);
            let mut parts = vec![(text.clone(), ours, theirs)];
            if text == "multi" && !theirs.is_error() {
                queued.clear();
            } else if *theirs == Reply::Line(b'+', b"QUEUED".into()) {
                queued.push_back(text);
            } else if text == "exec"
                && !ours.items().is_empty()
                && ours.items().len() == theirs.items().len()
            {
                let replies = ours.items().iter().zip(theirs.items());
                parts = queued.drain(..).zip(replies).map(|(text, (a, b))| (text, a, b)).collect();
            }
            if let Some((text, ours, theirs)) = parts.iter().find(|(text, a, b)| !agree(text, a, b))
            {
                let key = text.split(' ').nth(1).unwrap_or_default();
                let earlier = requests[..at]
                    .iter()
                    .rev()
                    .map(words)
                    .filter(|it| it.split(' ').any(|word| word == key));
                let earlier: Vec<_> = earlier.take(4).collect();
                return Some(format!(
                    "{text:?}\n  ours:   {ours:?}\n  theirs: {theirs:?}\n  before: {earlier:?}"
                ));
            }
        }
        None
    }
}
