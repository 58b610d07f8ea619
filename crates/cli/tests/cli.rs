//! The program, run as a user runs it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Command, Output, Stdio};

use shardis_servers::{Program, Reply, Server};

fn shardis(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shardis"));
    command.args(args.split(' ')).env_remove("SHARDIS_PASSWORD");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn replay(args: &str, log: &str) -> Output {
    let mut child = shardis(args).spawn().unwrap();
    child.stdin.take().unwrap().write_all(log.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[test]
fn replay_ends_with_the_hit_ratio_however_the_log_was_saved() {
    for log in ["a\nb\na\na\n", "\u{FEFF}a\r\nb \r\n\r\na\r\na", "a\rb\ra\ra\r"] {
        for limit in ["--max-keys 10", "--max-memory 1mb"] {
            let output = replay(&format!("replay - {limit}"), log);
            assert!(output.stdout.ends_with(b"\nhit ratio: 50.00%\n"), "{output:?}");
        }
    }
}

#[test]
fn replay_repeats_itself_and_gives_a_curve_for_several_sizes() {
    let log: String =
        (1..40_000u64).map(|at| format!("{}\n", at.pow(3) % 9973 % (at % 4000 + 1))).collect();
    let text =
        |args: &str| String::from_utf8(replay(&format!("replay - {args}"), &log).stdout).unwrap();
    let curve = text("--max-keys 2000,100,500");
    assert!((0..3).all(|_| text("--max-keys 100 --max-keys 500,2000") == curve));
    let rows: Vec<Vec<_>> =
        curve.lines().skip(2).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(rows.iter().map(|row| row[0]).collect::<Vec<_>>(), ["100", "500", "2000"]);
    for row in rows {
        let alone = text(&format!("--max-keys {}", row[0]));
        assert!(alone.ends_with(&format!("hit ratio: {}\n", row[2])), "{alone} {curve}");
    }
}

#[test]
fn the_limit_on_a_line_is_not_one_on_a_log_of_carriage_returns() {
    let [with_cr, with_lf] = ["abcdef\r", "abcdef\n"]
        .map(|line| replay("replay - --max-keys 10", &line.repeat(200_000)));
    assert!(with_cr.stdout.starts_with(b"requests: 200000\nhits: 199999\n"), "{with_cr:?}");
    assert_eq!(with_cr.stdout, with_lf.stdout);
}

#[test]
fn bad_input_names_its_cause() {
    for (args, log, cause) in [
        ("replay - --max-keys 1", "\n", "has no keys"),
        ("replay - --max-keys 1", "a\nb\0\n", "line 2 has a NUL byte"),
        ("replay - --max-keys 1", &"a".repeat((1 << 20) + 1), "line 1 is longer than 1 MiB"),
        ("replay missing.log --max-keys 1", "", "missing.log"),
        ("replay - --max-memory 64xb", "", "expected a size"),
        ("inspect Cargo.toml", "", "Cargo.toml, at offset 0: damaged: it does not start as an RDB"),
        ("inspect src", "", "src: the folder has no log and no dump.rdb"),
        ("serve --maxmemory 1mb", "", "--maxmemory-policy"),
        ("serve --maxmemory 0 --maxmemory-policy allkeys-lru", "", "a limit must allow"),
        ("serve --port 0 --maxmemory-clients 1kb", "", "at least 64 KiB"),
        ("inspect redis://:secret@127.0.0.1", "", "only a file or a folder"),
        ("migrate 127.0.0.1:1 out.rdb", "", "does not start with redis://"),
        ("migrate secret@127.0.0.1 out.rdb", "", "does not start with redis://"),
        ("serve --port 0 --bind 0.0.0.0", "", "needs a password"),
    ] {
        let output = replay(args, log);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && said.contains(cause) && !said.contains("secret"),
            "{output:?}"
        );
    }
}

#[test]
#[cfg(unix)]
fn the_server_answers_and_stops_cleanly_on_sigterm() {
    let mut child = shardis("serve --port 0 --requirepass secret").spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut client = TcpStream::connect(line.strip_prefix("listening on ").unwrap()).unwrap();
    client.write_all(b"AUTH secret\r\nPING\r\n").unwrap();
    let mut replies = [0; 12];
    client.read_exact(&mut replies).unwrap();
    assert_eq!(&replies, b"+OK\r\n+PONG\r\n");
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::TERM,
    )
    .unwrap();
    assert!(child.wait().unwrap().success());
    assert_eq!(client.read(&mut replies).unwrap(), 0);
}

#[test]
fn the_server_keeps_its_data_in_a_folder_and_saves_there() {
    let dir = tempfile::tempdir().unwrap();
    for count in 1..=2 {
        let args = ["--dir", dir.path().to_str().unwrap()];
        let server =
            Server::start_with(&Program::Shardis(env!("CARGO_BIN_EXE_shardis").into()), &args)
                .unwrap();
        let mut client = server.connect().unwrap();
        let mut call = |request: &str| client.call(request.split(' ').collect::<Vec<_>>()).unwrap();
        assert_eq!(call("incr count"), Reply::Integer(count));
        assert_eq!(call("config get appendfsync").items()[1].text(), b"always");
        assert_eq!(call("save").text(), b"OK");
        assert_eq!(call("bgsave").text(), b"Background saving started");
        assert!(call("bgrewriteaof").text().ends_with(b"rewriting started"));
        assert!(matches!(call("lastsave"), Reply::Integer(1_700_000_000..)));
        let saved = shardis::Store::new();
        saved.load_rdb(dir.path().join("dump.rdb")).unwrap();
        assert_eq!(shardis::prelude::StringCommands::get_as(&saved, "count"), Ok(Some(count)));

        let second = shardis("serve --port 0").args(args).output().unwrap();
        assert!(String::from_utf8_lossy(&second.stderr).contains("another store has it open"));
    }
}

#[test]
fn inspect_reads_a_file_or_a_live_folder_and_prints_no_control_bytes() {
    let dir = tempfile::tempdir().unwrap();
    let store =
        shardis::Store::builder().persist(&dir, shardis::Fsync::EverySecond).open().unwrap();
    shardis::prelude::StringCommands::set(&store, "blob:\x1b[2J", [0; 20_000]).unwrap();
    store.save_rdb(dir.path().join("copy.rdb")).unwrap();
    for path in [dir.path().into(), dir.path().join("copy.rdb")] {
        let print =
            |args| String::from_utf8(shardis(args).arg(&path).output().unwrap().stdout).unwrap();
        let tables = print("inspect");
        assert!(
            tables.contains("Warning") && tables.contains('█') && !tables.contains('\x1b'),
            "{tables}"
        );
        assert!(!print("inspect --max-value 1mb").contains("Warning"));
        let json: serde_json::Value = serde_json::from_str(&print("inspect --json")).unwrap();
        assert_eq!(json["biggest_by_bytes"][0]["key"], r"blob:\x1b[2J");
    }
}

#[test]
fn migrate_goes_from_a_file_to_a_folder_to_a_server_to_a_file() {
    use shardis::prelude::*;
    let (dir, store, served) =
        (tempfile::tempdir().unwrap(), shardis::Store::new(), shardis::Store::new());
    store.hset("user", "name", "Alice").and(store.db(2).unwrap().set("key", 1)).unwrap();
    store.save_rdb(dir.path().join("first.rdb")).unwrap();
    let server =
        served.serve_with("127.0.0.1:0", shardis::ServerOptions::with_password("hunter2")).unwrap();
    let url = format!("redis://:hunter2@{}", server.address());
    let run = |args: &str| {
        let output = shardis(&format!("migrate {args}")).current_dir(&dir).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            !text.contains("hunter2") && output.status.success() != text.contains("error"),
            "{text}"
        );
        text
    };
    assert!(
        run("first.rdb data --dry-run").starts_with("would copy 2 keys")
            && !dir.path().join("data").exists()
    );
    assert!(run("first.rdb some.rdb --match us*").starts_with("copied 1 keys"));
    assert!(run("first.rdb some.rdb --dry-run").starts_with("would copy 1 keys; 1 are"));
    for places in ["first.rdb data".into(), format!("data {url}"), format!("{url} last.rdb")] {
        assert_eq!(run(&places), "copied 2 keys; 2 are the same on both sides\n");
    }
    served.hset("user", "name", "Bob").unwrap();
    assert!(
        run(&format!("last.rdb {url}"))
            .contains("\"user\" in database 0; --overwrite replaces them")
    );
    assert!(run(&format!("last.rdb {url} --overwrite")).starts_with("copied 2"));
    assert_eq!(served.hget("user", "name").unwrap().unwrap(), "Alice");
    for mistyped in
        [url.replace("//", "/"), url.replace("redis://", ""), url.replace("hunter2", "hunter22")]
    {
        assert!(run(&format!("last.rdb {mistyped}")).contains("cannot reach the destination"));
    }
}

