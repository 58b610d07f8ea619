//! The connection itself: greeting, password and database.

use shardis_keyspace::Value;
use shardis_resp::Protocol;
use shardis_wire::answer::{Answer, write_facts};
use shardis_wire::args::{Args, Options, db_index, int};
use shardis_wire::failure::{Failure, Outcome, SYNTAX};
use shardis_wire::spec::*;

use super::client::label;
use super::info::REDIS_VERSION;
use crate::context::{Command, Context, spec};

const GREETS: u16 = BEFORE_AUTH | NOT_IN_SCRIPT | WHILE_BUSY;
const ANY_TIME: u16 = GREETS | IMMEDIATE | WHILE_SUBSCRIBED;

pub(super) static SPECS: &[Command] = &[
    spec("ping", -1, WHILE_SUBSCRIBED, NO_KEY, |cx, a| match a[1..] {
        [_, _, ..] => Err(Failure::Arity),
        _ if cx.client.is_subscribed() && !cx.out.is_resp3() => {
            cx.reply(("pong", *a.get(1).unwrap_or(&&[][..])))
        }
        [message] => cx.reply(message),
        [] => cx.reply_with(|out| out.simple("PONG")),
    }),
    spec("echo", 2, 0, NO_KEY, |cx, a| cx.reply(a[1])),
    spec("select", 2, 0, NO_KEY, |cx, a| {
        cx.client.db = db_index(a[1])?;
        cx.access.select(cx.client.db)?;
        cx.reply(())
    }),
    spec("quit", -1, ANY_TIME, NO_KEY, |cx, _| {
        cx.client.is_closing = true;
        cx.reply(())
    }),
    spec("reset", 1, ANY_TIME, NO_KEY, reset),
    spec("auth", -2, GREETS, NO_KEY, |cx, a| match a[1..] {
        [_] if cx.client.peer.password.is_none() => Err(Failure::Said(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => authenticate(cx, b"default", password).and_then(|()| cx.reply(())),
        [user, password] => authenticate(cx, user, password).and_then(|()| cx.reply(())),
        _ => Err(SYNTAX),
    }),
    spec("hello", -1, GREETS, NO_KEY, hello),
];

fn reset(cx: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    let client = &mut *cx.client;
    client.queue = None;
    client.subscriber = None;
    client.subscription_bytes = 0;
    client.db = 0;
    client.is_authenticated = client.peer.password.is_none();
    client.profile.lock().name = Value::default();
    client.unwatch();
    cx.out.set_protocol(Protocol::Resp2);
    cx.reply_with(|out| out.simple("RESET"))
}

fn authenticate(cx: &mut Context<'_, '_>, user: &[u8], given: &[u8]) -> Outcome {
    let is_right = |password: &Value| constant_time_eq::constant_time_eq(password, given);
    if user != b"default" || !cx.client.peer.password.as_ref().is_none_or(is_right) {
        return Err("WRONGPASS invalid username-password pair or user is disabled.".into());
    }
    cx.client.is_authenticated = true;
    Ok(())
}

fn hello(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let version = a.get(1).map(|arg| int(arg)).transpose();
    let protocol =
        match version.map_err(|_| "ERR Protocol version is not an integer or out of range")? {
            None => cx.out.protocol(),
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err("NOPROTO unsupported protocol version".into()),
        };
    let mut login = None;
    let mut name = None;
    let mut options = Options(a.get(2..).unwrap_or_default());
    while let (Some(arg), Some(word)) = (options.0.first(), options.next_keyword()) {
        match (&*word, options.0.len()) {
            (b"auth", 2..) => login = Some(options.values(2)?),
            (b"setname", 1..) => name = Some(label(options.value()?, b"Client names")?),
            _ => return Err(Failure::about("ERR Syntax error in HELLO option '", arg, "'")),
        }
    }
    if let Some(login) = login {
        authenticate(cx, login[0], login[1])?;
    }
    if !cx.client.is_authenticated {
        return Err(Failure::Said(
            "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
             HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
             select the RESP protocol version at the same time",
        ));
    }
    if let Some(name) = name {
        cx.client.profile.lock().name = name;
    }
    cx.out.set_protocol(protocol);
    let facts: [(&str, &dyn Answer); 7] = [
        ("server", &"redis"),
        ("version", &REDIS_VERSION),
        ("proto", &(2 + usize::from(cx.out.is_resp3()))),
        ("id", &cx.client.id),
        ("mode", &"standalone"),
        ("role", &"master"),
        ("modules", &Vec::<bool>::new()),
    ];
    write_facts(cx.out, &facts);
    Ok(())
}
