//! `COMMAND`, which describes the commands in the table.

use shardis_keyspace::Pattern;
use shardis_resp::Writer;
use shardis_wire::Table;
use shardis_wire::answer::Answer;
use shardis_wire::args::{Args, count, is};
use shardis_wire::failure::{Outcome, SYNTAX};
use shardis_wire::spec::*;

use super::help;
use crate::context::{Command, Context, Handler, spec};

pub(super) static SPECS: &[Command] = &[
    spec("command", -1, 0, NO_KEY, |cx, _| info(cx, &[])),
    spec("command|count", 2, 0, NO_KEY, |cx, _| cx.reply(cx.client.table.commands().count())),
    spec("command|info", -2, 0, NO_KEY, |cx, a| info(cx, &a[2..])),
    spec("command|docs", -2, 0, NO_KEY, docs),
    spec("command|list", -2, 0, NO_KEY, |cx, a| {
        let pattern = match a[2..] {
            [] => b"*".to_vec(),
            [by, kind, pattern] if is(by, "filterby") && is(kind, "pattern") => {
                pattern.to_ascii_lowercase()
            }
            _ => return Err(SYNTAX),
        };
        let names = cx
            .client
            .table
            .all()
            .iter()
            .map(|spec| spec.name)
            .filter(|name| Pattern(&pattern).matches(name.as_bytes()) == Ok(true));
        cx.reply(names.collect::<Vec<_>>())
    }),
    spec("command|getkeys", -3, 0, NO_KEY, |cx, a| {
        match &cx.client.table.find(&a[2..]).ok_or("ERR Invalid command specified")?.spec {
            spec if spec.keys == NO_KEY => Err("ERR The command has no key arguments".into()),
            spec if !spec.takes(a.len() - 2) => {
                Err("ERR Invalid number of arguments specified for command".into())
            }
            spec if spec.name.starts_with("eval") && a[4] == b"0" => cx.reply(Vec::<bool>::new()),
            Spec { keys: Keys::Counted { at, step, .. }, .. }
                if !count(a[at + 2])
                    .is_ok_and(|it| (1..=(a.len() - at - 3) / step).contains(&it)) =>
            {
                Err("ERR Invalid arguments specified for command".into())
            }
            spec => cx.reply(spec.keys_in(&a[2..]).collect::<Vec<_>>()),
        }
    }),
    spec("command|help", 2, 0, NO_KEY, help),
];

/// Looks up each of `names`, or returns every top-level command if `names` is empty.
fn chosen<'t>(table: &'t Table<Handler>, names: Args<'_>) -> Vec<Option<&'t Command>> {
    match names {
        [] => table.commands().map(Some).collect(),
        names => names.iter().map(|name| table.all().iter().find(|it| is(name, it.name))).collect(),
    }
}

fn info(cx: &mut Context<'_, '_>, names: Args<'_>) -> Outcome {
    let table = cx.client.table;
    let described = chosen(table, names).into_iter().map(|it| it.map(|it| Description(table, it)));
    cx.reply(described.collect::<Vec<_>>())
}

/// What `COMMAND INFO` says of one command.
struct Description<'t>(&'t Table<Handler>, &'t Spec);

impl Answer for Description<'_> {
    fn write(&self, out: &mut Writer) {
        let Self(table, spec) = *self;
        let (first, last, step) = match spec.keys {
            Keys::Span { first, last, step } => (first, last, step),
            Keys::Member { .. } | Keys::Counted { stores: true, .. } => (1, 1, 1),
            _ => (0, 0, 0),
        };
        let names = [
            (WRITES, "write"),
            (READS, "readonly"),
            (GROWS, "denyoom"),
            (NOT_IN_SCRIPT, "noscript"),
            (BLOCKS, "blocking"),
            (BEFORE_AUTH, "no_auth"),
            (WHILE_BUSY, "allow_busy"),
        ];
        let mut flags: Vec<_> =
            names.iter().filter(|(flag, _)| spec.has(*flag)).map(|(_, name)| *name).collect();
        if matches!(spec.keys, Keys::Counted { .. } | Keys::Streams) {
            flags.push("movablekeys");
        }
        out.array(10);
        spec.name.write(out);
        out.int(spec.arity.into());
        out.set(flags.len());
        flags.iter().for_each(|flag| out.simple(flag));
        out.int(first as i64);
        out.int(last as i64);
        out.int(step as i64);
        // There are no ACL categories, tips or key specifications.
        (0..3).for_each(|_| out.set(0));
        table.subcommands(spec).map(|it| Self(table, it)).collect::<Vec<_>>().write(out);
    }
}

fn docs(cx: &mut Context<'_, '_>, a: Args<'_>) -> Outcome {
    let specs: Vec<_> = chosen(cx.client.table, &a[2..]).into_iter().flatten().collect();
    cx.out.map(specs.len());
    for spec in specs {
        spec.name.write(cx.out);
        cx.out.map(3);
        ["summary", "As in Redis 8.8.", "group", cx.client.table.group_of(spec)]
            .iter()
            .for_each(|it| it.write(cx.out));
        "arguments".write(cx.out);
        cx.out.array(0);
    }
    Ok(())
}
