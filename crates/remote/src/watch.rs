//! A transaction's connection. It is never replaced during the transaction, since a new connection
//! would have lost the `WATCH`.

use std::sync::Arc;

use shardis_commands::{Frame, Request, Watching};
use shardis_keyspace::{Kind, RemoteError, Result, Value};

use crate::connection::errors::is_unreachable;
use crate::connection::framing::{EXEC, MULTI, joined, receive_exec};
use crate::connection::node::Line;
use crate::routing::servers::{Patience, Redirect, Servers, pause};

const UNWATCH: &[u8] = b"*1\r\n$7\r\nUNWATCH\r\n";

pub(crate) struct Watch {
    servers: Arc<Servers>,
    /// `None` once the connection has failed or a reply was a redirection. The transaction then
    /// starts again.
    line: Option<Line>,
    now_ms: u64,
    kinds: Vec<(Value, Result<Option<Kind>>)>,
    has_read: bool,
}

impl Watch {
    /// Watches `keys` on the server that owns them. While their slot is being migrated, this
    /// retries until the migration ends or `patience` runs out.
    pub fn start(servers: &Arc<Servers>, keys: &[&[u8]], patience: Patience) -> Result<Self> {
        let (start, mut tries) = (std::time::Instant::now(), 0);
        loop {
            let topology = servers.topology();
            let line = topology.owner(keys.iter().copied())?.line(false);
            let error = match line.and_then(|line| Self::on(servers, line, keys)) {
                Ok(watch) => return Ok(watch),
                Err(error) => error,
            };
            let may_pass =
                is_unreachable(&error) || servers.redirect(&Frame::Failed(error.clone())).is_some();
            if !may_pass || tries > 1 && start.elapsed() >= patience {
                return Err(error);
            }
            servers.look_again(&topology);
            std::thread::sleep(pause(tries));
            tries += 1;
        }
    }

    fn on(servers: &Arc<Servers>, mut line: Line, keys: &[&[u8]]) -> Result<Self> {
        let mut requests: Vec<Request> = Vec::new();
        if !keys.is_empty() {
            requests.push(Request::raw("WATCH", keys));
        }
        requests.extend(keys.iter().map(|key| Request::raw("TYPE", &[key])));
        requests.push(Request::for_time());
        let bytes: Vec<_> = requests.iter().map(Request::as_bytes).collect();
        let replies = line
            .send(&bytes.concat())
            .and_then(|()| requests.iter().map(|_| line.receive()).collect());
        let mut replies: Vec<Frame> =
            joined(replies.map_err(|cause| line.node.lost(&cause, false))?).read()?;
        let now_ms = replies.pop().expect("TIME was sent").read_time_ms()?;
        let kinds = keys.iter().zip(replies.into_iter().skip(1));
        let kinds =
            kinds.map(|(&key, reply)| (key.into(), reply.read().and_then(|kind| kind))).collect();
        Ok(Self { servers: servers.clone(), line: Some(line), now_ms, kinds, has_read: false })
    }
}

impl Watching for Watch {
    fn now_ms(&self) -> u64 {
        self.now_ms
    }

    fn kind(&self, key: &[u8]) -> Result<Option<Kind>> {
        self.kinds.iter().find(|(name, _)| *name == key).map_or(Ok(None), |(_, kind)| kind.clone())
    }

    fn read(&mut self, request: Request) -> Frame {
        let request = &request;
        self.has_read = true;
        let Some(mut line) = self.line.take() else {
            return Frame::Failed(RemoteError::Contended.into());
        };
        let replies = line
            .send(request.as_bytes())
            .and_then(|()| (0..request.commands).map(|_| line.receive()).collect());
        match replies.map(|replies| one_reply(request, replies)) {
            Err(cause) => Frame::Failed(line.node.lost(&cause, false)),
            Ok(reply) if self.servers.redirect(&reply).is_some() => reply,
            Ok(reply) => {
                self.line = Some(line);
                self.servers.translate(request, reply)
            }
        }
    }

    fn commit(&mut self, requests: &[Request]) -> Result<Option<Vec<Frame>>> {
        let Some(mut line) = self.line.take() else { return Ok(None) };
        // A transaction that has read nothing cannot conflict, so its keys are unwatched.
        let is_blind = !self.has_read && !requests.is_empty();
        let mut parts = vec![if is_blind { UNWATCH } else { &[] }, MULTI];
        parts.extend(requests.iter().map(Request::as_bytes).chain([EXEC]));
        let reply = line.send(&parts.concat()).and_then(|()| {
            if is_blind {
                line.receive()?;
            }
            receive_exec(
                &mut || line.receive(),
                requests.iter().map(|request| request.commands).sum(),
            )
        });
        let reply = match reply {
            Ok(reply) => reply,
            Err(cause) if requests.iter().any(|request| request.writes) => {
                return Err(line.node.lost(&cause, true));
            }
            Err(_) => return Ok(None),
        };
        if let Some(redirect) = self.servers.redirect_on(&line, &reply) {
            if !matches!(redirect, Redirect::Afresh) {
                self.servers.look_again(&self.servers.topology());
            }
            return Ok(None);
        }
        line.give_back();
        let Some(replies) =
            self.servers.translate(&Request::default(), reply).read::<Option<Vec<Frame>>>()?
        else {
            return Ok(None);
        };
        let mut replies = replies.into_iter();
        let reply_to = |request: &Request| {
            let reply = one_reply(request, replies.by_ref().take(request.commands).collect());
            self.servers.translate(request, reply)
        };
        Ok(Some(requests.iter().map(reply_to).collect()))
    }
}

fn one_reply(request: &Request, mut replies: Vec<Frame>) -> Frame {
    if request.commands == 1 { replies.pop().unwrap_or(Frame::Nil) } else { joined(replies) }
}
