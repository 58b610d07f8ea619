//! Checking one request against a client's state, and running it.

use std::time::Duration;

use shardis_resp::Writer;
use shardis_wire::args::{Args, is};
use shardis_wire::failure::{Failure, Outcome};
use shardis_wire::spec::{BEFORE_AUTH, NOT_IN_MULTI, READS, Spec, WHILE_BUSY, WHILE_SUBSCRIBED};

use crate::busy::BUSY_ERROR;
use crate::context::{Client, Command, Context, Handler};
use crate::timing::{SlowCommand, abridged};
use crate::{Host, multi};

impl Client {
    /// The command that a request is for, if the client may send it now.
    #[inline]
    pub fn check(
        &self,
        host: &Host,
        spec: Option<&'static Command>,
        args: Args<'_>,
        is_resp3: bool,
    ) -> Outcome<&'static Command> {
        let spec = spec.ok_or_else(|| self.table.unknown(args))?;
        if !spec.takes(args.len()) {
            Err(Failure::Arity)
        } else if !self.is_authenticated && !spec.has(BEFORE_AUTH) {
            Err("NOAUTH Authentication required.".into())
        } else if self.queue.is_some() && spec.has(NOT_IN_MULTI) {
            Err("ERR Command not allowed inside a transaction".into())
        } else if self.is_subscribed() && !is_resp3 && !spec.has(WHILE_SUBSCRIBED) {
            let allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET";
            Err(format!(
                "ERR Can't execute '{}': only {allowed} are allowed in this context",
                spec.name
            )
            .into())
        } else if cfg!(feature = "scripts")
            && host.script_state.holds_store()
            && !spec.has(WHILE_BUSY)
        {
            Err(BUSY_ERROR)
        } else {
            Ok(spec)
        }
    }

    #[cold]
    pub fn refuse(
        &mut self,
        out: &mut Writer,
        spec: Option<&Command>,
        args: Args<'_>,
        failure: Failure,
    ) {
        // Close a connection that speaks HTTP: a web page can make a browser send a request here,
        // with commands in its body.
        let is_request_line = matches!(args, [_, _, version] if version.starts_with(b"HTTP/"));
        if is(args[0], "post")
            || is(args[0], "host:")
            || is_request_line && spec.is_none_or(|it| it.name == "get")
        {
            self.is_closing = true;
            return;
        }
        if let Some(spec) = spec {
            self.tallies.of(spec.name).rejected += 1;
        }
        multi::refuse(self, out, spec.map_or("", |spec| spec.name), failure);
    }
}

impl Context<'_, '_> {
    /// Runs a request that has been checked, and writes its reply or its error.
    #[inline]
    pub(crate) fn execute(&mut self, spec: &Command, args: Args<'_>) {
        if spec.has(READS) && self.access.notifications().has('m') {
            self.notify_misses(spec, args);
        }
        let start = self.out.mark();
        let run = self.client.stopwatch.start(spec.name, &mut self.client.tallies);
        let mut outcome = match spec.handler {
            Handler::Data(handler) => shardis_wire::execute(
                (spec, handler),
                args,
                self.client.caller,
                self.access,
                self.out,
            )
            .and_then(|blocking| blocking.map_or(Ok(()), |it| self.block(*it))),
            Handler::Session(handler) => handler(self, args),
        };
        if self.out.overflowed() {
            outcome =
                Err("ERR the command ran, but its reply is larger than the server allows".into());
        }
        // A command such as `EXEC` runs others, so it must end any run that they have left open.
        let is_exact =
            matches!(spec.handler, Handler::Session(_)) || self.host.slow_log.needs_exact_times();
        let time = self.client.stopwatch.end(run, is_exact, &mut self.client.tallies);
        let tally = self.client.tallies.of(spec.name);
        tally.calls += 1;
        if let Err(failure) = outcome {
            tally.failed += 1;
            self.out.rewind(start);
            failure.write(spec.name, self.out);
        }
        // The slow log has a transaction's commands one by one, so it leaves out `EXEC`.
        if let Some(time) = time
            && self.host.slow_log.wants(time)
            && spec.name != "exec"
        {
            self.log_as_slow(spec, args, time);
        }
    }

    #[cold]
    fn log_as_slow(&self, spec: &Spec, args: Args<'_>, time: Duration) {
        let at_ms = self.host.keyspace.now_ms();
        let args = abridged(spec.name, args);
        let address = self.client.peer.address.clone();
        let client_name = self.client.profile.lock().name.clone();
        self.host.slow_log.push(|id| SlowCommand { id, at_ms, time, args, address, client_name });
    }

    #[cold]
    fn notify_misses(&mut self, spec: &Spec, args: Args<'_>) {
        for key in spec.keys_in(args) {
            if self.access.peek(key, |entry| Ok(entry.is_none())) == Ok(true) {
                self.access.notify_miss(key);
            }
        }
    }
}
