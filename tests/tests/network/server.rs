//! The server over real sockets: what it refuses, and that one client cannot spoil it for the others.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use shardis::{Lagged, Server, ServerOptions, Store, prelude::*};
use shardis_servers::{Client, Reply};
use shardis_tests::contents::Calls;
use shardis_tests::eventually;

fn start(change: impl FnOnce(&mut ServerOptions)) -> (Store, Server) {
    let (store, mut options) = (Store::new(), ServerOptions::default());
    change(&mut options);
    let server = store.serve_with("127.0.0.1:0", options).unwrap();
    (store, server)
}

fn connect(server: &Server) -> Client {
    Client::connect(server.address()).unwrap()
}

fn send(server: &Server, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    // The server may hang up before it has read everything.
    let _ = stream.write_all(bytes);
    stream
}

/// All that the server says before it hangs up.
fn last_words(mut stream: TcpStream) -> String {
    let mut words = Vec::new();
    let outcome = stream.read_to_end(&mut words).map_err(|error| error.kind());
    assert!(matches!(outcome, Ok(_) | Err(ErrorKind::ConnectionReset)), "{outcome:?}");
    String::from_utf8_lossy(&words).into()
}

fn info_says(server: &Server, line: &str) {
    let mut client = connect(server);
    eventually(line, || {
        String::from_utf8_lossy(client.call(["info"]).unwrap().text())
            .contains(&format!("{line}\r\n"))
    });
}

#[test]
fn clients_and_the_application_share_keys_channels_and_queues() {
    let (store, server) = start(|_| {});
    let (mut client, mut subscriber) = (connect(&server), store.subscriber());
    subscriber.psubscribe("news.*");
    assert_eq!(client.call(["publish", "news.a", "hello"]).unwrap(), Reply::Integer(1));
    assert_eq!(subscriber.recv(None).unwrap().unwrap().payload, "hello");
    client.queue(["blpop", "jobs", "0"]);
    client.queue(["get", "k"]);
    client.flush().unwrap();
    info_says(&server, "blocked_clients:1");
    store.set("k", "v").and_then(|()| store.rpush("jobs", "job")).unwrap();
    assert_eq!(store.llen("jobs"), Ok(0), "the pusher serves the waiter");
    assert_eq!(client.read().unwrap().items()[1].text(), b"job");
    assert_eq!(client.read().unwrap().text(), b"v");
    server.shutdown().unwrap();
    assert!(client.call(["ping"]).is_err());
}

#[test]
fn only_loopback_is_served_without_a_password() {
    // Both are refused before anything is bound.
    let refusal = |options| Store::new().serve_with("0.0.0.0:0", options).unwrap_err().kind();
    assert_eq!(refusal(ServerOptions::default()), ErrorKind::PermissionDenied);
    assert_eq!(refusal(ServerOptions::with_password("")), ErrorKind::InvalidInput);

    let (_, server) = start(|options| options.password = Some("secret".into()));
    let words = last_words(send(
        &server,
        b"GET k\r\nAUTH wrong\r\nAUTH secret\r\nGET k\r\nRESET\r\nGET k\r\n*99\r\n",
    ));
    let codes: Vec<_> = words.lines().filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(codes, ["-NOAUTH", "-WRONGPASS", "+OK", "$-1", "+RESET", "-NOAUTH", "-ERR"]);
}

#[test]
fn http_is_dropped_before_its_body_runs() {
    let (store, server) = start(|_| {});
    for start in ["POST / HTTP/1.1", "PUT /x HTTP/1.1", "GET / HTTP/1.0", "Host: localhost"] {
        assert_eq!(last_words(send(&server, format!("{start}\r\n\r\nSET k v\r\n").as_bytes())), "");
    }
    assert_eq!(store.dbsize(), Ok(0));
}

#[test]
fn absurd_requests_are_refused_and_the_server_goes_on() {
    let (store, server) = start(|options| options.max_buffer_bytes = 8 << 20);
    let nested = "*1\r\n".repeat(10_000);
    for request in ["*1\r\n$99999999999\r\n", "*99999999999\r\n", &nested, &"x".repeat(70_000)] {
        let words = last_words(send(&server, request.as_bytes()));
        assert!(words.starts_with("-ERR Protocol error"), "{words}");
    }
    let _idle = send(&server, b"*2147483647\r\n$500000000\r\n");
    assert_eq!(
        last_words(send(
            &server,
            &[b"*1\r\n$500000000\r\n".as_slice(), &vec![0; 20 << 20]].concat()
        )),
        ""
    );

    let (mut client, long) = (connect(&server), "a".repeat(100_000));
    store.set(&long, &long).and_then(|()| store.sadd("set", "a")).unwrap();
    for request in [
        vec!["keys", &format!("*{}b", &long[..50_000])],
        vec!["srandmember", "set", "-9000000000000"],
        vec!["lcs", &long, &long],
        vec!["setrange", "k", "600000000", "x"],
    ] {
        assert!(client.call(&request).unwrap().is_error(), "{}", request[0]);
    }
    store.set("k", &long).unwrap();
    assert!(client.call([vec!["mget"], vec!["k"; 1000]].concat()).unwrap().is_error());
    assert_eq!(client.call(["ping"]).unwrap().text(), b"PONG");
}