#[test]
#[cfg(unix)]
fn the_server_is_set_up_from_the_environment_outlives_sighup_and_obeys_shutdown() {
    use std::os::unix::{fs::PermissionsExt, net::UnixStream};
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("shardis.sock");
    drop(std::os::unix::net::UnixListener::bind(&socket));
    let mut command = shardis("serve");
    command
        .env("SHARDIS_PORT", "0")
        .env("SHARDIS_BIND", "localhost")
        .env("SHARDIS_UNIXSOCKET", &socket);
    let mut child = command.spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    rustix::process::kill_process(
        rustix::process::Pid::from_child(&child),
        rustix::process::Signal::HUP,
    )
    .unwrap();
    let (mut client, mut replies) = (UnixStream::connect(&socket).unwrap(), String::new());
    client
        .write_all(b"EVAL 'return 7' 0\r\nSHUTDOWN\r\n")
        .and(client.read_to_string(&mut replies))
        .unwrap();
    let output = child.wait_with_output().unwrap();
    let log = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && replies == ":7\r\n" && !socket.exists(), "{log}");
    assert!(
        ["nothing is kept", "ready", "SHUTDOWN", "stopped"].iter().all(|it| log.contains(it)),
        "{log}"
    );
}

#[test]
fn shutdown_in_the_middle_of_a_script_keeps_none_of_its_writes() {
    let dir = tempfile::tempdir().unwrap();
    let mut child = shardis("serve --port 0 --dir").arg(dir.path()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let address = line.strip_prefix("listening on ").unwrap().parse().unwrap();
    let [mut runner, mut other] =
        [0; 2].map(|_| shardis_servers::Client::connect(address).unwrap());
    runner
        .call(["config", "set", "lua-time-limit", "10"])
        .and(runner.call(["set", "kept", "1"]))
        .unwrap();
    runner.queue(["eval", "redis.call('set', 'lost', 1) while true do end", "0"]);
    runner.flush().unwrap();
    while !other.call(["script", "kill"]).unwrap().text().starts_with(b"UNKILLABLE") {}
    assert!(other.call(["shutdown", "nosave"]).is_err() && child.wait().unwrap().success());
    let store = shardis::Store::new();
    store.load_folder(dir.path()).unwrap();
    assert_eq!(shardis::prelude::KeyCommands::keys(&store, "*").unwrap(), ["kept"]);
}
