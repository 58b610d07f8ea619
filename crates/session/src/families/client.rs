//! `CLIENT`: naming, listing and ending connections.

use std::fmt::Write;

use shardis_keyspace::Value;
use shardis_wire::args::{Args, at_least, choice, int, is, keyword};
use shardis_wire::failure::{Failure, Outcome, SYNTAX, printed};
use shardis_wire::spec::*;

use super::{help, needs_subcommand};
use crate::context::{Command, Context, spec};
use crate::host::{Activity, Order, Profile};

pub(super) static SPECS: &[Command] = &[
    spec("client", -2, 0, NO_KEY, needs_subcommand),
    spec("client|id", 2, NOT_IN_SCRIPT, NO_KEY, |cx, _| cx.reply(cx.client.id)),
    spec("client|getname", 2, NOT_IN_SCRIPT, NO_KEY, |cx, _| {
        let name = cx.client.profile.lock().name.clone();
        cx.reply((!name.is_empty()).then_some(name))
    }),
    spec("client|setname", 3, NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        cx.client.profile.lock().name = label(a[2], b"Client names")?;
        cx.reply(())
    }),
    spec("client|setinfo", 4, NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        match &*keyword(a[2]) {
            b"lib-name" => cx.client.profile.lock().library_name = label(a[3], a[2])?,
            b"lib-ver" => cx.client.profile.lock().library_version = label(a[3], a[2])?,
            _ => return Err(Failure::about("ERR Unrecognized option '", a[2], "'")),
        }
        cx.reply(())
    }),
    spec("client|info", 2, NOT_IN_SCRIPT, NO_KEY, |cx, _| {
        let own = cx.client.id;
        list(cx, |id, _| id == own)
    }),
    spec("client|list", -2, NOT_IN_SCRIPT, NO_KEY, client_list),
    spec("client|kill", -3, NOT_IN_SCRIPT, NO_KEY, kill),
    spec("client|unblock", -3, NOT_IN_SCRIPT, NO_KEY, unblock),
    spec("client|help", 2, 0, NO_KEY, help),
];

/// Checks a client's name or library label, which must be a single word in `CLIENT LIST`.
pub(super) fn label(arg: &[u8], what: &[u8]) -> Outcome<Value> {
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

fn kind_filter(kind: &[u8]) -> Outcome<impl Fn(&Activity) -> bool + use<>> {
    let kinds = [
        ("normal", Some(false)),
        ("pubsub", Some(true)),
        ("master", None),
        ("replica", None),
        ("slave", None),
    ];
    let is_subscribed =
        choice(kind, &kinds).map_err(|_| Failure::about("ERR Unknown client type '", kind, "'"))?;
    Ok(move |activity: &Activity| is_subscribed == Some(activity.subscriptions != [0; 3]))
}

type Filter<'a> = Box<dyn Fn(u64, &Profile) -> bool + 'a>;

fn kill_filter<'a>(name: &[u8], value: &'a [u8]) -> Outcome<Filter<'a>> {
    Ok(match &*keyword(name) {
        b"id" => {
            let wanted = at_least(value, 1, "ERR client-id should be greater than 0")? as u64;
            Box::new(move |id, _| id == wanted)
        }
        b"maxage" => match int(value).or(Err("ERR maxage is not an integer or out of range"))? {
            ..=0 => return Err("ERR maxage should be greater than 0".into()),
            seconds => {
                Box::new(move |_, profile| profile.opened.elapsed().as_secs() >= seconds as u64)
            }
        },
        b"type" => {
            let is_of_kind = kind_filter(value)?;
            Box::new(move |_, profile| is_of_kind(&profile.activity))
        }
        b"addr" => Box::new(move |_, profile| profile.address.as_bytes() == value),
        b"laddr" => Box::new(move |_, profile| profile.local_address.as_bytes() == value),
        b"user" if value == b"default" => Box::new(|_, _| true),
        b"user" => return Err(Failure::about("ERR No such user '", value, "'")),
        _ => return Err(SYNTAX),
    })
}

fn kill(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    if let [_, _, address] = a {
        let killed = close(cx, &[kill_filter(b"addr", address)?], false);
        return if killed == 0 { Err("ERR No such client".into()) } else { cx.reply(()) };
    }
    let (pairs, rest) = a[2..].as_chunks();
    let mut filters = Vec::new();
    let mut spares_self = true;
    for &[name, value] in pairs {
        match is(name, "skipme") {
            true => spares_self = choice(value, &[("yes", true), ("no", false)])?,
            false => filters.push(kill_filter(name, value)?),
        }
    }
    if !rest.is_empty() {
        return Err(SYNTAX);
    }
    let killed = close(cx, &filters, spares_self);
    cx.reply(killed)
}

/// Closes the clients that pass every filter, and returns how many.
fn close(cx: &mut Context<'_, '_>, filters: &[Filter<'_>], spares_self: bool) -> usize {
    let mut chosen: Vec<_> =
        cx.host.clients.lock().iter().map(|(&id, profile)| (id, profile.clone())).collect();
    chosen.retain(|(id, profile)| {
        !(spares_self && *id == cx.client.id) && filters.iter().all(|it| it(*id, &profile.lock()))
    });
    for (id, profile) in &chosen {
        cx.client.is_closing |= *id == cx.client.id;
        profile.lock().give(Order::Close);
        cx.host.dismiss(*id);
    }
    chosen.len()
}

fn unblock(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let with_error = match a[3..] {
        [] => false,
        [reason] => choice(reason, &[("timeout", false), ("error", true)])
            .or(Err("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"))?,
        _ => return Err(Failure::misused(a)),
    };
    let profile = cx.host.clients.lock().get(&(int(a[2])? as u64)).cloned();
    let mut was_blocked = false;
    if let Some(profile) = &profile {
        let mut profile = profile.lock();
        was_blocked = profile.activity.is_blocked;
        if was_blocked {
            profile.give(Order::Unblock { with_error });
        }
    }
    cx.reply(was_blocked)
}

fn client_list(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    match &a[2..] {
        [] => list(cx, |_, _| true),
        [word, kind] if is(word, "type") => {
            let is_of_kind = kind_filter(kind)?;
            list(cx, |_, activity| is_of_kind(activity))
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
            ..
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
