//! The connection itself: greeting, password, database and name.

use std::fmt::Write;

use shardis_keyspace::Value;
use shardis_resp::Protocol;

use super::info::REDIS_VERSION;
use super::{help, needs_subcommand};
use crate::args::{Args, Options, at_least, choice, db_index, int, is, keyword};
use crate::context::{Answer, Context};
use crate::failure::{Failure, Outcome, SYNTAX, printed};
use crate::host::{Activity, Profile};
use crate::table::*;

const ANY_TIME: u16 = IMMEDIATE | BEFORE_AUTH | WHILE_SUBSCRIBED;

pub(super) const SPECS: &[Spec] = &[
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
    spec("auth", -2, BEFORE_AUTH, NO_KEY, |cx, a| match a[1..] {
        [_] if cx.client.peer.password.is_none() => Err(Failure::Said(
            "ERR AUTH <password> called without any password configured for the default user. \
             Are you sure your configuration is correct?",
        )),
        [password] => authenticate(cx, b"default", password).and_then(|()| cx.reply(())),
        [user, password] => authenticate(cx, user, password).and_then(|()| cx.reply(())),
        _ => Err(SYNTAX),
    }),
    spec("hello", -1, BEFORE_AUTH, NO_KEY, hello),
    spec("client", -2, 0, NO_KEY, needs_subcommand),
    spec("client|id", 2, 0, NO_KEY, |cx, _| cx.reply(cx.client.id)),
    spec("client|getname", 2, 0, NO_KEY, |cx, _| {
        let name = cx.client.profile.lock().name.clone();
        cx.reply((!name.is_empty()).then_some(name))
    }),
    spec("client|setname", 3, 0, NO_KEY, |cx, a| {
        cx.client.profile.lock().name = label(a[2], b"Client names")?;
        cx.reply(())
    }),
    spec("client|setinfo", 4, 0, NO_KEY, |cx, a| {
        match &*keyword(a[2]) {
            b"lib-name" => cx.client.profile.lock().library_name = label(a[3], a[2])?,
            b"lib-ver" => cx.client.profile.lock().library_version = label(a[3], a[2])?,
            _ => return Err(Failure::about("ERR Unrecognized option '", a[2], "'")),
        }
        cx.reply(())
    }),
    spec("client|info", 2, 0, NO_KEY, |cx, _| {
        let own = cx.client.id;
        list(cx, |id, _| id == own)
    }),
    spec("client|list", -2, 0, NO_KEY, client_list),
    spec("client|help", 2, 0, NO_KEY, help),
];

fn reset(cx: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    let client = &mut *cx.client;
    (client.queue, client.subscriber, client.subscription_bytes, client.db) = (None, None, 0, 0);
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

/// Text that will be one word of `CLIENT LIST`.
fn label(arg: &[u8], what: &[u8]) -> Outcome<Value> {
    match arg.len() {
        1025.. => Err(Failure::about("ERR ", what, " cannot be longer than 1024 bytes.")),
        _ if printed(arg, arg.len()).iter().all(u8::is_ascii_graphic) => Ok(arg.into()),
        _ => Err(Failure::about(
            "ERR ",
            what,
            " cannot contain spaces, newlines or special characters.",
        )),
    }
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
    let (mut login, mut name, mut options) = (None, None, Options(a.get(2..).unwrap_or_default()));
    while let (Some(arg), Some(word)) = (options.0.first(), options.next_keyword()) {
        match (&*word, options.0.len()) {
            (b"auth", 2..) => login = Some(options.values(2)?),
            (b"setname", 1..) => name = Some(label(options.value()?, b"Client names")?),
            _ => return Err(Failure::about("ERR Syntax error in HELLO option '", arg, "'")),
        }
    }
    login.map_or(Ok(()), |login| authenticate(cx, login[0], login[1]))?;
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
    cx.out.map(facts.len());
    for (name, value) in facts {
        name.write(cx.out);
        value.write(cx.out);
    }
    Ok(())
}

fn client_list(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match &a[2..] {
        [] => list(cx, |_, _| true),
        [word, kind] if is(word, "type") => {
            let kinds = [
                ("normal", Some(false)),
                ("pubsub", Some(true)),
                ("master", None),
                ("replica", None),
                ("slave", None),
            ];
            let wanted = choice(kind, &kinds)
                .map_err(|_| Failure::about("ERR Unknown client type '", kind, "'"))?;
            list(cx, |_, activity| wanted == Some(activity.subscriptions != [0; 3]))
        }
        [word, ids @ ..] if is(word, "id") && !ids.is_empty() => {
            let ids = ids
                .iter()
                .map(|id| at_least(id, 0, "ERR Invalid client ID"))
                .collect::<Outcome<Vec<_>>>()?;
            list(cx, |id, _| ids.contains(&(id as usize)))
        }
        _ => Err(SYNTAX),
    }
}

fn list(cx: &mut Context<'_, '_>, is_wanted: impl Fn(u64, &Activity) -> bool) -> Outcome {
    cx.client.publish_activity(cx.out.is_resp3());
    let mut text = String::new();
    for (&id, profile) in cx.host.clients.lock().iter() {
        let profile = profile.lock();
        let Profile {
            address,
            local_address,
            opened,
            name,
            library_name,
            library_version,
            activity,
        } = &*profile;
        let Activity { db, subscriptions: [sub, psub, ssub], queued, last_command, .. } = activity;
        let [name, library_name, library_version] = [name, library_name, library_version]
            .map(|label| Value::new(printed(label, label.len())));
        let states =
            [('P', sub + psub + ssub > 0), ('x', queued.is_some()), ('b', activity.is_blocked)];
        let flags: String =
            states.iter().filter(|(_, holds)| *holds).map(|(flag, _)| flag).collect();
        if is_wanted(id, activity) {
            let _ = writeln!(
                text,
                "id={id} addr={address} laddr={local_address} name={name} age={} flags={} db={db} sub={sub} \
                 psub={psub} ssub={ssub} multi={} cmd={last_command} user=default resp={} \
                 lib-name={library_name} lib-ver={library_version}",
                opened.elapsed().as_secs(),
                if flags.is_empty() { "N" } else { &flags },
                queued.map_or(-1, |len| len as i64),
                2 + u8::from(activity.is_resp3),
            );
        }
    }
    cx.reply_with(|out| out.text(&text))
}
