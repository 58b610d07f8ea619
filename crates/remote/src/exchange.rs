//! Sends requests to their servers, and follows redirections.
//!
//! A request is sent again only if its server said that it did not run it, or if nothing in flight
//! could write. Any other lost reply is an error that says so.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use shardis_commands::{Frame, Request, Spread};
use shardis_keyspace::Error;

use crate::errors::{Redirect, is_unreachable};
use crate::node::{Line, Node};
use crate::remote::{Inner, Patience};
use crate::topology::Topology;

/// Bounds what a server has to buffer, and how long a reply can be in coming.
const MAX_IN_FLIGHT: usize = 1024;
pub(crate) const MULTI: &[u8] = b"*1\r\n$5\r\nMULTI\r\n";
pub(crate) const EXEC: &[u8] = b"*1\r\n$4\r\nEXEC\r\n";
const ASKING: &[u8] = b"*1\r\n$6\r\nASKING\r\n";

/// A request that has no reply yet.
struct Job {
    at: usize,
    /// Where it must go, if not to its slot's owner.
    node: Option<Arc<Node>>,
    is_asking: bool,
}

/// What one round of sending has taught.
#[derive(Default)]
struct Round {
    again: Vec<Job>,
    must_look: bool,
    must_pause: bool,
}

/// A cluster may turn back a command on several keys and run the next, which must not overtake it.
fn may_follow(first: &Request, next: &Request, is_cluster: bool) -> bool {
    (first.keys.len() == 1 || first.keys.len() > 1 && !is_cluster) && !next.keys.is_empty()
}

impl Inner {
    /// The server that can be sent all of `requests` at once, on a connection that others share.
    pub fn sole_server(&self, requests: &[Request]) -> Option<Arc<Node>> {
        let topology = self.topology.read();
        let owner = |request: &Request| {
            let is_routed =
                !request.waits && (!request.keys.is_empty() || request.spread == Spread::Any);
            topology.owner(request.keys.iter().map(|(key, _)| &**key)).ok().filter(|_| is_routed)
        };
        let node = owner(requests.first().filter(|_| requests.len() <= MAX_IN_FLIGHT)?)?;
        let goes_along = |[first, next]: &[Request; 2]| {
            may_follow(first, next, topology.is_cluster())
                && owner(next).is_some_and(|it| Arc::ptr_eq(it, node))
        };
        requests.array_windows().all(goes_along).then(|| node.clone())
    }

    pub fn exchange(&self, requests: &[Request], patience: Patience) -> Vec<Frame> {
        let (mut replies, is_cluster) =
            (Vec::with_capacity(requests.len()), self.topology().is_cluster());
        let may_follow = |first: &Request, next: &Request| may_follow(first, next, is_cluster);
        for run in requests.chunk_by(may_follow).flat_map(|run| run.chunks(MAX_IN_FLIGHT)) {
            match run {
                [request] if request.keys.is_empty() => replies.push(self.spread(request)),
                _ => replies.append(&mut self.deliver_within(run, None, patience)),
            }
        }
        replies
    }

    /// Sends each request to `node`, or else to the owner of its keys.
    pub fn deliver(&self, requests: &[Request], node: Option<&Arc<Node>>) -> Vec<Frame> {
        self.deliver_within(requests, node, self.settings.retry_for)
    }

    fn deliver_within(
        &self,
        requests: &[Request],
        node: Option<&Arc<Node>>,
        patience: Patience,
    ) -> Vec<Frame> {
        let (mut replies, mut began) = (vec![Frame::Nil; requests.len()], None);
        let mut jobs: Vec<_> = (0..requests.len())
            .map(|at| Job { at, node: node.cloned(), is_asking: false })
            .collect();
        for tries in 0.. {
            let topology = self.topology();
            let round = self.round(&topology, requests, jobs, &mut replies);
            if round.must_look {
                self.look_again(&topology);
            }
            jobs = round.again;
            let mut is_late = || began.get_or_insert_with(Instant::now).elapsed() >= patience;
            let is_first_redirect = !round.must_pause && tries < 3;
            if jobs.is_empty() || !is_first_redirect && (node.is_some() && tries > 0 || is_late()) {
                break;
            }
            if !is_first_redirect {
                std::thread::sleep(crate::remote::pause(tries));
            }
            jobs.sort_by_key(|job| job.at);
        }
        requests
            .iter()
            .zip(replies)
            .map(|(request, reply)| self.translate(request, reply))
            .collect()
    }

