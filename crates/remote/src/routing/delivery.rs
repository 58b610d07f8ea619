//! Sends requests to their servers, and follows redirections.
//!
//! A request is sent again only if its server said that it did not run it, or if nothing in flight
//! could write. Any other lost reply becomes an error, which for a write says that the outcome is
//! unknown.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use shardis_commands::{Frame, Request};
use shardis_keyspace::Error;

use super::servers::{Patience, Redirect, Servers, pause};
use super::topology::Topology;
use crate::connection::errors::is_unreachable;
use crate::connection::framing::{encode, receive};
use crate::connection::node::{Line, Node};

/// A request that has no reply yet.
struct Job {
    at: usize,
    /// The server that the request must go to, or `None` for its slot's owner.
    node: Option<Arc<Node>>,
    is_asking: bool,
}

/// The result of one round of sending: the jobs to retry, and whether to refresh the topology or
/// pause first.
#[derive(Default)]
struct Round {
    again: Vec<Job>,
    must_look: bool,
    must_pause: bool,
}

impl Servers {
    /// Sends each request to `node`, or else to the owner of its keys. Error replies are not translated.
    pub fn deliver(
        &self,
        requests: &[Request],
        node: Option<&Arc<Node>>,
        patience: Patience,
    ) -> Vec<Frame> {
        let mut replies = vec![Frame::Nil; requests.len()];
        let mut began = None;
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
                std::thread::sleep(pause(tries));
            }
            jobs.sort_by_key(|job| job.at);
        }
        replies
    }

    /// Sends each job once and reads the replies. It sends to every server before it reads from
    /// any, so that the servers work in parallel.
    fn round(
        &self,
        topology: &Topology,
        requests: &[Request],
        jobs: Vec<Job>,
        replies: &mut [Frame],
    ) -> Round {
        let mut groups: Vec<(Arc<Node>, Vec<Job>)> = Vec::new();
        let mut round = Round::default();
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
                if may_repeat {
                    round.again.push(job.afresh());
                }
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

/// Whether `earlier`, which the server did not run, must keep its error now that `later` has run. A
/// retry would reorder them, which matters if they share a key and either one writes.
pub(crate) fn is_overtaken(earlier: &Request, later: &Request) -> bool {
    let is_shared = |(key, _): &(_, _)| later.keys.iter().any(|(other, _)| key == other);
    (earlier.writes || later.writes) && earlier.keys.iter().any(is_shared)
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
