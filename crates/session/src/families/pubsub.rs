//! Publish and subscribe.

use shardis_keyspace::{Pattern, Value};
use shardis_pubsub::{Message, Topic};
use shardis_resp::Writer;
use shardis_wire::Caller;
use shardis_wire::answer::Answer;
use shardis_wire::args::Args;
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::*;

use super::{help, needs_subcommand};
use crate::context::{Command, Context, spec};
use crate::multi::REGISTRATION_BYTES;

pub(super) static SPECS: &[Command] = &[
    spec("subscribe", -2, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        subscribe(cx, a, Topic::Channel)
    }),
    spec("psubscribe", -2, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        subscribe(cx, a, Topic::Pattern)
    }),
    spec("ssubscribe", -2, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        subscribe(cx, a, Topic::Shard)
    }),
    spec("unsubscribe", -1, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        unsubscribe(cx, a, Topic::Channel)
    }),
    spec("punsubscribe", -1, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        unsubscribe(cx, a, Topic::Pattern)
    }),
    spec("sunsubscribe", -1, WHILE_SUBSCRIBED | NOT_IN_SCRIPT, NO_KEY, |cx, a| {
        unsubscribe(cx, a, Topic::Shard)
    }),
    spec("publish", 3, MAY_WRITE, NO_KEY, |cx, a| {
        cx.reply(cx.host.broker.publish(Topic::Channel, a[1], a[2]))
    }),
    spec("spublish", 3, MAY_WRITE, NO_KEY, |cx, a| {
        cx.reply(cx.host.broker.publish(Topic::Shard, a[1], a[2]))
    }),
    spec("pubsub", -2, 0, NO_KEY, needs_subcommand),
    spec("pubsub|channels", -2, 0, NO_KEY, |cx, a| channels(cx, a, Topic::Channel)),
    spec("pubsub|shardchannels", -2, 0, NO_KEY, |cx, a| channels(cx, a, Topic::Shard)),
    spec("pubsub|numsub", -2, 0, NO_KEY, |cx, a| subscribers(cx, a, Topic::Channel)),
    spec("pubsub|shardnumsub", -2, 0, NO_KEY, |cx, a| subscribers(cx, a, Topic::Shard)),
    spec("pubsub|numpat", 2, 0, NO_KEY, |cx, _| {
        cx.reply(cx.host.broker.names(Topic::Pattern).len())
    }),
    spec("pubsub|help", 2, 0, NO_KEY, help),
];

fn write_kind(out: &mut Writer, topic: Topic, what: &str) {
    out.bulk([["", "p", "s"][topic as usize], what].concat().as_bytes());
}

pub(crate) fn write_message(out: &mut Writer, message: &Message) {
    out.push(3 + usize::from(message.pattern.is_some()));
    write_kind(out, message.topic, "message");
    if let Some(pattern) = &message.pattern {
        out.bulk(pattern);
    }
    out.bulk(&message.channel);
    out.bulk(&message.payload);
}

fn confirm(cx: &mut Context<'_, '_>, topic: Topic, what: &str, name: Option<&[u8]>) {
    let [channels, patterns, shards] = cx.client.subscriptions();
    cx.out.push(3);
    write_kind(cx.out, topic, what);
    name.write(cx.out);
    cx.out.count(if topic == Topic::Shard { shards } else { channels + patterns });
}

fn subscribe(cx: &mut Context<'_, '_>, a: Args<'_>, topic: Topic) -> Outcome {
    if topic == Topic::Shard && cx.client.caller != Caller::Client {
        return Err("ERR SSUBSCRIBE isn't allowed for a DENY BLOCKING client".into());
    }
    for name in &a[1..] {
        let is_new = cx
            .client
            .subscriber
            .get_or_insert_with(|| cx.host.broker.subscriber())
            .add(topic, name);
        cx.client.subscription_bytes += usize::from(is_new) * (2 * name.len() + REGISTRATION_BYTES);
        confirm(cx, topic, "subscribe", Some(name));
    }
    Ok(())
}

fn unsubscribe(cx: &mut Context<'_, '_>, a: Args<'_>, topic: Topic) -> Outcome {
    let names: Vec<Value> = match &a[1..] {
        [] => cx
            .client
            .subscriber
            .iter()
            .flat_map(|subscriber| subscriber.names(topic))
            .cloned()
            .collect(),
        names => names.iter().map(|name| Value::new(name)).collect(),
    };
    if names.is_empty() {
        confirm(cx, topic, "unsubscribe", None);
    }
    for name in names {
        if cx.client.subscriber.as_mut().is_some_and(|subscriber| subscriber.remove(topic, &name)) {
            cx.client.subscription_bytes -= 2 * name.len() + REGISTRATION_BYTES;
        }
        confirm(cx, topic, "unsubscribe", Some(&name));
    }
    // Drop the subscriber, since a RESP2 client with no subscriptions would mistake a late message
    // for a reply.
    if !cx.client.is_subscribed() && !cx.out.is_resp3() {
        cx.client.subscriber = None;
    }
    Ok(())
}

fn channels(cx: &mut Context<'_, '_>, a: Args<'_>, topic: Topic) -> Outcome {
    if a.len() > 3 {
        let before = "ERR unknown subcommand or wrong number of arguments for '";
        return Err(Failure::about(before, a[1], "'. Try PUBSUB HELP."));
    }
    let mut names = cx.host.broker.names(topic);
    names.retain(|name| a.get(2).is_none_or(|pattern| Pattern(pattern).matches(name) == Ok(true)));
    cx.reply(names)
}

fn subscribers(cx: &mut Context<'_, '_>, a: Args<'_>, topic: Topic) -> Outcome {
    cx.out.array(2 * (a.len() - 2));
    for name in &a[2..] {
        cx.out.bulk(name);
        cx.out.count(cx.host.broker.subscribers(topic, name));
    }
    Ok(())
}