#[test]
fn a_client_that_does_not_read_is_paused_and_loses_nothing() {
    let (store, server) = start(|options| options.max_buffer_bytes = 8 << 20);
    store.set("big", vec![b'x'; 100_000]).unwrap();
    let mut client = connect(&server);
    (0..1000).for_each(|_| {
        [["get", "big"], ["incr", "count"]].into_iter().for_each(|it| client.queue(it))
    });
    client.flush().unwrap();
    eventually("a start", || store.exists("count").unwrap());
    assert_eq!(connect(&server).call(["ping"]).unwrap().text(), b"PONG");
    assert!(store.get_as::<u32>("count").unwrap() < Some(500));
    for count in 1..=1000 {
        assert_eq!(
            (client.read().unwrap().text().len(), client.read().unwrap()),
            (100_000, Reply::Integer(count))
        );
    }
}

#[test]
fn a_slow_subscriber_is_dropped_or_told_and_delays_nobody() {
    let (store, server) = start(|options| options.max_buffer_bytes = 8 << 20);
    let (_slow, mut typed) = (send(&server, b"SUBSCRIBE news\r\n"), store.subscriber());
    info_says(&server, "pubsub_channels:1");
    typed.subscribe("news");
    (0..60).for_each(|_| _ = store.publish("news", vec![0; 1 << 20]));
    info_says(&server, "connected_clients:1");
    assert_eq!(
        std::iter::from_fn(|| typed.try_recv().transpose()).last(),
        Some(Err(Lagged { missed: 28 }))
    );
    assert_eq!(store.publish("news", "again"), 1);
    assert_eq!(pollster::block_on(typed.recv_async()).unwrap().payload, "again");
}

#[test]
fn connections_past_the_limit_are_turned_away() {
    let (_, server) = start(|options| options.max_clients = 200);
    let mut clients: Vec<_> = (0..200).map(|_| connect(&server)).collect();
    assert!(clients.iter_mut().all(|client| client.call(["ping"]).is_ok()));
    assert_eq!(last_words(send(&server, b"")), "-ERR max number of clients reached\r\n");
}

#[test]
fn a_blocked_client_that_disconnects_takes_no_element() {
    let (store, server) = start(|_| {});
    for pushed in 1..=50 {
        let waiter = send(&server, format!("BLPOP jobs{pushed} 0\r\n").as_bytes());
        info_says(&server, "blocked_clients:1");
        drop(waiter);
        store.rpush(format!("jobs{pushed}"), "job").unwrap();
        info_says(&server, "blocked_clients:0");
        assert_eq!(store.dbsize(), Ok(pushed));
    }
}

#[test]
fn a_client_that_sends_a_whole_pipeline_before_reading_finishes_or_is_dropped() {
    use std::io::{Read, Write};
    let value = "v".repeat(100_000);
    let pair = format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100000\r\n{value}\r\nGET k\r\n");
    let expected = format!("+OK\r\n$100000\r\n{value}\r\n").repeat(1000);
    for (max_buffer_bytes, fits) in [(640 << 20, true), (8 << 20, false)] {
        let (_store, server) = start(|options| options.max_buffer_bytes = max_buffer_bytes);
        let mut stream = std::net::TcpStream::connect(server.address()).unwrap();
        stream.set_write_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let sent = (0..1000).try_for_each(|_| stream.write_all(pair.as_bytes()));
        if fits {
            let mut replies = vec![0; expected.len()];
            sent.and_then(|()| stream.read_exact(&mut replies)).unwrap();
            assert!(replies == expected.as_bytes());
        } else {
            assert_ne!(sent.unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        }
    }
}

#[test]
fn one_client_unblocks_and_kills_another() {
    let (store, server) = start(|_| {});
    let (mut victim, mut other) = (connect(&server), connect(&server));
    let Reply::Integer(id) = victim.say("client id") else { panic!() };
    for (order, answer) in
        [("timeout", "-1"), ("error", "UNBLOCKED client unblocked via CLIENT UNBLOCK")]
    {
        victim.queue(["xread", "block", "0", "streams", "news", "$"]);
        victim.flush().unwrap();
        eventually("it is unblocked", || {
            other.say(&format!("client unblock {id} {order}")) == Reply::Integer(1)
        });
        assert_eq!(victim.read().unwrap().text(), answer.as_bytes());
    }
    victim.queue(["blpop", "queue", "0"]);
    victim.flush().unwrap();
    info_says(&server, "blocked_clients:1");
    assert_eq!(other.say(&format!("client kill id {id}")), Reply::Integer(1));
    assert!(victim.read().is_err());
    assert_eq!(store.rpush("queue", 1).and(store.llen("queue")), Ok(1));
    assert!(other.call(["shutdown"]).unwrap().text().ends_with(b"which alone can shut it down"));
}

#[test]
fn commands_are_counted_and_slow_ones_logged_without_passwords() {
    let (_store, server) = start(|options| options.password = Some("secret".into()));
    let mut client = connect(&server);
    for request in [
        "auth secret",
        "config set slowlog-log-slower-than 0",
        "auth default secret",
        "set a b",
        "incr a",
        "incr",
    ] {
        client.call(Vec::from_iter(request.split(' '))).unwrap();
    }
    let log = client.say("slowlog get 3");
    let logged: Vec<Vec<_>> = log
        .items()
        .iter()
        .map(|it| it.items()[3].items().iter().map(Reply::text).collect())
        .collect();
    assert_eq!(
        logged,
        [
            &[&b"incr"[..], b"a"][..],
            &[b"set", b"a", b"b"],
            &[b"auth", b"(redacted)", b"(redacted)"]
        ]
    );
    let stats = client.say("info commandstats").text().escape_ascii().to_string();
    let incr = stats.split("\\r").find(|line| line.contains("cmdstat_incr:calls=1,")).unwrap();
    assert!(incr.ends_with("rejected_calls=1,failed_calls=1"), "{incr}");
}
