//! `CLIENT`: naming connections, and listing them.

use std::fmt::Write;

use shardis_keyspace::Value;

use super::{help, needs_subcommand};
use crate::args::{Args, at_least, choice, is, keyword};
use crate::context::Context;
use crate::failure::{Failure, Outcome, SYNTAX, printed};
use crate::host::{Activity, Profile};
use crate::table::*;

pub(super) const SPECS: &[Spec] = &[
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

/// Text that will be one word of `CLIENT LIST`.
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