    /// Writes to every server before it reads from any.
    fn round(
        &self,
        topology: &Topology,
        requests: &[Request],
        jobs: Vec<Job>,
        replies: &mut [Frame],
    ) -> Round {
        let (mut groups, mut round) = (Vec::<(Arc<Node>, Vec<Job>)>::new(), Round::default());
        for job in jobs {
            let keys = requests[job.at].keys.iter().map(|(key, _)| &**key);
            match job.node.as_ref().map_or_else(|| topology.owner(keys), Ok) {
                Ok(node) => {
                    match groups.iter_mut().find(|(other, _)| other.address == node.address) {
                        Some((_, group)) => group.push(job),
                        None => groups.push((node.clone(), vec![job])),
                    }
                }
                Err(error) => replies[job.at] = Frame::Failed(error),
            }
        }
        let send = |(node, jobs): (Arc<Node>, Vec<Job>)| {
            let writes = jobs.iter().any(|job| requests[job.at].writes);
            let line =
                node.line(writes).map(|mut line| (send_all(&mut line, requests, &jobs), line));
            (jobs, line, writes)
        };
        for (jobs, line, writes) in groups.into_iter().map(send).collect::<Vec<_>>() {
            let mut jobs = jobs.into_iter().peekable();
            let (failure, may_repeat): (Box<dyn Fn(bool) -> Error>, _) = match line {
                Err(error) => {
                    let may_repeat = is_unreachable(&error);
                    (Box::new(move |_| error.clone()), may_repeat)
                }
                Ok((sent, mut line)) => {
                    let received = sent.and_then(|()| {
                        while let Some(job) = jobs.peek() {
                            replies[job.at] =
                                receive(&mut || line.receive(), &requests[job.at], job.is_asking)?;
                            let job = jobs.next().expect("it was just seen");
                            match self.redirect_on(&line, &replies[job.at]) {
                                Some(to) => {
                                    self.follow(topology, (&line.node, to), job, &mut round)
                                }
                                None => round.again.retain(|turned_back| {
                                    !is_overtaken(&requests[turned_back.at], &requests[job.at])
                                }),
                            }
                        }
                        Ok(())
                    });
                    let Err(cause) = received else {
                        line.give_back();
                        continue;
                    };
                    (Box::new(move |writes| line.node.lost(&cause, writes)), !writes)
                }
            };
            (round.must_look, round.must_pause) = (true, true);
            for job in jobs {
                replies[job.at] = Frame::Failed(failure(requests[job.at].writes));
                round.again.extend(may_repeat.then(|| job.afresh()));
            }
        }
        round
    }

    fn follow(
        &self,
        topology: &Topology,
        (from, redirect): (&Node, Redirect),
        job: Job,
        round: &mut Round,
    ) {
        match redirect {
            Redirect::Ask((host, port)) => {
                let host = if matches!(&*host, "" | "?") { from.address.0.clone() } else { host };
                let known = round.again.iter().rev().find_map(|it| it.node.clone());
                let node = known.filter(|node| node.address == (host.clone(), port));
                let node = node.unwrap_or_else(|| topology.node(&(host, port), &self.settings));
                round.again.push(Job { at: job.at, is_asking: true, node: Some(node) });
            }
            Redirect::Afresh => round.again.push(job.afresh()),
            redirect => {
                round.must_look = true;
                round.must_pause |= matches!(redirect, Redirect::Later);
                round.again.push(job.afresh());
            }
        }
    }
}

impl Job {
    fn afresh(self) -> Self {
        Self { at: self.at, node: self.node.filter(|_| !self.is_asking), is_asking: false }
    }
}

/// Whether a request that was turned back must keep its error, since `later` has run before it.
pub(crate) fn is_overtaken(earlier: &Request, later: &Request) -> bool {
    let is_shared = |(key, _): &(_, _)| later.keys.iter().any(|(other, _)| key == other);
    (earlier.writes || later.writes) && earlier.keys.iter().any(is_shared)
}

/// Gives `push` all that is sent for a request.
#[inline]
pub(crate) fn encode(request: &Request, is_asking: bool, mut push: impl FnMut(&[u8])) {
    let is_compound = request.commands > 1;
    let parts = [
        (is_asking, ASKING),
        (is_compound, MULTI),
        (true, request.as_bytes()),
        (is_compound, EXEC),
    ];
    parts.into_iter().filter(|(is_sent, _)| *is_sent).for_each(|(_, bytes)| push(bytes));
}

/// How many replies the server sends for it.
pub(crate) fn replies_to(request: &Request) -> usize {
    if request.commands > 1 { request.commands + 2 } else { 1 }
}

fn send_all(line: &mut Line, requests: &[Request], jobs: &[Job]) -> io::Result<()> {
    if let [Job { at, is_asking: false, .. }] = *jobs
        && requests[at].commands == 1
    {
        return line.send(requests[at].as_bytes());
    }
    let mut bytes = Vec::new();
    for job in jobs {
        encode(&requests[job.at], job.is_asking, |part| bytes.extend_from_slice(part));
    }
    line.send(&bytes)
}

/// Takes the server's replies for one request from `next`, and returns them as one.
pub(crate) fn receive(
    next: &mut impl FnMut() -> io::Result<Frame>,
    request: &Request,
    is_asking: bool,
) -> io::Result<Frame> {
    if is_asking {
        next()?;
    }
    if request.commands == 1 {
        return next();
    }
    Ok(match receive_exec(next, request.commands)? {
        Frame::List(replies) => joined(replies),
        other => other,
    })
}

/// Reads the replies to `MULTI`, some commands and `EXEC`. Why one was not queued says more than the abort.
pub(crate) fn receive_exec(
    next: &mut impl FnMut() -> io::Result<Frame>,
    commands: usize,
) -> io::Result<Frame> {
    let mut refusal = None;
    for _ in 0..=commands {
        let reply = next()?;
        refusal = refusal.or(Some(reply).filter(|reply| matches!(reply, Frame::Failed(_))));
    }
    next().map(|reply| refusal.unwrap_or(reply))
}

/// The reply to a request of several commands: all of theirs, or the first error.
pub(crate) fn joined(mut replies: Vec<Frame>) -> Frame {
    match replies.iter().position(|reply| matches!(reply, Frame::Failed(_))) {
        Some(at) => replies.swap_remove(at),
        None => Frame::List(replies),
    }
}
