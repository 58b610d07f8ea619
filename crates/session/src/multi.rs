//! MULTI, EXEC and WATCH.

use shardis_keyspace::{Access, Room, Value, Watch};
use shardis_resp::Writer;
use shardis_wire::Caller;
use shardis_wire::args::Args;
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::*;

use crate::context::{Client, Command, Context, spec};

/// An estimate of the memory that a watched key or a subscription takes, apart from its name.
pub(crate) const REGISTRATION_BYTES: usize = 256;

pub(crate) static SPECS: &[Command] = &[
    spec("multi", 1, IMMEDIATE | NOT_IN_SCRIPT | WHILE_BUSY, NO_KEY, |cx, _| {
        match cx.client.queue {
            Some(_) => Err("ERR MULTI calls can not be nested".into()),
            None => {
                cx.client.queue = Some(Queue::default());
                cx.reply(())
            }
        }
    }),
    spec("exec", 1, IMMEDIATE | NOT_IN_SCRIPT, NO_KEY, exec),
    spec("discard", 1, IMMEDIATE | NOT_IN_SCRIPT | WHILE_BUSY, NO_KEY, |cx, _| {
        cx.client.queue.take().ok_or("ERR DISCARD without MULTI")?;
        cx.client.unwatch();
        cx.reply(())
    }),
    spec("watch", -2, IMMEDIATE | NOT_IN_SCRIPT | WHILE_BUSY, ALL_KEYS, watch),
    spec("unwatch", 1, NOT_IN_SCRIPT | WHILE_BUSY, NO_KEY, |cx, _| {
        cx.client.unwatch();
        cx.reply(())
    }),
];

/// The requests that have been queued since `MULTI`.
#[derive(Default)]
pub(crate) struct Queue {
    requests: Vec<(&'static Command, Vec<Value>)>,
    bytes: usize,
    /// The bytes of the requests that may need more memory, which `EXEC` reserves in advance.
    growth: usize,
    has_refusal: bool,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.requests.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, spec: &'static Command, args: Args<'_>) {
        let bytes = args.iter().map(|arg| arg.len() + size_of::<Value>()).sum::<usize>();
        self.bytes += bytes;
        self.growth += if spec.has(GROWS) { bytes } else { 0 };
        self.requests.push((spec, args.iter().map(|arg| Value::new(arg)).collect()));
    }
}

/// Replies to a request that cannot run. If a transaction is open, its `EXEC` will fail.
pub(crate) fn refuse(client: &mut Client, out: &mut Writer, command: &str, failure: Failure) {
    if command == "exec" {
        client.queue = None;
        client.unwatch();
        return aborted(failure.text(command)).write(command, out);
    }
    if let Some(queue) = &mut client.queue {
        queue.has_refusal = true;
    }
    failure.write(command, out);
}

fn aborted(reason: Vec<u8>) -> Failure {
    let reason = reason.strip_prefix(b"ERR ").unwrap_or(&reason);
    Failure::about("EXECABORT Transaction discarded because of: ", reason, "")
}

fn watch(cx: &mut Context<'_, '_>, args: Args<'_>) -> Outcome {
    if cx.client.queue.is_some() {
        return Err("ERR WATCH inside MULTI is not allowed".into());
    }
    // A busy script holds every shard and may change any key, so the watch counts as broken.
    if cx.host.script_state.is_busy() {
        cx.client.is_watch_broken = true;
        return cx.reply(());
    }
    let watch = cx.client.watch.get_or_insert_with(|| cx.host.keyspace.watch());
    for key in &args[1..] {
        let is_new = watch.add(cx.client.db, key)?;
        cx.client.watch_bytes += usize::from(is_new) * (2 * key.len() + REGISTRATION_BYTES);
    }
    cx.reply(())
}

fn exec(cx: &mut Context<'_, '_>, _: Args<'_>) -> Outcome {
    let queue = cx.client.queue.take().ok_or("ERR EXEC without MULTI")?;
    let is_watch_broken = cx.client.is_watch_broken;
    let watch = cx.client.unwatch();
    if queue.has_refusal {
        return Err("EXECABORT Transaction discarded because of previous errors.".into());
    }
    let requests: Vec<_> = queue
        .requests
        .iter()
        .map(|(spec, args)| (*spec, args.iter().map(|arg| &**arg).collect::<Vec<_>>()))
        .collect();
    let Context { access, out, host, client, pause } = cx;
    let run = |access: &mut Access<'_>| {
        if is_watch_broken || watch.as_ref().map_or(Ok(false), |watch| watch.is_dirty(access))? {
            out.null_array();
            return Ok(());
        }
        if requests.iter().any(|(spec, _)| spec.has(WRITES)) {
            access.check_writable()?;
        }
        access.commit_to(Room::bytes(queue.growth))?;
        out.array(requests.len());
        client.caller = Caller::Transaction;
        let mut cx = Context { access, out, host, client, pause };
        requests.iter().for_each(|(spec, args)| cx.execute(spec, args));
        client.caller = Caller::Client;
        Ok(())
    };
    let outcome = if requests.iter().any(|(spec, _)| spec.has(ANY_KEY)) {
        access.lock_all(run)
    } else {
        let keys = requests.iter().flat_map(|(spec, args)| spec.keys_in(args));
        access.lock(keys.chain(watch.iter().flat_map(Watch::keys)), run)
    };
    outcome.map_err(|error| aborted(Failure::from(error).text("exec")))
}
